"""Working out how a folder differs from what a collection holds of it. This changes nothing."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from embed.errors import BrokenImageError, LookalikeError
from embed.files import Report, find_names, folder_name
from index.backend import Backend
from index.bulk import digest_of
from index.records import File, start_of


@dataclass
class Plan:
    to_embed: dict[Path, tuple[str, File]] = field(default_factory=dict)
    to_relocate: dict[str, File] = field(default_factory=dict)  # moved or touched, but the same
    replaced: dict[str, File] = field(default_factory=dict)  # older versions of those to embed
    uploaded: list[str] = field(default_factory=list)  # ids that an upsert has taken over
    former_places: set[Path] = field(default_factory=set)  # of the folder
    unchanged: int = 0
    known: int = 0  # files that the collection has some version of


def identify(folder: Path, prefix: str | None, report: Report) -> dict[str, str]:
    """The relative paths of the folder's images by their ids, `FOLDER_NAME/relative/path`."""
    start = f"{folder_name(folder) if prefix is None else prefix}/".lstrip("/")
    names: dict[str, str] = {}
    for name in find_names(folder, report):
        image_id = start + name
        if not image_id.isascii():
            image_id = os.fsencode(image_id).decode(errors="backslashreplace")
        if names.setdefault(image_id, name) != name:
            raise LookalikeError(f"two files would have the id {image_id!r}: rename one")
    return names


def plan(folder: Path, names: dict[str, str], stored: dict[str, File], report: Report) -> Plan:
    """A clash of ids is refused here, before any work is done."""
    result, root = Plan(known=len(stored)), start_of(folder.resolve())

    suspects: list[tuple[str, File]] = []
    for image_id, name in names.items():
        old, place = stored.get(image_id), root + os.fsencode(name)
        if old and old.path is None:
            result.uploaded.append(image_id)
            continue
        try:
            status = os.stat(place)  # noqa: PTH116
        except OSError as error:
            report(BrokenImageError(str(folder / name), error.strerror or "unreadable"))
            continue
        if old and old[:3] == (place, status.st_size, status.st_mtime_ns):
            result.unchanged += 1
        else:
            suspects.append((image_id, File(place, status.st_size, status.st_mtime_ns, b"")))

    for image_id, file in suspects:
        path, old = folder / names[image_id], stored.get(image_id)
        if old and old.size == file.size and old.digest == digest_of(path):
            result.to_relocate[image_id] = file._replace(digest=old.digest)
            result.unchanged += 1
            if old.path != file.path:
                depth = names[image_id].count("/")
                result.former_places.update(_path_of(old).parents[depth : depth + 1])
        else:
            result.to_embed[path] = image_id, file
            if old:
                result.replaced[image_id] = old

    for path, (image_id, file) in result.to_embed.items():
        old = result.replaced.get(image_id)
        # A file that was edited while its whole folder moved is still the same image.
        if old and old.path != file.path and (_path_of(old).exists() or not result.former_places):
            raise clash(image_id, old, path)
    return result


def gone(backend: Backend, folder: Path, names: dict[str, str], work: Plan) -> dict[str, File]:
    """The folder's images whose files are no more."""
    places = folder.resolve(), *work.former_places
    stored = dict(pair for place in places for pair in backend.files_in(place).items())
    absent = {i: file for i, file in stored.items() if i not in names and _is_gone(_path_of(file))}
    if absent and len(absent) == len(stored) and not work.known:
        raise LookalikeError(
            f"none of the {len(absent):,} images that were added from {folder} is there, so "
            "nothing is pruned: is its drive mounted? `remove` drops images by their ids"
        )
    return absent


def clash(image_id: str, owner: File, newcomer: Path) -> LookalikeError:
    return LookalikeError(
        f"the id {image_id!r} belongs to {_path_of(owner) if owner.path else 'an upload'}, and "
        f"{newcomer} is a different file: add this folder under another name with --prefix"
    )


def _path_of(file: File) -> Path:
    return Path(os.fsdecode(file.path or b""))


def _is_gone(path: Path) -> bool:
    """Not if it is only out of reach: unreadable, or behind a link to an absent drive."""
    for part in (path, *path.parents):
        try:
            part.lstat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return False
        return part != path and part.exists()
    return False

"""Working out how a folder differs from what a collection holds of it. This changes nothing."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from embed.errors import BrokenImageError, LookalikeError
from embed.files import Report, find_images, folder_name
from embed.parallel import map_ahead
from index import records
from index.records import File
from index.store import Store


@dataclass
class Plan:
    to_embed: dict[Path, tuple[str, File]] = field(default_factory=dict)
    to_relocate: dict[str, File] = field(default_factory=dict)  # moved or touched, but the same
    replaced: dict[str, File] = field(default_factory=dict)  # older versions of those to embed
    uploaded: list[str] = field(default_factory=list)  # ids that an upsert has taken over
    former_places: set[Path] = field(default_factory=set)  # of the folder
    unchanged: int = 0
    known: int = 0  # files that the collection has some version of


def identify(folder: Path, prefix: str | None, report: Report) -> dict[str, Path]:
    """The folder's images by their ids, `FOLDER_NAME/relative/path`."""
    prefix = folder_name(folder) if prefix is None else prefix
    paths: dict[str, Path] = {}
    for path in find_images(folder, report):
        name = "/".join([prefix, *path.parts[len(folder.parts) :]]).lstrip("/")
        image_id = os.fsencode(name).decode(errors="backslashreplace")
        if paths.setdefault(image_id, path) != path:
            raise LookalikeError(f"two files would have the id {image_id!r}: rename one")
    return paths


def plan(store: Store, folder: Path, paths: dict[str, Path], report: Report) -> Plan:
    """A clash of ids is refused here, before any work is done."""
    result, root = Plan(), folder.resolve()
    with store.transaction():
        stored = {image_id: records.file_of(store, image_id) for image_id in paths}

    suspects: list[tuple[str, File]] = []
    for image_id, path in paths.items():
        old = stored[image_id]
        result.known += old is not None
        if old and old.path is None:
            result.uploaded.append(image_id)
            continue
        try:
            status = path.stat()
        except OSError as error:
            report(BrokenImageError(str(path), error.strerror or "unreadable"))
            continue
        place = os.fsencode(root.joinpath(*path.parts[len(folder.parts) :]))
        file = File(place, status.st_size, status.st_mtime_ns, b"")
        if old and old[:3] == file[:3]:
            result.unchanged += 1
        else:
            suspects.append((image_id, file))

    digests = map_ahead(_digest, (paths[image_id] for image_id, _ in suspects), ahead=64)
    for (image_id, file), digest in zip(suspects, digests, strict=True):
        file, old = file._replace(digest=digest), stored[image_id]
        if old and old.digest == digest:
            result.to_relocate[image_id] = file
            result.unchanged += 1
            if old.path != file.path:
                depth = len(paths[image_id].parts) - len(folder.parts)
                result.former_places.update(_path_of(old).parents[depth - 1 : depth])
            continue
        result.to_embed[paths[image_id]] = image_id, file
        if old:
            result.replaced[image_id] = old

    for path, (image_id, file) in result.to_embed.items():
        old = result.replaced.get(image_id)
        # A file that was edited while its whole folder moved is still the same image.
        if old and old.path != file.path and (_path_of(old).exists() or not result.former_places):
            raise clash(image_id, old, path)
    return result


def gone(store: Store, folder: Path, paths: dict[str, Path], work: Plan) -> dict[str, bytes]:
    """The ids and paths of the folder's images whose files are no more."""
    with store.transaction():
        places = folder.resolve(), *work.former_places
        stored = dict(pair for place in places for pair in records.files_in(store, place))
    absent = {i: path for i, path in stored.items() if i not in paths and _is_gone(path)}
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


def _is_gone(place: bytes) -> bool:
    """Not if it is only out of reach: unreadable, or behind a link to an absent drive."""
    path = Path(os.fsdecode(place))
    for part in (path, *path.parents):
        try:
            part.lstat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return False
        return part != path and part.exists()
    return False


def _digest(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return b""  # decoding will fail too, and say why

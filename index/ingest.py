"""Working out which of a folder's files a collection still has to embed."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from embed.errors import BrokenImageError, LookalikeError
from embed.files import Report, find_images, folder_name
from embed.parallel import map_ahead
from index.store import File, Store


@dataclass
class Plan:
    to_embed: dict[Path, tuple[str, File]] = field(default_factory=dict)
    to_relocate: dict[str, File] = field(default_factory=dict)  # moved or touched, but the same
    known: set[str] = field(default_factory=set)  # those to embed that replace an older version
    unchanged: int = 0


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
    """Changes nothing, so that a clash of ids is refused before any work is done."""
    result, root = Plan(), folder.resolve()
    with store.transaction():
        stored = {image_id: store.file_of(image_id) for image_id in paths}

    suspects: list[tuple[str, File]] = []
    for image_id, path in paths.items():
        try:
            status = path.stat()
        except OSError as error:
            report(BrokenImageError(str(path), error.strerror or "unreadable"))
            continue
        place = os.fsencode(root.joinpath(*path.parts[len(folder.parts) :]))
        file, old = File(place, status.st_size, status.st_mtime_ns, b""), stored[image_id]
        if old and old[:3] == file[:3]:
            result.unchanged += 1
        else:
            suspects.append((image_id, file))

    elsewhere, moved = [], False
    digests = map_ahead(_digest, (paths[image_id] for image_id, _ in suspects), ahead=64)
    for (image_id, file), digest in zip(suspects, digests, strict=True):
        file, old = file._replace(digest=digest), stored[image_id]
        if old and old.digest == digest:
            result.to_relocate[image_id] = file
            result.unchanged += 1
            moved |= old.path != file.path
            continue
        result.to_embed[paths[image_id]] = image_id, file
        if old:
            result.known.add(image_id)
            if old.path != file.path:
                elsewhere.append((image_id, Path(os.fsdecode(old.path))))

    for image_id, other in elsewhere:
        # A file that was edited while its whole folder moved is still the same image.
        if other.exists() or not moved:
            raise clash(image_id, other, paths[image_id])
    return result


def clash(image_id: str, owner: Path, newcomer: Path) -> LookalikeError:
    return LookalikeError(
        f"the id {image_id!r} belongs to {owner}, and {newcomer} is a different file: "
        "add this folder under another name with --prefix"
    )


def _digest(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return b""  # decoding will fail too, and say why

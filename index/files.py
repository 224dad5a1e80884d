"""What a collection remembers of an image's file, and whether the file is still that."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

# Goes up whenever some files come to be decoded differently.
DECODER = 2


class File(NamedTuple):
    """Where an image is, and what its file was like when it was embedded."""

    path: bytes  # as the file system spells it, which need not be UTF-8; empty if uploaded
    size: int
    stamp: int
    digest: bytes = b""
    decoder: int = DECODER

    @classmethod
    def at(cls, path: bytes) -> "File":
        # Renumbering keeps the modification times, and scans from one archive share theirs.
        status = os.stat(path)  # noqa: PTH116
        stamp = hash((status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
        return cls(path, status.st_size, stamp)

    def is_intact(self) -> bool:
        try:
            return File.at(self.path)[:3] == self[:3] or digest_of(self.path) == self.digest
        except OSError:
            return False

    def is_gone(self) -> bool:
        """Not if it is only out of reach: unreadable, or behind a link to an absent drive."""
        path = to_path(self.path)
        for part in (path, *path.parents):
            try:
                part.lstat()
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                return False
            return part != path and part.exists()
        return False


def digest_of(path: Path | bytes) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            digest = hashlib.sha256()
            while chunk := file.read(2**16):  # `file_digest` would clear 256 KiB for every file
                digest.update(chunk)
            return digest.digest()
    except OSError:
        return b""  # which matches no file


def to_path(path: bytes) -> Path:
    return Path(os.fsdecode(path))


def start_of(folder: Path) -> bytes:
    """What the path of every file under `folder` begins with."""
    return os.fsencode(folder).rstrip(b"/") + b"/"

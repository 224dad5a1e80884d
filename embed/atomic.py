"""Writes that appear whole or not at all, also after a kill or a power cut."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a flat folder, which then becomes `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    try:
        draft = staging / target.name
        yield draft
        for path in (*draft.glob("*"), draft):
            _flush(path)
        draft.replace(target)
        _flush(target.parent)
    finally:
        shutil.rmtree(staging)


def discard_drafts(folder: Path) -> None:
    """Remove what killed writers left behind. Only for a folder's sole writer."""
    for staging in folder.glob(".partial-*"):
        shutil.rmtree(staging)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""Writes that appear whole or not at all, also after a kill or a power cut."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# The name tells a scratch folder from a user's, and the lock a live writer's from a dead one's.
_PREFIX, _LOCK = ".partial-lookalike-", ".writer.lock"
_MAX_SWEEP_SHARE = 0.05  # of the time, since a folder of uploads can be long to list
_next_sweep: dict[Path, float] = {}


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a flat folder, which then becomes `target`."""
    with scratch_folder(target.parent) as scratch:
        draft = scratch / target.name
        yield draft
        for path in (*draft.glob("*"), draft):
            _flush(path)
        draft.replace(target)
        _flush(target.parent)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new folder in `parent`. It goes on exit or, after a kill, when another is made."""
    parent.mkdir(parents=True, exist_ok=True)
    if (now := time.monotonic()) >= _next_sweep.get(parent, 0):
        discard_drafts(parent)
        _next_sweep[parent] = now + (time.monotonic() - now) / _MAX_SWEEP_SHARE
    with ExitStack() as stack:
        while True:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            with suppress(BlockingIOError, FileNotFoundError):  # a sweep got there before the lock
                stack.enter_context(_locked(folder))
                break
        yield folder


def discard_drafts(parent: Path) -> None:
    """Remove the scratch folders whose writers were killed."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(folder):
            shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with (folder / _LOCK).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(lock.fileno()), (folder / _LOCK).stat()):
            raise FileNotFoundError(lock.name)  # swept since it was opened
        yield


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

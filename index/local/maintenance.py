"""Refitting clusters and rebuilding the compressed index, beside searches and writes."""

import threading
import time

from filelock import BaseFileLock, FileLock, Timeout

from embed.errors import LookalikeError
from embed.system.console import say
from index.local import clusters
from index.local.ann import snapshot
from index.local.store import Connections, Store

_SECONDS_AFTER_FAILURE = 30


def maintenance_lock(store: Store, wait: bool = True) -> BaseFileLock:
    return FileLock(store.folder / "upkeep.lock", blocking=wait)


def maintain(store: Store, side: int, check: bool = False, wait: bool = True) -> None:
    """Do what is due. With `check`, read the snapshot's files through, and replace damaged ones."""
    with maintenance_lock(store, wait):
        clusters.refit_if_stale(store, side)
        with store.transaction() as version:
            space = store.space(side)
        if space is None:
            return
        due = snapshot.is_stale(store, version, space)
        if check and space.snapshot and not due:
            try:
                snapshot.Snapshot.load(store, space, check_vectors=True)
            except snapshot.DamagedError:
                say(f"the index of {store.name} is damaged, and is being rebuilt")
                due = True
        if due:
            snapshot.rebuild(store, space)


class Maintenance:
    """Runs `maintain` on a thread when it is due."""

    def __init__(self, name: str, connections: Connections) -> None:
        self._name, self._connections = name, connections
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._not_before = 0.0

    def consider(self, check: bool = False) -> None:
        with self._connections.transaction() as (store, version):
            parts = clusters.are_stale, snapshot.is_stale
            due = check or any(is_stale(store, version, version.live) for is_stale in parts)
        with self._lock:
            idle = not (self._thread and self._thread.is_alive())
            if due and idle and time.monotonic() >= self._not_before:
                thread = threading.Thread(target=self._run, args=(version.live.side, check))
                thread.start()
                self._thread = thread  # only now may others join it

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def _run(self, side: int, check: bool) -> None:
        try:
            with self._connections.borrow() as store:
                maintain(store, side, check, wait=False)
        except Timeout:  # another process is at it
            self._not_before = time.monotonic() + 0.1
        except (LookalikeError, OSError) as error:
            say(f"cannot renew the index of {self._name}; searches stay right, but slower: {error}")
            self._not_before = time.monotonic() + _SECONDS_AFTER_FAILURE

"""Keeping a process's neighbours and filters up to date with the store."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from embed.outputs import Vectors
from index.filters import Filter, Test
from index.local import vectors
from index.local.ann.snapshot import DamagedError, Snapshot
from index.local.conditions import rows_passing
from index.local.store import Space, Store, Version
from index.local.vectors import Mask, Rows

if TYPE_CHECKING:
    from index.local.ann.neighbours import Neighbours

_REMEMBERED_TESTS = 32
_CONFIRMED_AT_ONCE = 250


class Searcher:
    """Searches run side by side. Catching up waits for them, and they for it."""

    neighbours: "Neighbours"

    def __init__(self) -> None:
        self._damaged: str | None = None  # a snapshot that has been found wanting
        self._version: Version | None = None
        self._masks: dict[Test, Mask] = {}
        self._entry, self._change, self._searches = threading.Lock(), threading.Condition(), 0

    @contextmanager
    def in_step(self, store: Store, transaction: ExitStack) -> Iterator[Version]:
        """Begin a transaction, which may outlast the block, and hold the neighbours at its view."""
        with self._entry:  # so that no search has an older view than the one before it
            version = transaction.enter_context(store.transaction())
            with self._change:
                if version != self._version:
                    self._change.wait_for(lambda: not self._searches)
                    self._catch_up(store, version)
                self._searches += 1
        try:
            yield version
        finally:
            with self._change:
                self._searches -= 1
                self._change.notify()

    def has_seen(self, version: Version) -> bool:
        return version == self._version

    def nearest(
        self, store: Store, space: Space, queries: Vectors, k: int, wanted: Filter | None
    ) -> tuple[Rows, Vectors]:
        return self.neighbours.nearest(queries, k, wanted and self._passing(store, wanted, space))

    def confirm(
        self, store: Store, space: Space, queries: Vectors, rows: Rows, scores: Vectors
    ) -> bool:
        """The mapped vectors are only a copy. If the store disagrees, they are used no more."""

        def agrees(some: slice) -> bool:
            stored = vectors.of_rows(store, space, rows[some].ravel().tolist())
            if len(stored) != rows[some].size:
                return False
            true_scores = stored.reshape(*rows[some].shape, space.dim) @ queries[some, :, None]
            return bool((abs(true_scores[..., 0] - scores[some]) < 1e-4).all())

        step = 1 + _CONFIRMED_AT_ONCE // max(1, rows.shape[1])
        parts = (slice(start, start + step) for start in range(0, len(rows), step))
        if space.snapshot is None or all(map(agrees, parts)):
            return True
        with self._change:
            self._damaged, self._version = space.snapshot, None
        return False

    @property
    def needs_repair(self) -> bool:
        version = self._version
        return bool(self._damaged and version and version.live.snapshot == self._damaged)

    def _catch_up(self, store: Store, version: Version) -> None:
        seen, space = self._version, version.live
        self._version = None  # after a failure half-way, start again
        if (
            seen
            and store.follows(seen)
            and seen.live[:-1] == space[:-1]
            and self._is_compact(space)
        ):
            last_row, last_removal = seen.last_row, seen.last_removal
            if seen.relabellings != version.relabellings:
                self._masks.clear()
        else:
            last_row, last_removal = self._start_over(store, version)
        if version.last_removal > last_removal:
            query = "SELECT group_concat(row) FROM removals WHERE sequence > ?"
            removed = vectors.to_rows(store.one(query, last_removal))
            if len(removed) < version.last_removal - last_removal:  # the log has been trimmed
                left = vectors.to_rows(store.one("SELECT group_concat(row) FROM images"))
                removed = np.setdiff1d(self.neighbours.rows[self.neighbours.alive], left)
            self.neighbours.remove(removed)
        for rows, embeddings in vectors.after(store, space, last_row):
            self.neighbours.add(rows, embeddings)
        self._version = version

    def _is_compact(self, space: Space) -> bool:
        """A snapshot is rebuilt long before most of it is removed."""
        return bool(space.snapshot) or 2 * self.neighbours.removed <= len(self.neighbours.rows)

    def _start_over(self, store: Store, version: Version) -> tuple[int, int]:
        """Returns the last row and the last removal that the new neighbours know of."""
        from index.local.ann.neighbours import (
            Neighbours,  # and FAISS, which only a search has to wait for
        )

        space, start = version.live, None
        if space.snapshot not in (None, self._damaged):
            try:
                start = Snapshot.load(store, space)
            except DamagedError:
                self._damaged = space.snapshot
        self.neighbours = Neighbours(space.dim, start)
        self._masks.clear()
        return start.facts["last_row_and_removal"] if start else (0, version.last_removal)

    def _passing(self, store: Store, wanted: Filter, space: Space) -> Mask:
        if isinstance(wanted, Test):
            return self._mask_of(store, wanted, space)
        masks = (self._passing(store, part, space) for part in wanted.parts)
        nothing = np.zeros(len(self.neighbours.rows), bool)
        if wanted.passes_if == "all":
            return reduce(np.logical_and, masks) if wanted.parts else ~nothing
        some = reduce(np.logical_or, masks, nothing)
        return some if wanted.passes_if == "any" else ~some

    def _mask_of(self, store: Store, test: Test, space: Space) -> Mask:
        """A remembered mask only has to learn of the rows that have come since."""
        rows = self.neighbours.rows
        mask = self._masks.get(test, np.zeros(0, bool))
        if len(mask) < len(rows):
            query, values = rows_passing(test, space, int(rows[len(mask) - 1]) if len(mask) else 0)
            query = f"SELECT group_concat(row) FROM ({query})"
            passed = np.sort(vectors.to_rows(store.one(query, *values)))
            mask = np.pad(mask, (0, len(rows) - len(mask)))
            mask[self.neighbours.positions_of(passed)] = True
        with self._change:
            self._masks.pop(test, None)  # so that the one to go is that which was used longest ago
            self._masks[test] = mask
            if len(self._masks) > _REMEMBERED_TESTS:
                del self._masks[next(iter(self._masks))]
        return mask

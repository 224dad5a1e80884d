"""Keeping a process's neighbours and filters up to date with the store."""

from collections import OrderedDict
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from embed.outputs import Vectors
from index import vectors
from index.filters import Filter, Test
from index.metadata import CLUSTER, Value
from index.snapshot import DamagedError, Snapshot
from index.store import Space, Store, Version
from index.vectors import Mask

if TYPE_CHECKING:
    from index.neighbours import Neighbours

_REMEMBERED_TESTS = 32


class Searcher:
    """For use inside the store's transactions, whose lock keeps additions and searches apart."""

    neighbours: "Neighbours"

    def __init__(self, store: Store) -> None:
        self._damaged: str | None = None  # a snapshot that has been found wanting
        self._store = store
        self._version: Version | None = None
        self._last_row = self._last_removal = 0
        self._masks: OrderedDict[Test, Mask] = OrderedDict()

    def nearest(
        self, version: Version, query: Vectors, k: int, wanted: Filter | None
    ) -> tuple[list[int], list[float]]:
        self.catch_up(version)
        space = version.live
        passing = wanted and self._passing(wanted, space)
        rows, scores = self.neighbours.nearest(query, k, passing)
        if space.snapshot not in (None, self._damaged):
            # The mapped vectors are only a copy, so the store has the last word on each result.
            true_scores = vectors.of_rows(self._store, space, rows.tolist()) @ query
            if not (abs(true_scores - scores) < 1e-4).all():
                self._damaged, self._version = space.snapshot, None
                return self.nearest(version, query, k, wanted)
        return rows.tolist(), scores.clip(-1, 1).tolist()

    @property
    def needs_repair(self) -> bool:
        version = self._version
        return bool(self._damaged and version and version.live.snapshot == self._damaged)

    def is_quick_at(self, version: Version) -> bool:
        return version == self._version and self.neighbours.is_quick

    def catch_up(self, version: Version) -> None:
        seen, space = self._version, version.live
        if version == seen:
            return
        self._version = None  # after a failure half-way, start again
        if not seen or seen.live[:-1] != space[:-1] or self._is_mostly_removed(space):
            self._start_over(version)
        elif seen.relabellings != version.relabellings:
            self._masks.clear()
        if version.last_removal > self._last_removal:
            query = "SELECT group_concat(row) FROM removals WHERE sequence > ?"
            self.neighbours.remove(vectors.to_rows(self._store.one(query, self._last_removal)))
        for rows, embeddings in vectors.after(self._store, space, self._last_row):
            self.neighbours.add(rows, embeddings)
        self._last_row, self._last_removal = version.last_row, version.last_removal
        self._version = version

    def _is_mostly_removed(self, space: Space) -> bool:
        """A snapshot is rebuilt long before that."""
        return not space.snapshot and 2 * self.neighbours.removed > len(self.neighbours.rows)

    def _start_over(self, version: Version) -> None:
        from index.neighbours import Neighbours  # and FAISS, which only a search has to wait for

        space, start = version.live, None
        if space.snapshot not in (None, self._damaged):
            try:
                start = Snapshot.load(self._store, space)
            except DamagedError:
                self._damaged = space.snapshot
        self.neighbours = Neighbours(space.dim, start)
        self._last_row = start.last_row if start else 0
        self._last_removal = start.last_removal if start else version.last_removal
        self._masks.clear()

    def _passing(self, wanted: Filter, space: Space) -> Mask:
        if isinstance(wanted, Test):
            return self._mask_of(wanted, space)
        masks = (self._passing(part, space) for part in wanted.parts)
        nothing = np.zeros(len(self.neighbours.rows), bool)
        if wanted.passes_if == "all":
            return reduce(np.logical_and, masks) if wanted.parts else ~nothing
        some = reduce(np.logical_or, masks, nothing)
        return some if wanted.passes_if == "any" else ~some

    def _mask_of(self, test: Test, space: Space) -> Mask:
        """A remembered mask only has to learn of the rows that have come since."""
        rows = self.neighbours.rows
        mask = self._masks.pop(test, np.zeros(0, bool))
        if len(mask) < len(rows):
            query, values = _sql(test, space, after=int(rows[len(mask) - 1]) if len(mask) else 0)
            passed = np.sort(vectors.to_rows(self._store.one(query, *values)))
            mask = np.pad(mask, (0, len(rows) - len(mask)))
            mask[self.neighbours.places_of(passed)] = True
        self._masks[test] = mask
        if len(self._masks) > _REMEMBERED_TESTS:
            self._masks.popitem(last=False)
        return mask


def _sql(test: Test, space: Space, after: int) -> tuple[str, tuple[Value, ...]]:
    """For the rows after `after` that pass, as one text with commas between them."""
    # A plus keeps SQLite off an index: all rows are found by value, and the newest by row.
    row, plus = ("row", "+") if after else ("+row", "")
    if test.key == CLUSTER:
        source, value, values = f"members{space.side} WHERE", f"{plus}cluster", test.values
    else:
        source, value, values = f"fields WHERE {plus}key = ? AND", "value", (test.key, *test.values)
    if test.operator == "exists":
        condition = "true"
    elif test.operator == "in":
        condition = f"{value} IN ({','.join('?' * len(test.values))})"
    else:  # SQLite sorts numbers before text, and text before blobs
        kind = f">= '' AND {value} < x''" if isinstance(test.values[0], str) else "< ''"
        condition = f"{value} {test.operator} ? AND {value} {kind}"
    return f"SELECT group_concat(row) FROM {source} {condition} AND {row} > ?", (*values, after)

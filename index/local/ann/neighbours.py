"""Nearest neighbours in memory: exact while there are few, else through the IVF index."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, sqrt

import faiss
import numpy as np

from embed.outputs import Vectors
from index.local.ann import snapshot
from index.local.ann.ivf import IvfIndex, K, SearchParams, cosines
from index.local.ann.snapshot import Snapshot
from index.local.vectors import Mask, Positions, Rows

Found = tuple[Positions, Vectors]  # and their scores, with a row for each query

_QUERIES_AT_ONCE, _RESULTS_AT_ONCE, _SCORES_AT_ONCE = 1024, 2**15, 2**22
_LOOSE = 1 / 8  # of the images pass a filter that is first tried after the search


class Neighbours:
    """Vectors have positions in the order of their rows. A removed one keeps its own."""

    def __init__(self, dim: int, start: Snapshot | None = None) -> None:
        self._start = start
        self.rows: Rows = start.rows if start else np.empty(0, np.int64)
        self.alive: Mask = np.ones(len(self.rows), bool)
        self.removed = 0
        self._room = self.rows, self.alive
        self._vectors = start.vectors if start else np.empty((0, dim), np.float32)

    def add(self, rows: Rows, vectors: Vectors) -> None:
        old, new = len(self.rows), len(self.rows) + len(rows)
        self._vectors = _grown(self._vectors, old, new)
        self._room = _grown(self._room[0], old, new), _grown(self._room[1], old, new)
        self.rows, self.alive = self._room[0][:new], self._room[1][:new]
        self._vectors[old:new], self.rows[old:], self.alive[old:] = vectors, rows, True
        if self._start:
            self._start.ivf.add(vectors)

    def remove(self, rows: Rows) -> None:
        positions = self.positions_of(rows)
        self.alive[positions] = False
        self.removed += len(positions)

    def positions_of(self, rows: Rows) -> Positions:
        """Of those rows that have one."""
        positions: Positions = self.rows.searchsorted(rows)
        known = positions < len(self.rows)
        positions = positions[known]
        return positions.compress(self.rows[positions] == rows[known])

    def nearest(
        self, queries: Vectors, k: int, passing: Mask | None = None
    ) -> tuple[Rows, Vectors]:
        """For each query, the `k` nearest rows among those `passing`, and their cosines."""
        if passing is None:
            among, count = self.alive if self.removed else None, len(self.rows) - self.removed
        else:
            among = passing & self.alive
            count = int(np.count_nonzero(among))
        if not (k := min(k, count)):
            return np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0), np.float32)
        # OpenMP would wake a team of threads for one query, and leave them spinning.
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1 if len(queries) == 1 else threads)
        try:
            positions, scores = _in_parts(
                partial(self._surely, k, among, count),
                queries,
                min(_QUERIES_AT_ONCE, _RESULTS_AT_ONCE // k),
            )
        finally:
            faiss.omp_set_num_threads(threads)
        return self.rows[positions], scores

    def _surely(self, k: int, among: Mask | None, count: int, queries: Vectors) -> Found:
        """Each way is slower and surer than the last, and gets the queries that are still short."""
        first, *others = self._ways(k, count)
        positions, scores = first(queries, k, among, count)
        for way in others:
            if scores.min() > -np.inf:
                break
            short = ~(scores[:, -1] > -np.inf)
            positions[short], scores[short] = way(queries[short], k, among, count)
        return positions, scores

    def _ways(
        self, k: int, count: int
    ) -> Sequence[Callable[[Vectors, int, Mask | None, int], Found]]:
        params = self._start and self._start.params
        if not params or count <= max(snapshot.EXACT_UP_TO, params.candidates * k):
            return [self._exactly]
        ways = [self._in_near_lists, self._in_all_lists, self._exactly]
        return ways if count / len(self.rows) >= _LOOSE else ways[1:]

    @property
    def _tuned(self) -> tuple[IvfIndex, SearchParams]:
        assert self._start
        assert self._start.params
        return self._start.ivf, self._start.params

    def _in_near_lists(self, queries: Vectors, k: int, among: Mask | None, count: int) -> Found:
        """Enough of the true neighbours usually pass, and then they are the answer."""
        ivf, (radius, candidates, _) = self._tuned
        share = count / len(self.rows)
        wanted = k if among is None else ceil((k + 3 * sqrt(k * (1 - share))) / share)
        scale = max(1, wanted / K)
        found = ivf.near(queries, radius * scale, ceil(candidates * scale))
        positions, scores = self._best_of(queries, found, wanted)
        if among is None:
            return positions, scores
        return _highest(positions, np.where(among[positions], scores, -np.inf), k)

    def _in_all_lists(self, queries: Vectors, k: int, among: Mask | None, count: int) -> Found:
        """What passes may lie far from the query, where the order of the lists says little."""
        ivf, params = self._tuned
        many = 4 * ceil(params.candidates * max(1, k / K))
        found = ivf.among(queries, self.alive if among is None else among, many)
        return self._best_of(queries, found, k)

    def _exactly(self, queries: Vectors, k: int, among: Mask | None, count: int) -> Found:
        vectors, positions = self._vectors[: len(self.rows)], None
        if among is not None and count < len(self.rows) / 2:
            positions, among = np.flatnonzero(among), None

        def best(some: Vectors) -> Found:
            scores = some @ vectors.T
            if among is not None:
                np.copyto(scores, -np.inf, where=~among)
            return _highest_of_many(scores, k)

        if positions is None:
            return _in_parts(best, queries, _SCORES_AT_ONCE // len(vectors))
        if len(queries) == 1:
            found, scores = _highest_of_many(cosines(queries, vectors, positions[None]), k)
        else:
            vectors = vectors[positions]
            found, scores = _in_parts(best, queries, _SCORES_AT_ONCE // count)
        return positions[found], scores

    def _best_of(self, queries: Vectors, positions: Positions, k: int) -> Found:
        positions.sort()
        return _highest(positions, cosines(queries, self._vectors, positions), k)


def _in_parts(find: Callable[[Vectors], Found], queries: Vectors, step: int) -> Found:
    """Which bounds the memory."""
    if len(queries) <= (step := max(1, step)):
        return find(queries)
    parts = (find(queries[start : start + step]) for start in range(0, len(queries), step))
    positions, scores = map(np.concatenate, zip(*parts, strict=True))
    return positions, scores


def _grown(array: np.ndarray, used: int, needed: int) -> np.ndarray:
    """Doubling keeps the cost of an addition constant."""
    if needed <= len(array):
        return array
    larger = np.empty((2 * needed, *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


def _highest(positions: Positions, scores: Vectors, k: int) -> Found:
    """In each row, in falling order. Equals keep theirs, so that pages never overlap."""
    best = np.arange(len(scores))[:, None], (-scores).argsort(kind="stable")[:, :k]
    return positions[best], scores[best]


def _highest_of_many(scores: Vectors, k: int) -> Found:
    """The same for columns' numbers, without sorting the rest."""
    best = np.empty((len(scores), k), np.int64)
    for row, (own, bar) in enumerate(zip(scores, np.partition(scores, -k)[:, -k], strict=True)):
        [contenders] = (~(own < bar)).nonzero()  # which a damaged vector's NaN is among
        best[row] = contenders[(-own[contenders]).argsort(kind="stable")[:k]]
    return best, scores[np.arange(len(scores))[:, None], best]

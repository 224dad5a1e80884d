"""Nearest neighbours in memory: exact while there are few, else through the IVF index."""

from collections.abc import Callable, Sequence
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
        k, step = min(k, count), max(1, min(_QUERIES_AT_ONCE, _RESULTS_AT_ONCE // k))
        positions = np.zeros((len(queries), k), np.int64)
        scores = np.full(positions.shape, -np.inf, np.float32)
        # OpenMP would wake a team of threads for one query, and leave them spinning.
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1 if len(queries) == 1 else threads)
        try:
            # Each way is slower and surer than the last, and gets the queries that are still short.
            short = np.arange(len(queries) if k else 0)
            for way in self._ways(k, count):
                for start in range(0, len(short), step):
                    some = short[start : start + step]
                    positions[some], scores[some] = way(queries[some], k, among, count)
                if not (k and len(short := np.flatnonzero(~(scores[:, -1] > -np.inf)))):
                    break
        finally:
            faiss.omp_set_num_threads(threads)
        return self.rows[positions], scores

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
        positions, vectors = np.arange(len(self.rows)), self._vectors[: len(self.rows)]
        if among is not None and count < len(self.rows) / 2:
            positions = np.flatnonzero(among)
            if len(queries) == 1:
                return _highest_of_many(positions, cosines(queries, vectors, positions[None]), k)
            vectors, among = vectors[positions], None
        step, parts = max(1, _SCORES_AT_ONCE // len(vectors)), []
        for start in range(0, len(queries), step):
            scores = queries[start : start + step] @ vectors.T
            if among is not None:
                np.copyto(scores, -np.inf, where=~among)
            parts.append(_highest_of_many(positions, scores, k))
        best, best_scores = map(np.concatenate, zip(*parts, strict=True))
        return best, best_scores

    def _best_of(self, queries: Vectors, positions: Positions, k: int) -> Found:
        positions.sort()
        return _highest(positions, cosines(queries, self._vectors, positions), k)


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


def _highest_of_many(positions: Positions, scores: Vectors, k: int) -> Found:
    """The same where all rows share their `positions`, without sorting the rest."""
    best = np.empty((len(scores), k), np.int64)
    for row, (own, bar) in enumerate(zip(scores, np.partition(scores, -k)[:, -k], strict=True)):
        [contenders] = (~(own < bar)).nonzero()  # which a damaged vector's NaN is among
        best[row] = contenders[(-own[contenders]).argsort(kind="stable")[:k]]
    return positions[best], scores[np.arange(len(scores))[:, None], best]

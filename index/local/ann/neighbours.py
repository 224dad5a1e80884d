"""Nearest neighbours in memory: exact while there are few, else through the IVF index."""

from math import ceil, sqrt

import faiss
import numpy as np

from embed.outputs import Vectors
from index.local.ann import snapshot
from index.local.ann.ivf import K, cosines
from index.local.ann.snapshot import Snapshot
from index.local.vectors import Mask, Positions, Rows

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

    def nearest(self, query: Vectors, k: int, passing: Mask | None = None) -> tuple[Rows, Vectors]:
        """The `k` rows with the highest cosines among those `passing`, and those cosines."""
        if passing is None:
            among, count = self.alive if self.removed else None, len(self.rows) - self.removed
        else:
            among = passing & self.alive
            count = int(np.count_nonzero(among))
        # OpenMP would wake a team of threads for one query, and leave them spinning.
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)
        try:
            found = self._through_ivf(query, k, among, count)
            positions, scores = found or self._exactly(query, k, among, count)
        finally:
            faiss.omp_set_num_threads(threads)
        return self.rows[positions], scores

    def _through_ivf(
        self, query: Vectors, k: int, among: Mask | None, count: int
    ) -> tuple[Positions, Vectors] | None:
        if not (self._start and self._start.params):
            return None
        ivf, (radius, candidates, _) = self._start.ivf, self._start.params
        if count <= max(snapshot.EXACT_UP_TO, candidates * k):
            return None
        share = count / len(self.rows)
        if share >= _LOOSE:
            # Enough of the true neighbours usually pass, and then they are the answer.
            wanted = k if among is None else ceil((k + 3 * sqrt(k * (1 - share))) / share)
            scale = max(1, wanted / K)
            found = ivf.near(query, radius * scale, ceil(candidates * scale))
            positions, scores = self._best_of(query, found, wanted)
            if among is not None:
                positions, scores = positions[among[positions]], scores[among[positions]]
            if len(positions) >= k:
                return positions[:k], scores[:k]
        # What passes may lie far from the query, where the order of the lists says little.
        many = 4 * ceil(candidates * max(1, k / K))
        found = ivf.among(query, self.alive if among is None else among, many)
        positions, scores = self._best_of(query, found, k)
        return (positions, scores) if len(positions) == k else None

    def _exactly(
        self, query: Vectors, k: int, among: Mask | None, count: int
    ) -> tuple[Positions, Vectors]:
        if among is not None and count < len(self.rows) / 2:
            return self._best_of(query, np.flatnonzero(among), k)
        scores = self._vectors[: len(self.rows)] @ query
        if among is not None:
            scores[~among] = -np.inf
        best = _highest(scores, k)
        return best, scores[best]

    def _best_of(self, query: Vectors, positions: Positions, k: int) -> tuple[Positions, Vectors]:
        scores = cosines(query, self._vectors, positions)
        best = _highest(scores, k)
        return positions[best], scores[best]


def _grown(array: np.ndarray, used: int, needed: int) -> np.ndarray:
    """Doubling keeps the cost of an addition constant."""
    if needed <= len(array):
        return array
    larger = np.empty((2 * needed, *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


def _highest(scores: Vectors, k: int) -> Positions:
    """In falling order, without those at −∞."""
    if len(scores) > 32 * k:
        best = np.sort(scores.argpartition(-k)[-k:])
        best = best[(-scores[best]).argsort(kind="stable")]
    else:
        best = (-scores).argsort(kind="stable")[:k]
    return best if len(best) and scores[best[-1]] > -np.inf else best[scores[best] > -np.inf]

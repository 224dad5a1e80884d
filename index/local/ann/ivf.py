"""A compressed index that finds candidates quickly, tuned until it finds the right ones.

Vectors are reduced by PCA and kept at a byte a dimension, in inverted lists. Product codes are
smaller, but need so many more candidates that they are half as fast.
"""

from functools import lru_cache
from math import ceil, sqrt
from typing import Any, NamedTuple, Self

import faiss
import numpy as np

from embed.outputs import Vectors
from index.local.vectors import Mask, Positions

K = 10  # the recall is of this many neighbours
_AIM = 0.988  # on the sample, so that other queries get 0.98
_QUERIES = 500
_MAX_CANDIDATES = 1280
_VARIANCE_KEPT = 0.92
_SAMPLES_PER_LIST = 40


class SearchParams(NamedTuple):
    radius: float  # lists up to this remote are scanned, so nprobe varies with the query
    candidates: int  # that are then scored exactly
    recall: float


class IvfIndex:
    def __init__(self, mean: Vectors, projection: Vectors, lists: Any) -> None:
        """`projection` is dim × fewer, and `lists` FAISS's index, whose ids are positions."""
        self.mean, self.projection, self.lists = mean, projection, lists
        self._offset = mean @ projection
        centroids = lists.quantizer.reconstruct_n()
        self._centroids, self._squares = -2 * centroids, np.square(centroids).sum(axis=1)
        self._ranks = np.arange(1, len(centroids) + 1, dtype=np.float32)

    @classmethod
    def build(cls, vectors: Vectors) -> Self:
        rng, count = np.random.default_rng(0), round(2 * sqrt(len(vectors)))
        sample = vectors[np.sort(rng.permutation(len(vectors))[: count * _SAMPLES_PER_LIST])]
        mean = sample.mean(axis=0)
        sample -= mean
        variances, axes = np.linalg.eigh(sample.T @ sample)
        needed = (np.cumsum(variances) > (1 - _VARIANCE_KEPT) * variances.sum()).sum()
        projection = np.ascontiguousarray(axes[:, -16 * ceil(max(1, needed) / 16) :])

        lists: Any = faiss.index_factory(projection.shape[1], f"IVF{count},SQ8")
        lists.by_residual = False
        lists.cp.niter, lists.cp.min_points_per_centroid = 6, 1
        lists.train(sample @ projection)
        ivf = cls(mean, projection, lists)
        ivf.add(vectors)
        return ivf

    @classmethod
    def from_arrays(cls, arrays: Any) -> Self:
        return cls(arrays["mean"], arrays["projection"], faiss.deserialize_index(arrays["lists"]))

    def to_arrays(self) -> dict[str, Any]:
        lists = faiss.serialize_index(self.lists)
        return {"mean": self.mean, "projection": self.projection, "lists": lists}

    def __str__(self) -> str:
        return f"PCA{self.lists.d},IVF{self.lists.nlist},SQ8"

    def add(self, vectors: Vectors) -> None:
        for start in range(0, len(vectors), 2**15):
            self.lists.add(self._reduce(vectors[start : start + 2**15]))

    def near(self, queries: Vectors, radius: float, count: int) -> Positions:
        """For each query, roughly the nearest in the lists within `radius`, padded with −1."""
        reduced = self._reduce(queries)
        lists, distances, remoteness = self._lists_near(reduced)
        within = remoteness <= radius
        nprobe = int(within.sum(axis=1).max())
        lists = np.where(within[:, :nprobe], lists[:, :nprobe], -1)
        distances = np.ascontiguousarray(distances[:, :nprobe])
        found = np.empty((len(queries), count), np.float32)
        positions = np.empty(found.shape, np.int64)
        # FAISS's wrapper of this call takes no parameters, and `search` would rank the lists again.
        pointers = map(faiss.swig_ptr, [lists, distances, found, positions])
        self.lists.search_preassigned_c(
            len(queries), faiss.swig_ptr(reduced), count, *pointers, False, _probing(nprobe)
        )
        return positions

    def among(self, queries: Vectors, passing: Mask, count: int) -> Positions:
        """Roughly the nearest positions that pass, from all lists."""
        bits = np.packbits(passing, bitorder="little")
        options = faiss.SearchParametersIVF(
            nprobe=self.lists.nlist, sel=faiss.IDSelectorBitmap(bits)
        )
        return np.asarray(self.lists.search(self._reduce(queries), count, params=options)[1])

    def tune(self, vectors: Vectors) -> SearchParams | None:
        """The cheapest parameters that find the neighbours of a sample of `vectors`, if any do."""
        own = np.sort(np.random.default_rng(1).permutation(len(vectors))[:_QUERIES])
        queries = vectors[own]
        scores, truth = faiss.knn(queries, vectors, K + 1, faiss.METRIC_INNER_PRODUCT)
        # How remote the true neighbours' lists are says how large the radius must be.
        homes = self.lists.quantizer.assign(self._reduce(vectors[truth[:, 1:].ravel()]), 1)
        lists, _, remoteness = self._lists_near(self._reduce(queries))
        ranks = np.take_along_axis(lists.argsort(), homes.reshape(-1, K), axis=1)
        needed = np.take_along_axis(remoteness, ranks, axis=1)
        radius, count = float(np.quantile(needed, (1 + 2 * _AIM) / 3, method="higher")), 8 * K

        while count <= _MAX_CANDIDATES:
            found = self.near(queries, radius, count)
            # By score, since among equal vectors any will do.
            good = cosines(queries, vectors, found) >= scores[:, -1:] - 1e-6
            recalls = (good & (found != own[:, None])).cumsum(axis=1).clip(max=K).mean(axis=0) / K
            if recalls[-1] >= _AIM:
                enough = int(np.argmax(recalls >= _AIM))
                return SearchParams(radius, enough + 1, round(float(recalls[enough]), 4))
            radius, count = 1.5 * radius, 2 * count
        return None

    def _lists_near(self, reduced: Vectors) -> tuple[Positions, Vectors, Vectors]:
        """Each query's lists, nearest first, with their relative distances and their remoteness.

        That grows with a list's rank and with how much further it is than the first, so a query in
        a tight group scans few lists, and one between groups many: half as many in all.
        """
        distances = reduced @ self._centroids.T
        distances += self._squares
        lists = distances.argsort()
        distances.sort()
        first = np.maximum(1e-6, distances[:, :1] + np.vecdot(reduced, reduced)[:, None])
        remoteness = distances - distances[:, :1]
        remoteness *= self._ranks
        remoteness /= first
        return lists, distances, remoteness

    def _reduce(self, vectors: Vectors) -> Vectors:
        reduced = vectors @ self.projection
        reduced -= self._offset
        return reduced


@lru_cache(maxsize=64)
def _probing(lists: int) -> Any:
    return faiss.SearchParametersIVF(nprobe=lists)


def cosines(queries: Vectors, vectors: Vectors, positions: Positions) -> Vectors:
    """Of each query with the vectors at its `positions`; −∞ for the position −1."""
    found = np.empty(positions.shape, np.float32)
    if not positions.size:
        return found
    # NumPy would copy the vectors first, which makes a filtered search up to 2.7 times as slow.
    pointers = map(faiss.swig_ptr, [found, queries, vectors, positions])
    faiss.fvec_inner_products_by_idx(
        *pointers, vectors.shape[1], positions.size // positions.shape[-1], positions.shape[-1]
    )
    return found

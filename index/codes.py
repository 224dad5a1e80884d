"""Compressed vectors that quickly find candidates, and the effort that makes them reliable.

Vectors are reduced by PCA and kept at a byte a dimension, in inverted lists. Product codes are
smaller, but need so many more candidates that they are half as fast.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil, sqrt
from typing import Any, NamedTuple, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from embed.session import Vectors

Places = NDArray[np.int64]  # in an array of vectors
Mask = NDArray[np.bool_]

K = 10  # the recall is of this many neighbours
_AIM = 0.988  # on the sample, so that other queries get 0.98
_QUERIES = 500
_MOST_CANDIDATES = 1280
_VARIANCE_KEPT = 0.92
_SAMPLES_PER_LIST = 40


class Effort(NamedTuple):
    probes: int  # lists that are scanned
    candidates: int  # that are then scored exactly
    recall: float


@dataclass(frozen=True)
class Codes:
    mean: Vectors
    projection: Vectors  # dim × fewer
    lists: Any  # FAISS's index, whose ids are places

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
        codes = cls(mean, projection, lists)
        codes.add(vectors)
        return codes

    def __str__(self) -> str:
        return f"PCA{self.lists.d},IVF{self.lists.nlist},SQ8"

    def add(self, vectors: Vectors) -> None:
        for start in range(0, len(vectors), 2**15):
            self.lists.add(self._reduce(vectors[start : start + 2**15]))

    def candidates(
        self, queries: Vectors, probes: int, count: int, among: Mask | None = None
    ) -> Places:
        """For each query, roughly the nearest places, padded with −1."""
        options = _probing(probes)
        if among is not None:
            bits = np.packbits(among, bitorder="little")
            options = faiss.SearchParametersIVF(nprobe=probes, sel=faiss.IDSelectorBitmap(bits))
        # The plain call, since its wrapper takes a tenth of the time of a search.
        reduced, shape = self._reduce(queries), (len(queries), count)
        distances, places = np.empty(shape, np.float32), np.empty(shape, np.int64)
        point = faiss.swig_ptr
        self.lists.search_c(
            shape[0], point(reduced), count, point(distances), point(places), options
        )
        return places

    def tune(self, vectors: Vectors) -> Effort | None:
        """The least effort that finds the neighbours of a sample of `vectors`, if any does."""
        own = np.sort(np.random.default_rng(1).permutation(len(vectors))[:_QUERIES])
        queries = vectors[own]
        scores, truth = faiss.knn(queries, vectors, K + 1, faiss.METRIC_INNER_PRODUCT)
        # Where its true neighbours' lists come in a query's order of lists says how many to scan.
        coarse = self.lists.quantizer
        homes = coarse.assign(self._reduce(vectors[truth[:, 1:].ravel()]), 1).reshape(-1, K)
        ranks = coarse.assign(self._reduce(queries), self.lists.nlist).argsort(axis=1)
        probes = 1 + int(np.quantile(np.take_along_axis(ranks, homes, axis=1), (1 + _AIM * 2) / 3))

        count = 8 * K
        while count <= _MOST_CANDIDATES:
            found = self.candidates(queries, probes, count)
            # By score, since among equal vectors any will do.
            good = cosines(queries, vectors, found) >= scores[:, -1:] - 1e-6
            recalls = (good & (found != own[:, None])).cumsum(axis=1).clip(max=K).mean(axis=0) / K
            if recalls[-1] >= _AIM:
                enough = int(np.argmax(recalls >= _AIM))
                return Effort(probes, enough + 1, round(float(recalls[enough]), 4))
            probes, count = ceil(1.25 * probes), 2 * count
        return None

    def _reduce(self, vectors: Vectors) -> Vectors:
        return (vectors - self.mean) @ self.projection


@lru_cache(maxsize=64)
def _probing(lists: int) -> Any:
    return faiss.SearchParametersIVF(nprobe=lists)


def cosines(queries: Vectors, vectors: Vectors, places: Places) -> Vectors:
    """Of each query with the vectors at its row of `places`, uncopied; −∞ for the place −1."""
    found = np.empty(places.shape, np.float32)
    pointers = map(faiss.swig_ptr, [found, queries, vectors, places])
    faiss.fvec_inner_products_by_idx(*pointers, vectors.shape[1], *places.shape)
    return found

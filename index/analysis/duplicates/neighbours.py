"""Each vector's nearest others, without comparing all pairs."""

from math import sqrt

import faiss
import numpy as np

from embed.outputs import Vectors
from index.analysis.duplicates.catalogue import distinct
from index.local.vectors import Mask, Positions

_EXACT_UP_TO = 2**14
_PROBES = 6


def near_pairs(
    vectors: Vectors, k: int, asking: Mask | None = None, variants: Vectors | None = None
) -> Positions:
    """Each of those `asking` with the `k` nearest to it, or to its variant, as pairs."""
    vectors = np.ascontiguousarray(vectors, np.float32)
    # Equal vectors are searched for once: a million blank tiles would all land in one list.
    firsts, kinds = distinct(vectors.view(f"V{vectors[0].nbytes}").ravel())
    askers = firsts[np.unique(kinds if asking is None else kinds[asking])]
    found = _nearest(vectors[firsts], (vectors if variants is None else variants)[askers], k + 1)
    positions, ranks = np.nonzero(found >= 0)
    near = np.stack([askers[positions], firsts[found[positions, ranks]]], axis=1)
    return tidy(near, np.stack([firsts[kinds], np.arange(len(kinds))], axis=1))


def tidy(*parts: Positions) -> Positions:
    """Each pair once, in order and with the lesser first."""
    pairs = np.concatenate(parts)
    lesser, greater = pairs.min(axis=1), pairs.max(axis=1)
    return np.stack(np.divmod(np.unique((lesser << 32 | greater)[lesser < greater]), 2**32), axis=1)


def _nearest(vectors: Vectors, queries: Vectors, k: int) -> Positions:
    """Each query is compared with the members of a few of 2√n lists, a list's visitors at once."""
    if len(vectors) <= _EXACT_UP_TO:
        return np.asarray(faiss.knn(queries, vectors, k)[1])
    # The lists, and so the pairs to verify, stay as they were until the collection has doubled.
    oldest = vectors[: 2 ** (len(vectors).bit_length() - 1)]
    count = round(2 * sqrt(len(oldest)))
    lists = faiss.Kmeans(vectors.shape[1], count, niter=6, max_points_per_centroid=40)
    lists.train(oldest)
    homes = in_each(lists.index.search(vectors, 1)[1], count)
    visits = in_each(lists.index.search(queries, _PROBES)[1], count)
    best = faiss.ResultHeap(len(queries), k)
    for members, visitors in zip(homes, visits, strict=True):
        if len(members) and len(visitors):
            distances, found = faiss.knn(queries[visitors], vectors[members], k)
            best.add_result_subset(visitors, distances, members[found])
    best.finalize()
    return np.asarray(best.I)


def in_each(lists: Positions, count: int) -> list[Positions]:
    """For each list, the rows that name it, in order."""
    ends = np.bincount(lists.ravel(), minlength=count).cumsum()
    return np.split(lists.ravel().argsort(kind="stable") // lists.shape[1], ends[:-1])

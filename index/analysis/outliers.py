"""The images that have nothing like them in their collection."""

import faiss
import numpy as np

from embed.outputs import Vectors
from index.local import vectors
from index.local.store import Space, Store
from index.local.vectors import Rows

MAX_OUTLIERS = 1000
NEIGHBOURS = 5

_SAMPLE = 2048
_SHORTLIST = 2 * MAX_OUTLIERS


def find_outliers(store: Store, space: Space, images: int) -> tuple[Rows, Vectors]:
    """Rows with their mean cosines to their nearest neighbours, the lowest first.

    Those furthest from a sample make a shortlist, and only that is compared with every image.
    """
    if images < 2:
        return np.empty(0, np.int64), np.empty(0, np.float32)
    k = min(NEIGHBOURS, images - 1)
    sampled, sample = vectors.sample(store, space, _SAMPLE)
    all_rows, estimates = [], []
    for rows, chunk in vectors.after(store, space):
        best = _best_cosines(chunk, sample, k + 1)
        all_rows.append(rows)
        estimates.append(np.where(np.isin(rows, sampled), best[:, 1:].sum(1), best[:, :-1].sum(1)))
    shortlist = np.concatenate(all_rows)[np.concatenate(estimates).argsort()[:_SHORTLIST]]

    queries = vectors.of_rows(store, space, shortlist.tolist())
    best = np.full((len(shortlist), k + 1), -1, np.float32)
    for _, chunk in vectors.after(store, space):
        best = np.sort(np.hstack([best, _best_cosines(queries, chunk, k + 1)]))[:, -k - 1 :]
    scores = best[:, :-1].mean(axis=1).clip(-1, 1)  # the best of all is the image itself
    order = scores.argsort(kind="stable")[:MAX_OUTLIERS]
    return shortlist[order], scores[order]


def _best_cosines(queries: Vectors, others: Vectors, k: int) -> Vectors:
    cosines: Vectors = faiss.knn(queries, others, k, faiss.METRIC_INNER_PRODUCT)[0]
    return cosines

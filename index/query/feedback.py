"""Relevance feedback: the query that best tells the images marked like from those marked unlike.

It is ridge regression's weight w, with targets of 1 and 0. So it is one vector, for any index.
"""

import numpy as np

from embed.outputs import Vectors
from index.limits import check_dim

MAX_MARKS = 1000

# With less, or with negative targets, one mark on a near twin throws the query out of its kind.
_RIDGE = 0.8


def refined(queries: Vectors | None, liked: Vectors, unliked: Vectors) -> Vectors:
    """Each query counts as one more liked image. Without any, the marks make one."""
    if queries is None and not len(liked):
        return _unit(-unliked.mean(axis=0, keepdims=True))
    marks = np.concatenate([liked, unliked])
    duals = np.linalg.solve(marks @ marks.T + _RIDGE * np.eye(len(marks)), marks)
    weight = duals[: len(liked)].sum(axis=0)
    if queries is None:
        return _unit(weight[None])
    check_dim(queries, len(weight))
    # Recursive least squares takes each query in, without solving again.
    gains = (queries - queries @ marks.T @ duals) / _RIDGE
    steps = (1 - queries @ weight) / (1 + np.vecdot(gains, queries))
    return _unit(weight + steps[:, None] * gains)


def _unit(vectors: np.ndarray) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-30), np.float32)

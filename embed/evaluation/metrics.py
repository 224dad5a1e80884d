"""How well embeddings follow labels. Every figure is a percentage."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embed.outputs import Vectors

_MAX_QUERIES = 10_000  # mAP sorts the whole set for each one
_SCORES_AT_ONCE = 2**24
_NEIGHBOURS, _TEMPERATURE = 20, 0.07  # the protocol of Wu et al., 2018
_FOLDS = 5


class Labelled(NamedTuple):
    vectors: Vectors
    labels: NDArray[np.int64]


def retrieval(images: Labelled) -> tuple[float, float]:
    """P@10 and mAP, when each image queries all the others."""
    count = len(images.labels)
    queries = np.random.default_rng(0).permutation(count)[:_MAX_QUERIES]
    precisions, averages = [], []
    for rows in np.array_split(queries, len(queries) * count // _SCORES_AT_ONCE + 1):
        scores = images.vectors[rows] @ images.vectors.T
        scores[np.arange(len(rows)), rows] = -np.inf
        ranking = np.argsort(-scores, axis=1)[:, :-1]  # the query itself is last
        hits = images.labels[ranking] == images.labels[rows, None]
        precisions += hits[:, :10].mean(axis=1).tolist()
        hits = hits[hits.any(axis=1)]  # an image alone in its class has no average precision
        precision_at_hits = hits.cumsum(axis=1) / np.arange(1, count) * hits
        averages += (precision_at_hits.sum(axis=1) / hits.sum(axis=1)).tolist()
    return 100 * float(np.mean(precisions)), 100 * float(np.mean(averages))


def knn_accuracy(test: Labelled, train: Labelled | None = None) -> float:
    """A weighted vote of the nearest training images or, without any, of the other test images."""
    from sklearn.neighbors import KNeighborsClassifier

    knn = KNeighborsClassifier(
        min(_NEIGHBOURS, len(train.labels) if train else len(test.labels) - 1),
        weights=lambda distances: np.exp((1 - distances) / _TEMPERATURE),
        metric="cosine",
    )
    predicted = knn.fit(*train or test).predict(test.vectors if train else None)
    return 100 * float(np.mean(predicted == test.labels))


def linear_accuracy(test: Labelled, train: Labelled | None = None) -> float:
    """Logistic regression on the frozen embeddings; cross-validated without a training set."""
    if train:
        return 100 * _linear_hits(test, train) / len(test.labels)
    # Dealing the images out class by class gives every fold its share of each.
    folds = np.argsort(np.argsort(test.labels, kind="stable")) % _FOLDS
    correct = 0
    for fold in range(_FOLDS):
        held, rest = (Labelled(*(a[rows] for a in test)) for rows in (folds == fold, folds != fold))
        correct += _linear_hits(held, rest)
    return 100 * correct / len(test.labels)


def _linear_hits(test: Labelled, train: Labelled) -> int:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if np.ptp(train.labels) == 0:
        return int(np.sum(test.labels == train.labels[0]))
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    return int(np.sum(probe.fit(*train).predict(test.vectors) == test.labels))

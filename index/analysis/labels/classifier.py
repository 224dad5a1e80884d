"""Ridge regression on a few labels, whose leave-one-out scores have a closed form.

They choose the ridge, calibrate the confidences, and show which labels are at odds with the rest.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from embed.outputs import Vectors

Classes = NDArray[np.int64]

_RIDGES = 1, 4, 16
_MAX_SHARPNESS = 40


class Classifier:
    def __init__(self, features: Vectors, classes: Classes) -> None:
        """Every class from 0 on has an image."""
        sizes = np.bincount(classes)
        targets = np.eye(len(sizes), dtype=np.float32)[classes] - 1 / len(sizes)
        # Half-way to equal classes, so that a rare one is still predicted.
        roots = ((sizes.min() / sizes[classes, None]) ** 0.25).astype(np.float32)
        roots /= roots.mean()
        axes, strengths, directions = np.linalg.svd(roots * features, full_matrices=False)
        projected = axes.T @ (roots * targets)

        def left_out(ridge: float) -> Vectors:
            shares = strengths**2 / (strengths**2 + ridge)
            fitted, leverages = axes * shares @ projected / roots, (axes**2 @ shares)[:, None]
            return np.asarray((fitted - leverages * targets) / (1 - leverages))

        ridge = min(_RIDGES, key=lambda r: np.square(roots * (left_out(r) - targets)).sum())
        self._weights = directions.T * (strengths / (strengths**2 + ridge)) @ projected
        scores, telling = left_out(ridge), sizes[classes] > 1
        self._sharpness = _calibrated(scores[telling], classes[telling])
        self.left_out: Vectors = softmax(self._sharpness * scores, axis=1)

    def __call__(self, features: Vectors) -> Vectors:
        """Each class's probability."""
        return np.asarray(softmax(self._sharpness * features @ self._weights, axis=1))


def _calibrated(scores: Vectors, classes: Classes) -> float:
    """Laplace's rule: n labels without a mistake vouch for no more than (n + 1) / (n + 2)."""
    if not len(classes):
        return 1.0
    rows, doubt = np.arange(len(classes)), 1 / (len(classes) + 2)
    rivals = scores.copy()
    rivals[rows, classes] = -np.inf
    runners_up = rivals.argmax(axis=1)

    def loss(sharpness: float) -> float:
        logs = log_softmax(sharpness * scores, axis=1)
        return -float(np.mean((1 - doubt) * logs[rows, classes] + doubt * logs[rows, runners_up]))

    best = float(minimize_scalar(loss, bounds=(0.1, _MAX_SHARPNESS), options={"xatol": 0.05}).x)
    # A standard error less, since a few labels may agree by luck.
    chances = softmax(best * scores, axis=1)
    information = (chances * np.square(scores - np.vecdot(chances, scores)[:, None])).sum()
    return max(best * 2 / 3, best - 1 / max(1e-6, float(information)) ** 0.5)

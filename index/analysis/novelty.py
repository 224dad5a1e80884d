"""How unlike a collection's images another is, as the share of them that are less so.

That is a conformal p-value's complement: one in a hundred images of the known kinds passes 0.99.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embed.outputs import Vectors
from index.analysis.outliers import NEIGHBOURS
from index.analysis.sample import Sample
from index.local.vectors import Positions

_SHARPNESS = 5  # of the soft minimum of the distances
_LOCAL_SHARE = 0.3  # of the neighbours' own distances, which a loose kind is forgiven


class Novelties(NamedTuple):
    cosines: Vectors  # the mean with the nearest known images
    strangeness: Vectors  # which orders the images whose novelties are equal
    novelty: NDArray[np.float64]


class Novelty:
    def __init__(self, known: Sample) -> None:
        self._known, (cosines, positions) = known, known.neighbours
        self._distances = _log_distance(cosines)
        self._usual = np.sort(self._strangeness(cosines, positions))

    def __call__(self, vectors: Vectors) -> Novelties:
        cosines, positions = self._known.nearest(vectors, self._known.neighbours[0].shape[1])
        strangeness = self._strangeness(cosines, positions)
        novelty = self._usual.searchsorted(strangeness) / (len(self._usual) + 1)
        return Novelties(cosines[:, :NEIGHBOURS].mean(axis=1), strangeness, novelty)

    def _strangeness(self, cosines: Vectors, positions: Positions) -> Vectors:
        return np.asarray(
            _log_distance(cosines) - _LOCAL_SHARE * self._distances[positions].mean(axis=1)
        )


def _log_distance(cosines: Vectors) -> Vectors:
    closeness = np.maximum(1 - cosines, 1e-4) ** -_SHARPNESS
    return np.asarray(-np.log(closeness.mean(axis=1)) / _SHARPNESS)

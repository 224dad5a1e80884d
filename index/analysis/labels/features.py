"""An embedding beside that of its neighbourhood, which is how unlabelled images help.

The neighbourhood is a diffusion over the sample's graph of neighbours (Zhou et al., 2004).
"""

import numpy as np
from scipy import sparse

from embed.outputs import Vectors
from index.analysis.sample import Sample

_LINKS = 5
_ONE_WAY = 0.05  # a link's weight if it is not mutual, as those to hubs are not
_DAMPING, _STEPS = 0.9, 20
_TEMPERATURE = 0.2  # of the cosines, where an image takes over its neighbours' neighbourhoods


class Features:
    def __init__(self, sample: Sample) -> None:
        self.sample, self._mean = sample, sample.vectors.mean(axis=0)
        centred = sample.vectors - self._mean
        self._spread = _rms_length(centred)
        graph, diffused = _graph(sample), centred
        for _ in range(_STEPS):
            diffused = _DAMPING * (graph @ diffused) + (1 - _DAMPING) * centred
        self.neighbourhoods: Vectors = diffused / _rms_length(diffused)

    def __call__(self, vectors: Vectors) -> Vectors:
        """The last is a constant."""
        cosines, positions = self.sample.nearest(vectors, _LINKS)
        weights = np.exp((cosines - cosines[:, :1]) / (_TEMPERATURE * self._spread**2))
        weights /= weights.sum(axis=1, keepdims=True)
        around = _matrix(weights, positions, len(self.sample)) @ self.neighbourhoods
        ones = np.ones((len(vectors), 1), np.float32)
        return np.hstack([(vectors - self._mean) / self._spread, around, ones])


def _graph(sample: Sample) -> sparse.csr_array:
    positions = sample.neighbours[1][:, :_LINKS]
    links = _matrix(np.ones(positions.shape, np.float32), positions, len(sample))
    links = links * links.T + _ONE_WAY * (links + links.T)
    return sparse.diags_array(1 / np.maximum(links.sum(axis=1), _ONE_WAY)) @ links


def _matrix(weights: Vectors, positions: np.ndarray, columns: int) -> sparse.csr_array:
    starts = np.arange(len(weights) + 1) * weights.shape[1]
    return sparse.csr_array((weights.ravel(), positions.ravel(), starts), (len(weights), columns))


def _rms_length(vectors: Vectors) -> float:
    return max(1e-6, float(np.linalg.norm(vectors)) / len(vectors) ** 0.5)

"""What a model returns for a batch of images."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]


class Outputs(NamedTuple):
    embeddings: Vectors  # of unit length
    scores: Vectors | None = None  # the cosine with each prototype, if the model has them

    @classmethod
    def joined(cls, parts: Iterable["Outputs"]) -> "Outputs":
        columns = zip(*parts, strict=True)
        return cls(*(np.concatenate(column) for column in columns if column[0] is not None))

    def part(self, images: slice | list[int]) -> "Outputs":
        return Outputs(*(output[images] for output in self if output is not None))

    def min_cosine(self, exact: "Outputs", score_error: float) -> float:
        """With the exact outputs for the same images; −1 if the scores or the lengths are off."""
        sound = np.allclose(np.linalg.norm(self.embeddings, axis=1), 1, atol=1e-3)
        if self.scores is not None and exact.scores is not None:
            sound &= np.allclose(self.scores, exact.scores, atol=score_error)
        return float(np.sum(self.embeddings * exact.embeddings, axis=1).min()) if sound else -1

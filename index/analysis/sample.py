"""A random sample of a collection, which stands for it in labelling and in novelty."""

from functools import cached_property

import faiss
import numpy as np

from embed.outputs import Vectors
from index.local.vectors import Positions

MAX_SAMPLE = 10_000

_NEIGHBOURS = 10


class Sample:
    def __init__(self, ids: list[str], vectors: Vectors) -> None:
        """Of identical images one is kept, or they would be all of each other's neighbours."""
        distinct = sorted({vector.tobytes(): n for n, vector in enumerate(vectors)}.values())
        self.ids, self.vectors = [ids[n] for n in distinct], vectors[distinct]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def neighbours(self) -> tuple[Vectors, Positions]:
        """Each member's cosines with the nearest others, and their positions."""
        cosines, positions = self.nearest(self.vectors, _NEIGHBOURS + 1)
        return cosines[:, 1:], positions[:, 1:]

    def nearest(self, queries: Vectors, k: int) -> tuple[Vectors, Positions]:
        metric = faiss.METRIC_INNER_PRODUCT
        cosines, positions = faiss.knn(queries, self.vectors, min(k, len(self)), metric)
        return np.clip(cosines, -1, 1), positions

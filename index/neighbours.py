"""Exact nearest neighbours from FAISS, as a cache that follows the store."""

import faiss
import numpy as np

from embed.session import Vectors
from index.store import Store


class Neighbours:
    """For use inside a transaction, whose lock also keeps FAISS's writes and searches apart."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._index = faiss.IndexIDMap(faiss.IndexFlatIP(store.dim))
        self._last_row = self._last_removal = 0

    def nearest(self, query: Vectors, k: int) -> list[tuple[int, float]]:
        """The rows with the highest cosines, and those cosines."""
        self.catch_up()
        scores, rows = self._index.search(query[None], k)
        pairs = zip(rows[0].tolist(), scores[0].clip(-1, 1).tolist(), strict=True)
        return [(row, score) for row, score in pairs if row >= 0]

    def catch_up(self) -> None:
        if removals := self._store.removals_after(self._last_removal):
            self._index.remove_ids(faiss.IDSelectorBatch(np.array([row for _, row in removals])))
            self._last_removal = removals[-1][0]
        for rows, vectors in self._store.vectors_after(self._last_row):
            self._index.add_with_ids(vectors, rows)
            self._last_row = int(rows[-1])

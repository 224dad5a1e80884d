"""A collection's clusters: its model's prototypes or, without any, k-means centroids."""

from typing import Any

import faiss
import numpy as np

from embed.errors import NotFoundError
from embed.session import Outputs, Vectors
from index.store import Store, from_blobs, to_blob

_EXAMPLES = 5
_MOST_CENTROIDS = 256
_SAMPLES_PER_CENTROID = 128
_REFIT_AFTER = 0.2  # the share of the images that are new to the centroids


class Clusters:
    """For use inside a transaction."""

    def __init__(self, store: Store) -> None:
        self._store, self._db = store, store.db

    def scores(self, outputs: Outputs) -> Vectors:
        """Image × cluster cosines; no columns before the first centroids are fitted."""
        if outputs.scores is not None:
            return outputs.scores
        blobs = [blob for (blob,) in self._db.execute("SELECT vector FROM centroids ORDER BY id")]
        return outputs.embeddings @ from_blobs(blobs, self._store.dim).T

    def best(self, outputs: Outputs) -> list[tuple[int | None, float | None]]:
        scores = self.scores(outputs)
        if not scores.size:
            return [(None, None)] * len(scores)
        return list(zip(scores.argmax(axis=1).tolist(), scores.max(axis=1).tolist(), strict=True))

    def count(self) -> int:
        return int(self._db.execute("SELECT count(DISTINCT cluster) FROM images").fetchone()[0])

    def largest(self, limit: int, offset: int) -> list[dict[str, Any]]:
        query = """SELECT cluster, count(*) AS size FROM images WHERE cluster IS NOT NULL
                   GROUP BY cluster ORDER BY size DESC, cluster LIMIT ? OFFSET ?"""
        return [
            {
                "id": cluster,
                "size": size,
                "examples": [member["id"] for member in self.members(cluster, _EXAMPLES, 0)],
            }
            for cluster, size in self._db.execute(query, (limit, offset)).fetchall()
        ]

    def size(self, cluster: int) -> int:
        query = "SELECT count(*) FROM images WHERE cluster = ?"
        [size] = self._db.execute(query, (cluster,)).fetchone()
        if not size:
            raise NotFoundError(f"no image is in cluster {cluster}")
        return int(size)

    def members(self, cluster: int, limit: int, offset: int) -> list[dict[str, Any]]:
        """The most typical first."""
        query = """SELECT id, cluster_score FROM images WHERE cluster = ?
                   ORDER BY cluster_score DESC, row LIMIT ? OFFSET ?"""
        found = self._db.execute(query, (cluster, limit, offset))
        return [{"id": image_id, "score": score} for image_id, score in found]

    def refit_if_stale(self) -> None:
        """Fit k-means again once enough has changed. Only for a model without prototypes."""
        query = "SELECT count(*) FROM images WHERE row > (SELECT clustered_through FROM collection)"
        images, [new] = self._store.count(), self._db.execute(query).fetchone()
        if new <= _REFIT_AFTER * images:
            return
        k = min(_MOST_CENTROIDS, round((images / 2) ** 0.5))
        stride = max(1, images // (k * _SAMPLES_PER_CENTROID))
        sample = [vectors[::stride].copy() for _, vectors in self._store.vectors_after(0)]
        kmeans = faiss.Kmeans(self._store.dim, k, spherical=True, min_points_per_centroid=1, seed=0)
        kmeans.train(np.concatenate(sample))
        assert kmeans.centroids is not None

        self._db.execute("DELETE FROM centroids")
        centroids = enumerate(map(to_blob, kmeans.centroids))
        self._db.executemany("INSERT INTO centroids VALUES (?, ?)", centroids)
        for rows, vectors in self._store.vectors_after(0):
            pairs = zip(self.best(Outputs(vectors)), rows.tolist(), strict=True)
            query = "UPDATE images SET cluster = ?, cluster_score = ? WHERE row = ?"
            self._db.executemany(query, ((*cluster, row) for cluster, row in pairs))
        self._db.execute("UPDATE collection SET clustered_through = (SELECT max(row) FROM images)")

"""A collection's clusters, duplicates and outliers."""

from contextlib import nullcontext

import numpy as np

from embed.decode import Source
from embed.errors import LookalikeError
from embed.inputs import ImageLike, to_source
from embed.outputs import Vectors
from index.backend import Update
from index.collection.base import Base, local_only, quietly, retrying
from index.limits import check_range, page
from index.metadata import Json


class Exploring(Base):
    def assign(self, image: ImageLike, k: int = 5) -> Json:
        """The clusters that fit an image best."""
        check_range("k", k)
        scores = self._cluster_scores(to_source(image))
        best = np.argsort(-scores, kind="stable")[:k]
        return {"clusters": [{"id": int(i), "score": float(scores[i])} for i in best]}

    def clusters(self, limit: int | None = 100, offset: int = 0) -> Json:
        return self._backend.clusters(page(limit, offset))

    def cluster(self, id: int, limit: int | None = 100, offset: int = 0) -> Json:
        check_range("a cluster's id", id, low=0, high=2**31)
        return self._backend.cluster(int(id), page(limit, offset))

    def duplicates(
        self,
        against: str | None = None,
        limit: int | None = 100,
        offset: int = 0,
        update: Update = quietly,
    ) -> Json:
        """Groups of copies or, `against` another collection, those that span the two."""
        shown = page(limit, offset)
        groups, skipped, _ = self._reports.duplicates(
            local_only(self.name, "duplicates"),
            against and local_only(against, "duplicates"),
            update,
        )
        return {"total": len(groups), "groups": groups[shown], "skipped": skipped}

    @retrying
    def outliers(
        self, limit: int | None = 100, offset: int = 0, against: "str | Base | None" = None
    ) -> Json:
        """The images that are least like the others, or like those of the collection `against`."""
        shown = page(limit, offset)
        if against is None:
            found = self._reports.outliers(local_only(self.name, "outliers without against"))
            return {"total": len(found), "outliers": found[shown]}
        with Base(against) if isinstance(against, str) else nullcontext(against) as known:
            if known.name == self.name:
                raise LookalikeError("against must name another collection")
            if known._fingerprint != (fingerprint := self._fingerprint):
                raise LookalikeError(f"{known.name!r} has another model: migrate one of the two")
            found = self._learnt.strangest(fingerprint, known._learnt)
        return {"total": len(found), "outliers": self._with_metadata(found[shown])}

    @retrying
    def _cluster_scores(self, image: Source) -> Vectors:
        embedder = self.embedder
        scores = self._backend.cluster_scores(embedder.model.fingerprint, embedder.embed([image]))
        return np.asarray(scores[0])

"""A collection's clusters, duplicates, outliers, fields and map."""

from contextlib import nullcontext
from copy import deepcopy

import numpy as np

from embed.decode import Source
from embed.errors import LookalikeError
from embed.inputs import ImageLike, to_source
from embed.outputs import Vectors
from index.backend import Update
from index.collection.base import Base, local_only, quietly, retrying
from index.filters import Test, optional_filter
from index.limits import check_range, field_name, page
from index.metadata import CLUSTER, Json, from_value, values_of
from index.query.notes import noted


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

    def fields(self) -> Json:
        """The metadata's fields, each with its most frequent values."""
        return deepcopy(self._learnt.fields())

    @retrying
    def map(self, field: str = CLUSTER, filter: Json | None = None) -> Json:
        """A place for each image that passes `filter`, and its first value of `field`, if any."""
        wanted, values = optional_filter(filter), self._values_of(field)
        places = self._learnt.places(self._fingerprint, self.name) if len(self) else {}
        passing = (image["id"] for image in self._backend.images(wanted))
        points = [
            {"id": image_id, "x": place[0], "y": place[1], "value": values.get(image_id)}
            for image_id in passing
            if (place := places.get(image_id))
        ]
        return {"points": points} | ({} if points else noted(self._backend, wanted))

    def _values_of(self, field: str) -> dict[str, object]:
        if field == CLUSTER:
            return {
                image["id"]: cluster["id"]
                for cluster in self.clusters(None)["clusters"]
                for image in self._backend.images(Test(CLUSTER, "in", (cluster["id"],)))
            }
        having = self._backend.images(Test(field := field_name("field", field), "exists", ()))
        return {i["id"]: from_value(v) for i in having for v in values_of(i["metadata"], field)[:1]}

    @retrying
    def _cluster_scores(self, image: Source) -> Vectors:
        embedder = self.embedder
        scores = self._backend.cluster_scores(embedder.model.fingerprint, embedder.embed([image]))
        return np.asarray(scores[0])

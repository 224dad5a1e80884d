"""Learning from a few labels, which are the values of an ordinary field of the metadata."""

import numpy as np

from embed.decode import Source
from embed.errors import LookalikeError
from embed.inputs import ImageLike, to_source
from index.backend import ConflictError
from index.collection.base import Base, retrying
from index.filters import Test
from index.limits import check_range, field_name, page
from index.metadata import Json, Patch

SUGGESTED = "suggested"
MAX_PICKED = 1000

_MIN_SHARE_THERE = 0.9


class Labelling(Base):
    @retrying
    def suggest(
        self, field: str, limit: int | None = None, offset: int = 0, store: bool = False
    ) -> Json:
        """A label for each image that has none, the surest first.

        With `store`, all of them are also written to `suggested.FIELD`, and never to the field.
        """
        field, shown = field_name("field", field), page(limit, offset)
        found = self._learnt.suggestions(self._fingerprint, field)
        if store:
            self._store(field, found)
        return {"total": len(found), "suggestions": [*map(dict, found[shown])]}

    @retrying
    def suspects(self, field: str, limit: int | None = 100, offset: int = 0) -> Json:
        """The labels that are probably wrong, the surest first."""
        field, shown = field_name("field", field), page(limit, offset)
        found = self._learnt.labeller(self._fingerprint, field).suspects
        return {"total": len(found), "suspects": [*map(dict, found[shown])]}

    def classify(self, image: ImageLike, field: str, k: int = 5) -> Json:
        """The likeliest labels for a new image, and how unlike the collection's images it is."""
        check_range("k", k)
        return self._classify(to_source(image), field_name("field", field), k)

    @retrying
    def pick(self, limit: int = 20, field: str | None = None) -> Json:
        """Varied and typical images or, for a `field`, those whose labels would teach the most."""
        from index.analysis.labels.picks import pick_typical

        check_range("limit", limit, high=MAX_PICKED)
        labels = {} if field is None else self._learnt.labels(field := field_name("field", field))
        features = self._learnt.features(fingerprint := self._fingerprint)
        sample = features.sample
        there = self._backend.files_of(sample.ids)
        if len(there) < _MIN_SHARE_THERE * len(sample):  # as after a folder has been renamed
            self._learnt.forget_sample()
            raise ConflictError
        open_ = np.flatnonzero([each in there and each not in labels for each in sample.ids])
        doubts = np.ones(len(open_), np.float32)
        if field is not None and len(open_) and len({*labels.values()}) > 1:
            doubts = self._learnt.labeller(fingerprint, field).doubts(sample.vectors[open_])
        picked = pick_typical(features.neighbourhoods[open_], doubts, limit)
        return {"images": self._with_metadata([{"id": sample.ids[n]} for n in open_[picked]])}

    @retrying
    def _classify(self, image: Source, field: str, k: int) -> Json:
        embedder = self.embedder
        fingerprint, vectors = embedder.model.fingerprint, embedder.embed([image]).embeddings
        labels = self._learnt.labeller(fingerprint, field).classify(vectors[0], k)
        [novelty] = self._learnt.novelty(fingerprint)(vectors).novelty
        return {"labels": labels, "novelty": float(novelty)}

    def _store(self, field: str, suggestions: list[Json]) -> None:
        own = f"{SUGGESTED}.{field}"
        if any(self._backend.has(Test(name, "exists", ())) for name in (SUGGESTED, own)):
            raise LookalikeError(f"suggestions go under {own!r}, but a field of yours is there")
        earlier = self._backend.images(Test(f"{own}.confidence", "exists", ()))
        patches = {image["id"]: Patch({}, [own]) for image in earlier}
        for each in suggestions:
            fields = {"label": each["label"], "confidence": round(each["confidence"], 4)}
            patches[each["id"]] = Patch({SUGGESTED: {field: fields}})
        self._backend.relabel(patches)

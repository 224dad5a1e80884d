"""What has been learnt of a collection. Each part is kept until what it rests on has changed."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from embed.errors import LookalikeError
from index.analysis.fields import summarise_fields
from index.analysis.labels.features import Features
from index.analysis.labels.labeller import Labeller, labels_in
from index.analysis.layout import layout_of
from index.analysis.novelty import Novelties, Novelty
from index.analysis.sample import MAX_SAMPLE, Sample
from index.backend import Backend
from index.metadata import Json, Value

Made = TypeVar("Made")

_ALWAYS_FRESH = 2048  # images; a larger collection's sample lasts for a fiftieth of it or so
_MAX_KEPT = 16


class _Kept:
    def __init__(self) -> None:
        self.basis: object = None
        self.made: Any = None
        self.making = threading.Lock()


class Learnt:
    """A `fingerprint` names the model that the caller is working with."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._lock = backend, threading.Lock()
        self._kept: dict[object, _Kept] = {}

    def sample(self, fingerprint: str) -> Sample:
        count = self._backend.count()
        step = 1 if count <= _ALWAYS_FRESH else 2 ** count.bit_length() // 64
        basis = fingerprint, step, self._backend.revision().images // step

        def draw() -> Sample:
            ids = self._backend.sample(MAX_SAMPLE)
            if len(ids) < 2 or len(drawn := Sample(ids, embeddings(ids))) < 2:
                raise LookalikeError("the collection needs two different images for that")
            return drawn

        embeddings = partial(self._backend.embeddings, fingerprint)
        return self._latest("sample", basis, draw)

    def forget_sample(self) -> None:
        with self._lock:
            self._kept.pop("sample", None)

    def novelty(self, fingerprint: str) -> Novelty:
        return self._latest("novelty", sample := self.sample(fingerprint), partial(Novelty, sample))

    def features(self, fingerprint: str) -> Features:
        sample = self.sample(fingerprint)
        return self._latest("features", sample, partial(Features, sample))

    def labels(self, field: str) -> dict[str, Value]:
        read = partial(labels_in, self._backend, field)
        return self._latest(("labels", field), self._backend.revision(), read)

    def labeller(self, fingerprint: str, field: str) -> Labeller:
        basis = field, self.labels(field), self.features(fingerprint)
        fit = partial(Labeller, *basis, partial(self._backend.embeddings, fingerprint))
        return self._latest(("labeller", field), basis, fit)

    def suggestions(self, fingerprint: str, field: str) -> list[Json]:
        labeller = self.labeller(fingerprint, field)
        suggest = partial(labeller.suggestions, self._backend.parts(fingerprint))
        return self._latest("suggestions", (labeller, self._backend.revision()), suggest)

    def strangest(self, fingerprint: str, known: "Learnt") -> list[Json]:
        """All images, from the one that is least like the known ones on."""

        def rank() -> list[Json]:
            ids, parts = [], []
            for part in self._backend.parts(fingerprint):
                ids += part.ids
                parts.append(novelty(part.embeddings))
            if not parts:
                return []
            found = Novelties(*map(np.concatenate, zip(*parts, strict=True)))
            return [
                {"id": ids[n], "score": float(found.cosines[n]), "novelty": float(found.novelty[n])}
                for n in np.argsort(-found.strangeness, kind="stable")
            ]

        novelty = known.novelty(fingerprint)
        return self._latest("strangest", (novelty, self._backend.revision()), rank)

    def fields(self) -> Json:
        summarise = partial(summarise_fields, self._backend.images(None))
        return self._latest("fields", self._backend.revision(), summarise)

    def places(self, fingerprint: str, name: str) -> dict[str, list[float]]:
        """On the map, by id."""

        def place() -> dict[str, list[float]]:
            layout, found = layout_of(self._backend, name, fingerprint), dict[str, list[float]]()
            for ids, vectors, _ in self._backend.parts(fingerprint):
                found |= zip(
                    ids, layout.place(vectors).astype(float).round(5).tolist(), strict=True
                )
            return found

        ids = hash(frozenset(self._backend.ids()))  # a move changes them, and no embedding
        return self._latest("places", (fingerprint, self._backend.revision().images, ids), place)

    def _latest(self, name: object, basis: object, make: Callable[[], Made]) -> Made:
        with self._lock:
            self._kept[name] = kept = self._kept.pop(name, None) or _Kept()
            if len(self._kept) > _MAX_KEPT:
                del self._kept[next(iter(self._kept))]
        with kept.making:  # so that a slow part holds up no other
            if kept.basis != basis:
                kept.made, kept.basis = make(), basis
            made: Made = kept.made
        return made

"""One field's labels in a collection, and what follows from them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import faiss
import numpy as np

from embed.errors import LookalikeError
from embed.outputs import Vectors
from embed.system.parallel import in_lists
from index.analysis.labels.classifier import Classifier
from index.analysis.labels.features import Features
from index.backend import Backend
from index.export import Part
from index.filters import Test
from index.metadata import Json, Value, from_value, values_of

MAX_CLASSES = 1000

_MAX_FITTED = 10_000  # labels, beyond a few of each class; more hardly change a linear model
_MIN_OF_A_CLASS = 10
_AT_ONCE = 4096
_SUSPECT_SHARE = 0.4  # of a blind guess's chance; nearer to it, hard images outnumber wrong labels


def labels_in(backend: Backend, field: str) -> dict[str, Value]:
    """By id. Null and empty text are no labels."""
    labels = {}
    for image in backend.images(Test(field, "exists", ())):
        values = {*values_of(image["metadata"], field)} - {""}
        if len(values) > 1:
            raise LookalikeError(f"{image['id']!r} has several values of {field!r}: a label is one")
        if values:
            labels[image["id"]] = values.pop()
    return labels


class Labeller:
    def __init__(
        self,
        field: str,
        labels: dict[str, Value],
        features: Features,
        embeddings: Callable[[list[str]], Vectors],
    ) -> None:
        numbers = {value: n for n, value in enumerate(dict.fromkeys(labels.values()))}
        if not 2 <= len(numbers) <= MAX_CLASSES:
            raise LookalikeError(
                f"labels need from 2 to {MAX_CLASSES:,} values, "
                f"and the field {field!r:.100} has {len(numbers):,}"
            )
        self._names = [*map(from_value, numbers)]
        self._classes = {image_id: numbers[value] for image_id, value in labels.items()}
        self._features, self._embeddings = features, embeddings
        self._fitted = _some_of_each(self._classes)
        classes = np.array([self._classes[image_id] for image_id in self._fitted])
        self._known = features(embeddings(self._fitted))
        self._classifier = Classifier(self._known, classes)

    def probabilities(self, vectors: Vectors) -> Vectors:
        return self._classifier(self._features(vectors))

    def doubts(self, vectors: Vectors) -> Vectors:
        """Where classes meet, and where no label is near: a classifier can be sure there too."""
        features = self._features(vectors)
        unsure = 1.001 - self._classifier(features).max(axis=1)
        remote = 1e-6 + np.square(faiss.knn(features, self._known, 1)[0][:, 0])
        return np.asarray(unsure / unsure.mean() + remote / remote.mean())

    def classify(self, vector: Vectors, k: int) -> list[Json]:
        [chances] = self.probabilities(vector[None])
        best = np.argsort(-chances, kind="stable")[:k]
        return [{"label": self._names[n], "confidence": float(chances[n])} for n in best]

    def suggestions(self, parts: Iterable[Part]) -> list[Json]:
        """For the images without a label, the surest first."""
        found = []
        for ids, vectors, _ in parts:
            lacking = [n for n, image_id in enumerate(ids) if image_id not in self._classes]
            chances = self.probabilities(vectors[lacking]) if lacking else ()
            for n, own in zip(lacking, chances, strict=True):
                label, confidence = self._names[best := own.argmax()], float(own[best])
                found.append({"id": ids[n], "label": label, "confidence": confidence})
        return sorted(found, key=lambda each: (-each["confidence"], each["id"]))

    @cached_property
    def suspects(self) -> list[Json]:
        """The labels that all the others make far less likely than a guess, the surest first."""
        found = []
        for image_id, chances in self._without_own_label():
            own, best = self._classes[image_id], chances.argmax()
            if chances[own] < _SUSPECT_SHARE / len(chances):
                names = {"label": self._names[own], "suggested": self._names[best]}
                found.append({"id": image_id, **names, "confidence": float(chances[best])})
        return sorted(found, key=lambda each: (-each["confidence"], each["id"]))

    def _without_own_label(self) -> Iterator[tuple[str, Vectors]]:
        yield from zip(self._fitted, self._classifier.left_out, strict=True)
        for ids in in_lists(self._classes.keys() - {*self._fitted}, _AT_ONCE):
            yield from zip(ids, self.probabilities(self._embeddings(ids)), strict=True)


def _some_of_each(classes: dict[str, int]) -> list[str]:
    ids, kept, taken = sorted(classes), [], Counter[int]()
    for rank, position in enumerate(np.random.default_rng(0).permutation(len(ids))):
        if rank < _MAX_FITTED or taken[classes[ids[position]]] < _MIN_OF_A_CLASS:
            kept.append(ids[position])
            taken[classes[ids[position]]] += 1
    return kept

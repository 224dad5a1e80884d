"""A collection, with what the command line and the service both ask of it.

Methods that report return what the HTTP API sends.
"""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from embed.console import say
from embed.decode import Source
from embed.embedder import Device, Embedder
from embed.errors import BrokenImageError, LookalikeError, NotReadyError
from embed.files import Report
from embed.home import folder_of, home
from embed.model import Model, all_models, load_model
from embed.session import Outputs, Vectors
from index.clusters import Clusters
from index.ingest import Plan, clash, identify, plan
from index.neighbours import Neighbours
from index.store import DATABASE, Store, create_store

Json = dict[str, Any]

MOST_RESULTS = 10_000
_BATCHES_PER_COMMIT = 16


class Collection:
    """Safe to share between threads, and with other processes that open the same collection."""

    def __init__(self, name: str = "default", device: Device = "auto") -> None:
        if not exists(name):
            load_model()  # without a model, making one is the first step
            option = "" if name == "default" else f" --collection {name}"
            raise NotReadyError(
                f"there is no collection {name!r} in {home()} yet: "
                f"make it with `python -m index add IMAGES{option}`"
            )
        self.name, self._device = name, device
        self._store = Store(folder_of("collection", name))
        self._neighbours, self._clusters = Neighbours(self._store), Clusters(self._store)

    @classmethod
    def for_writing(cls, name: str, model_name: str | None, device: Device = "auto") -> Self:
        """Open the collection, or make it with that model (by default the newest)."""
        model = load_model(model_name) if model_name or not exists(name) else None
        if model and not exists(name):
            create_store(folder_of("collection", name), model)
        collection = cls(name, device)
        if model and model.fingerprint != collection._store.fingerprint:
            collection.close()
            raise LookalikeError(
                f"the collection {name!r} was made with the model {collection._store.model_name!r}"
                f", whose embeddings cannot mix with those of {model.name!r}: "
                "name a new collection with --collection"
            )
        return collection

    def close(self) -> None:
        self._store.close()

    @cached_property
    def model(self) -> Model:
        """Found by its fingerprint: a name may since have been given to another model."""
        name, fingerprint = self._store.model_name, self._store.fingerprint
        if folder_of("model", name).exists() and load_model(name).fingerprint == fingerprint:
            return load_model(name)
        for model in all_models():
            if model.fingerprint == fingerprint:
                return model
        raise NotReadyError(
            f"the model {name!r} that made the collection {self.name!r} is no longer in {home()}: "
            "put it back, or add the images to a new collection"
        )

    @cached_property
    def embedder(self) -> Embedder:
        return Embedder(self.model, self._device)

    def add(
        self,
        folder: Path,
        prefix: str | None = None,
        report: Report = say,
        update: Callable[[int, int], None] = lambda done, total: None,
    ) -> Json:
        """Embed what is new or changed in `folder`. An interruption keeps what was done."""
        broken: list[str] = []

        def note(error: BrokenImageError) -> None:
            broken.append(str(error))
            report(error)

        work = plan(self._store, folder, identify(folder, prefix, note), note)
        with self._store.transaction(write=True):
            for image_id, file in work.to_relocate.items():
                self._store.relocate(image_id, file)

        done: list[str] = []
        batches = self.embedder.stream(work.to_embed, note) if work.to_embed else iter(())
        while several := list(islice(batches, _BATCHES_PER_COMMIT)):
            with self._store.transaction(write=True):
                for paths, outputs in several:
                    done += self._put(work, paths, outputs)
            update(len(done), len(work.to_embed))
        if not done and not work.unchanged:
            raise LookalikeError(f"none of the images in {folder} is readable")

        with self._store.transaction(write=True):
            if not self.model.prototypes:
                self._clusters.refit_if_stale()
            updated = len(work.known.intersection(done))
            return {
                "added": len(done) - updated,
                "updated": updated,
                "unchanged": work.unchanged,
                "broken": broken,
                "images": self._store.count(),
            }

    def search(
        self,
        image: Source | None = None,
        *,
        id: str | None = None,
        vector: Sequence[float] | None = None,
        k: int = 10,
        min_score: float | None = None,
    ) -> Json:
        """The `k` nearest to an image, a stored id or a vector."""
        _check_count("k", k)
        if [image, id].count(None) + (vector is None) != 2:
            raise LookalikeError("give exactly one of image, id and vector")
        if image is not None:
            query = self.embedder.embed([image]).embeddings[0]
        elif vector is not None:
            query = _unit_vector(vector, self._store.dim)
        results = []
        with self._store.transaction():
            if id is not None:
                query = self._store.vector_of(id)
            for row, score in self._neighbours.nearest(query, k):
                if min_score is None or score >= min_score:
                    image_id, metadata = self._store.describe(row)
                    results.append({"id": image_id, "score": score, "metadata": metadata})
        return {"results": results}

    def assign(self, image: Source, k: int = 5) -> Json:
        """The clusters that fit an image best."""
        _check_count("k", k)
        outputs = self.embedder.embed([image])
        with self._store.transaction():
            [scores] = self._clusters.scores(outputs)
        best = np.argsort(-scores, kind="stable")[:k]
        return {"clusters": [{"id": int(i), "score": float(scores[i])} for i in best]}

    def clusters(self, limit: int = 100, offset: int = 0) -> Json:
        _check_page(limit, offset)
        with self._store.transaction():
            total, clusters = self._clusters.count(), self._clusters.largest(limit, offset)
        return {"total": total, "clusters": clusters}

    def cluster(self, id: int, limit: int = 100, offset: int = 0) -> Json:
        _check_page(limit, offset)
        _check_count("a cluster's id", id, least=0, most=2**31)
        with self._store.transaction():
            size, members = self._clusters.size(id), self._clusters.members(id, limit, offset)
        return {"id": id, "size": size, "members": members}

    def info(self) -> Json:
        with self._store.transaction():
            images, clusters = self._store.count(), self._clusters.count()
        summary = {"name": self.name, "images": images, "clusters": clusters, "index": "exact"}
        return model_info(self.embedder) | {"collection": summary}

    def warm_up(self) -> None:
        """Load the vectors now, so that the first search does not wait for them."""
        with self._store.transaction():
            self._neighbours.catch_up()

    def holds(self, folder: Path) -> bool:
        with self._store.transaction():
            return self._store.holds_files_in(folder.resolve())

    def _put(self, work: Plan, paths: list[Path], outputs: Outputs) -> list[str]:
        ids = []
        clusters = self._clusters.best(outputs)
        for path, vector, cluster in zip(paths, outputs.embeddings, clusters, strict=True):
            image_id, file = work.to_embed[path]
            # Another process may have taken the id since the plan was made.
            owner = None if image_id in work.known else self._store.file_of(image_id)
            if owner and owner.path != file.path and owner.digest != file.digest:
                raise clash(image_id, Path(os.fsdecode(owner.path)), path)
            self._store.put(image_id, file, vector, cluster)
            ids.append(image_id)
        return ids


def exists(name: str) -> bool:
    return (folder_of("collection", name) / DATABASE).exists()


def model_info(embedder: Embedder) -> Json:
    model = embedder.model
    return {
        "model": {
            "name": model.name,
            "method": model.provenance["method"],
            "backbone": model.provenance["backbone"],
            "size": model.preprocessing.size,
            "dim": model.dim,
            "prototypes": model.prototypes,
            "fingerprint": model.fingerprint,
        },
        "device": embedder.device,
        "precision": embedder.precision,
        "collection": None,
    }


def _unit_vector(numbers: Sequence[float], dim: int) -> Vectors:
    vector = np.asarray(numbers, np.float64)
    if vector.shape != (dim,):
        raise LookalikeError(f"the vector must have {dim} numbers, not {vector.size}")
    if not (np.isfinite(vector).all() and vector.any()):
        raise LookalikeError("the vector must be finite, and not all zeros")
    vector = vector / np.abs(vector).max()  # so that the squares neither overflow nor vanish
    return np.asarray(vector / np.linalg.norm(vector), np.float32)


def _check_count(name: str, value: int, least: int = 1, most: int = MOST_RESULTS) -> None:
    if not least <= value <= most:
        raise LookalikeError(f"{name} must be from {least} to {most:,}, not {value}")


def _check_page(limit: int, offset: int) -> None:
    _check_count("limit", limit)
    _check_count("offset", offset, least=0, most=2**40)

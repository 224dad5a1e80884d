"""A collection, with what Python, the command line and the service all ask of it.

Methods that report return what the HTTP API sends.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from math import inf
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from embed.console import say
from embed.decode import Source, Upload
from embed.embedder import Device, Embedder
from embed.errors import LookalikeError
from embed.files import Report
from embed.model import Model, load_model
from embed.stages import stage
from index import clusters, ingest, migration, records, snapshot, vectors
from index.checks import check_range, page, unit_vector
from index.export import stored_parts, write_export
from index.filters import parse_filter
from index.ingest import ModelSwitchedError, check_model
from index.metadata import Json, to_text
from index.migration import Update
from index.reviews import Reviews
from index.searcher import Searcher
from index.sheet import read_sheet
from index.store import Store, create_store, exists
from index.upkeep import Upkeep

Answer = TypeVar("Answer")

_TENDED_AT_ONCE = 1000  # images; so few take no time, and their first write then has a cluster


def _quietly(done: int, total: int) -> None:
    pass


class Collection:
    """Safe to share between threads, and with other processes that open the same collection.

    What a method has written is durable when it returns.
    """

    def __init__(self, name: str = "default", device: Device = "auto") -> None:
        self.name, self._device = name, device
        # Two connections, so that a search never waits for a write.
        self._reader, self._writer = Store(name), Store(name)
        self._searcher, self._upkeep = Searcher(self._reader), Upkeep(name)
        self._reviews = Reviews(name)
        self._embedder: Embedder | None = None
        self._loading = threading.Lock()

    @classmethod
    def create(
        cls, name: str = "default", model: str | None = None, device: Device = "auto"
    ) -> Self:
        """Make the collection with that model (by default the newest), or open it if it exists."""
        wanted = load_model(model) if model or not exists(name) else None
        if wanted and not exists(name):
            create_store(name, wanted)
        collection = cls(name, device)
        live = collection._reader.version().live
        if wanted and wanted.fingerprint != live.fingerprint:
            collection.close()
            option = "" if name == "default" else f" --collection {name}"
            raise LookalikeError(
                f"the collection {name!r} has the model {live.model!r}, whose embeddings cannot "
                f"mix with another's: run `python -m index migrate --model {wanted.name}{option}`"
            )
        return collection

    def close(self) -> None:
        self._upkeep.wait()
        self._reader.close()
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._reader.version().images

    @property
    def model(self) -> Model:
        live = self._reader.version().live
        return vectors.model_of(self.name, live.model, live.fingerprint)

    @property
    def embedder(self) -> Embedder:
        fingerprint = self._reader.version().live.fingerprint
        with self._loading:
            if self._embedder is None or self._embedder.model.fingerprint != fingerprint:
                self._embedder = Embedder(self.model, self._device)
            return self._embedder

    def add(
        self,
        folder: Path,
        prefix: str | None = None,
        metadata: Path | None = None,
        prune: bool = False,
        report: Report = say,
        update: Update = _quietly,
    ) -> Json:
        """Embed what is new or changed in `folder`. An interruption keeps what was done."""
        counts = _with_one_model(
            lambda: ingest.add_folder(
                self._writer,
                lambda: self.embedder,
                folder,
                prefix=prefix,
                csv=metadata,
                prune=prune,
                report=report,
                update=update,
            )
        )
        self._tend(wait=True)
        return counts

    def upsert(self, id: str, image: Source | None = None, metadata: Json | None = None) -> Json:
        """Keep a copy of the image under `id`. What is not given stays as it was."""
        records.check_id(id)
        if metadata is not None:
            to_text(metadata)
        if isinstance(image, Path):
            with image.open("rb") as file:
                return self.upsert(id, Upload(str(image), file), metadata)
        if image:
            _with_one_model(
                lambda: ingest.add_upload(self._writer, self.embedder, id, image, metadata)
            )
            self._tend()
        elif metadata is None:
            raise LookalikeError("give an image, metadata or both")
        else:
            with self._writer.transaction(write=True):
                records.relabel(self._writer, [(records.row_of(self._writer, id), metadata)])
        return {"id": id}

    def delete(self, ids: Iterable[str]) -> Json:
        """An id that is not there is no error, so that a call can be repeated."""
        with self._writer.transaction(write=True):
            deleted = records.delete(self._writer, [ids] if isinstance(ids, str) else ids)
        self._tend()
        return {"deleted": deleted}

    def load_metadata(self, csv: Source) -> Json:
        with self._writer.transaction():
            ids = [image_id for (image_id,) in self._writer.db.execute("SELECT id FROM images")]
        content = csv.read_bytes() if isinstance(csv, Path) else csv.file.read()
        return ingest.apply_sheet(self._writer, read_sheet(csv.name, content, ids))

    def search(
        self,
        image: Source | None = None,
        *,
        id: str | None = None,
        vector: Sequence[float] | None = None,
        k: int = 10,
        filter: Json | None = None,
        min_score: float | None = None,
    ) -> Json:
        """The `k` nearest to an image, a stored id or a vector, among those that pass `filter`."""
        check_range("k", k)
        check_range("min_score", min_score or 0, -1, 1)
        if [image, id].count(None) + (vector is None) != 2:
            raise LookalikeError("give exactly one of image, id and vector")
        wanted, store = None if filter in (None, {}) else parse_filter(filter), self._reader

        def find() -> list[Json]:
            embedder = image and self.embedder
            query = embedder.embed([image]).embeddings[0] if embedder and image else None
            with stage("search"), store.transaction() as version:
                if embedder:
                    check_model(version, embedder)
                elif id is not None:
                    [query] = vectors.of_rows(store, version.live, [records.row_of(store, id)])
                elif vector is not None:
                    query = unit_vector(vector, version.live.dim)
                assert query is not None
                return records.results(store, *self._searcher.nearest(version, query, k, wanted))

        results = _with_one_model(find)
        if self._searcher.needs_repair:
            self._upkeep.consider(store, check=True)
        return {"results": [r for r in results if min_score is None or r["score"] >= min_score]}

    def assign(self, image: Source, k: int = 5) -> Json:
        """The clusters that fit an image best."""
        check_range("k", k)

        def score() -> np.ndarray:
            embedder = self.embedder
            outputs = embedder.embed([image])
            with self._reader.transaction() as version:
                check_model(version, embedder)
                return vectors.cluster_scores(self._reader, version.live, outputs).ravel()

        scores = _with_one_model(score)
        best = np.argsort(-scores, kind="stable")[:k]
        return {"clusters": [{"id": int(i), "score": float(scores[i])} for i in best]}

    def clusters(self, limit: int = 100, offset: int = 0) -> Json:
        page(limit, offset)
        with self._reader.transaction() as version:
            return {
                "total": clusters.count(self._reader, version.live),
                "clusters": clusters.largest(self._reader, version.live, limit, offset),
            }

    def cluster(self, id: int, limit: int = 100, offset: int = 0) -> Json:
        page(limit, offset)
        check_range("a cluster's id", id, least=0, most=2**31)
        with self._reader.transaction() as version:
            return {
                "id": id,
                "size": clusters.size(self._reader, version.live, id),
                "members": clusters.members(self._reader, version.live, id, limit, offset),
            }

    def duplicates(self, against: str | None = None, limit: int = 100, offset: int = 0) -> Json:
        """Groups of copies or, `against` another collection, those that span the two."""
        shown, groups = page(limit, offset), self._reviews.duplicates(against)
        return {"total": len(groups), "groups": groups[shown]}

    def outliers(self, limit: int = 100, offset: int = 0) -> Json:
        shown, found = page(limit, offset), self._reviews.outliers()
        return {"total": len(found), "outliers": found[shown]}

    def original(self, id: str) -> Source:
        with self._reader.transaction():
            return records.original(self._reader, records.row_of(self._reader, id))

    def export(self, file: Path) -> int:
        """Write every id and embedding to an .npz or a .parquet file. Returns how many."""
        with closing(Store(self.name)) as store, store.transaction() as version:
            return write_export(file, stored_parts(store, version.live), version.live.dim)

    def migrate(
        self,
        model: str | None = None,
        rollback: bool = False,
        seconds: float = inf,
        update: Update = _quietly,
    ) -> Json:
        """Move to a model (by default the newest), or back. Past `seconds`, call it again."""
        if model and rollback:
            raise LookalikeError("give a model or rollback, not both")
        with closing(Store(self.name)) as store:
            wanted = migration.previous_model(store) if rollback else load_model(model)
            switched = migration.migrate(store, Embedder(wanted, self._device), update, seconds)
        self._tend()
        return {"model": wanted.name, "switched": switched}

    def info(self) -> Json:
        store = self._reader
        with store.transaction() as version:
            summary = {
                "name": self.name,
                "images": version.images,
                "clusters": clusters.count(store, version.live),
                **snapshot.describe(store, version.live),
                "migration": migration.progress_of(store, version),
            }
        return model_info(self.embedder) | {"collection": summary}

    def warm_up(self) -> None:
        """Load the index now, so that no search waits for it, and have its files checked."""
        with self._reader.transaction() as version:
            self._searcher.catch_up(version)
        self._upkeep.consider(self._reader, check=True)

    def holds(self, folder: Path) -> bool:
        with self._reader.transaction():
            return any(records.files_in(self._reader, folder.resolve()))

    def _tend(self, wait: bool = False) -> None:
        self._upkeep.consider(self._reader)
        if wait or len(self) <= _TENDED_AT_ONCE:
            self._upkeep.wait()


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


def _with_one_model(work: Callable[[], Answer]) -> Answer:
    """Start again if a migration switches between embedding an image and using the embedding."""
    while True:
        with suppress(ModelSwitchedError):
            return work()

"""A collection on this machine: SQLite is the truth, and FAISS a cache of it."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from embed.decode import Source
from embed.outputs import Outputs, Vectors
from index import clusters, migration, records, snapshot, vectors
from index.backend import Binding, Check, Entry, ModelSwitchedError
from index.export import Part
from index.filters import Filter
from index.metadata import Json
from index.records import File
from index.reviews import Reviews
from index.searcher import Searcher
from index.store import DATABASE, Store, Version
from index.upkeep import Upkeep

_TENDED_AT_ONCE = 1000  # images; so few take no time, and their first write then has a cluster


class Local:
    def __init__(self, name: str) -> None:
        self.name = name
        # Two connections, so that a search never waits for a write.
        self._reader, self._writer = Store(name), Store(name)
        self._searcher, self._upkeep = Searcher(self._reader), Upkeep(name)
        self.reviews = Reviews(name)
        self._database = self._reader.folder / DATABASE
        self._inode = self._database.stat().st_ino

    def binding(self) -> Binding:
        live = self._reader.version().live
        return Binding(live.model, live.fingerprint, live.dim)

    def count(self) -> int:
        return self._reader.version().images

    def ids(self) -> list[str]:
        with self._writer.transaction():
            return [image_id for (image_id,) in self._writer.db.execute("SELECT id FROM images")]

    def files_of(self, ids: list[str]) -> dict[str, File]:
        with self._writer.transaction():
            return records.files_of(self._writer, ids)

    def files_in(self, folder: Path) -> dict[str, File]:
        with self._writer.transaction():
            return records.files_in(self._writer, folder)

    def original(self, image_id: str) -> Source:
        with self._reader.transaction():
            return records.original(self._reader, records.row_of(self._reader, image_id))

    def put(
        self, fingerprint: str, entries: Sequence[Entry], outputs: Outputs, check: Check | None
    ) -> None:
        store, rows = self._writer, []
        with store.transaction(write=True) as version:
            _check_model(version, fingerprint)
            if check:
                check(records.files_of(store, [entry.id for entry in entries]))
            for image_id, file, sketch, metadata, original in entries:
                rows.append(records.put(store, image_id, file, sketch, metadata))
                if original:
                    records.keep_original(store, rows[-1], original, file.size)
            vectors.put(store, version.live, rows, outputs)

    def relocate(self, files: dict[str, File]) -> None:
        with self._writer.transaction(write=True):
            for image_id, file in files.items():
                records.relocate(self._writer, image_id, file)

    def relabel(self, ids: Iterable[str], change: Callable[[str, Json], Json]) -> int:
        query, changes, found = "SELECT row, metadata FROM images WHERE id = ?", [], 0
        with self._writer.transaction(write=True):
            for image_id in ids:
                for row, text in self._writer.db.execute(query, (image_id,)).fetchall():
                    old, found = json.loads(text), found + 1
                    new = change(image_id, old)
                    if json.dumps(new) != json.dumps(old):  # to Python, 1 equals true
                        changes.append((row, new))
            if changes:
                records.relabel(self._writer, changes)
        return found

    def delete(self, ids: Sequence[str], only_if: dict[str, File] | None = None) -> int:
        with self._writer.transaction(write=True):
            if only_if:
                now = records.files_of(self._writer, list(ids))
                ids = [image_id for image_id in ids if now.get(image_id) == only_if[image_id]]
            return records.delete(self._writer, ids)

    def search(
        self, fingerprint: str | None, query: Vectors | str, k: int, wanted: Filter | None
    ) -> list[Json]:
        store = self._reader
        with store.transaction() as version:
            _check_model(version, fingerprint)
            if isinstance(query, str):
                query = vectors.of_rows(store, version.live, [records.row_of(store, query)])[0]
            results = records.results(store, *self._searcher.nearest(version, query, k, wanted))
        if self._searcher.needs_repair:
            self._upkeep.consider(store, check=True)
        return results

    def cluster_scores(self, fingerprint: str, outputs: Outputs) -> Vectors:
        with self._reader.transaction() as version:
            _check_model(version, fingerprint)
            return vectors.cluster_scores(self._reader, version.live, outputs)

    def clusters(self, limit: int, offset: int) -> Json:
        with self._reader.transaction() as version:
            return {
                "total": clusters.count(self._reader, version.live),
                "clusters": clusters.largest(self._reader, version.live, limit, offset),
            }

    def cluster(self, cluster: int, limit: int, offset: int) -> Json:
        with self._reader.transaction() as version:
            return {
                "id": cluster,
                "size": clusters.size(self._reader, version.live, cluster),
                "members": clusters.members(self._reader, version.live, cluster, limit, offset),
            }

    def parts(self) -> Iterator[Part]:
        query = "SELECT id, metadata FROM images WHERE row BETWEEN ? AND ? ORDER BY row"
        with closing(Store(self.name)) as store, store.transaction() as version:
            for rows, embeddings in vectors.after(store, version.live):
                found = store.db.execute(query, rows[[0, -1]].tolist())
                ids, metadata = map(list, zip(*found, strict=True))
                yield Part(ids, embeddings, metadata)

    def summary(self) -> Json:
        store = self._reader
        with store.transaction() as version:
            return {
                "images": version.images,
                "clusters": clusters.count(store, version.live),
                **snapshot.describe(store, version.live),
                "migration": migration.progress_of(store, version),
            }

    def tend(self, wait: bool) -> None:
        if wait:
            self._upkeep.wait()  # a round that began earlier knows nothing of the last writes
        self._upkeep.consider(self._reader)
        if wait or self.count() <= _TENDED_AT_ONCE:
            self._upkeep.wait()

    def warm_up(self) -> None:
        with self._reader.transaction() as version:
            self._searcher.catch_up(version)
        self._upkeep.consider(self._reader, check=True)

    def is_at_hand(self) -> bool:
        return not self._reader.is_busy() and self._searcher.is_quick_at(self._reader.version())

    def is_replaced(self) -> bool:
        try:
            return self._database.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def close(self) -> None:
        self._upkeep.wait()
        self._reader.close()
        self._writer.close()


def _check_model(version: Version, fingerprint: str | None) -> None:
    if fingerprint not in (None, version.live.fingerprint):
        raise ModelSwitchedError

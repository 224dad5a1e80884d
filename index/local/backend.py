"""A collection on this machine: everything is kept in SQLite, and the index is a cache."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from embed.errors import NotFoundError
from embed.outputs import Outputs, Vectors
from embed.system.home import folder_of
from index.backend import Binding, Check, ConflictError, Entry, Revision
from index.export import Part
from index.filters import Filter
from index.limits import check_dim
from index.local import clusters, migration, records, vectors
from index.local.ann import snapshot
from index.local.ann.searcher import Searcher
from index.local.maintenance import Maintenance
from index.local.records import Records
from index.local.store import DATABASE, Store, Version
from index.metadata import Json

# So few images take no time, and their first write then has a cluster.
_MAX_MAINTAINED_AT_ONCE = 1000


class Local(Records):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._searcher, self._maintenance = Searcher(), Maintenance(name, self._connections)
        self._database = folder_of("collection", name) / DATABASE
        self._inode = self._database.stat().st_ino

    def binding(self) -> Binding:
        with self._connections.transaction() as (_, version):
            return Binding(version.live.model, version.live.fingerprint, version.live.dim)

    def embeddings(self, fingerprint: str | None, ids: Sequence[str]) -> Vectors:
        with self._connections.transaction() as (store, version):
            _check_model(version, fingerprint)
            return _embeddings_of(store, version, ids)

    def put(
        self, fingerprint: str, entries: Sequence[Entry], outputs: Outputs, check: Check | None
    ) -> None:
        with self._connections.transaction(write=True) as (store, version):
            _check_model(version, fingerprint)
            if check:
                check(records.files_of(store, [entry.id for entry in entries]))
            rows = [records.put(store, entry) for entry in entries]
            vectors.put(store, version.live, rows, outputs)

    def search(
        self, fingerprint: str | None, queries: Vectors | list[str], k: int, wanted: Filter | None
    ) -> list[list[Json]]:
        with self._connections.borrow() as store, ExitStack() as transaction:
            with self._searcher.in_step(store, transaction) as version:
                _check_model(version, fingerprint)
                if isinstance(queries, list):
                    queries = _embeddings_of(store, version, queries)
                check_dim(queries, version.live.dim)
                rows, scores = self._searcher.nearest(store, version.live, queries, k, wanted)
            if not self._searcher.confirm(store, version.live, queries, rows, scores):
                raise ConflictError
            results = records.results(
                store, rows.ravel().tolist(), scores.clip(-1, 1).ravel().tolist()
            )
        if self._searcher.needs_repair:
            self._maintenance.consider(check=True)
        each = rows.shape[1]
        return [results[query * each : (query + 1) * each] for query in range(len(rows))]

    def cluster_scores(self, fingerprint: str, outputs: Outputs) -> Vectors:
        with self._connections.transaction() as (store, version):
            _check_model(version, fingerprint)
            return vectors.cluster_scores(store, version.live, outputs)

    def clusters(self, shown: slice) -> Json:
        with self._connections.transaction() as (store, version):
            return clusters.largest(store, version.live, shown)

    def cluster(self, cluster: int, shown: slice) -> Json:
        with self._connections.transaction() as (store, version):
            return clusters.members(store, version.live, cluster, shown)

    def sample(self, limit: int) -> list[str]:
        query = "SELECT images.id FROM json_each(?) CROSS JOIN images ON row = value"
        with self._connections.transaction() as (store, version):
            rows = vectors.random_rows(store, version.live, limit).tolist()
            return [image_id for (image_id,) in store.db.execute(query, [json.dumps(rows)])]

    def revision(self) -> Revision:
        with self._connections.transaction() as (_, version):
            return Revision(version.last_row + version.last_removal, version.commit)

    def parts(self, fingerprint: str | None = None) -> Iterator[Part]:
        query = "SELECT id, metadata FROM images WHERE row BETWEEN ? AND ? ORDER BY row"
        with self._connections.transaction() as (store, version):
            _check_model(version, fingerprint)
            for rows, embeddings in vectors.after(store, version.live):
                found = store.db.execute(query, rows[[0, -1]].tolist())
                ids, metadata = map(list, zip(*found, strict=True))
                yield Part(ids, embeddings, metadata)

    def summary(self) -> Json:
        with self._connections.transaction() as (store, version):
            return {
                "images": version.images,
                "clusters": clusters.count(store, version.live),
                **snapshot.describe(store, version.live),
                "migration": migration.progress_of(store, version),
            }

    def maintain(self, wait: bool) -> None:
        if wait:
            self._maintenance.wait()  # a round that began earlier knows nothing of the last writes
        self._maintenance.consider()
        if wait or self.count() <= _MAX_MAINTAINED_AT_ONCE:
            self._maintenance.wait()

    def is_warm(self) -> bool:
        with self._connections.transaction() as (_, version):
            is_indexed = bool(version.live.snapshot) or version.images <= snapshot.EXACT_UP_TO
            return is_indexed and self._searcher.has_seen(version)

    def warm_up(self) -> None:
        with suppress(NotFoundError):
            self.search(None, [""], 1, None)  # which catches up before it finds no such id
        self._maintenance.consider(check=True)

    def is_replaced(self) -> bool:
        try:
            return self._database.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def close(self) -> None:
        self._maintenance.wait()
        self._connections.close()


def _embeddings_of(store: Store, version: Version, ids: Sequence[str]) -> Vectors:
    return vectors.of_rows(store, version.live, [records.row_of(store, each) for each in ids])


def _check_model(version: Version, fingerprint: str | None) -> None:
    if fingerprint not in (None, version.live.fingerprint):
        raise ConflictError

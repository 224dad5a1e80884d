"""A collection on this machine: everything is kept in SQLite, and the index is a cache."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

from embed.decode import Source
from embed.outputs import Outputs, Vectors
from index.backend import Binding, Changes, Check, ConflictError, Entry, Record, expect
from index.export import Part
from index.files import File
from index.filters import Filter
from index.local import clusters, migration, records, vectors
from index.local.ann import snapshot
from index.local.ann.searcher import Searcher
from index.local.maintenance import Maintenance
from index.local.store import DATABASE, Readers, Store, Version
from index.metadata import Json, Patch

_MAX_MAINTAINED_AT_ONCE = (
    1000  # images; so few take no time, and their first write then has a cluster
)


class Local:
    def __init__(self, name: str) -> None:
        self.name = name
        self._readers, self._writer = Readers(name), Store(name)
        self._searcher, self._maintenance = Searcher(), Maintenance(name)
        self._database = self._writer.folder / DATABASE
        self._inode = self._database.stat().st_ino

    def binding(self) -> Binding:
        live = self._version().live
        return Binding(live.model, live.fingerprint, live.dim)

    def count(self) -> int:
        return self._version().images

    def ids(self) -> list[str]:
        with self._readers.transaction() as (store, _):
            return [image_id for (image_id,) in store.db.execute("SELECT id FROM images")]

    def files_of(self, ids: list[str]) -> dict[str, File]:
        with self._readers.transaction() as (store, _):
            return records.files_of(store, ids)

    def files_under(self, start: bytes) -> dict[str, File]:
        with self._readers.transaction() as (store, _):
            return records.files_under(store, start)

    def records_with(self, digests: Iterable[bytes]) -> list[Record]:
        with self._readers.transaction() as (store, _):
            return records.with_digests(store, digests)

    def outdated(self) -> dict[str, tuple[File, bytes]]:
        with self._readers.transaction() as (store, _):
            return records.outdated(store)

    def original(self, image_id: str) -> Source:
        with self._readers.transaction() as (store, _):
            return records.original(store, records.row_of(store, image_id))

    def put(
        self, fingerprint: str, entries: Sequence[Entry], outputs: Outputs, check: Check | None
    ) -> None:
        store = self._writer
        with store.transaction(write=True) as version:
            _check_model(version, fingerprint)
            if check:
                check(records.files_of(store, [entry.id for entry in entries]))
            rows = [records.put(store, entry) for entry in entries]
            vectors.put(store, version.live, rows, outputs)

    def rearrange(self, changes: Changes) -> None:
        with self._writer.transaction(write=True) as version:
            expect(changes.expected, records.files_of(self._writer, changes.ids))
            records.rearrange(self._writer, changes, version.live.side)

    def forget_pruned(self, records: Iterable[Record]) -> None:
        with self._writer.transaction(write=True):
            query = "DELETE FROM pruned WHERE id = ? AND digest = ?"
            self._writer.db.executemany(query, (record[:2] for record in records))

    def relabel(self, patches: dict[str, Patch]) -> int:
        with self._writer.transaction(write=True):
            return records.relabel(self._writer, patches)

    def delete(self, ids: Sequence[str]) -> int:
        with self._writer.transaction(write=True):
            return records.delete(self._writer, ids)

    def search(
        self, fingerprint: str | None, query: Vectors | str, k: int, wanted: Filter | None
    ) -> list[Json]:
        with self._readers.borrow() as store:
            with ExitStack() as transaction:
                with self._searcher.in_step(store, transaction) as version:
                    _check_model(version, fingerprint)
                    if isinstance(query, str):
                        [query] = vectors.of_rows(
                            store, version.live, [records.row_of(store, query)]
                        )
                    rows, scores = self._searcher.nearest(store, version.live, query, k, wanted)
                if not self._searcher.confirm(store, version.live, query, rows, scores):
                    raise ConflictError
                results = records.results(store, rows.tolist(), scores.clip(-1, 1).tolist())
            if self._searcher.needs_repair:
                self._maintenance.consider(store, check=True)
        return results

    def cluster_scores(self, fingerprint: str, outputs: Outputs) -> Vectors:
        with self._readers.transaction() as (store, version):
            _check_model(version, fingerprint)
            return vectors.cluster_scores(store, version.live, outputs)

    def clusters(self, limit: int, offset: int) -> Json:
        with self._readers.transaction() as (store, version):
            return {
                "total": clusters.count(store, version.live),
                "clusters": clusters.largest(store, version.live, limit, offset),
            }

    def cluster(self, cluster: int, limit: int, offset: int) -> Json:
        with self._readers.transaction() as (store, version):
            return {
                "id": cluster,
                "size": clusters.size(store, version.live, cluster),
                "members": clusters.members(store, version.live, cluster, limit, offset),
            }

    def parts(self) -> Iterator[Part]:
        query = "SELECT id, metadata FROM images WHERE row BETWEEN ? AND ? ORDER BY row"
        with self._readers.transaction() as (store, version):
            for rows, embeddings in vectors.after(store, version.live):
                found = store.db.execute(query, rows[[0, -1]].tolist())
                ids, metadata = map(list, zip(*found, strict=True))
                yield Part(ids, embeddings, metadata)

    def summary(self) -> Json:
        with self._readers.transaction() as (store, version):
            return {
                "images": version.images,
                "clusters": clusters.count(store, version.live),
                **snapshot.describe(store, version.live),
                "migration": migration.progress_of(store, version),
            }

    def maintain(self, wait: bool) -> None:
        if wait:
            self._maintenance.wait()  # a round that began earlier knows nothing of the last writes
        with self._readers.borrow() as store:
            self._maintenance.consider(store)
        if wait or self.count() <= _MAX_MAINTAINED_AT_ONCE:
            self._maintenance.wait()

    def warm_up(self) -> None:
        with self._readers.borrow() as store:
            with ExitStack() as transaction, self._searcher.in_step(store, transaction):
                pass
            self._maintenance.consider(store, check=True)

    def is_replaced(self) -> bool:
        try:
            return self._database.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def close(self) -> None:
        self._maintenance.wait()
        self._readers.close()
        self._writer.close()

    def _version(self) -> Version:
        with self._readers.transaction() as (_, version):
            return version


def _check_model(version: Version, fingerprint: str | None) -> None:
    if fingerprint not in (None, version.live.fingerprint):
        raise ConflictError

"""What a collection knows of each image, whatever the model."""

import io
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from embed.decode import Source, Upload
from index.backend import Changes, Entry, Record, expect
from index.files import DECODER, File, to_path
from index.filters import Filter, Test
from index.limits import no_such_image
from index.local import vectors
from index.local.conditions import rows_passing, where
from index.local.store import Connections, Store
from index.metadata import Json, Patch, fields_of, to_text

FILE = "coalesce(images.path, x''), size, modified, digest, decoder"  # the columns of a `File`

_RESULTS_AT_ONCE = 250  # since other threads wait while they are parsed
_MAX_BOUND_BYTES = 2**22  # a larger value would be copied while all other threads wait


class Records:
    """The part of the local backend that needs no index. Each method is one transaction."""

    def __init__(self, name: str) -> None:
        self._connections = Connections(name)

    def count(self, wanted: Filter | None = None) -> int:
        with self._connections.transaction() as (store, version):
            if wanted is None:
                return version.images
            condition, values = where(wanted, version.live)
            return int(store.one(f"SELECT count(*) FROM images WHERE {condition}", *values))

    def has(self, test: Test) -> bool:
        with self._connections.transaction() as (store, version):
            query, values = rows_passing(test, version.live)
            return bool(store.one(f"{query} LIMIT 1", *values))

    def images(self, wanted: Filter | None, shown: slice = slice(0, None)) -> Iterator[Json]:
        with self._connections.transaction() as (store, version):
            condition, values = where(wanted, version.live)
            query = f"SELECT id, metadata FROM images WHERE {condition} ORDER BY id LIMIT ?, ?"
            limits = shown.start, (shown.stop or version.images) - shown.start
            for image_id, metadata in store.db.execute(query, (*values, *limits)):
                yield {"id": image_id, "metadata": json.loads(metadata)}

    def ids(self) -> list[str]:
        return [image_id for (image_id,) in self._connections.read("SELECT id FROM images")]

    def files_of(self, ids: list[str]) -> dict[str, File]:
        with self._connections.transaction() as (store, _):
            return files_of(store, ids)

    def files_under(self, start: bytes) -> dict[str, File]:
        query = f"SELECT id, {FILE} FROM images WHERE path >= ? AND path < ?"
        found = self._connections.read(query, start, start[:-1] + b"0")  # which follows the slash
        return {each[0]: File._make(each[1:]) for each in found}

    def records_with(self, digests: Iterable[bytes]) -> list[Record]:
        query = f"""SELECT id, metadata, {FILE} FROM images WHERE digest = :d AND path NOT NULL
                    UNION ALL SELECT id, metadata, NULL, 0, 0, 0, 0 FROM pruned WHERE digest = :d"""
        with self._connections.transaction() as (store, _):
            return [
                Record(image_id, digest, metadata, File(*file) if file[0] else None)
                for digest in digests
                for image_id, metadata, *file in store.db.execute(query, {"d": digest})
            ]

    def outdated(self) -> dict[str, tuple[File, bytes]]:
        query = f"SELECT id, sketch, {FILE} FROM images JOIN sketches USING (row) WHERE decoder < ?"
        found = self._connections.read(query, DECODER)
        return {image_id: (File(*file), phash) for image_id, phash, *file in found}

    def original(self, image_id: str) -> Source:
        with self._connections.transaction() as (store, _):
            return original(store, row_of(store, image_id))

    def relabel(self, patches: dict[str, Patch]) -> int:
        query, found = "SELECT row, metadata FROM images WHERE id = ?", 0
        with self._connections.transaction(write=True) as (store, _):
            for image_id, patch in patches.items():
                for row, text in store.db.execute(query, (image_id,)).fetchall():
                    found += 1
                    if to_text(new := patch.applied_to(json.loads(text))) != text:
                        store.db.execute("DELETE FROM fields WHERE row = ?", (row,))
                        _write_metadata(store, row, new)
                        store.note_relabelling()
        return found

    def rearrange(self, changes: Changes) -> None:
        """A moved image keeps its row, so no index changes."""
        with self._connections.transaction(write=True) as (store, version):
            expect(changes.expected, files_of(store, changes.ids))
            rows = {i: row_of(store, move.source) for i, move in changes.moves.items()}
            # Ids are unique, and images may swap them. So each waits under a blob, as no text does.
            renamed = [(i.encode(), rows[i]) for i in rows if i != changes.moves[i].source]
            for image_id, (source, file, metadata) in changes.copies.items():
                old = row_of(store, source)
                phash = store.one("SELECT sketch FROM sketches WHERE row = ?", old)
                rows[image_id] = _insert(store, image_id.encode(), file, phash, metadata or {})
                vectors.copy(store, version.live.side, old, rows[image_id])
            query = """REPLACE INTO pruned
                       SELECT digest, id, metadata FROM images WHERE id = ? AND metadata != '{}'"""
            store.db.executemany(query, zip(changes.pruned))
            _delete(store, changes.pruned)
            if store.db.executemany("UPDATE images SET id = ? WHERE row = ?", renamed).rowcount > 0:
                store.note_relabelling()  # filters may name ids
            query = """UPDATE images SET (id, path, size, modified, digest, decoder) =
                       (?, nullif(?, x''), ?, ?, ?, ?) WHERE row = ?"""
            transfers = (changes.moves | changes.copies).items()
            store.db.executemany(query, ((i, *each.file, rows[i]) for i, each in transfers))

    def forget_pruned(self, records: Iterable[Record]) -> None:
        with self._connections.transaction(write=True) as (store, _):
            query = "DELETE FROM pruned WHERE id = ? AND digest = ?"
            store.db.executemany(query, (record[:2] for record in records))

    def delete(self, ids: Sequence[str]) -> int:
        with self._connections.transaction(write=True) as (store, _):
            return _delete(store, ids)

    def delete_where(self, wanted: Filter) -> int:
        with self._connections.transaction(write=True) as (store, version):
            condition, values = where(wanted, version.live)
            found = store.db.execute(f"SELECT id FROM images WHERE {condition}", values).fetchall()
            return _delete(store, (image_id for (image_id,) in found))


def put(store: Store, entry: Entry) -> int:
    """Give the image a new row."""
    if old := store.one("SELECT metadata FROM images WHERE id = ?", entry.id):
        _delete(store, [entry.id])
    metadata = json.loads(old) if old else {}
    if entry.patch:
        metadata = entry.patch.applied_to(metadata)
    row = _insert(store, entry.id, entry.file, entry.phash, metadata)
    if entry.original:
        _keep_original(store, row, entry.original, entry.file.size)
    return row


def row_of(store: Store, image_id: str) -> int:
    row: int | None = store.one("SELECT row FROM images WHERE id = ?", image_id)
    if row is None:
        raise no_such_image(image_id)
    return row


def files_of(store: Store, ids: list[str]) -> dict[str, File]:
    """Of those ids that are there."""
    query = f"SELECT images.id, {FILE} FROM json_each(?) JOIN images ON images.id = value"
    return {found[0]: File._make(found[1:]) for found in store.db.execute(query, [json.dumps(ids)])}


def is_intact(store: Store, row: int) -> bool:
    """Whether the original is still what was embedded."""
    file = File(*store.db.execute(f"SELECT {FILE} FROM images WHERE row = ?", (row,)).fetchone())
    return not file.path or file.is_intact()


def original(store: Store, row: int) -> Source:
    image_id, path, size = store.db.execute(
        "SELECT id, path, size FROM images WHERE row = ?", [row]
    ).fetchone()
    if path:
        return to_path(path)
    if size <= _MAX_BOUND_BYTES:
        content = store.one("SELECT original FROM uploads WHERE row = ?", row)
    else:
        with store.blob(row) as blob:
            content = blob.read()
    return Upload(image_id, io.BytesIO(content))


def results(store: Store, rows: Sequence[int], scores: Sequence[float]) -> list[Json]:
    # As one value, since each row that SQLite returns is a wait for the interpreter's lock.
    query = """SELECT json_group_object(CAST(row AS TEXT), json_array(images.id, json(metadata)))
               FROM json_each(?) JOIN images ON row = value"""
    found: Json = {}
    for start in range(0, len(rows), _RESULTS_AT_ONCE):
        found |= json.loads(store.one(query, json.dumps(rows[start : start + _RESULTS_AT_ONCE])))
    described = (found[str(row)] for row in rows)
    return [
        {"id": image_id, "score": score, "metadata": metadata}
        for (image_id, metadata), score in zip(described, scores, strict=True)
    ]


def _insert(store: Store, image_id: str | bytes, file: File, phash: bytes, metadata: Json) -> int:
    # OR FAIL spares each row a journal of its own; an error undoes the whole transaction anyway.
    query = "INSERT OR FAIL INTO images VALUES (NULL, ?, '{}', nullif(?, x''), ?, ?, ?, ?)"
    row = store.db.execute(query, (image_id, *file)).lastrowid
    assert row is not None
    store.db.execute("INSERT INTO sketches VALUES (?, ?)", (row, phash))
    if metadata:
        _write_metadata(store, row, metadata)
    return row


def _keep_original(store: Store, row: int, original: IO[bytes], size: int) -> None:
    original.seek(0)
    if size <= _MAX_BOUND_BYTES:
        store.db.execute("INSERT INTO uploads VALUES (?, ?)", (row, original.read()))
        return
    store.db.execute("INSERT INTO uploads VALUES (?, zeroblob(?))", (row, size))
    with store.blob(row, write=True) as blob:
        shutil.copyfileobj(original, blob)


def _write_metadata(store: Store, row: int, metadata: Json) -> None:
    store.db.execute("UPDATE images SET metadata = ? WHERE row = ?", (to_text(metadata), row))
    fields = ((row, *field) for field in fields_of(metadata))
    store.db.executemany("INSERT OR IGNORE INTO fields VALUES (?, ?, ?)", fields)


def _delete(store: Store, ids: Iterable[str]) -> int:
    return store.db.executemany("DELETE FROM images WHERE id = ?", zip(ids)).rowcount

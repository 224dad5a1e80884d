"""The SQLite database that is a collection's truth. Any number of processes may share it."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embed.atomic import atomically
from embed.errors import LookalikeError, NotFoundError
from embed.home import check_format
from embed.model import Model
from embed.session import Vectors

FORMAT = 1
DATABASE = "collection.sqlite"

Rows = NDArray[np.int64]

# A row is never reused and its vector never changes: a changed image gets a new one. So a reader
# catches up by loading the rows, and dropping the removals, that follow the last ones it saw.
_SCHEMA = f"""
PRAGMA user_version = {FORMAT};
PRAGMA journal_mode = WAL;
CREATE TABLE collection (
    model TEXT NOT NULL, fingerprint TEXT NOT NULL, dim INTEGER NOT NULL,
    clustered_through INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE images (
    row INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
    path BLOB NOT NULL, size INTEGER NOT NULL, modified INTEGER NOT NULL, digest BLOB NOT NULL,
    metadata TEXT NOT NULL DEFAULT '{{}}', cluster INTEGER, cluster_score REAL
);
CREATE INDEX by_cluster ON images (cluster, cluster_score DESC);
CREATE TABLE vectors (row INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE removals (sequence INTEGER PRIMARY KEY AUTOINCREMENT, row INTEGER NOT NULL);
CREATE TRIGGER on_removal AFTER DELETE ON images BEGIN
    DELETE FROM vectors WHERE row = old.row;
    INSERT INTO removals (row) VALUES (old.row);
END;
CREATE TABLE centroids (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);
"""


class File(NamedTuple):
    """Where an image is, and what its file was like when it was embedded."""

    path: bytes  # as the file system spells it, which need not be UTF-8
    size: int
    modified: int
    digest: bytes


def create_store(folder: Path, model: Model) -> None:
    try:
        with atomically(folder) as draft:
            draft.mkdir()
            with closing(sqlite3.connect(draft / DATABASE)) as db, db:
                db.executescript(_SCHEMA)
                binding = model.name, model.fingerprint, model.dim
                db.execute("INSERT INTO collection VALUES (?, ?, ?, 0)", binding)
    except OSError:
        if not (folder / DATABASE).exists():  # else another process has just made it
            raise


class Store:
    """Every method but `transaction` and `close` is for use inside a transaction."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / DATABASE
        self._lock = threading.Lock()
        with self._plain_errors():
            self.db = sqlite3.connect(
                self._file, timeout=120, isolation_level=None, check_same_thread=False
            )
            try:
                self.db.execute("PRAGMA synchronous = FULL")
                check_format(self._file, self._one("PRAGMA user_version"), FORMAT)
                binding = self.db.execute("SELECT model, fingerprint, dim FROM collection")
                self.model_name, self.fingerprint, self.dim = binding.fetchone()
            except BaseException:
                self.db.close()
                raise

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[None]:
        """One consistent view. What is written in it is durable when the block ends."""
        with self._lock, self._plain_errors(), self.db:
            self.db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    def close(self) -> None:
        with self._lock:
            self.db.close()

    def count(self) -> int:
        return int(self._one("SELECT count(*) FROM images"))

    def holds_files_in(self, folder: Path) -> bool:
        prefix = os.fsencode(folder) + b"/"
        query = "SELECT EXISTS (SELECT * FROM images WHERE substr(path, 1, ?) = ?)"
        return bool(self._one(query, len(prefix), prefix))

    def file_of(self, image_id: str) -> File | None:
        query = "SELECT path, size, modified, digest FROM images WHERE id = ?"
        found = self.db.execute(query, (image_id,)).fetchone()
        return File(*found) if found else None

    def relocate(self, image_id: str, file: File) -> None:
        query = "UPDATE images SET path = ?, size = ?, modified = ? WHERE id = ? AND digest = ?"
        self.db.execute(query, (*file[:3], image_id, file.digest))

    def put(
        self, image_id: str, file: File, vector: Vectors, cluster: tuple[int | None, float | None]
    ) -> None:
        query = "DELETE FROM images WHERE id = ? RETURNING metadata"
        [[metadata]] = self.db.execute(query, (image_id,)).fetchall() or [["{}"]]
        query = "INSERT INTO images VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
        row = self.db.execute(query, (image_id, *file, metadata, *cluster)).lastrowid
        self.db.execute("INSERT INTO vectors VALUES (?, ?)", (row, to_blob(vector)))

    def vector_of(self, image_id: str) -> Vectors:
        query = "SELECT vector FROM images JOIN vectors USING (row) WHERE id = ?"
        found = self.db.execute(query, (image_id,)).fetchone()
        if found is None:
            raise NotFoundError(f"no image has the id {image_id!r}")
        return from_blobs(found, self.dim).ravel()

    def describe(self, row: int) -> tuple[str, dict[str, Any]]:
        query = "SELECT id, metadata FROM images WHERE row = ?"
        image_id, metadata = self.db.execute(query, (row,)).fetchone()
        return image_id, json.loads(metadata)

    def vectors_after(self, row: int) -> Iterator[tuple[Rows, Vectors]]:
        cursor = self.db.execute(
            "SELECT row, vector FROM vectors WHERE row > ? ORDER BY row", [row]
        )
        while chunk := cursor.fetchmany(8192):
            rows, blobs = zip(*chunk, strict=True)
            yield np.array(rows), from_blobs(blobs, self.dim)

    def removals_after(self, sequence: int) -> list[tuple[int, int]]:
        query = "SELECT sequence, row FROM removals WHERE sequence > ? ORDER BY sequence"
        return self.db.execute(query, (sequence,)).fetchall()

    def _one(self, query: str, *parameters: object) -> Any:
        return self.db.execute(query, parameters).fetchone()[0]

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise LookalikeError(f"cannot use {self._file}: {error}") from error


def to_blob(vector: Vectors) -> bytes:
    return vector.astype("<f4").tobytes()


def from_blobs(blobs: Sequence[bytes], dim: int) -> Vectors:
    return np.frombuffer(b"".join(blobs), "<f4").reshape(-1, dim)

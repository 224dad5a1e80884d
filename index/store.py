"""The SQLite database that is a collection's truth. Any number of processes may share it."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from embed.atomic import atomically
from embed.errors import LookalikeError, NotReadyError, StorageError
from embed.home import check_format, folder_of, home
from embed.model import Model, load_model

FORMAT = 1
DATABASE = "collection.sqlite"

# A row is never reused and its vector never changes: a changed image gets a new one. So a reader
# catches up by loading the rows, and dropping the removals, that follow the last ones it saw.
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA user_version = {FORMAT};
PRAGMA journal_mode = WAL;
CREATE TABLE collection (live, images, last_row, last_removal, relabellings);
INSERT INTO collection VALUES (0, 0, 0, 0, 0);
CREATE TABLE spaces (
    side INTEGER PRIMARY KEY, model TEXT NOT NULL, fingerprint TEXT NOT NULL, dim INTEGER NOT NULL,
    snapshot TEXT, clustered_through INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE previous (model TEXT NOT NULL, fingerprint TEXT NOT NULL);
CREATE TABLE images (
    row INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, metadata TEXT NOT NULL,
    path BLOB, size INTEGER NOT NULL, modified INTEGER NOT NULL, digest BLOB NOT NULL
);
CREATE TABLE uploads (row INTEGER PRIMARY KEY, original BLOB NOT NULL);
CREATE TABLE sketches (row INTEGER PRIMARY KEY, sketch BLOB NOT NULL);
CREATE TABLE fields (row INTEGER, key TEXT, value, PRIMARY KEY (row, key, value)) WITHOUT ROWID;
CREATE INDEX by_value ON fields (key, value);
CREATE TABLE removals (sequence INTEGER PRIMARY KEY, row INTEGER NOT NULL);
CREATE TRIGGER on_insert AFTER INSERT ON images BEGIN
    UPDATE collection SET images = images + 1, last_row = new.row;
END;
CREATE TRIGGER on_delete AFTER DELETE ON images BEGIN
    UPDATE collection SET images = images - 1, last_removal = last_removal + 1;
    INSERT INTO removals SELECT last_removal, old.row FROM collection;
    DELETE FROM uploads WHERE row = old.row;
    DELETE FROM sketches WHERE row = old.row;
    DELETE FROM fields WHERE row = old.row;
END;
"""
# There is room for two models' embeddings: the live ones, and those of a migration.
# What filters compare has no type, so that SQLite never takes "1" for 1.
_SIDE = """
CREATE TABLE vectors{0} (row INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE centroids{0} (id INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE members{0} (row INTEGER PRIMARY KEY, cluster NOT NULL, score REAL NOT NULL);
CREATE INDEX by_cluster{0} ON members{0} (cluster, score DESC);
CREATE TABLE sizes{0} (cluster INTEGER PRIMARY KEY, size INTEGER NOT NULL);
CREATE TRIGGER on_delete{0} AFTER DELETE ON images BEGIN
    UPDATE sizes{0} SET size = size - 1
    WHERE cluster = (SELECT cluster FROM members{0} WHERE row = old.row);
    DELETE FROM vectors{0} WHERE row = old.row;
    DELETE FROM members{0} WHERE row = old.row;
END;
"""


class Space(NamedTuple):
    """One model's embeddings of a collection."""

    side: int
    model: str
    fingerprint: str
    dim: int
    snapshot: str | None  # the folder of its compressed index
    clustered_through: int  # the last row when k-means was fitted


class Version(NamedTuple):
    """Any change to a collection changes this."""

    images: int
    last_row: int
    last_removal: int
    relabellings: int  # the times that rows have changed their metadata or clusters
    live: Space


def exists(name: str) -> bool:
    return (folder_of("collection", name) / DATABASE).exists()


def create_store(name: str, model: Model) -> None:
    try:
        with atomically(folder_of("collection", name)) as draft, _plain_errors(draft):
            draft.mkdir()
            with closing(sqlite3.connect(draft / DATABASE)) as db, db:
                db.executescript(_SCHEMA + _SIDE.format(0) + _SIDE.format(1))
                binding = model.name, model.fingerprint, model.dim
                db.execute("INSERT INTO spaces VALUES (0, ?, ?, ?, NULL, 0)", binding)
    except OSError:
        if not exists(name):  # else another process has just made it
            raise


class Store:
    """One connection. All but `transaction` and `close` is for use inside a transaction."""

    def __init__(self, name: str) -> None:
        if not exists(name):
            load_model()  # without a model, making one is the first step
            option = "" if name == "default" else f" --collection {name}"
            raise NotReadyError(
                f"there is no collection {name!r} in {home()} yet: "
                f"make it with `python -m index add IMAGES{option}`"
            )
        self.name, self.folder = name, folder_of("collection", name)
        self._lock = threading.Lock()
        with _plain_errors(self.folder):
            self.db = sqlite3.connect(
                self.folder / DATABASE, timeout=120, isolation_level=None, check_same_thread=False
            )
            try:
                self.db.execute("PRAGMA synchronous = FULL")
                self.db.execute("PRAGMA cache_size = -32768")  # KiB, for the trees' upper levels
                self.db.execute(f"PRAGMA journal_size_limit = {2**26}")
                check_format(self.folder / DATABASE, self.one("PRAGMA user_version"), FORMAT)
            except BaseException:
                self.db.close()
                raise

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Version]:
        """One consistent view. What is written in it is durable when the block ends."""
        with self._lock, _plain_errors(self.folder), self.db:
            self.db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            found = self.db.execute("SELECT * FROM collection JOIN spaces ON side = live")
            _, images, last_row, last_removal, relabellings, *space = found.fetchone()
            yield Version(images, last_row, last_removal, relabellings, Space(*space))

    def version(self) -> Version:
        with self.transaction() as version:
            return version

    def is_busy(self) -> bool:
        return self._lock.locked()

    def close(self) -> None:
        with self._lock:
            self.db.close()

    def space(self, side: int) -> Space | None:
        found = self.db.execute("SELECT * FROM spaces WHERE side = ?", (side,)).fetchone()
        return Space(*found) if found else None

    def note_relabelling(self) -> None:
        self.db.execute("UPDATE collection SET relabellings = relabellings + 1")

    def one(self, query: str, *parameters: object) -> Any:
        """The first value that a query finds, if any."""
        found = self.db.execute(query, parameters).fetchone()
        return found[0] if found else None


@contextmanager
def _plain_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        kind = getattr(error, "sqlite_errorname", "")
        advice = ": is the disk full?" if kind.startswith("SQLITE_IOERR") else ""
        raise StorageError(f"cannot use the collection in {folder}: {error}{advice}") from error
    except UnicodeEncodeError as error:
        raise LookalikeError(f"{error.object[:100]!r} is not valid Unicode") from error

"""The SQLite database that holds a collection. Any number of processes may share it."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from embed.errors import CorruptError, DiskFullError, LookalikeError, NotReadyError, StorageError
from embed.model import Model, load_model
from embed.system.atomic import atomically
from embed.system.home import check_format, folder_of, home
from index.local import schema

DATABASE = "collection.sqlite"
BACKUP_ID = int.from_bytes(b"Look")  # the application id that marks a file as a backup
LOG_LENGTH = 100_000  # of the commits and the removals, by which readers catch up

_LOCK_SECONDS = 120
_MAX_IDLE, _MAX_BLOBS = 8, 100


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
    commit: tuple[int, int]  # the last write's sequence number and token
    live: Space


def exists(name: str) -> bool:
    return (folder_of("collection", name) / DATABASE).exists()


def create_store(name: str, model: Model) -> None:
    try:
        with atomically(folder_of("collection", name)) as draft, plain_errors(draft):
            draft.mkdir()
            with closing(sqlite3.connect(draft / DATABASE)) as db, db:
                schema.create(db)
                db.execute("PRAGMA journal_mode = WAL")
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
                f"make it with `lookalike-index add IMAGES{option}`"
            )
        self.name, self.folder = name, folder_of("collection", name)
        self._lock, self.blobs_opened = threading.Lock(), 0
        with plain_errors(self.folder):
            _refuse_foreign_wal(self.folder / DATABASE)
            self.db = sqlite3.connect(
                self.folder / DATABASE, _LOCK_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                if self.one("PRAGMA application_id"):  # a backup, copied to here by hand
                    self.db.executescript("PRAGMA application_id = 0; PRAGMA journal_mode = WAL")
                self.db.execute("PRAGMA synchronous = FULL")
                self.db.execute("PRAGMA cache_size = -8192")  # KiB, for the trees' upper levels
                self.db.execute(f"PRAGMA journal_size_limit = {2**26}")
                self._upgrade()
            except BaseException:
                self.db.close()
                raise

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Version]:
        """One consistent view. What is written in it is durable when the block ends."""
        with self._lock, plain_errors(self.folder), self.db:
            self._upgrade()  # SQLite's own `.restore` may have brought an older format back
            self.db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            query = """SELECT * FROM collection JOIN spaces ON side = live,
                       (SELECT * FROM commits ORDER BY sequence DESC LIMIT 1)"""
            _, images, last_row, last_removal, relabellings, *space, sequence, token = (
                self.db.execute(query).fetchone()
            )
            commit, changes = (sequence, token), self.db.total_changes
            yield Version(images, last_row, last_removal, relabellings, commit, Space(*space))
            if self.db.total_changes > changes:
                self.db.execute("INSERT INTO commits VALUES (NULL, random())")
                for log in ("commits", "removals"):
                    oldest = f"(SELECT max(sequence) FROM {log}) - {LOG_LENGTH}"
                    self.db.execute(f"DELETE FROM {log} WHERE sequence < {oldest}")

    def follows(self, version: Version) -> bool:
        """False after a backup from before `version` has been restored."""
        query = "SELECT 1 FROM commits WHERE sequence = ? AND token = ?"
        return bool(self.one(query, *version.commit))

    def version(self) -> Version:
        with self.transaction() as version:
            return version

    def close(self) -> None:
        with self._lock:
            self.db.close()

    def space(self, side: int) -> Space | None:
        found = self.db.execute("SELECT * FROM spaces WHERE side = ?", (side,)).fetchone()
        return Space(*found) if found else None

    def blob(self, row: int, write: bool = False) -> sqlite3.Blob:
        """An upload's original. Python keeps a reference for each until the connection closes."""
        self.blobs_opened += 1
        return self.db.blobopen("uploads", "original", row, readonly=not write)

    def note_relabelling(self) -> None:
        self.db.execute("UPDATE collection SET relabellings = relabellings + 1")

    def one(self, query: str, *parameters: object) -> Any:
        """The first value that a query finds, if any."""
        found = self.db.execute(query, parameters).fetchone()
        return found[0] if found else None

    def _upgrade(self) -> None:
        if (found := schema.format_of(self.db)) != schema.FORMAT:
            check_format(self.folder / DATABASE, found, schema.FORMAT)
            schema.upgrade(self.db)


class Connections:
    """One for each transaction in progress, so that no read waits for another."""

    def __init__(self, name: str) -> None:
        self._name, self._idle = name, [Store(name)]
        self._writing = threading.Lock()  # SQLite's own waiting is by sleeping

    @contextmanager
    def borrow(self) -> Iterator[Store]:
        try:
            store = self._idle.pop()
        except IndexError:
            store = Store(self._name)
        try:
            yield store
        finally:
            if len(self._idle) < _MAX_IDLE and store.blobs_opened < _MAX_BLOBS:
                self._idle.append(store)
            else:
                store.close()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[tuple[Store, Version]]:
        turn = self._writing if write else nullcontext()
        with turn, self.borrow() as store, store.transaction(write) as version:
            yield store, version

    def read(self, query: str, *parameters: object) -> list[Any]:
        with self.transaction() as (store, _):
            return store.db.execute(query, parameters).fetchall()

    def close(self) -> None:
        for store in self._idle:
            store.close()


def is_backup(file: Path) -> bool:
    """Judged by the file alone, without any write-ahead log beside it."""
    uri = f"{file.absolute().as_uri()}?immutable=1&mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
        return bool(db.execute("PRAGMA application_id").fetchone() == (BACKUP_ID,))
    return False


def _refuse_foreign_wal(file: Path) -> None:
    """SQLite would mix the replaced database's last writes into the backup."""
    if Path(f"{file}-wal").exists() and is_backup(file):
        raise CorruptError(
            f"{file} is a backup that was copied over a collection: "
            f"put it in place with `lookalike-index restore FILE --collection {file.parent.name}`"
        )


@contextmanager
def plain_errors(place: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        problem = f"cannot use the collection in {place}: {error}"
        match getattr(error, "sqlite_errorname", "").split("_")[1:]:
            case ["FULL"] | ["IOERR", "WRITE" | "SHMSIZE"]:
                raise DiskFullError(f"{problem}: is the disk full?") from error
            case ["CORRUPT" | "NOTADB", *_]:
                raise CorruptError(f"{problem}: restore a backup") from error
        raise StorageError(problem) from error
    except UnicodeEncodeError as error:
        raise LookalikeError(f"{error.object[:100]!r} is not valid Unicode") from error

"""Copying a collection to a file and back, while others read it and write to it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from embed.errors import CorruptError, LookalikeError
from embed.system.atomic import atomically, scratch_folder
from embed.system.home import check_format, folder_of
from index.local import schema
from index.local.store import BACKUP_ID, DATABASE, Store, exists, is_backup, plain_errors

REPLACED = "replaced.sqlite"


def backup(name: str, file: Path) -> int:
    """Returns the number of images."""
    if file.exists() and not is_backup(file):
        raise LookalikeError(f"{file} exists and is not a backup, so it is not replaced")
    with closing(Store(name)) as store, atomically(file) as draft, store.transaction() as version:
        with closing(sqlite3.connect(draft)) as copy:
            store.db.backup(copy)
            copy.executescript(f"PRAGMA journal_mode = DELETE; PRAGMA application_id = {BACKUP_ID}")
        return version.images


def restore(name: str, file: Path) -> int:
    """What the collection held is kept as a backup in its folder. Returns the number of images."""
    folder = folder_of("collection", name)
    with scratch_folder(folder.parent) as scratch:
        checked = scratch / DATABASE
        images = _check_and_upgrade(file, checked)
        folder.mkdir(exist_ok=True)
        # Neither a migration nor a rebuild may carry its work over to the restored rows.
        with FileLock(folder / "migration.lock"), FileLock(folder / "upkeep.lock"):
            if not (exists(name) and _overwrite(name, checked)):
                for damaged in sorted(folder.glob(f"{DATABASE}*")):
                    damaged.replace(folder / f"damaged-{damaged.name}")
                with atomically(folder / DATABASE) as draft:
                    checked.replace(draft)
    return images


def _check_and_upgrade(file: Path, checked: Path) -> int:
    if not file.is_file():
        raise LookalikeError(f"there is no file {file}")
    uri = f"{file.absolute().as_uri()}?mode=ro" + "&immutable=1" * is_backup(file)
    with plain_errors(checked), closing(sqlite3.connect(checked, isolation_level=None)) as db:
        try:
            with closing(sqlite3.connect(uri, uri=True)) as source:
                [images] = source.execute("SELECT images FROM collection").fetchone()
                if (verdict := source.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise sqlite3.DatabaseError(verdict.splitlines()[-1])
                check_format(file, schema.format_of(source), schema.FORMAT)
                with plain_errors(checked):
                    source.backup(db)
        except sqlite3.DatabaseError as error:
            raise LookalikeError(f"{file} is not a sound backup: {error}") from error
        schema.upgrade(db)
        db.executescript("PRAGMA application_id = 0; PRAGMA journal_mode = WAL")
    return int(images)


def _overwrite(name: str, checked: Path) -> bool:
    """In one transaction, which every open connection sees. False if the database is damaged."""
    try:
        backup(name, folder_of("collection", name) / REPLACED)
        with (
            closing(Store(name)) as store,
            closing(sqlite3.connect(checked)) as source,
            plain_errors(store.folder),
        ):
            source.backup(store.db)
    except CorruptError:
        return False
    return True

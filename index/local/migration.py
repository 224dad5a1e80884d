"""Moving a collection to another model, beside the live embeddings.

Both models' embeddings are keyed by the same rows, and a write makes a new row. So what is left to
do is always "the rows that the other side lacks": after an interruption, after writes that came
meanwhile, and on the way back.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from math import inf

from filelock import FileLock, Timeout

from embed.decode import Source
from embed.embedder import Batch, Embedder
from embed.errors import BrokenImageError, LookalikeError
from embed.model import Model
from embed.outputs import Outputs
from index.backend import Update
from index.local import records, vectors
from index.local.maintenance import maintain, maintenance_lock
from index.local.store import Space, Store, Version
from index.metadata import Json

_IMAGES_PER_COMMIT = 64
_FEW = 64  # images that writers can wait for, so that a busy collection switches too


def previous_model(store: Store) -> Model:
    with store.transaction():
        found = store.db.execute("SELECT model, fingerprint FROM previous").fetchone()
    if not found:
        raise LookalikeError(f"the collection {store.name!r} has never had another model")
    return vectors.model_of(store.name, *found)


def progress_of(store: Store, version: Version) -> Json | None:
    """Of a migration that has begun and not switched."""
    space = store.space(1 - version.live.side)
    if space is None or space.fingerprint == store.one("SELECT fingerprint FROM previous"):
        return None
    query = f"SELECT count(*) FROM images WHERE row <= (SELECT max(row) FROM vectors{space.side})"
    return {"model": space.model, "reached": store.one(query)}


def migrate(store: Store, embedder: Embedder, update: Update, seconds: float = inf) -> bool:
    """Whether the collection has switched. If `seconds` were too few, the next call goes on."""
    try:
        with FileLock(store.folder / "migration.lock", blocking=False):
            return _migrate(store, embedder, update, time.monotonic() + seconds)
    except Timeout:
        raise LookalikeError(f"another migration of {store.name!r} is running") from None


def _migrate(store: Store, embedder: Embedder, update: Update, deadline: float) -> bool:
    if store.version().live.fingerprint == embedder.model.fingerprint:
        return True
    space = _prepare(store, embedder.model)

    def fetch(row: int) -> Source | None:
        if not _has(store, row):
            return None
        source = records.original(store, row)
        if not records.is_intact(store, row):  # its place may hold another picture by now
            raise BrokenImageError(str(source), "it is gone, or has changed since it was added")
        return source

    def fetch_apart(row: int) -> Source | None:
        with store.transaction():
            return fetch(row)

    def catch_up() -> bool:
        with store.transaction() as version:
            lacking = _lacking(store, space)
        done, batches = version.images - len(lacking), _embed(embedder, lacking, fetch_apart)
        while several := _several(batches, store, space):
            done += several
            update(done, version.images)
            if time.monotonic() > deadline:
                return False
        return True

    if not catch_up():
        return False
    maintain(store, space.side)
    while catch_up():
        with store.transaction(write=True) as version:
            if len(lacking := _lacking(store, space)) <= _FEW:
                for rows, outputs in _embed(embedder, lacking, fetch):
                    vectors.put(store, space, rows, outputs)
                _switch(store, version.live)
                return True
    return False


def _prepare(store: Store, model: Model) -> Space:
    with maintenance_lock(store), store.transaction(write=True) as version:
        side = 1 - version.live.side
        space = store.space(side)
        if space is None or space.fingerprint != model.fingerprint:
            store.db.execute(f"DELETE FROM vectors{side}")
            vectors.forget_clusters(store, side)
            space = Space(side, model.name, model.fingerprint, model.dim, None, 0)
            store.db.execute("REPLACE INTO spaces VALUES (?, ?, ?, ?, ?, ?)", space)
    return space


def _has(store: Store, row: int) -> bool:
    return bool(store.one("SELECT 1 FROM images WHERE row = ?", row))


def _lacking(store: Store, space: Space) -> list[int]:
    query = f"SELECT row FROM images WHERE row NOT IN (SELECT row FROM vectors{space.side})"
    return [row for (row,) in store.db.execute(query + " ORDER BY row")]


def _embed(
    embedder: Embedder, rows: list[int], fetch: Callable[[int], Source | None]
) -> Iterator[tuple[list[int], Outputs]]:
    """All that can be embedded is, before the error about the rest."""
    waiting: defaultdict[Source, list[int]] = defaultdict(list)  # two ids may share a file
    broken: list[BrokenImageError] = []

    def originals() -> Iterator[Source]:
        for row in rows:
            try:
                if source := fetch(row):
                    waiting[source].append(row)
                    yield source
            except BrokenImageError as error:
                broken.append(error)

    def rows_of(batch: Batch[Source]) -> Iterator[int]:
        for source in batch.sources:
            yield waiting[source].pop(0)
            if not waiting[source]:
                del waiting[source]

    for batch in embedder.stream(originals(), broken.append):
        yield list(rows_of(batch)), batch.outputs
    if broken:
        raise LookalikeError(
            f"not switching while {len(broken):,} of the originals are missing or changed "
            f"({broken[0]}): put them back, or bring the collection up to date with "
            "`add --prune` or `remove`, and migrate again"
        )


def _several(batches: Iterator[tuple[list[int], Outputs]], store: Store, space: Space) -> int:
    """Commit the next few batches, also when an error cuts them short, less what has gone since."""
    several, count = [], 0
    try:
        for batch in batches:
            several.append(batch)
            if (count := count + len(batch[0])) >= _IMAGES_PER_COMMIT:
                break
    finally:
        with store.transaction(write=True):
            for rows, outputs in several:
                kept = [place for place, row in enumerate(rows) if _has(store, row)]
                vectors.put(store, space, [rows[place] for place in kept], outputs.part(kept))
    return count


def _switch(store: Store, old: Space) -> None:
    store.db.execute("UPDATE collection SET live = 1 - live")
    store.db.execute("DELETE FROM previous")
    store.db.execute("INSERT INTO previous VALUES (?, ?)", (old.model, old.fingerprint))
    store.note_relabelling()

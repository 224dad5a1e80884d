"""A space's compressed index on disk, as of one version. It is a cache, and never changed."""

import json
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from embed.errors import LookalikeError
from embed.outputs import Vectors
from embed.system.atomic import atomically
from index.local import vectors
from index.local.store import Space, Store, Version
from index.local.vectors import Rows
from index.metadata import Json

if TYPE_CHECKING:  # whether a snapshot is stale can be told without loading FAISS
    from index.local.ann.ivf import IvfIndex, SearchParams

EXACT_UP_TO = 20_000  # images; about a millisecond

_ARRAYS, _VECTORS = "index.npz", "vectors.f32"


class DamagedError(Exception):
    """A snapshot's file is missing or is not what was written."""


@dataclass(frozen=True)
class Snapshot:
    rows: Rows
    vectors: Vectors  # mapped, with as much room again for a process's own additions
    ivf: "IvfIndex"
    params: "SearchParams | None"  # None if none reach the recall
    facts: Json

    @classmethod
    def load(cls, store: Store, space: Space, check_vectors: bool = False) -> Self:
        """The vectors are too many to check before a first search."""
        from index.local.ann.ivf import IvfIndex, SearchParams

        with _opened(store, space) as (folder, arrays, facts):
            rows, ivf = arrays["rows"], IvfIndex.from_arrays(arrays)
            mapped = _map(folder / _VECTORS, 2 * len(rows), space.dim)
            if check_vectors and zlib.crc32(mapped[: len(rows)].data) != facts["checksum"]:
                raise DamagedError
        return cls(rows, mapped, ivf, facts["params"] and SearchParams(*facts["params"]), facts)


def describe(store: Store, space: Space) -> Json:
    with suppress(DamagedError), _opened(store, space) as (_, _, facts):
        if facts["params"]:
            return {"index": facts["kind"], "recall": facts["params"][-1]}
    return {"index": "exact", "recall": 1.0}


def is_stale(store: Store, version: Version, space: Space) -> bool:
    """Every reader loads the changes since, and the tuning no longer vouches for many."""
    if space.snapshot is None:
        return version.images > EXACT_UP_TO
    with suppress(DamagedError), _opened(store, space) as (_, _, facts):
        changes = version.last_row + version.last_removal - sum(facts["last_row_and_removal"])
        return bool(changes > min(facts["images"] / 3, 50 * facts["images"] ** 0.5))
    return True


def rebuild(store: Store, space: Space) -> None:
    """Only for one process at a time. Searches and writes go on meanwhile."""
    root, name = store.folder / "index", None
    if store.version().images > EXACT_UP_TO:
        with atomically(root / (name := secrets.token_hex(8))) as folder:
            folder.mkdir()
            _write(folder, store, space)
    with store.transaction(write=True):
        query = "UPDATE spaces SET snapshot = ? WHERE side = ? AND fingerprint = ?"
        store.db.execute(query, (name, space.side, space.fingerprint))
        in_use = {name for (name,) in store.db.execute("SELECT snapshot FROM spaces")}
    for folder in root.glob("[0-9a-f]" * 16 + "*"):
        if folder.name not in in_use:
            shutil.rmtree(folder, ignore_errors=True)


def _write(folder: Path, store: Store, space: Space) -> None:
    from index.local.ann.ivf import IvfIndex, K

    parts = []
    with store.transaction() as version, (folder / _VECTORS).open("wb") as file:
        for rows, chunk in vectors.after(store, space):
            file.write(chunk.data)
            parts.append(rows)
    if len(parts) == 0 or len(rows := np.concatenate(parts)) <= K:
        raise LookalikeError("the collection was emptied meanwhile")
    os.truncate(folder / _VECTORS, 2 * 4 * len(rows) * space.dim)  # a hole, which takes no disk

    mapped = _map(folder / _VECTORS, len(rows), space.dim)
    ivf = IvfIndex.build(mapped)
    # A migration's side lacks the newest rows.
    last_row = version.last_row if len(rows) == version.images else int(rows[-1])
    facts = {
        "kind": str(ivf),
        "params": ivf.tune(mapped),
        "images": len(rows),
        "checksum": zlib.crc32(mapped.data),
        "last_row_and_removal": (last_row, version.last_removal),
    }
    np.savez(folder / _ARRAYS, facts=json.dumps(facts), rows=rows, **ivf.to_arrays())


@contextmanager
def _opened(store: Store, space: Space) -> Iterator[tuple[Path, Any, Json]]:
    """An .npz file is a zip file, so each array's checksum is checked as it is read."""
    folder = store.folder / "index" / str(space.snapshot)
    try:
        with (folder / _ARRAYS).open("rb") as file, np.load(file) as arrays:
            yield folder, arrays, json.loads(arrays["facts"].item())
    except MemoryError:
        raise
    except Exception as error:  # damage shows as almost any type
        raise DamagedError from error


def _map(file: Path, count: int, dim: int) -> Vectors:
    return np.asarray(np.memmap(file, np.float32, "c", shape=(count, dim)))

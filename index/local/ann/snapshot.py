"""A space's compressed index on disk, as of one version. It is a cache, and never changed."""

import json
import os
import secrets
import shutil
import zlib
from contextlib import suppress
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

if TYPE_CHECKING:  # whether a snapshot is stale can be told without loading FAISS
    from index.local.ann.ivf import IvfIndex, SearchParams

EXACT_UP_TO = 20_000  # images; about a millisecond

_FACTS, _CODES, _ARRAYS, _VECTORS = "facts.json", "codes.faiss", "arrays.npz", "vectors.f32"


class DamagedError(Exception):
    """A snapshot's file is missing or is not what was written."""


@dataclass(frozen=True)
class Snapshot:
    rows: Rows
    vectors: Vectors  # mapped, with as much room again for a process's own additions
    ivf: "IvfIndex"
    params: "SearchParams | None"  # None if none reach the recall
    last_row: int
    last_removal: int

    @classmethod
    def load(cls, store: Store, space: Space) -> Self:
        """The vectors are too many to check here: `check_files` does that."""
        from index.local.ann.ivf import IvfIndex, SearchParams

        folder, facts = _folder(store, space), facts_of(store, space)
        for name in (_CODES, _ARRAYS):
            _check(folder / name, facts)
        try:
            with np.load(folder / _ARRAYS) as arrays, (folder / _CODES).open("rb") as file:
                rows, ivf = (
                    arrays["rows"],
                    IvfIndex.read(arrays["mean"], arrays["projection"], file),
                )
            mapped = _map(folder / _VECTORS, 2 * len(rows), space.dim)
        except (OSError, ValueError) as error:
            raise DamagedError from error
        params = facts["effort"] and SearchParams(*facts["effort"])
        return cls(rows, mapped, ivf, params, facts["last_row"], facts["last_removal"])


def facts_of(store: Store, space: Space) -> dict[str, Any]:
    """The folder's name ends in their checksum, so the store vouches for every file."""
    folder = _folder(store, space)
    try:
        text = (folder / _FACTS).read_bytes()
    except OSError as error:
        raise DamagedError from error
    if not folder.name.endswith(f"{zlib.crc32(text):08x}"):
        raise DamagedError
    facts: dict[str, Any] = json.loads(text)
    return facts


def describe(store: Store, space: Space) -> dict[str, Any]:
    with suppress(DamagedError):
        if space.snapshot and (facts := facts_of(store, space))["effort"]:
            *_, recall = facts["effort"]
            return {"index": facts["kind"], "recall": recall}
    return {"index": "exact", "recall": 1.0}


def check_files(store: Store, space: Space) -> None:
    folder, facts = _folder(store, space), facts_of(store, space)
    for name in (_CODES, _ARRAYS, _VECTORS):
        _check(folder / name, facts)


def is_stale(store: Store, version: Version, space: Space) -> bool:
    """Every reader loads the changes since, and the tuning no longer vouches for many."""
    if space.snapshot is None:
        return version.images > EXACT_UP_TO
    try:
        facts = facts_of(store, space)
    except DamagedError:
        return True
    changes = version.last_row - facts["last_row"] + version.last_removal - facts["last_removal"]
    return bool(changes > min(facts["images"] / 3, 50 * facts["images"] ** 0.5))


def rebuild(store: Store, side: int) -> None:
    """Only for one process at a time. Searches and writes go on meanwhile."""
    root, name = store.folder / "index", None
    with store.transaction() as version:
        space = store.space(side)
    if space is None:
        return
    if version.images > EXACT_UP_TO:
        draft = root / secrets.token_hex(8)
        with atomically(draft) as folder:
            folder.mkdir()
            checksum = _write(folder, store, space)
        name = draft.rename(f"{draft}-{checksum:08x}").name
    with store.transaction(write=True):
        query = "UPDATE spaces SET snapshot = ? WHERE side = ? AND fingerprint = ?"
        store.db.execute(query, (name, side, space.fingerprint))
        in_use = {name for (name,) in store.db.execute("SELECT snapshot FROM spaces")}
    for folder in root.glob("[0-9a-f]" * 16 + "*"):
        if folder.name not in in_use:
            shutil.rmtree(folder, ignore_errors=True)


def _write(folder: Path, store: Store, space: Space) -> int:
    from index.local.ann.ivf import IvfIndex, K

    parts, checksum = [], 0
    with store.transaction() as version, (folder / _VECTORS).open("wb") as file:
        for rows, chunk in vectors.after(store, space):
            file.write(chunk.data)
            parts.append(rows)
            checksum = zlib.crc32(chunk.data, checksum)
    if len(parts) == 0 or len(rows := np.concatenate(parts)) <= K:
        raise LookalikeError("the collection was emptied meanwhile")
    size = 4 * len(rows) * space.dim
    os.truncate(folder / _VECTORS, 2 * size)  # a hole, which takes no disk

    mapped = _map(folder / _VECTORS, len(rows), space.dim)
    ivf = IvfIndex.build(mapped)
    np.savez(folder / _ARRAYS, rows=rows, mean=ivf.mean, projection=ivf.projection)
    with (folder / _CODES).open("wb") as file:
        ivf.write_lists(file)
    sizes = {name: (folder / name).stat().st_size for name in (_CODES, _ARRAYS)}
    facts = {name: [size, _checksum(folder / name, size)] for name, size in sizes.items()} | {
        _VECTORS: [size, checksum],
        "kind": str(ivf),
        "effort": ivf.tune(mapped),
        "images": len(rows),
        # A migration's side lacks the newest rows.
        "last_row": version.last_row if len(rows) == version.images else int(rows[-1]),
        "last_removal": version.last_removal,
    }
    (folder / _FACTS).write_text(json.dumps(facts))
    return zlib.crc32((folder / _FACTS).read_bytes())


def _folder(store: Store, space: Space) -> Path:
    return store.folder / "index" / str(space.snapshot)


def _map(file: Path, count: int, dim: int) -> Vectors:
    if file.stat().st_size < 4 * count * dim:
        raise DamagedError
    return np.asarray(np.memmap(file, np.float32, "c", shape=(count, dim)))


def _check(file: Path, facts: dict[str, Any]) -> None:
    size, expected = facts[file.name]
    try:
        if _checksum(file, size) != expected:
            raise DamagedError
    except OSError as error:
        raise DamagedError from error


def _checksum(path: Path, size: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        for start in range(0, size, 2**22):
            checksum = zlib.crc32(file.read(min(2**22, size - start)), checksum)
    return checksum

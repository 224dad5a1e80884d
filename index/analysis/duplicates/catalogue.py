"""The distinct pictures of one or two collections, and the files that hold them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embed.decode import Decoded, decode
from embed.errors import BrokenImageError
from index import perceptual_hash
from index.analysis.duplicates.cache import Cache
from index.files import File, to_path
from index.local import records, vectors
from index.local.store import Store
from index.local.vectors import Positions

_EMBEDDING_DIM = 64
_RECORD = np.dtype(
    [
        ("side", "i1"),
        ("row", "i8"),
        ("digest", "V32"),
        ("phash", perceptual_hash.DTYPE, perceptual_hash.LENGTH),
        ("embedding", "f2", _EMBEDDING_DIM),
    ]
)


class UnreadableError(Exception):
    """None of a picture's files can be read. The catalogue has noted why."""


class Entry(NamedTuple):
    side: int  # 1 in the other collection
    row: int
    id: str
    file: File


class Catalogue:
    """A picture is a number, shared by the images of one digest and in the order of adding.

    Only making this takes a transaction of any length.
    """

    def __init__(self, stores: Sequence[Store], cache: Cache) -> None:
        self._stores, self._cache = stores, cache
        images = np.concatenate([_read(store, side) for side, store in enumerate(stores)])
        firsts, pictures = distinct(images["digest"])
        self.digests, self.phashes, self.embeddings = (
            images[field][firsts] for field in ("digest", "phash", "embedding")
        )
        self.counts = np.bincount(pictures)
        self._ends = self.counts.cumsum()
        order = pictures.argsort(kind="stable")
        self._sides, self._rows = images["side"][order], images["row"][order]
        # Both collections are read as the first is, or equal files would differ.
        live = stores[0].version().live
        self.preprocessing = vectors.model_of(
            stores[0].name, live.model, live.fingerprint
        ).preprocessing
        self.files: dict[bytes, File | None] = {}  # as they were last seen
        self.skipped: dict[Entry, str] = {}
        self._checked = lru_cache(None)(self._check)

    def sides(self, picture: int) -> set[int]:
        return set(self._sides[self._span(picture)].tolist())

    def entries(self, picture: int) -> list[Entry]:
        """Those of its images whose originals are as they were added."""
        return [entry for entry in self._checked(picture) if entry not in self.skipped]

    def decode(self, picture: int, size: int) -> Decoded:
        """From the first of its files that can still be read."""
        for entry in self.entries(picture):
            try:
                with (store := self._stores[entry.side]).transaction():
                    if not store.one("SELECT 1 FROM images WHERE row = ?", entry.row):
                        continue
                    source = records.original(store, entry.row)
                decoded = decode(source, replace(self.preprocessing, size=size))
            except BrokenImageError as error:
                self.skipped[entry] = error.args[1]
                continue
            if self._is_intact(entry):
                return decoded
        raise UnreadableError

    def _span(self, picture: int) -> slice:
        return slice(self._ends[picture] - self.counts[picture], self._ends[picture])

    def _check(self, picture: int) -> list[Entry]:
        entries, span = [], self._span(picture)
        query = f"SELECT id, {records.FILE} FROM images WHERE row = ?"
        for side, row in zip(self._sides[span].tolist(), self._rows[span].tolist(), strict=True):
            with (store := self._stores[side]).transaction():
                found = store.db.execute(query, (row,)).fetchall()
            entries += [Entry(side, row, image_id, File(*file)) for image_id, *file in found]
        # A link must not be the copy to keep, while the file that it leads to goes.
        entries.sort(key=lambda entry: to_path(entry.file.path).is_symlink())
        return list(filter(self._is_intact, entries))

    def _is_intact(self, entry: Entry) -> bool:
        if path := entry.file.path:
            self.files[path] = now = file_at(path)
            if now is None:
                self.skipped[entry] = "its file is missing"
            elif now[:3] != entry.file[:3] and not self._cache.get(
                (now, entry.file), entry.file.is_intact
            ):
                self.skipped[entry] = "its file has changed since it was added"
        return entry not in self.skipped


def file_at(path: bytes) -> File | None:
    with suppress(OSError):
        return File.at(path)
    return None


def distinct(items: NDArray[np.void]) -> tuple[Positions, Positions]:
    """Where each distinct item first occurs, in order, and each item's place among those."""
    _, firsts, kinds = np.unique(items, return_index=True, return_inverse=True)
    return np.sort(firsts), firsts.argsort().argsort()[kinds]


def _read(store: Store, side: int) -> NDArray[np.void]:
    with store.transaction() as version:
        images, start = np.empty(version.images, _RECORD), 0
        # A random projection keeps near neighbours near, in little memory.
        shape = version.live.dim, _EMBEDDING_DIM
        projection = np.random.default_rng(0).standard_normal(shape, np.float32)
        query = "SELECT digest, sketch FROM sketches JOIN images USING (row) ORDER BY row"
        cursor = store.db.execute(query)
        for rows, embeddings in vectors.after(store, version.live):
            digests, phashes = map(b"".join, zip(*cursor.fetchmany(len(rows)), strict=True))
            part = images[start : (start := start + len(rows))]
            part["side"], part["row"], part["embedding"] = side, rows, embeddings @ projection
            part["digest"] = np.frombuffer(digests, "V32")
            part["phash"] = np.frombuffer(phashes, perceptual_hash.DTYPE).reshape(len(rows), -1)
    return images

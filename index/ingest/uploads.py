"""Images that a caller gives under ids of their own. The collection keeps a copy of each."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from embed.decode import Source, Upload, decode
from embed.embedder import Embedder
from embed.errors import BrokenImageError
from embed.inputs import ImageLike, opened, to_source
from embed.outputs import Outputs
from embed.system.parallel import map_ahead
from embed.system.timing import stage
from index.backend import Backend, ConflictError, Entry
from index.files import File
from index.ingest.embedding import AT_ONCE
from index.metadata import Patch
from index.perceptual_hash import perceptual_hashes

Broken = dict[str, BrokenImageError]  # by id

_BYTES_AT_ONCE = 2**26


class _Chunk(NamedTuple):
    entries: list[Entry]
    outputs: list[Outputs]
    fingerprint: str


def add_upload(backend: Backend, embedder: Embedder, id: str, image: Upload, patch: Patch) -> None:
    pixels = decode(image, embedder.model.preprocessing).pixels[None]
    outputs = embedder.run(pixels)
    with stage("write"):
        entry = _entry(id, image, perceptual_hashes(pixels)[0], patch)
        backend.put(embedder.model.fingerprint, [entry], outputs, None)


def add_uploads(
    backend: Backend,
    embedder: Callable[[], Embedder],
    items: Iterable[tuple[str, ImageLike, Patch]],
) -> tuple[int, Broken]:
    """Returns how many were stored, and the rest. A chunk is embedded while the last is written."""
    broken, stored = Broken(), 0
    embed = partial(_embed, embedder, broken)
    for uploads, chunk in map_ahead(lambda some: (some, embed(some)), _chunks(items, broken), 1):
        while chunk.entries:
            try:
                with stage("write"):
                    outputs = Outputs.joined(chunk.outputs)
                    backend.put(chunk.fingerprint, chunk.entries, outputs, None)
                break
            except ConflictError:
                chunk = embed(uploads)
        stored += len(chunk.entries)
    return stored, broken


def _chunks(
    items: Iterable[tuple[str, ImageLike, Patch]], broken: Broken
) -> Iterator[dict[Upload, tuple[str, Patch]]]:
    chunk: dict[Upload, tuple[str, Patch]] = {}
    size = 0
    for image_id, image, patch in items:
        try:
            upload = _read(to_source(image, repr(image_id), compress=True))
        except BrokenImageError as error:
            broken[image_id] = error
            continue
        chunk[upload] = image_id, patch
        if (size := size + upload.file.seek(0, 2)) >= _BYTES_AT_ONCE or len(chunk) == AT_ONCE:
            yield chunk
            chunk, size = {}, 0
    yield chunk


def _read(source: Source) -> Upload:
    """Once, so that what is kept is what was embedded."""
    with opened(source) as upload:
        upload.file.seek(0)
        return Upload(upload.name, io.BytesIO(upload.file.read()))


def _embed(
    embedder: Callable[[], Embedder], broken: Broken, uploads: dict[Upload, tuple[str, Patch]]
) -> _Chunk:
    current, errors = embedder(), list[BrokenImageError]()
    chunk = _Chunk([], [], current.model.fingerprint)
    for readable, pixels, outputs in current.stream(uploads, errors.append):
        for upload, phash in zip(readable, perceptual_hashes(pixels), strict=True):
            image_id, patch = uploads[upload]
            chunk.entries.append(_entry(image_id, upload, phash, patch))
        chunk.outputs.append(outputs)
    done = {entry.id for entry in chunk.entries}
    broken.update(zip((i for i, _ in uploads.values() if i not in done), errors, strict=True))
    return chunk


def _entry(image_id: str, image: Upload, phash: bytes, patch: Patch) -> Entry:
    image.file.seek(0)
    digest = hashlib.file_digest(image.file, "sha256").digest()  # type: ignore[call-overload]
    return Entry(image_id, File(b"", image.file.seek(0, 2), 0, digest), phash, patch, image.file)

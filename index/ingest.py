"""Writing images into a collection: a folder's, or one that is uploaded."""

import hashlib
import json
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from embed.decode import Upload, decode
from embed.embedder import Embedder
from embed.errors import BrokenImageError, LookalikeError
from embed.files import Report
from embed.stages import stage
from index import records, vectors
from index.metadata import Json
from index.plan import Plan, clash, gone, identify, plan
from index.records import File
from index.sheet import Sheet, read_sheet
from index.sketch import sketch
from index.store import Store, Version

_IMAGES_PER_COMMIT = 256


class ModelSwitchedError(Exception):
    """A migration has switched since the image was embedded, so it has to be again."""


def check_model(version: Version, embedder: Embedder) -> None:
    if version.live.fingerprint != embedder.model.fingerprint:
        raise ModelSwitchedError


def add_upload(
    store: Store, embedder: Embedder, image_id: str, image: Upload, metadata: Json | None
) -> None:
    pixels = decode(image, embedder.model.preprocessing).pixels
    outputs = embedder.run(pixels[None])
    image.file.seek(0)
    digest = hashlib.file_digest(image.file, "sha256").digest()  # type: ignore[call-overload]
    file = File(None, image.file.seek(0, 2), 0, digest)
    with stage("write"), store.transaction(write=True) as version:
        check_model(version, embedder)
        row = records.put(store, image_id, file, sketch(pixels), metadata)
        records.keep_original(store, row, image.file, file.size)
        vectors.put(store, version.live, [row], outputs)


def add_folder(
    store: Store,
    embedder: Embedder,
    folder: Path,
    *,
    prefix: str | None,
    csv: Path | None,
    prune: bool,
    report: Report,
    update: Callable[[int, int], None],
) -> Json:
    """Whatever can be refused is, before the first change."""
    broken: list[str] = []

    def note(error: BrokenImageError) -> None:
        broken.append(str(error))
        report(error)

    paths = identify(folder, prefix, note)
    sheet = read_sheet(str(csv), csv.read_bytes(), paths) if csv else None
    work = plan(store, folder, paths, note)
    absent = gone(store, folder, paths, work) if prune else {}
    with store.transaction(write=True):
        for image_id, file in work.to_relocate.items():
            records.relocate(store, image_id, file)

    done = _embed(store, embedder, work, note, update)
    if not (done or work.known):
        raise LookalikeError(f"none of the images in {folder} is readable")
    with store.transaction(write=True):
        query = "DELETE FROM images WHERE id = ? AND path = ?"
        removed = store.db.executemany(query, absent.items()).rowcount
    updated = len(work.replaced.keys() & done)
    return {
        "added": len(done) - updated,
        "updated": updated,
        "unchanged": work.unchanged,
        "removed": removed,
        "broken": broken,
        "uploaded": work.uploaded,
        "metadata": sheet and apply_sheet(store, sheet),
        "images": store.version().images,
    }


def apply_sheet(store: Store, sheet: Sheet) -> Json:
    """The sheet's columns replace those fields, and an image's other fields stay."""
    changes, matched = [], 0
    with store.transaction(write=True):
        for image_id, fields in sheet.metadata.items():
            query = "SELECT row, metadata FROM images WHERE id = ?"
            for row, text in store.db.execute(query, (image_id,)).fetchall():
                old, matched = json.loads(text), matched + 1
                empty = {key for key, value in fields.items() if value is None}
                new = {key: value for key, value in (old | fields).items() if key not in empty}
                if json.dumps(new) != json.dumps(old):  # to Python, 1 equals true
                    changes.append((row, new))
        if changes:
            records.relabel(store, changes)
    return {"matched": matched, "unmatched": sheet.unmatched}


def _embed(
    store: Store, embedder: Embedder, work: Plan, report: Report, update: Callable[[int, int], None]
) -> list[str]:
    done: list[str] = []
    batches = (
        (batch.sources, list(map(sketch, batch.pixels)), batch.outputs)
        for batch in embedder.stream(work.to_embed, report)
    )
    while several := list(islice(batches, _IMAGES_PER_COMMIT // embedder.batch_size)):
        with store.transaction(write=True) as version:
            check_model(version, embedder)
            for paths, sketches, outputs in several:
                rows = [_put(store, work, *pair) for pair in zip(paths, sketches, strict=True)]
                vectors.put(store, version.live, rows, outputs)
                done += [work.to_embed[path][0] for path in paths]
        update(len(done), len(work.to_embed))
    return done


def _put(store: Store, work: Plan, path: Path, its_sketch: bytes) -> int:
    image_id, file = work.to_embed[path]
    # Another process may have taken the id since the plan was made.
    owner = records.file_of(store, image_id)
    if owner and owner != work.replaced.get(image_id) and owner.path != file.path:
        raise clash(image_id, owner, path)
    return records.put(store, image_id, file, its_sketch, None)

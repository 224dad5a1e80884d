"""Writing images into a collection: a folder's, or one that is uploaded."""

import hashlib
import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from embed.decode import Upload, decode
from embed.embedder import Embedder
from embed.errors import BrokenImageError, LookalikeError
from embed.files import Report
from embed.session import Outputs
from embed.stages import stage
from index import records, vectors
from index.metadata import Json
from index.plan import Plan, clash, digest_of, gone, identify, plan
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
    get_embedder: Callable[[], Embedder],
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

    names = identify(folder, prefix, note)
    sheet = read_sheet(str(csv), csv.read_bytes(), names) if csv else None
    work = plan(store, folder, names, note)
    absent = gone(store, folder, names, work) if prune else {}
    with store.transaction(write=True):
        for image_id, file in work.to_relocate.items():
            records.relocate(store, image_id, file)

    done = _embed(store, get_embedder(), work, note, update) if work.to_embed else []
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
    digests: dict[Path, bytes] = {}

    def hashed() -> Iterator[Path]:
        """Before decoding, so that an edit meanwhile cannot pass for what was embedded."""
        for path in work.to_embed:
            digests[path] = digest_of(path)
            yield path

    batches = (
        ([*zip(paths, map(digests.pop, paths), map(sketch, pixels), strict=True)], outputs)
        for paths, pixels, outputs in embedder.stream(hashed(), report)
    )
    while several := list(islice(batches, _IMAGES_PER_COMMIT // embedder.batch_size)):
        images = [image for batch, _ in several for image in batch]
        ids = [work.to_embed[path][0] for path, _, _ in images]
        with store.transaction(write=True) as version:
            check_model(version, embedder)
            owners, rows = records.files_of(store, ids), []
            for path, digest, its_sketch in images:
                image_id, file = work.to_embed[path]
                # Another process may have taken the id since the plan was made.
                owner = owners.get(image_id)
                if owner and owner != work.replaced.get(image_id) and owner.path != file.path:
                    raise clash(image_id, owner, path)
                rows.append(records.put(store, image_id, file._replace(digest=digest), its_sketch))
            vectors.put(store, version.live, rows, Outputs.joined([part for _, part in several]))
        done += ids
        update(len(done), len(work.to_embed))
    return done

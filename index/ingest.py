"""Writing images into a collection: a folder's, or one that is uploaded."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from embed.decode import Upload, decode
from embed.embedder import Embedder
from embed.errors import BrokenImageError, LookalikeError
from embed.files import Report
from embed.stages import stage
from index.backend import Backend, Entry
from index.bulk import Embedded, Engine
from index.metadata import Json
from index.plan import Plan, clash, gone, identify, plan
from index.records import File
from index.sheet import Sheet, read_sheet
from index.sketch import sketch


def add_upload(
    backend: Backend, embedder: Embedder, image_id: str, image: Upload, metadata: Json | None
) -> None:
    pixels = decode(image, embedder.model.preprocessing).pixels[None]
    outputs = embedder.run(pixels)
    image.file.seek(0)
    digest = hashlib.file_digest(image.file, "sha256").digest()  # type: ignore[call-overload]
    file = File(None, image.file.seek(0, 2), 0, digest)
    with stage("write"):
        entry = Entry(image_id, file, sketch(pixels)[0], metadata, image.file)
        backend.put(embedder.model.fingerprint, [entry], outputs, None)


def add_folder(
    backend: Backend,
    get_embedder: Callable[[], Embedder],
    folder: Path,
    *,
    prefix: str | None,
    csv: Path | None,
    prune: bool,
    engine: Engine,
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
    work = plan(folder, names, backend.files_of(list(names)), note)
    absent = gone(backend, folder, names, work) if prune else {}
    backend.relocate(work.to_relocate)

    done: list[str] = []
    if work.to_embed:
        embedder = get_embedder()
        for ids in _store(backend, embedder, work, engine(embedder, work.to_embed, note)):
            done += ids
            update(len(done), len(work.to_embed))
    if not (done or work.known):
        raise LookalikeError(f"none of the images in {folder} is readable")
    updated = len(work.replaced.keys() & done)
    return {
        "added": len(done) - updated,
        "updated": updated,
        "unchanged": work.unchanged,
        "removed": backend.delete(list(absent), only_if=absent),
        "broken": broken,
        "uploaded": work.uploaded,
        "metadata": sheet and apply_sheet(backend, sheet),
        "images": backend.count(),
    }


def apply_sheet(backend: Backend, sheet: Sheet) -> Json:
    """The sheet's columns replace those fields, and an image's other fields stay."""

    def merged(image_id: str, old: Json) -> Json:
        fields = sheet.metadata[image_id]
        return {
            key: value for key, value in (old | fields).items() if fields.get(key, 0) is not None
        }

    return {"matched": backend.relabel(sheet.metadata, merged), "unmatched": sheet.unmatched}


def _store(
    backend: Backend, embedder: Embedder, work: Plan, parts: Iterator[Embedded]
) -> Iterator[list[str]]:
    for images, outputs in parts:
        entries = []
        for path, digest, its_sketch in images:
            image_id, file = work.to_embed[path]
            entries.append(Entry(image_id, file._replace(digest=digest), its_sketch))
        check = partial(_check_owners, work, [path for path, _, _ in images])
        backend.put(embedder.model.fingerprint, entries, outputs, check)
        yield [entry.id for entry in entries]


def _check_owners(work: Plan, paths: list[Path], owners: dict[str, File]) -> None:
    """Another process may have taken an id since the plan was made."""
    for path in paths:
        image_id, file = work.to_embed[path]
        owner = owners.get(image_id)
        if owner and owner != work.replaced.get(image_id) and owner.path != file.path:
            raise clash(image_id, owner, path)

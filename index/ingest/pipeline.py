"""Writing images into a collection: a folder's, or one that is uploaded."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from embed.decode import Upload, decode
from embed.embedder import Embedder
from embed.errors import BrokenImageError, LookalikeError
from embed.images.files import Report, find_images, has_images
from embed.system.timing import stage
from index.backend import Backend, Entry
from index.files import File, digest_of, start_of, to_path
from index.ingest.embedding import Engine
from index.ingest.outdated import refresh
from index.ingest.plan import Plan, clash, plan
from index.ingest.prune import check_mounted
from index.ingest.prune import prune as prune_folder
from index.ingest.sheet import Sheet, read_sheet
from index.metadata import Json, Patch
from index.perceptual_hash import sketch

_SAMPLE = 15


def add_upload(
    backend: Backend, embedder: Embedder, image_id: str, image: Upload, patch: Patch
) -> None:
    pixels = decode(image, embedder.model.preprocessing).pixels[None]
    outputs = embedder.run(pixels)
    image.file.seek(0)
    digest = hashlib.file_digest(image.file, "sha256").digest()  # type: ignore[call-overload]
    file = File(b"", image.file.seek(0, 2), 0, digest)
    with stage("write"):
        entry = Entry(image_id, file, sketch(pixels)[0], patch, image.file)
        backend.put(embedder.model.fingerprint, [entry], outputs, None)


def add_folder(
    backend: Backend,
    get_embedder: Callable[[], Embedder],
    folder: Path,
    *,
    prefix: str | None,
    csv: Path | None,
    key: str | None,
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

    work = plan(backend, folder, prefix, note)
    sheet = read_sheet(str(csv), csv.read_bytes(), work.ids, key) if csv else None
    if prune:
        check_mounted(backend, folder, work)
    backend.rearrange(work.changes)

    done: set[str] = set()
    for ids in _embed(backend, get_embedder(), work, engine, note) if work.to_embed else ():
        done.update(ids)
        update(len(done), len(work.to_embed))
    if not (done or work.knows_some):
        raise LookalikeError(f"none of the images in {folder} is readable")
    backend.forget_pruned(work.reclaimed)
    removed, spared = prune_folder(backend, folder, work.ids) if prune else (0, {})

    done.update(work.changes.copies)
    refreshed = {*refresh(backend, get_embedder)} - done - work.moved
    changed = {*work.to_embed, *work.uploaded, *done, *work.moved, *refreshed}
    return {
        "added": len(done - work.replaced),
        "updated": len(done & work.replaced | refreshed),
        "moved": len(work.moved),
        "unchanged": len({*work.ids} - changed),
        "removed": removed,
        "broken": broken,
        "uploaded": work.uploaded,
        "aliased": work.aliased,
        "spared": spared,
        "passed_over": work.passed_over,
        "metadata": sheet and apply_sheet(backend, sheet),
        "images": backend.count(),
    }


def is_known(backend: Backend, folder: Path) -> bool:
    """Whether some of the folder has been added, or most of it under another name or by a link."""
    if backend.files_under(start_of(folder.resolve())):
        return True
    if not has_images(folder):
        return False
    paths = find_images(folder, report=lambda _: None)
    sample = {digest_of(path): path for path in paths[:: -(-len(paths) // _SAMPLE)]}
    known = {
        digest
        for _, digest, _, file in backend.records_with(sample)
        if file and (file.is_gone() or to_path(file.path).resolve() == sample[digest].resolve())
    }
    return 2 * len(known) > len(sample)


def apply_sheet(backend: Backend, sheet: Sheet) -> Json:
    """The sheet's columns replace those fields, and an image's other fields stay."""
    patches = {
        image_id: Patch(
            {name: value for name, value in cells.items() if value is not None},
            unset=[name for name, value in cells.items() if value is None],
        )
        for image_id, cells in sheet.metadata.items()
    }
    return {"key": sheet.key, "matched": backend.relabel(patches), "unmatched": sheet.unmatched}


def _embed(
    backend: Backend, embedder: Embedder, work: Plan, engine: Engine, report: Report
) -> Iterator[list[str]]:
    ids = {to_path(file.path): image_id for image_id, file in work.to_embed.items()}
    for images, outputs in engine(embedder, ids, report):
        entries = []
        for path, digest, its_sketch in images:
            file, metadata = work.to_embed[ids[path]], work.metadata.get(ids[path])
            patch = Patch(metadata) if metadata else None
            entries.append(Entry(ids[path], file._replace(digest=digest), its_sketch, patch))
        backend.put(embedder.model.fingerprint, entries, outputs, partial(_check_owners, work))
        yield [entry.id for entry in entries]


def _check_owners(work: Plan, owners: dict[str, File]) -> None:
    """Another process may have taken an id since the plan was made."""
    for image_id, owner in owners.items():
        if owner.path != work.to_embed[image_id].path:
            raise clash(image_id, owner, work.to_embed[image_id])

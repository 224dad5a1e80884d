"""Writing a folder's images into a collection, and a sheet's metadata."""

from collections.abc import Callable
from pathlib import Path

from embed.embedder import Embedder
from embed.errors import BrokenImageError, LookalikeError
from embed.images.files import Report, find_images, has_images
from embed.sheet import Sheet
from index.backend import Backend, Entry, Update
from index.files import File, digest_of, start_of, to_path
from index.ingest.embedding import Engine
from index.ingest.outdated import refresh
from index.ingest.plan import clash, plan
from index.ingest.prune import check_mounted, prune
from index.metadata import Json, Patch

_SAMPLE = 15


class FolderUpdate:
    """Making one changes nothing, so whatever can be refused is, before the first change."""

    def __init__(self, backend: Backend, folder: Path, prefix: str | None, report: Report) -> None:
        self._backend, self._folder, self._report = backend, folder, report
        self._broken: list[str] = []
        self._plan = plan(backend, folder, prefix, self._note)
        self.ids = self._plan.ids

    def apply(
        self, embedder: Callable[[], Embedder], engine: Engine, pruning: bool, update: Update
    ) -> Json:
        backend, work = self._backend, self._plan
        if pruning:
            check_mounted(backend, self._folder, work)
        backend.rearrange(work.changes)
        done = self._embed(engine, update) if work.to_embed else set()
        if not (done or work.knows_some):
            raise LookalikeError(f"none of the images in {self._folder} is readable")
        backend.forget_pruned(work.reclaimed)
        removed, spared = prune(backend, self._folder, work.ids) if pruning else (0, {})

        done.update(work.changes.copies)
        refreshed = {*refresh(backend, embedder)} - done - work.moved
        changed = {*work.to_embed, *work.uploaded, *done, *work.moved, *refreshed}
        return {
            "added": len(done - work.replaced),
            "updated": len(done & work.replaced | refreshed),
            "moved": len(work.moved),
            "unchanged": len({*work.ids} - changed),
            "removed": removed,
            "broken": self._broken,
            "uploaded": work.uploaded,
            "aliased": work.aliased,
            "spared": spared,
            "passed_over": work.passed_over,
            "images": backend.count(),
        }

    def _embed(self, engine: Engine, update: Update) -> set[str]:
        files, done = self._plan.to_embed, set[str]()
        ids = {to_path(file.path): image_id for image_id, file in files.items()}
        for images, outputs, fingerprint in engine(ids, self._note):
            entries = []
            for path, digest, its_phash in images:
                patch = Patch(self._plan.metadata.get(image_id := ids[path], {}))
                entries.append(
                    Entry(image_id, files[image_id]._replace(digest=digest), its_phash, patch)
                )
            self._backend.put(fingerprint, entries, outputs, self._check_owners)
            done.update(entry.id for entry in entries)
            update(len(done), len(files))
        return done

    def _check_owners(self, owners: dict[str, File]) -> None:
        """Another process may have taken an id since the plan was made."""
        for image_id, owner in owners.items():
            if owner.path != (file := self._plan.to_embed[image_id]).path:
                raise clash(image_id, owner, file)

    def _note(self, error: BrokenImageError) -> None:
        self._broken.append(str(error))
        self._report(error)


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

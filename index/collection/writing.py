"""Adding, changing and dropping a collection's images."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import inf
from pathlib import Path
from typing import IO, Any

from embed.decode import Upload
from embed.embedder import Embedder
from embed.errors import LookalikeError
from embed.images.files import Report
from embed.inputs import ImageLike, Location, as_path, is_one_image, opened, to_source
from embed.sheet import Sheet, read_sheet
from embed.sheet.names import Names
from embed.system.console import say
from index.backend import Update
from index.collection.base import Base, quietly, retrying
from index.files import start_of
from index.filters import each_test, optional_filter
from index.ingest import pipeline
from index.ingest.embedding import Embedded, Engine, embed_files
from index.ingest.keys import Keys
from index.ingest.pipeline import FolderUpdate
from index.ingest.uploads import add_upload, add_uploads
from index.limits import check_id, listed_ids, no_such_image
from index.metadata import Json, Patch, to_text
from index.query.notes import noted, notes_on

Csv = Location | bytes | IO[bytes] | Upload


class Writing(Base):
    @retrying
    def add(
        self,
        folder: Location,
        prefix: str | None = None,
        metadata: Location | None = None,
        prune: bool = False,
        ray: str | None = None,
        report: Report = say,
        update: Update = quietly,
        key: str | None = None,
        on: str | None = None,
    ) -> Json:
        """Embed what is new or changed in `folder`. An interruption keeps what was done."""
        if (key or on) and not metadata:
            raise LookalikeError("key and on are for the metadata's file: give that too")
        engine: Engine = self._embed_files
        if ray:
            from index.ingest.on_ray import embed_on_ray

            engine = partial(embed_on_ray, ray, self._device, self.model)

        def embedder() -> Embedder:
            """On Ray, `cuda` is meant for the actors, and this machine need not have a GPU."""
            return Embedder(self.model) if ray and self._device == "cuda" else self.embedder

        adding = FolderUpdate(self._backend, as_path(folder), prefix, report)
        sheet = self._read_sheet(metadata, adding.ids, key, on) if metadata else None
        counts = adding.apply(embedder, engine, prune, update)
        counts["metadata"] = sheet and pipeline.apply_sheet(self._backend, sheet)
        self._backend.maintain(wait=True)
        return counts

    def upsert(
        self,
        id: str,
        image: ImageLike | None = None,
        metadata: Json | None = None,
        unset: Sequence[str] = (),
        replace: bool = False,
    ) -> Json:
        """Keep a copy of the image under `id`, and merge `metadata` into what that has.

        The fields in `unset` are removed. With `replace`, all are that `metadata` does not give.
        """
        check_id(id)
        if image is None:
            self.upsert_many([id], None, None if metadata is None else [metadata], unset, replace)
            return {"id": id}
        patch, source = _patch(metadata, unset, replace), to_source(image, compress=True)
        with opened(source) as upload:
            retrying(lambda: add_upload(self._backend, self.embedder, id, upload, patch))()
        self._backend.maintain(wait=False)
        return {"id": id}

    def upsert_many(
        self,
        ids: Iterable[str],
        images: Iterable[ImageLike] | None = None,
        metadata: Iterable[Json | None] | None = None,
        unset: Sequence[str] = (),
        replace: bool = False,
    ) -> Json:
        """An upsert for each id. Those with broken images are listed, and stay as they were."""
        listed = listed_ids("ids", ids, inf)
        if twice := [image_id for image_id, count in Counter(listed).items() if count > 1]:
            raise LookalikeError(f"the id {twice[0]!r} is given twice")
        if images is None and metadata is None and not (unset or replace):
            raise LookalikeError("give an image, metadata or both")
        fields = (
            [None] * len(listed) if metadata is None else _one_each("metadata", metadata, listed)
        )
        patches = [_patch(each, unset, replace) for each in fields]
        if images is None:
            if missing := {*listed} - self._backend.files_of(listed).keys():
                raise no_such_image(min(missing))
            stored = self._backend.relabel(dict(zip(listed, patches, strict=True)))
            return {"stored": stored, "broken": []}
        each = _one_each("images", [images] if is_one_image(images) else images, listed)
        items = zip(listed, each, patches, strict=True)
        stored, broken = add_uploads(self._backend, lambda: self.embedder, items)
        self._backend.maintain(wait=False)
        reasons = [{"id": i, "reason": str(broken[i])} for i in listed if i in broken]
        return {"stored": stored, "broken": reasons}

    def delete(self, ids: Iterable[str] | None = None, filter: Json | None = None) -> Json:
        """By ids, or all that pass `filter`. Finding none is no error, so it can be repeated."""
        wanted = optional_filter(filter)
        if ids is not None and filter is None:
            answer: Json = {"deleted": self._backend.delete(listed_ids("ids", ids, inf))}
        elif ids is not None or wanted is None or not any(each_test(wanted)):
            raise LookalikeError("give either ids, or a filter with a condition")
        else:
            # Every image would pass such a test.
            if notes := notes_on(self._backend, (t for t, negated in each_test(wanted) if negated)):
                raise LookalikeError(f"nothing is deleted, since {notes[0]}")
            answer = {"deleted": self._backend.delete_where(wanted)}
            answer |= {} if answer["deleted"] else noted(self._backend, wanted)
        self._backend.maintain(wait=False)
        return answer

    def delete_folder(self, folder: Location) -> Json:
        """Drop the images that were added from under `folder`, which need not exist any more."""
        return self.delete(self._backend.files_under(start_of(as_path(folder).resolve())))

    def load_metadata(self, csv: Csv, key: str | None = None, on: str | None = None) -> Json:
        """`key` is the column that names the images, if more than one could.

        With `on`, a row is for all images that have its key in that field, or as their `folder`.
        """
        sheet = self._read_sheet(csv, self._backend.ids(), key, on)
        return pipeline.apply_sheet(self._backend, sheet)

    def holds(self, folder: Path) -> bool:
        return pipeline.is_known(self._backend, folder)

    def _read_sheet(self, csv: Csv, ids: list[str], key: str | None, on: str | None) -> Sheet:
        stored = (
            {image["id"]: image["metadata"] for image in self._backend.images(None)} if on else {}
        )
        names = Keys({i: stored.get(i, {}) for i in ids}, on) if on else Names(ids)
        with opened(to_source(csv, "the sheet")) as upload:
            sheet = read_sheet(upload.name, upload.file.read(), names, key)
        for row in sheet.metadata.values():
            to_text(row)
        return sheet

    def _embed_files(self, paths: Iterable[Path], report: Report) -> Iterator[Embedded]:
        return embed_files(self.embedder, paths, report)


def _patch(metadata: Json | None, unset: Sequence[str], replace: bool) -> Patch:
    plain = {} if metadata is None else json.loads(to_text(metadata))
    return Patch(plain, [unset] if isinstance(unset, str) else unset, replace)


def _one_each(name: str, items: Iterable[Any], ids: list[str]) -> list[Any]:
    if len(listed := [items] if isinstance(items, dict) else [*items]) != len(ids):
        raise LookalikeError(f"there are {len(ids):,} ids, but {name} has {len(listed):,} items")
    return listed

"""Searching a collection, and reading its records."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from embed.decode import Source
from embed.errors import LookalikeError
from embed.inputs import ImageLike, Location, as_path, to_source, to_sources
from embed.outputs import Vectors
from embed.system.console import say
from embed.system.timing import stage
from index.collection.base import Base, retrying
from index.export import to_table, write_export
from index.filters import ID, Filter, Test, optional_filter
from index.limits import MAX_RESULTS_IN_ALL, check_id, listed_ids, no_such_image, page, unit_vectors
from index.metadata import Json
from index.query.feedback import refined
from index.query.notes import noted
from index.query.results import Options, find_results

if TYPE_CHECKING:
    from pyarrow import Table

Vector = Sequence[float] | Vectors


class Reading(Base):
    def search(
        self,
        image: ImageLike | None = None,
        *,
        id: str | None = None,
        vector: Vector | None = None,
        k: int = 10,
        filter: Json | None = None,
        min_score: float | None = None,
        group_by: str | None = None,
        exclude: Iterable[str] = (),
        offset: int = 0,
        like: Iterable[str] = (),
        unlike: Iterable[str] = (),
        box: Sequence[float] | None = None,
    ) -> Json:
        """The `k` nearest to an image, a stored id or a vector, among those that pass `filter`.

        With `group_by`, each value of that field has only its best image among them. The ids in
        `like` and `unlike` steer the query, or stand in for one. `box` crops it first.
        """
        options = Options.checked(k, filter, min_score, group_by, exclude, offset, like, unlike)
        queries = sum(query is not None for query in (image, id, vector))
        if queries > 1 or not (queries or options.like or options.unlike):
            raise LookalikeError(
                "give exactly one of image, id and vector, or only like and unlike"
            )
        if box is not None:
            if image is None and id is None:
                raise LookalikeError("a box needs an image or an id")
            image, id = self.original(str(id)) if image is None else image, None
        answer = self._search(
            None if image is None else [to_source(image)],
            None if id is None else listed_ids("id", [id]),
            None if vector is None else [vector],
            options,
            box,
        )
        return answer | {"results": answer["results"][0]}

    def search_many(
        self,
        images: Iterable[ImageLike] | None = None,
        *,
        ids: Iterable[str] | None = None,
        vectors: Sequence[Vector] | Vectors | None = None,
        k: int = 10,
        filter: Json | None = None,
        min_score: float | None = None,
        group_by: str | None = None,
        exclude: Iterable[str] = (),
        offset: int = 0,
        like: Iterable[str] = (),
        unlike: Iterable[str] = (),
    ) -> Json:
        """The results of `search` for each of several queries."""
        options = Options.checked(k, filter, min_score, group_by, exclude, offset, like, unlike)
        if sum(queries is not None for queries in (images, ids, vectors)) != 1:
            raise LookalikeError("give exactly one of images, ids and vectors")
        return self._search(
            None if images is None else [*to_sources(images)],
            None if ids is None else listed_ids("ids", ids, inf),
            vectors,
            options,
        )

    def get(self, id: str) -> Json:
        """One image's id and metadata."""
        check_id(id)
        if not (found := [*self._backend.images(Test(ID, "in", (id,)))]):
            raise no_such_image(id)
        return found[0]

    def get_many(self, ids: Iterable[str]) -> Json:
        """The same for those of the ids that are there."""
        return {"images": self._with_metadata([{"id": i} for i in listed_ids("ids", ids, inf)])}

    def images(self, filter: Json | None = None, limit: int | None = 100, offset: int = 0) -> Json:
        """The ids and metadata of those that pass `filter`. A limit of None lists them all."""
        wanted, shown = optional_filter(filter), page(limit, offset)
        total, images = self._backend.count(wanted), [*self._backend.images(wanted, shown)]
        return {"total": total, "images": images} | ({} if total else noted(self._backend, wanted))

    def count(self, filter: Json | None = None) -> int:
        if not (total := self._backend.count(wanted := optional_filter(filter))):
            for note in noted(self._backend, wanted).get("notes", ()):
                say(note)
        return total

    def original(self, id: str) -> Source:
        return self._backend.original(id)

    def embeddings(self, ids: Iterable[str] | None = None) -> Vectors:
        """A row for each id, or for each row of `to_arrow`."""
        parts = [part.embeddings for part in self._backend.parts()] if ids is None else []
        if parts:
            return np.concatenate(parts)
        return self._backend.embeddings(None, listed_ids("ids", () if ids is None else ids, inf))

    def to_arrow(self) -> "Table":
        """The columns `id` and `embedding`, and one for each field of the metadata."""
        return to_table([*self._backend.parts()], self._backend.binding().dim)

    def export(self, file: Location) -> int:
        """Write every id and embedding to an .npz or a .parquet file. Returns how many."""
        return write_export(as_path(file), self._backend.parts(), self._backend.binding().dim)

    @retrying
    def _search(
        self,
        images: list[Source] | None,
        ids: list[str] | None,
        vectors: Any,
        options: Options,
        box: Sequence[float] | None = None,
    ) -> Json:
        fingerprint: str | None = None
        queries: Vectors | list[str] = (ids or []) if vectors is None else unit_vectors(vectors)
        if len(images or queries) * (options.offset + options.k) > MAX_RESULTS_IN_ALL:
            raise LookalikeError(
                f"all queries together are limited to {MAX_RESULTS_IN_ALL:,} results"
            )
        if images:
            embedder = self.embedder
            outputs = embedder.embed(images) if box is None else embedder.embed_part(images[0], box)
            fingerprint, queries = embedder.model.fingerprint, outputs.embeddings
        has_none = images is None and ids is None and vectors is None
        if (options.like or options.unlike) and (len(queries) or has_none):
            stored = partial(
                self._backend.embeddings, fingerprint := fingerprint or self._fingerprint
            )
            queries = stored(queries) if isinstance(queries, list) else queries
            queries = refined(
                None if has_none else queries, stored(options.like), stored(options.unlike)
            )
        if not len(queries):
            return {"results": []}

        def nearest(some: slice, k: int, wanted: Filter | None) -> list[list[Json]]:
            return self._backend.search(fingerprint, queries[some], k, wanted)

        with stage("search"):
            results = find_results(nearest, len(queries), options)
        if not (unmet := None if any(results) else options.filter) and not options.group_by:
            return {"results": results}
        return {"results": results} | noted(self._backend, unmet, options.group_by)

"""A collection's operations on Milvus. There are no transactions: the last write of an id wins."""

import json
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from uuid import uuid4

import numpy as np

from embed.decode import Source
from embed.errors import NotReadyError
from embed.outputs import Outputs, Vectors
from embed.system.atomic import atomically
from embed.system.home import check_format, home
from index import metadata
from index.backend import Binding, Changes, Check, ConflictError, Entry, Record, Revision, expect
from index.export import Part
from index.files import DECODER, File, to_path
from index.filters import Filter, Test
from index.limits import check_dim, no_such_image
from index.local.clusters import SAMPLES_PER_CENTROID, fit_centroids, number_for
from index.metadata import Json, Patch
from index.milvus import clusters, fields, schema, search
from index.milvus.client import MAX_HITS, Client
from index.milvus.fields import key_of
from index.milvus.uses import remember_use

_COPIED = "metadata", "embedding", "cluster", "fit"


class Milvus:
    def __init__(self, url: str) -> None:
        if not schema.exists(url):
            raise NotReadyError(
                f"there is no collection {url} yet: "
                f"make it with `lookalike-index add IMAGES --collection {url}`"
            )
        self._url, self._images, self._model = url, Client(url), Client(url, schema.MODEL)
        self._pruned = Client(url, schema.PRUNED)
        if (facts := self._facts())["format"] < schema.FORMAT:
            schema.upgrade(url, facts)
        for suffix in (schema.IMAGES, schema.PRUNED):  # earlier releases could leave some out
            schema.add_indexes(url, suffix)
        remember_use(url, self.binding().fingerprint)
        self._measured: tuple[object, float | None] | None = None

    def binding(self) -> Binding:
        facts = self._facts()
        return Binding(*(facts[field] for field in Binding._fields))

    def count(self, wanted: Filter | None = None) -> int:
        return self._images.count(fields.expression(wanted))

    def has(self, test: Test) -> bool:
        return bool(self._images.read("query", fields.expression(test), ["key"], limit=1))

    def images(self, wanted: Filter | None, shown: slice = slice(0, None)) -> Iterator[Json]:
        pages = self._images.scan(fields.expression(wanted), ["id", "metadata"])
        for row in islice(chain.from_iterable(pages), shown.start, shown.stop):
            yield {"id": row["id"], "metadata": json.loads(row["metadata"])}

    def embeddings(self, fingerprint: str | None, ids: Sequence[str]) -> Vectors:
        self._check_model(fingerprint)
        found = {row["id"]: row for row in self._get(ids, "embedding")}
        if missing := [image_id for image_id in ids if image_id not in found]:
            raise no_such_image(missing[0])
        if not ids:
            return np.empty((0, self.binding().dim), np.float32)
        return _embeddings([found[image_id] for image_id in ids])

    def sample(self, limit: int) -> list[str]:
        """In the order of their hashes, and so at random."""
        return [row["id"] for row in self._images.read("query", fields.ALL, ["id"], limit=limit)]

    def revision(self) -> Revision:
        return Revision(self.count(), object())  # Milvus does not say whether anything has changed

    def ids(self) -> list[str]:
        return [row["id"] for page in self._images.scan("", ["id"]) for row in page]

    def files_of(self, ids: list[str]) -> dict[str, File]:
        return {row["id"]: schema.to_file(row["file"]) for row in self._get(ids, "file")}

    def files_under(self, start: bytes) -> dict[str, File]:
        return self._files_where(f"""file like '["{start.hex()}%'""")

    def records_with(self, digests: Iterable[bytes]) -> list[Record]:
        wanted, records = set(digests), []
        for page in self._images.scan("", ["id", "file", "metadata"]):
            for row in page:
                if (file := schema.to_file(row["file"])).digest in wanted and file.path:
                    records.append(Record(row["id"], file.digest, row["metadata"], file))
        for page in self._pruned.scan("", ["id", "digest", "metadata"]):
            for row in page:
                if (digest := bytes.fromhex(row["digest"])) in wanted:
                    records.append(Record(row["id"], digest, row["metadata"], None))
        return records

    def outdated(self) -> dict[str, tuple[File, bytes]]:
        files = self._files_where(f'not (file like "%, {DECODER}]")')
        return {image_id: (file, b"") for image_id, file in files.items()}

    def original(self, image_id: str) -> Source:
        if not (file := self.files_of([image_id]).get(image_id)):
            raise no_such_image(image_id)
        if file.path:
            return to_path(file.path)
        return self._uploads({image_id: file})[image_id]

    def put(
        self, fingerprint: str, entries: Sequence[Entry], outputs: Outputs, check: Check | None
    ) -> None:
        all_scores = self.cluster_scores(fingerprint, outputs)
        memberships = list(map(schema.membership, all_scores))
        self.write(entries, outputs.embeddings, memberships, check)

    def write(
        self,
        entries: Sequence[Entry],
        embeddings: Vectors,
        memberships: list[Json],
        check: Check | None = None,
    ) -> None:
        old = {row["id"]: row for row in self._get([e.id for e in entries], "file", "metadata")}
        owners = {image_id: schema.to_file(row["file"]) for image_id, row in old.items()}
        if check:
            check(owners)
        files = {entry.id: _stamped(entry) for entry in entries}
        rows, uploads = [], self._uploads(files)
        for entry, embedding, membership in zip(entries, embeddings, memberships, strict=True):
            kept = json.loads(old[entry.id]["metadata"]) if entry.id in old else {}
            rows.append(
                _labelled(entry.id, entry.patch.applied_to(kept) if entry.patch else kept)
                | {"file": schema.to_text(files[entry.id]), "embedding": embedding, **membership}
            )
            if entry.original:
                with atomically(uploads[entry.id]) as draft, draft.open("wb") as to:
                    entry.original.seek(0)
                    shutil.copyfileobj(entry.original, to)
        self._images.write("upsert", rows)
        self._drop_uploads(owners)

    def rearrange(self, changes: Changes) -> None:
        """Metadata on the move counts as pruned meanwhile, so an interruption loses none."""
        rows = {row["id"]: row for row in self._get(changes.ids, "file", *_COPIED)}
        files = {image_id: schema.to_file(row["file"]) for image_id, row in rows.items()}
        expect(changes.expected, files)
        leaving = [
            move.source for image_id, move in changes.moves.items() if image_id != move.source
        ]
        saved = {
            i: Record(i, files[i].digest, rows[i]["metadata"], None)
            for i in (*leaving, *changes.pruned)
            if rows[i]["metadata"] != "{}"
        }
        self._pruned.write("upsert", list(map(schema.pruned_row, saved.values())))
        new_rows = [
            {name: rows[source][name] for name in _COPIED}
            | _labelled(image_id, json.loads(rows[source]["metadata"]) if own is None else own)
            | {"file": schema.to_text(file)}
            for image_id, (source, file, own) in (changes.moves | changes.copies).items()
        ]
        self._images.write("upsert", new_rows)
        vacated = {*leaving, *changes.pruned} - {row["id"] for row in new_rows}
        self._images.write("delete", list(map(key_of, vacated)))
        self.forget_pruned(saved[image_id] for image_id in leaving if image_id in saved)

    def forget_pruned(self, records: Iterable[Record]) -> None:
        self._pruned.write("delete", [schema.pruned_row(record)["key"] for record in records])

    def relabel(self, patches: dict[str, Patch]) -> int:
        found = {r["id"]: json.loads(r["metadata"]) for r in self._get(list(patches), "metadata")}
        rows = [_labelled(i, patches[i].applied_to(old)) for i, old in found.items()]
        return self._images.update(rows)

    def delete(self, ids: Sequence[str]) -> int:
        files = self.files_of(list(ids))
        self._images.write("delete", list(map(key_of, files)))
        self._drop_uploads(files)
        return len(files)

    def delete_where(self, wanted: Filter) -> int:
        return self.delete([image["id"] for image in self.images(wanted)])

    def search(
        self, fingerprint: str | None, queries: Vectors | list[str], k: int, wanted: Filter | None
    ) -> list[list[Json]]:
        if isinstance(queries, list):
            queries = self.embeddings(fingerprint, queries)
        elif fingerprint:
            self._check_model(fingerprint)
        else:
            check_dim(queries, self.binding().dim)
        return [
            [{"id": r["id"], "score": s, "metadata": json.loads(r["metadata"])} for r, s in hits]
            for hits in search.nearest(self._images, queries, k, fields.expression(wanted))
        ]

    def cluster_scores(self, fingerprint: str, outputs: Outputs) -> Vectors:
        self._check_model(fingerprint)
        if outputs.scores is not None:
            return outputs.scores
        return outputs.embeddings @ self.centroids().T

    def clusters(self, shown: slice) -> Json:
        return clusters.largest(self._images, shown)

    def cluster(self, cluster: int, shown: slice) -> Json:
        return clusters.members(self._images, cluster, shown)

    def parts(self, fingerprint: str | None = None) -> Iterator[Part]:
        self._check_model(fingerprint)
        for page in self._images.scan("", ["id", "embedding", "metadata"]):
            ids, texts = ([row[field] for row in page] for field in ("id", "metadata"))
            yield Part(ids, _embeddings(page), texts)

    def summary(self) -> Json:
        count = self.count()
        counts = {"images": count, "clusters": len(clusters.in_use(self._images))}
        return counts | {"index": "Milvus", "recall": self._recall(count), "migration": None}

    def maintain(self, wait: bool) -> None:
        """k-means is fitted once, by the first `add`: replicas could not switch together."""
        if not wait or not self._images.count("cluster < 0"):
            return
        if not len(centroids := self.centroids()):
            k, sample = number_for(self.count()), []
            for part in self.parts():  # in the order of their hashed ids, and so at random
                sample += list(part.embeddings)
                if len(sample) >= k * SAMPLES_PER_CENTROID:
                    break
            self.set_centroids(centroids := fit_centroids(np.array(sample), k))
        for page in self._images.scan("cluster < 0", ["key", "embedding"]):
            pairs = zip(page, _embeddings(page) @ centroids.T, strict=True)
            self._images.update([{"key": row["key"], **schema.membership(s)} for row, s in pairs])

    def set_centroids(self, centroids: Vectors) -> None:
        rows = [{"key": f"{n:05}", "text": "", "embedding": c} for n, c in enumerate(centroids)]
        self._model.write("upsert", rows)

    def is_warm(self) -> bool:
        return False

    def warm_up(self) -> None:
        self.count()

    def is_replaced(self) -> bool:
        return False  # every call names the collection anew

    def close(self) -> None:
        """The connection is the process's, and stays."""

    def _facts(self) -> Json:
        [row] = self._model.get([schema.BINDING], ["text"])
        facts: Json = json.loads(row["text"])
        check_format(self._url, facts["format"], schema.FORMAT)
        return facts

    def _check_model(self, fingerprint: str | None) -> None:
        if fingerprint and fingerprint != self.binding().fingerprint:
            raise ConflictError

    def _get(self, ids: Sequence[str], *wanted: str) -> Iterator[Json]:
        return self._images.get(list(dict.fromkeys(map(key_of, ids))), ["id", *wanted])

    def _files_where(self, condition: str) -> dict[str, File]:
        rows = (row for page in self._images.scan(condition, ["id", "file"]) for row in page)
        return {row["id"]: schema.to_file(row["file"]) for row in rows}

    def _recall(self, count: int) -> float | None:
        """Measured anew when the collection has doubled or halved, and every ten minutes."""
        state = count.bit_length(), time.monotonic() // 600
        if self._measured is None or self._measured[0] != state:
            self._measured = state, search.recall(self._images)
        return self._measured[1]

    def centroids(self) -> Vectors:
        rows = self._model.read("query", fields.ALL, ["key", "embedding"], limit=MAX_HITS)
        return _embeddings(sorted(rows, key=lambda row: row["key"]))[:-1]  # without the binding

    def _uploads(self, files: dict[str, File]) -> dict[str, Path]:
        """Milvus cannot hold a file, so uploads are kept in a folder that replicas share."""
        names = {i: _upload_name(i, file) for i, file in files.items() if not file.path}
        if not names:
            return {}
        folder = home() / "uploads" / self._facts()["uploads"]
        return {image_id: folder / name[:2] / name for image_id, name in names.items()}

    def _drop_uploads(self, files: dict[str, File]) -> None:
        for path in self._uploads(files).values():
            path.unlink(missing_ok=True)


def _stamped(entry: Entry) -> File:
    """No two writes share an upload's name, so none can unlink what a later one has stored."""
    return entry.file._replace(stamp=uuid4().int >> 64) if entry.original else entry.file


def _upload_name(image_id: str, file: File) -> str:
    stamp = f"-{file.stamp:x}" if file.stamp else ""  # format 1 has none
    return f"{key_of(image_id)}-{file.digest.hex()}{stamp}"


def _labelled(image_id: str, labels: Json) -> Json:
    row = {"key": key_of(image_id), "id": image_id, "metadata": metadata.to_text(labels)}
    return row | fields.encode(labels)


def _embeddings(rows: list[Json]) -> Vectors:
    return np.array([row["embedding"] for row in rows], np.float32)

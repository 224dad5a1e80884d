"""A collection's operations on Milvus. There are no transactions: the last write of an id wins."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from embed.decode import Source
from embed.errors import LookalikeError, NotReadyError
from embed.outputs import Outputs, Vectors
from embed.system.atomic import atomically
from embed.system.home import check_format, home
from index import metadata
from index.backend import Binding, Changes, Check, ConflictError, Entry, Record, expect
from index.export import Part
from index.files import DECODER, File, to_path
from index.filters import Filter
from index.limits import no_such_image
from index.local import clusters
from index.metadata import Json, Patch
from index.milvus import fields, schema
from index.milvus.client import MAX_HITS, Client
from index.milvus.schema import key_of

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

    def binding(self) -> Binding:
        facts = self._facts()
        return Binding(*(facts[field] for field in Binding._fields))

    def count(self) -> int:
        return self._images.count()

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
        rows, uploads = [], self._uploads({entry.id: entry.file for entry in entries})
        for entry, embedding, membership in zip(entries, embeddings, memberships, strict=True):
            kept = json.loads(old[entry.id]["metadata"]) if entry.id in old else {}
            rows.append(
                _labelled(entry.id, entry.patch.applied_to(kept) if entry.patch else kept)
                | {"file": schema.to_text(entry.file), "embedding": embedding, **membership}
            )
            if entry.original:
                with atomically(uploads[entry.id]) as draft, draft.open("wb") as to:
                    entry.original.seek(0)
                    shutil.copyfileobj(entry.original, to)
        self._images.write("upsert", rows)
        self._drop_uploads(owners, but=uploads)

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
        self._update([_labelled(i, patches[i].applied_to(old)) for i, old in found.items()])
        return len(found)

    def delete(self, ids: Sequence[str]) -> int:
        files = self.files_of(list(ids))
        self._images.write("delete", list(map(key_of, files)))
        self._drop_uploads(files)
        return len(files)

    def search(
        self, fingerprint: str | None, query: Vectors | str, k: int, wanted: Filter | None
    ) -> list[Json]:
        if isinstance(query, str):
            if not (found := list(self._get([query], "embedding"))):
                raise no_such_image(query)
            query = np.array(found[0]["embedding"], np.float32)
        else:
            self._check_model(fingerprint)
        condition = fields.expression(wanted) if wanted else ""
        return [
            {"id": row["id"], "score": score, "metadata": json.loads(row["metadata"])}
            for row, score in self._best("embedding", query, condition, k, 0, "metadata")
        ]

    def cluster_scores(self, fingerprint: str, outputs: Outputs) -> Vectors:
        self._check_model(fingerprint)
        if outputs.scores is not None:
            return outputs.scores
        return outputs.embeddings @ self.centroids().T

    def clusters(self, limit: int, offset: int) -> Json:
        sizes = {cluster: self._size(cluster) for cluster in self._clusters_in_use()}
        largest = sorted(sizes, key=lambda cluster: (-sizes[cluster], cluster))[offset:][:limit]
        examples = {c: [m["id"] for m in self._members(c, clusters.EXAMPLES, 0)] for c in largest}
        listed = [{"id": c, "size": sizes[c], "examples": examples[c]} for c in largest]
        return {"total": len(sizes), "clusters": listed}

    def cluster(self, cluster: int, limit: int, offset: int) -> Json:
        if not (size := self._size(cluster)):
            raise clusters.no_such_cluster(cluster)
        if limit + offset > MAX_HITS:
            raise LookalikeError(f"Milvus lists only a cluster's first {MAX_HITS:,} members")
        return {"id": cluster, "size": size, "members": self._members(cluster, limit, offset)}

    def parts(self) -> Iterator[Part]:
        for page in self._images.scan("", ["id", "embedding", "metadata"]):
            ids, texts = ([row[field] for row in page] for field in ("id", "metadata"))
            yield Part(ids, _embeddings(page), texts)

    def summary(self) -> Json:
        counts = {"images": self.count(), "clusters": len(self._clusters_in_use())}
        return counts | {"index": "Milvus", "recall": None, "migration": None}

    def maintain(self, wait: bool) -> None:
        """k-means is fitted once, by the first `add`: replicas could not switch together."""
        if not wait or not self._images.count("cluster < 0"):
            return
        if not len(centroids := self.centroids()):
            k, sample = clusters.number_for(self.count()), []
            for part in self.parts():  # in the order of their hashed ids, and so at random
                sample += list(part.embeddings)
                if len(sample) >= k * clusters.SAMPLES_PER_CENTROID:
                    break
            self.set_centroids(centroids := clusters.fit_centroids(np.array(sample), k))
        for page in self._images.scan("cluster < 0", ["key", "embedding"]):
            pairs = zip(page, _embeddings(page) @ centroids.T, strict=True)
            self._update([{"key": row["key"], **schema.membership(s)} for row, s in pairs])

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
        if fingerprint != self.binding().fingerprint:
            raise ConflictError

    def _get(self, ids: Sequence[str], *wanted: str) -> Iterator[Json]:
        return self._images.get(list(dict.fromkeys(map(key_of, ids))), ["id", *wanted])

    def _files_where(self, condition: str) -> dict[str, File]:
        rows = (row for page in self._images.scan(condition, ["id", "file"]) for row in page)
        return {row["id"]: schema.to_file(row["file"]) for row in rows}

    def _update(self, rows: list[Json]) -> None:
        self._images.write("upsert", rows, partial_update=True)

    def _best(
        self, field: str, query: Vectors, condition: str, limit: int, offset: int, *wanted: str
    ) -> list[tuple[Json, float]]:
        [hits] = self._images.read(
            "search", [query], condition, limit, ["id", *wanted], anns_field=field, offset=offset
        )
        return [(hit["entity"], max(-1.0, min(1.0, hit["distance"]))) for hit in hits]

    def _members(self, cluster: int, limit: int, offset: int) -> list[Json]:
        best = self._best("fit", np.array([1, 0], "f4"), f"cluster == {cluster}", limit, offset)
        return [{"id": row["id"], "score": score} for row, score in best]

    def _size(self, cluster: int) -> int:
        return self._images.count(f"cluster == {cluster}")

    def _clusters_in_use(self) -> list[int]:
        """Each query finds some more, until none is left."""
        found = {-1.0}
        while rows := self._images.read(
            "query", f"cluster not in {sorted(found)}", ["cluster"], limit=1024
        ):
            found |= {float(row["cluster"]) for row in rows}
        return [int(cluster) for cluster in found if cluster >= 0]

    def centroids(self) -> Vectors:
        rows = self._model.read("query", fields.ALL, ["key", "embedding"], limit=MAX_HITS)
        return _embeddings(sorted(rows, key=lambda row: row["key"]))[:-1]  # without the binding

    def _uploads(self, files: dict[str, File]) -> dict[str, Path]:
        """Milvus cannot hold a file, so uploads are kept in the home, which replicas share."""
        names = {
            i: f"{key_of(i)}-{file.digest.hex()}" for i, file in files.items() if not file.path
        }
        if not names:
            return {}
        folder = home() / "uploads" / self._facts()["uploads"]
        return {image_id: folder / name[:2] / name for image_id, name in names.items()}

    def _drop_uploads(self, files: dict[str, File], but: dict[str, Path] | None = None) -> None:
        for path in {*self._uploads(files).values()} - {*(but or {}).values()}:
            path.unlink(missing_ok=True)


def _labelled(image_id: str, labels: Json) -> Json:
    row = {"key": key_of(image_id), "id": image_id, "metadata": metadata.to_text(labels)}
    return row | fields.encode(labels)


def _embeddings(rows: list[Json]) -> Vectors:
    return np.array([row["embedding"] for row in rows], np.float32)

"""Copying a local collection to Milvus, without embedding again. Repeating it is harmless."""

import json
from collections.abc import Callable
from contextlib import closing

from embed.decode import Upload
from embed.errors import LookalikeError
from index.backend import Binding, Entry
from index.files import File
from index.local import records, vectors
from index.local.store import Store
from index.metadata import Patch
from index.milvus import schema
from index.milvus.backend import Milvus
from index.milvus.client import AT_ONCE


def copy_to_milvus(name: str, url: str, update: Callable[[int, int], None]) -> int:
    with closing(Store(name)) as store, store.transaction() as version:
        space, done = version.live, 0
        if not schema.exists(url):
            schema.create(url, Binding(space.model, space.fingerprint, space.dim))
        target, centroids = Milvus(url), vectors.centroids(store, space)
        if target.binding().fingerprint != space.fingerprint:
            raise LookalikeError(f"{url} has another model, {target.binding().model!r}")
        if not target.count():
            target.set_centroids(centroids)

        query = f"""SELECT row, id, metadata, cluster, score, {records.FILE}
                    FROM images LEFT JOIN members{space.side} USING (row)"""
        cursor, theirs = store.db.execute(query), target.centroids()
        while chunk := cursor.fetchmany(AT_ONCE):
            entries, memberships = [], []
            embeddings = vectors.of_rows(store, space, [row for row, *_ in chunk])
            for row, image_id, text, cluster, score, *file in chunk:
                source = records.original(store, row)
                upload = source.file if isinstance(source, Upload) else None
                patch = Patch(json.loads(text), replace=True)
                entries.append(Entry(image_id, File(*file), b"", patch, upload))
                memberships.append(schema.in_cluster(cluster, score))
            if len(theirs):  # which an earlier copy may have brought
                memberships = list(map(schema.membership, embeddings @ theirs.T))
            target.write(entries, embeddings, memberships)
            update(done := done + len(chunk), version.images)
    return done

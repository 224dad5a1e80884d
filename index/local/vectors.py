"""A space's embeddings in the store. For use inside a transaction."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from embed.errors import NotReadyError
from embed.model import Model, all_models, load_model
from embed.outputs import Outputs, Vectors
from embed.system.home import folder_of, home
from index.local.store import Space, Store

Rows = NDArray[np.int64]
Positions = NDArray[np.int64]  # in an array of vectors
Mask = NDArray[np.bool_]


def model_of(collection: str, name: str, fingerprint: str) -> Model:
    """Found by its fingerprint: a name may since have been given to another model."""
    if folder_of("model", name).exists() and load_model(name).fingerprint == fingerprint:
        return load_model(name)
    for model in all_models():
        if model.fingerprint == fingerprint:
            return model
    raise NotReadyError(
        f"the model {name!r} of the collection {collection!r} is no longer in {home()}: "
        "put it back, or move to another with `lookalike-index migrate`"
    )


def put(store: Store, space: Space, rows: Sequence[int], outputs: Outputs) -> None:
    """Store embeddings and their clusters."""
    query = f"INSERT INTO vectors{space.side} VALUES (?, ?)"
    store.db.executemany(query, zip(rows, map(to_blob, outputs.embeddings), strict=True))
    put_members(store, space, rows, cluster_scores(store, space, outputs))


def put_members(store: Store, space: Space, rows: Sequence[int], scores: Vectors) -> None:
    if not scores.size:
        return
    clusters = scores.argmax(1).tolist()
    members = zip(rows, clusters, scores.max(1).tolist(), strict=True)
    store.db.executemany(f"INSERT INTO members{space.side} VALUES (?, ?, ?)", members)
    query = f"""INSERT INTO sizes{space.side} VALUES (?, ?)
                ON CONFLICT DO UPDATE SET size = size + excluded.size"""
    store.db.executemany(query, Counter(clusters).items())


def copy(store: Store, side: int, source: int, row: int) -> None:
    for query in (
        "INSERT INTO vectors{0} SELECT :row, vector FROM vectors{0} WHERE row = :source",
        "INSERT INTO members{0} SELECT :row, cluster, score FROM members{0} WHERE row = :source",
        """UPDATE sizes{0} SET size = size + 1
           WHERE cluster = (SELECT cluster FROM members{0} WHERE row = :row)""",
    ):
        store.db.execute(query.format(side), {"source": source, "row": row})


def forget_clusters(store: Store, side: int) -> None:
    for table in ("centroids", "members", "sizes"):
        store.db.execute(f"DELETE FROM {table}{side}")


def cluster_scores(store: Store, space: Space, outputs: Outputs) -> Vectors:
    """Image × cluster cosines; no columns before the first centroids are fitted."""
    if outputs.scores is not None:
        return outputs.scores
    return outputs.embeddings @ centroids(store, space).T


def centroids(store: Store, space: Space) -> Vectors:
    found = store.db.execute(f"SELECT vector FROM centroids{space.side} ORDER BY id")
    return from_blobs([blob for (blob,) in found], space.dim)


def of_rows(store: Store, space: Space, rows: Sequence[int]) -> Vectors:
    query = f"SELECT vector FROM json_each(?) CROSS JOIN vectors{space.side} ON row = value"
    return from_blobs([blob for (blob,) in store.db.execute(query, [json.dumps(rows)])], space.dim)


def random_rows(store: Store, space: Space, limit: int) -> Rows:
    query = f"SELECT group_concat(row) FROM vectors{space.side}"
    return np.sort(np.random.default_rng(0).permutation(to_rows(store.one(query)))[:limit])


def sample(store: Store, space: Space, limit: int) -> tuple[Rows, Vectors]:
    rows = random_rows(store, space, limit)
    return rows, of_rows(store, space, rows.tolist())


def after(store: Store, space: Space, row: int = 0) -> Iterator[tuple[Rows, Vectors]]:
    query = f"SELECT row, vector FROM vectors{space.side} WHERE row > ? ORDER BY row"
    cursor = store.db.execute(query, (row,))
    while chunk := cursor.fetchmany(4096):
        rows, blobs = zip(*chunk, strict=True)
        yield np.array(rows), from_blobs(blobs, space.dim)


def to_rows(joined: str | None) -> Rows:
    """From SQLite's `group_concat`, which is many times faster than a tuple for each row."""
    return np.fromstring(joined or "", np.int64, sep=",")


def to_blob(vector: Vectors) -> bytes:
    return vector.astype("<f4").tobytes()


def from_blobs(blobs: Sequence[bytes], dim: int) -> Vectors:
    return np.frombuffer(b"".join(blobs), "<f4").reshape(-1, dim)

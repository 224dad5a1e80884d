"""A collection's clusters: its model's prototypes or, without any, k-means centroids."""

from math import sqrt

from embed.errors import NotFoundError
from embed.outputs import Vectors
from index.local import vectors
from index.local.store import Space, Store, Version
from index.metadata import Json

EXAMPLES = 8
_MAX_CENTROIDS = 256
SAMPLES_PER_CENTROID = 128
_REFIT_AFTER = 0.2  # the rows that are new to the centroids, as a share of the images


def no_such_cluster(cluster: int) -> NotFoundError:
    return NotFoundError(f"no image is in cluster {cluster}")


def count(store: Store, space: Space) -> int:
    return int(store.one(f"SELECT count(*) FROM sizes{space.side} WHERE size > 0"))


def largest(store: Store, space: Space, shown: slice) -> Json:
    query = f"""SELECT cluster, size FROM sizes{space.side} WHERE size > 0
                ORDER BY size DESC, cluster LIMIT ? OFFSET ?"""
    listed = []
    for cluster, size in store.db.execute(
        query, (shown.stop - shown.start, shown.start)
    ).fetchall():
        examples = members(store, space, cluster, slice(0, EXAMPLES))["members"]
        listed.append({"id": cluster, "size": size, "examples": [each["id"] for each in examples]})
    return {"total": count(store, space), "clusters": listed}


def members(store: Store, space: Space, cluster: int, shown: slice) -> Json:
    """The most typical first."""
    if not (size := store.one(f"SELECT size FROM sizes{space.side} WHERE cluster = ?", cluster)):
        raise no_such_cluster(cluster)
    query = f"""SELECT id, score FROM members{space.side} JOIN images USING (row)
                WHERE cluster = ? ORDER BY score DESC, row LIMIT ? OFFSET ?"""
    found = store.db.execute(query, (cluster, shown.stop - shown.start, shown.start))
    return {"id": cluster, "size": size, "members": [{"id": i, "score": s} for i, s in found]}


def are_stale(store: Store, version: Version, space: Space) -> bool:
    if space.clustered_through:
        return 0 < _REFIT_AFTER * version.images < version.last_row - space.clustered_through
    # Members without a fit are those of prototypes, which never change.
    return version.images > 0 and not store.one(f"SELECT 1 FROM members{space.side}")


def refit_if_stale(store: Store, side: int) -> None:
    """Writers wait while the images are assigned, but not while the centroids are fitted."""
    with store.transaction() as version:
        space = store.space(side)
        if not (space and are_stale(store, version, space)):
            return
        k = number_for(version.images)
        _, sample = vectors.sample(store, space, k * SAMPLES_PER_CENTROID)
    if not len(sample):
        return
    centroids = fit_centroids(sample, min(k, len(sample)))
    with store.transaction(write=True):
        if store.space(side) != space:
            return
        vectors.forget_clusters(store, side)
        blobs = enumerate(map(vectors.to_blob, centroids))
        store.db.executemany(f"INSERT INTO centroids{side} VALUES (?, ?)", blobs)
        for rows, embeddings in vectors.after(store, space):
            vectors.put_members(store, space, rows.tolist(), embeddings @ centroids.T)
        query = "UPDATE spaces SET clustered_through = ? WHERE side = ?"
        store.db.execute(query, (version.last_row, side))
        store.note_relabelling()


def number_for(images: int) -> int:
    return min(_MAX_CENTROIDS, round(sqrt(images / 2)))


def fit_centroids(sample: Vectors, k: int) -> Vectors:
    import faiss

    kmeans = faiss.Kmeans(
        sample.shape[1], k, niter=10, spherical=True, min_points_per_centroid=1, seed=0
    )
    kmeans.train(sample)
    centroids: Vectors = kmeans.centroids
    return centroids

"""Listing clusters in few calls, though Milvus cannot group by a float, which `cluster` is."""

from collections import Counter
from functools import partial

from embed.errors import LookalikeError
from embed.system.parallel import map_ahead
from index.local.clusters import EXAMPLES, no_such_cluster
from index.metadata import Json
from index.milvus.client import MAX_HITS, Client
from index.milvus.search import most_typical

_ROWS_A_CALL = 1024  # reading this many is taken to cost as much as one more call
_THREADS = 16


def in_use(images: Client) -> list[int]:
    """Each query finds some more, until none is left."""
    found = {-1.0}
    while rows := images.read(
        "query", f"cluster not in {sorted(found)}", ["cluster"], limit=_ROWS_A_CALL
    ):
        found |= {float(row["cluster"]) for row in rows}
    return [int(cluster) for cluster in found if cluster >= 0]


def largest(images: Client, wanted: slice) -> Json:
    sizes = _sizes(images)
    shown = sorted(sizes, key=lambda cluster: (-sizes[cluster], cluster))[wanted]
    examples = _examples(images, shown)
    listed = [{"id": c, "size": sizes[c], "examples": examples[c]} for c in shown]
    return {"total": len(sizes), "clusters": listed}


def members(images: Client, cluster: int, shown: slice) -> Json:
    if not (size := _size(images, cluster)):
        raise no_such_cluster(cluster)
    if (stop := min(shown.stop, size)) > MAX_HITS:
        raise LookalikeError(f"Milvus lists only a cluster's first {MAX_HITS:,} members")
    hits = most_typical(images, [cluster], stop)[shown]
    return {"id": cluster, "size": size, "members": [{"id": r["id"], "score": s} for r, s in hits]}


def _size(images: Client, cluster: int) -> int:
    return images.count(f"cluster == {cluster}")


def _sizes(images: Client) -> dict[int, int]:
    clusters = in_use(images)
    if images.count() > _ROWS_A_CALL * len(clusters):
        sizes = map_ahead(partial(_size, images), clusters, ahead=_THREADS, threads=_THREADS)
        return dict(zip(clusters, sizes, strict=True))
    pages = images.scan("cluster >= 0", ["cluster"], rows=MAX_HITS)
    return Counter(int(row["cluster"]) for page in pages for row in page)


def _examples(images: Client, clusters: list[int]) -> dict[int, list[str]]:
    """One search serves many clusters. Those that the others crowd out of it go into the next."""
    examples: dict[int, list[str]] = {}
    while waiting := [c for c in clusters if c not in examples][: _ROWS_A_CALL // EXAMPLES]:
        hits = most_typical(images, waiting, _ROWS_A_CALL)
        found: dict[int, list[str]] = {cluster: [] for cluster in waiting}
        for row, _ in hits:
            found[int(row["cluster"])].append(row["id"])
        for cluster, ids in found.items():
            if len(ids) >= EXAMPLES or len(hits) < _ROWS_A_CALL:
                examples[cluster] = ids[:EXAMPLES]
    return examples

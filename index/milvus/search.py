"""Searches on Milvus: how deep they go, and the recall that this gives."""

from collections.abc import Iterator, Sequence

import numpy as np

from embed.outputs import Vectors
from embed.system.parallel import count_in, in_lists
from index.metadata import Json
from index.milvus.client import Client
from index.milvus.fields import ALL

Hits = list[tuple[Json, float]]  # rows with their scores, the best first

_EF = 256  # a server's own is max(k, 16)
_HITS_AT_ONCE = 1000  # with the largest metadata, they stay under the 64 MB of a call
_K = 10  # the recall is of this many neighbours
_QUERIES, _QUERIES_AT_ONCE = 100, 10
_REFERENCE_DEPTH = 16  # an exact search would have to fetch every embedding


def nearest(images: Client, queries: Vectors, k: int, condition: str) -> Iterator[Hits]:
    for some in in_lists(queries, max(1, _HITS_AT_ONCE // k)):
        yield from _search(images, some, k, condition, ["id", "metadata"], _ef(k))


def most_typical(images: Client, clusters: Sequence[int], limit: int) -> Hits:
    """The members of those clusters, by their scores."""
    query, condition = np.array([1, 0], np.float32), f"cluster in {list(map(float, clusters))}"
    [hits] = images.read("search", [query], condition, limit, ["id", "cluster"], anns_field="fit")
    return _scored(hits)


def recall(images: Client) -> float | None:
    """The share of a far deeper search's neighbours that are found, for a sample of the images."""
    rows = images.read("query", ALL, ["embedding"], limit=_QUERIES)  # by hashed id, so at random
    k, found, wanted = _K + 1, 0, 0  # the first is the query itself
    for queries in in_lists((np.array(row["embedding"], "f4") for row in rows), _QUERIES_AT_ONCE):
        ours, references = (
            _search(images, queries, k, "", ["key"], depth * _ef(k))
            for depth in (1, _REFERENCE_DEPTH)
        )
        for hits, reference in zip(ours, references, strict=True):
            # By score, since among equal vectors any will do.
            found += sum(score >= reference[-1][1] - 1e-6 for _, score in hits[1 : len(reference)])
            wanted += len(reference[1:])
    return round(found / wanted, 4) if wanted else None


def _ef(k: int) -> int:
    return max(count_in("LOOKALIKE_MILVUS_EF", _EF), 4 * k)


def _search(
    images: Client, queries: list[Vectors], k: int, condition: str, fields: list[str], ef: int
) -> list[Hits]:
    # AUTOINDEX may hold 4 bits a number. With `refine_k`, its candidates are scored again.
    parameters = {"params": {"ef": ef, "refine_k": ef // k}}
    results = images.read(
        "search", queries, condition, k, fields, anns_field="embedding", search_params=parameters
    )
    return list(map(_scored, results))


def _scored(hits: list[Json]) -> Hits:
    return [(hit["entity"], max(-1.0, min(1.0, hit["distance"]))) for hit in hits]

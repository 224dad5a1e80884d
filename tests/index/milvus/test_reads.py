"""Searches and cluster listings on Milvus, against NumPy."""

from unittest.mock import patch

import numpy as np
import pytest

from index.backend import Binding, Entry
from index.files import File
from index.milvus import clusters, schema
from index.milvus.backend import Milvus
from index.milvus.client import Client

COUNT, DIM = 2000, 64

rng = np.random.default_rng(0)
VECTORS = rng.normal(size=(COUNT, DIM)).astype("f4")
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)
# The largest cluster's scores crowd out all others, and the smallest have too few examples.
MEMBERSHIPS = np.where(np.arange(COUNT) < 1200, 0, rng.geometric(0.04, COUNT) % 50)
SCORES = rng.permutation(COUNT) / COUNT / 2 + (MEMBERSHIPS == 0) / 2


@pytest.fixture(scope="module")
def url(milvus):
    # So sparse a graph misses as many neighbours as a large one. Only Lite nests its parameters.
    graph = {"index_type": "HNSW", "metric_type": "IP", "params": {"params": {"M": 4}}}
    with patch.dict(schema._INDEXES[schema.IMAGES], embedding=graph):
        schema.create(url := milvus.new_url(), Binding("model", "print", DIM))
    entries = [Entry(str(n), File(b"/%d" % n, 0, 0), b"") for n in range(COUNT)]
    Milvus(url).write(entries, VECTORS, list(map(schema.in_cluster, MEMBERSHIPS, SCORES)))
    for step in ("flush", "release_collection", "load_collection"):  # until then, search is exact
        Client(url).call(step)
    return url


def true_recall(backend):
    found = 0
    for query in VECTORS[:50]:
        wanted = map(str, np.argsort(-VECTORS @ query)[1:11])
        [hits] = backend.search("print", query[None], 11, None)
        found += len({*wanted} & {hit["id"] for hit in hits})
    return found / 500


def test_searches_go_deep_enough_and_info_tells_their_recall(url, monkeypatch):
    assert true_recall(Milvus(url)) >= 0.95  # Lite's own depth gives 0.91
    monkeypatch.setenv("LOOKALIKE_MILVUS_EF", "44")
    assert (shallow := true_recall(Milvus(url))) < 0.95
    assert Milvus(url).summary()["recall"] == pytest.approx(shallow, abs=0.06)


def expected_clusters():
    best_first = np.argsort(-SCORES)
    members = {c: best_first[MEMBERSHIPS[best_first] == c] for c in np.unique(MEMBERSHIPS)}
    listed = [{"id": c, "size": len(m), "examples": [*map(str, m[:8])]} for c, m in members.items()]
    return sorted(listed, key=lambda cluster: -cluster["size"])


def test_clusters_are_listed_without_a_call_for_each(url, monkeypatch):
    backend, calls, call = Milvus(url), [], Client.call
    monkeypatch.setattr(Client, "call", lambda *a, **k: calls.append(a) or call(*a, **k))
    wanted = expected_clusters()
    assert backend.clusters(slice(0, 100)) == {"total": len(wanted), "clusters": wanted}
    assert len(calls) < len(wanted) / 4


def test_large_clusters_are_counted_and_not_read(url, monkeypatch):
    monkeypatch.setattr(clusters, "_ROWS_A_CALL", 32)
    monkeypatch.delattr(Client, "scan")
    wanted = expected_clusters()
    assert Milvus(url).clusters(slice(2, 7)) == {"total": len(wanted), "clusters": wanted[2:7]}

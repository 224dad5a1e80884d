"""The compressed index, against exact search."""

import os
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from embed.outputs import Outputs
from index.backend import Entry
from index.collection import Collection
from index.files import File
from index.local import records, vectors
from index.local.ann import snapshot
from index.local.store import Store
from index.metadata import Patch
from tests.toy_model import DIM, write_toy_model

COUNT = 6000
RNG = np.random.default_rng(0)
CENTRES = RNG.normal(size=(30, DIM))
KINDS = RNG.integers(30, size=COUNT)
POINTS = (CENTRES[KINDS] + 0.4 * RNG.normal(size=(COUNT, DIM))).astype("f4")
POINTS /= np.linalg.norm(POINTS, axis=1, keepdims=True)


@pytest.fixture
def folder(home, monkeypatch):
    monkeypatch.setattr(snapshot, "EXACT_UP_TO", 100)
    write_toy_model(prototypes=False)
    with Collection.create() as collection, closing(Store("default")) as store:
        with store.transaction(write=True) as version:
            labels = ({"n": n, "kind": kind} for n, kind in enumerate(KINDS.tolist()))
            rows = [
                records.put(store, Entry(str(m["n"]), File(b"", 0, 0), b"", Patch(m)))
                for m in labels
            ]
            vectors.put(store, version.live, rows, Outputs(POINTS))
        collection.warm_up()
    return home / "collections/default/index"


def recall(collection, passing, conditions=None, k=10):
    hits = 0
    for query in POINTS[:100] + 0.1 * np.random.default_rng(1).normal(size=(100, DIM)):
        scores = np.where(passing, POINTS @ query / np.linalg.norm(query), -np.inf)
        results = collection.search(vector=query, k=k, filter=conditions)["results"]
        found = [int(result["id"]) for result in results]
        assert len(set(found)) == min(k, passing.sum())
        np.testing.assert_allclose([r["score"] for r in results], scores[found], atol=1e-5)
        hits += np.isin(found, np.argsort(-scores)[:k]).mean()
    return hits / 100


def test_recall_holds_under_any_filter_and_after_deletions(folder):
    numbers = np.arange(COUNT)
    with Collection() as collection:
        facts = collection.info()["collection"]
        assert "IVF" in facts["index"]
        assert facts["recall"] >= 0.98
        assert recall(collection, numbers >= 0, k=100) >= 0.98
        for limit in (COUNT, 3000, 600, 60, 3):
            assert recall(collection, numbers < limit, {"n": {"$lt": limit}}) >= 0.98
        # Most queries lie far from all that pass.
        assert recall(collection, KINDS < 8, {"kind": {"$lt": 8}}) >= 0.98
        collection.delete(map(str, numbers[KINDS < 5]))
        assert recall(collection, KINDS >= 5) >= 0.98


def test_many_queries_groups_and_pages_keep_the_recall(folder):
    order = np.argsort(-POINTS[:200] @ POINTS.T)
    best_of_kinds = [row[np.sort(np.unique(KINDS[row], return_index=True)[1])] for row in order]
    with Collection() as collection:
        for options, expected in [
            ({}, order[:, :10]),
            ({"offset": 10}, order[:, 10:20]),
            ({"filter": {"kind": {"$lt": 8}}}, [row[KINDS[row] < 8][:10] for row in order]),
            ({"group_by": "kind"}, np.array(best_of_kinds)[:, :10]),
        ]:
            found = collection.search_many(vectors=POINTS[:200], **options)["results"]
            numbers = np.array([[int(result["id"]) for result in each] for each in found])
            assert np.mean([*map(np.isin, numbers, expected)]) >= 0.98, options


def flip_the_middle(file):
    content = bytearray(file.read_bytes())
    middle = slice(len(content) // 8, len(content) // 2)
    content[middle] = content[middle][::-1]
    file.write_bytes(content)


def cut_short(file):
    os.truncate(file, file.stat().st_size // 3)


def flip_the_facts(file):
    content = bytearray(file.read_bytes())
    content[200:400] = content[200:400][::-1]
    file.write_bytes(content)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["index.npz", "vectors.f32"])
@pytest.mark.parametrize("damage", [flip_the_middle, cut_short, flip_the_facts, Path.unlink])
def test_a_damaged_file_gives_right_answers_and_is_rebuilt(folder, name, damage):
    [before] = folder.iterdir()
    damage(before / name)
    with Collection() as collection:
        assert recall(collection, np.ones(COUNT, bool)) >= 0.98
    [after] = folder.iterdir()
    assert after != before

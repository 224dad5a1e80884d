import os
import shutil
from contextlib import ExitStack

import numpy as np
import pytest

from embed.errors import LookalikeError, NotFoundError
from index.collection import Collection
from tests.toy_model import DIM, expected_embedding, expected_scores, write_noise, write_toy_model


@pytest.fixture
def folder(tmp_path):
    for seed in range(40):
        write_noise(tmp_path / f"photos/{seed % 2}/{seed}.png", seed)
    return tmp_path / "photos"


@pytest.fixture
def opener(name):
    with ExitStack() as stack:
        yield lambda model=None: stack.enter_context(Collection.create(name, model))


@pytest.fixture
def collection(folder, opener):
    write_toy_model()
    collection = opener()
    collection.add(folder)
    return collection


def counts(result):
    return result["added"], result["updated"], result["unchanged"], len(result["broken"])


def assert_exact(collection, folder, query, k):
    truth = {
        str(path.relative_to(folder.parent)): expected_embedding(path) @ expected_embedding(query)
        for path in folder.rglob("*.png")
    }
    best = sorted(truth, key=truth.get, reverse=True)[:k]
    results = collection.search(query, k=k)["results"]
    assert [result["id"] for result in results] == best
    assert [result["score"] for result in results] == pytest.approx(
        [*map(truth.get, best)], abs=1e-5
    )


def test_search_is_exact(collection, folder, tmp_path):
    query = write_noise(tmp_path / "query.png", 99)
    for k in (1, 10, 500):
        assert_exact(collection, folder, query, k)


def test_an_image_its_id_and_its_vector_find_the_same(collection, folder):
    path = folder / "1/7.png"
    queries = (
        {"image": path},
        {"id": "photos/1/7.png"},
        {"vector": expected_embedding(path) * 1e200},
    )
    found = [[r["id"] for r in collection.search(**query)["results"]] for query in queries]
    assert found[0] == found[1] == found[2]
    assert len(collection.search(path, min_score=0.99)["results"]) == 1
    with pytest.raises(NotFoundError):
        collection.search(id="photos/1/8.png")


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"id": "a", "vector": [1] * DIM},
        {"vector": [1]},
        {"vector": [0] * DIM},
        {"vector": [np.nan] * DIM},
        {"id": "photos/1/7.png", "k": 0},
    ],
)
def test_bad_queries(collection, query):
    with pytest.raises(LookalikeError, match=r"exactly one|vector must|k must"):
        collection.search(**query)


def test_adding_again_embeds_only_what_changed(collection, folder):
    assert counts(collection.add(folder)) == (0, 0, 40, 0)
    write_noise(folder / "new.png", 100)
    write_noise(folder / "0/0.png", 101)
    os.utime(folder / "0/2.png", (1, 1))
    (folder / "broken.jpg").write_bytes(b"")
    assert counts(collection.add(folder)) == (1, 1, 39, 1)
    assert counts(collection.add(folder)) == (0, 0, 41, 1)


def test_a_reader_follows_another_connections_changes(collection, folder, opener):
    reader, rng = opener(), np.random.default_rng(0)
    for turn in range(8):
        for number in rng.integers(12, size=4):
            query = write_noise(folder / f"{number}.png", [turn + 1, number, 1])
        collection.add(folder)
        assert_exact(reader, folder, query, 100)


def test_an_interrupted_add_keeps_what_was_done(tmp_path, opener):
    write_toy_model()
    for seed in range(1100):
        write_noise(tmp_path / f"many/{seed}.png", seed)
    progress = []

    def interrupt(done, total):
        progress.append(done)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        opener().add(tmp_path / "many", update=interrupt)
    assert counts(opener().add(tmp_path / "many")) == (1100 - progress[0], 0, progress[0], 0)


def test_two_files_never_share_an_id(collection, folder, tmp_path):
    other = write_noise(tmp_path / "other/photos/0/0.png", 77).parents[1]
    write_noise(other / "fresh.png", 78)
    with pytest.raises(LookalikeError, match=r"photos/0/0\.png.*--prefix"):
        collection.add(other)
    assert_exact(collection, folder, folder / "0/0.png", 100)
    shutil.rmtree(folder)  # as when its drive is unplugged
    with pytest.raises(LookalikeError, match="--prefix"):
        collection.add(other)
    assert counts(collection.add(other, prefix="more")) == (2, 0, 0, 0)


def test_a_moved_folder_is_not_embedded_again(collection, folder, tmp_path):
    (tmp_path / "moved").mkdir()
    moved = folder.rename(tmp_path / "moved/photos")
    write_noise(moved / "0/0.png", 55)
    assert counts(collection.add(moved)) == (0, 1, 39, 0)
    assert collection.holds(moved)
    assert not collection.holds(folder)


def test_a_name_that_is_not_utf_8(collection, folder):
    path = write_noise(folder / os.fsdecode(b"caf\xe9.png"), 60)
    collection.add(folder)
    assert collection.search(path, k=1)["results"][0]["id"] == r"photos/caf\xe9.png"


def test_a_collection_keeps_to_its_model(collection, home, opener):
    write_toy_model("newer", seed=1)
    assert opener().model.name == "toy"
    with pytest.raises(LookalikeError, match="migrate --model newer"):
        opener("newer")
    (home / "models/toy").rename(home / "models/renamed")
    write_toy_model("toy", seed=2)
    assert opener().model.name == "renamed"


def test_clusters_are_the_best_prototypes(collection, folder):
    scores = {str(p.relative_to(folder.parent)): expected_scores(p) for p in folder.rglob("*.png")}
    listing = collection.clusters()
    sizes = [cluster["size"] for cluster in listing["clusters"]]
    assert (sum(sizes), sizes) == (40, sorted(sizes, reverse=True))
    assert collection.clusters(limit=2, offset=1)["clusters"] == listing["clusters"][1:3]
    for number in (cluster["id"] for cluster in listing["clusters"]):
        wanted = [name for name in scores if scores[name].argmax() == number]
        wanted.sort(key=lambda name: -scores[name].max())
        assert [member["id"] for member in collection.cluster(number)["members"]] == wanted
    assigned = collection.assign(folder / "0/0.png", k=3)["clusters"]
    assert [c["id"] for c in assigned] == np.argsort(-scores["photos/0/0.png"])[:3].tolist()


def test_without_prototypes_clusters_come_from_k_means(folder, opener):
    write_toy_model(prototypes=False)
    collection = opener()
    collection.add(folder)
    write_noise(folder / "late.png", 70)
    collection.add(folder)
    assert sum(cluster["size"] for cluster in collection.clusters()["clusters"]) == 41
    for cluster in collection.clusters()["clusters"]:
        for member in collection.cluster(cluster["id"])["members"]:
            [best] = collection.assign(folder.parent / member["id"], k=1)["clusters"]
            assert best == {"id": cluster["id"], "score": pytest.approx(member["score"], abs=1e-5)}


def test_it_is_warm_only_while_a_search_has_nothing_to_load(collection, opener, name):
    assert not collection.is_warm()
    collection.warm_up()
    assert collection.is_warm() == (name == "default")
    opener().delete(["photos/0/0.png"])
    assert not collection.is_warm()

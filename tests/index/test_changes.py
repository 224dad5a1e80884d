"""Random changes and searches, against a plain dictionary."""

import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from embed.decode import Upload
from embed.errors import LookalikeError, NotFoundError
from index.collection import Collection
from tests.toy_model import noise, noise_embedding, write_noise, write_toy_model


@pytest.mark.parametrize(
    ("name", "seed"), [("local", 0), ("local", 1), ("milvus", 1)], indirect=["name"]
)
def test_a_collection_behaves_as_a_dictionary_with_exact_search(name, seed, compress_early):
    local = name == "default"
    rng, truth, model = random.Random(seed), {}, 0
    for number in (1, 0):
        write_toy_model(f"toy{number}", number, prototypes=seed != 0)
    handles, kinds, found, wanted = [Collection.create(name), Collection(name)], set(), 0, 0
    for step in range(600 if local else 200):
        collection, image_id = rng.choice(handles), str(rng.randrange(250))
        action = rng.choices(
            ["put", "label", "delete", "reopen", "move", "find"], [50, 5, 9, 2, 1, 25]
        )
        match action[0]:
            case "put":
                metadata = rng.choice([None, {"n": rng.randrange(10)}])
                collection.upsert(image_id, noise(step), metadata)
                truth[image_id] = step, metadata or truth.get(image_id, (0, {}))[1]
            case "label" if image_id in truth:
                truth[image_id] = truth[image_id][0], {"n": rng.randrange(10)}
                collection.upsert(image_id, metadata=truth[image_id][1])
            case "delete":
                assert collection.delete([image_id]) == {"deleted": image_id in truth}
                truth.pop(image_id, None)
            case "reopen":
                handles.pop(0).close()
                handles.append(Collection(name))
            case "move" if local:
                model = 1 - model
                assert collection.migrate(f"toy{model}")["switched"]
            case "find":
                least, k = rng.choice([None, 2, 9]), rng.choice([1, 5, 300])
                query = noise_embedding(step, model)
                scores = {
                    key: noise_embedding(image, model) @ query
                    for key, (image, metadata) in truth.items()
                    if least is None or metadata.get("n", -1) >= least
                }
                conditions = least and {"n": {"$gte": least}}
                results = collection.search(noise(step), k=k, filter=conditions)["results"]
                ids, best = [r["id"] for r in results], sorted(scores, key=scores.get)[::-1][:k]
                assert len(set(ids)) == len(ids) == len(best)
                for result in results:
                    assert result["score"] == pytest.approx(scores[result["id"]], abs=1e-5)
                    assert result["metadata"] == truth[result["id"]][1]
                found, wanted = found + len({*ids} & {*best}), wanted + len(best)
                kinds.add(collection.info()["collection"]["index"][:4])
        assert len(handles[0]) == len(truth)
    assert found >= 0.995 * wanted
    assert kinds == ({"exac", "PCA1"} if local else {"Milv"})
    sizes = {c["id"]: c["size"] for c in handles[0].clusters()["clusters"]}
    assert sum(sizes.values()) == len(truth)
    assert sizes == {c: len(handles[0].cluster(c, limit=1000)["members"]) for c in sizes}
    for handle in handles:
        handle.close()


def test_searches_go_on_during_writes_and_rebuilds(empty, compress_early):
    empty.upsert("anchor", noise(0))
    done = threading.Event()

    def search():
        while not done.is_set():
            assert empty.search(id="anchor", k=3)["results"][0]["id"] == "anchor"

    with ThreadPoolExecutor(5) as pool:
        searches = [pool.submit(search) for _ in range(2)]
        try:
            list(pool.map(lambda n: empty.upsert(str(n % 100), noise(n)), range(1, 200)))
        finally:
            done.set()
    assert [future.result() for future in searches] == [None, None]
    assert len(empty) == 101


@pytest.mark.parametrize(
    "step", ["records.original", "records.results", "ann.neighbours._highest_of_many"]
)
def test_a_search_does_not_wait_for_a_slow_read(empty, step, monkeypatch):
    empty.upsert("a", noise(0))
    module, name = step.rsplit(".", 1)
    function = getattr(import_module(f"index.local.{module}"), name)
    inside, searched = threading.Event(), threading.Event()

    def slowly(*arguments):
        if threading.current_thread() is not threading.main_thread():
            inside.set()
            assert searched.wait(10)
        return function(*arguments)

    monkeypatch.setattr(f"index.local.{step}", slowly)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(lambda: (empty.original("a"), empty.search(id="a", k=10_000)))
        assert inside.wait(10)
        assert empty.search(id="a")["results"][0]["id"] == "a"
        searched.set()
        slow.result()


def test_an_upload_is_kept_whole_and_goes_with_its_id(anywhere, tmp_path):
    path = write_noise(tmp_path / "a.png", 1)
    content = path.read_bytes()
    anywhere.upsert("../x", path)
    path.unlink()
    kept = anywhere.original("../x")
    assert (kept.read_bytes() if isinstance(kept, Path) else kept.file.read()) == content
    with pytest.raises(LookalikeError, match="cannot read"):
        anywhere.upsert("../x", Upload("junk", io.BytesIO(b"junk")))
    np.testing.assert_allclose(anywhere.search(noise(1))["results"][0]["score"], 1, atol=1e-6)
    assert anywhere.delete("../x") == {"deleted": 1}
    with pytest.raises(NotFoundError):
        anywhere.original("../x")


@pytest.mark.parametrize("image", [None, 2])
def test_an_upsert_changes_only_the_fields_that_it_names(anywhere, image):
    def after(*arguments, **options):
        anywhere.upsert("a", image and noise(image), *arguments, **options)
        return anywhere.search(id="a")["results"][0]["metadata"]

    anywhere.upsert("a", noise(1), {"sku": "x", "price": 5, "box": {"w": 1, "h": 2}})
    assert after({"price": 7, "box": {"w": 3}}) == {"sku": "x", "price": 7, "box": {"w": 3, "h": 2}}
    assert after({"note": None}, unset=["sku", "box.w"]) == {
        "price": 7,
        "box": {"h": 2},
        "note": None,
    }
    assert not anywhere.search(id="a", filter={"sku": "x"})["results"]
    assert after({"n": 1}, replace=True) == {"n": 1}
    assert after(replace=True) == {}


def test_a_reader_that_the_logs_have_left_behind_catches_up(empty, compress_early, monkeypatch):
    monkeypatch.setattr("index.local.store.LOG_LENGTH", 3)
    for n in range(60):
        empty.upsert(str(n), noise(n))
    with Collection() as reader:
        assert len(reader.search(id="0", k=99)["results"]) == 60
        empty.delete(map(str, range(1, 11)))
        found = {result["id"] for result in reader.search(id="0", k=99)["results"]}
    assert found == {"0", *map(str, range(11, 60))}
    for log in ("removals", "commits"):
        assert len(empty._backend._connections.read(f"SELECT * FROM {log}")) <= 5


def test_an_upsert_outlives_the_next_add(anywhere, tmp_path):
    folder = write_noise(tmp_path / "in/a.png", 1).parent
    anywhere.add(folder)
    anywhere.upsert("in/a.png", noise(2))
    (folder / "a.png").touch()
    assert anywhere.add(folder, prune=True)["uploaded"] == ["in/a.png"]
    assert anywhere.search(noise(2))["results"][0]["score"] == pytest.approx(1)


def test_prune_drops_only_this_folders_missing_files(anywhere, tmp_path):
    paths = [write_noise(tmp_path / f"in/{n}.png", n) for n in range(4)]
    write_noise(tmp_path / "drive/far.png", 7)
    (tmp_path / "in/link").symlink_to(tmp_path / "drive")
    other = write_noise(tmp_path / "other/in/9.png", 9)
    anywhere.add(tmp_path / "in")
    anywhere.add(other.parent)
    anywhere.upsert("in/mine", noise(8))
    for path in (paths[0], other):
        path.unlink()
    paths[1].write_bytes(b"broken, but there")
    (tmp_path / "drive").rename(tmp_path / "unplugged")
    assert anywhere.add(tmp_path / "in")["removed"] == 0
    assert anywhere.add(tmp_path / "in", prune=True)["removed"] == 1
    with pytest.raises(NotFoundError):
        anywhere.original("in/0.png")

    (tmp_path / "in").rename(tmp_path / "away")
    write_noise(tmp_path / "in/stray.png", 5)
    with pytest.raises(LookalikeError, match="mounted"):
        anywhere.add(tmp_path / "in", prune=True)
    assert len(anywhere) == 6

import pytest

from embed.errors import LookalikeError
from index.collection import Collection
from tests.toy_model import noise, noise_embedding, write_noise, write_toy_model


@pytest.fixture
def collection(empty, tmp_path):
    for seed in range(150):
        write_noise(tmp_path / f"in/{seed}.png", seed)
    empty.add(tmp_path / "in")
    write_toy_model("newer", seed=1, prototypes=False)
    return empty


def assert_in_space(collection, model_seed, images):
    query = noise_embedding(999, model_seed)
    found = {r["id"]: r["score"] for r in collection.search(noise(999), k=1000)["results"]}
    wanted = {key: noise_embedding(seed, model_seed) @ query for key, seed in images.items()}
    assert found == pytest.approx(wanted, abs=1e-5)
    assert sum(cluster["size"] for cluster in collection.clusters()["clusters"]) == len(images)


def test_it_resumes_keeps_writes_made_meanwhile_and_rolls_back(collection):
    images = {f"in/{seed}.png": seed for seed in range(150)}
    assert collection.migrate(seconds=0) == {"model": "newer", "switched": False}
    reached = collection.info()["collection"]["migration"]["reached"]
    assert_in_space(collection, 0, images)
    progress = []

    with Collection() as other:

        def meddle(done, total):
            if not progress:
                other.upsert("in/0.png", noise(500))
                other.upsert("late", noise(501))
                other.delete(["in/1.png", "in/99.png"])
            progress.append(done)

        assert collection.migrate(update=meddle)["switched"]
        assert progress[0] > reached > 0
        images |= {"in/0.png": 500, "late": 501, "after": 502}
        del images["in/1.png"], images["in/99.png"]
        other.upsert("after", noise(502))
        assert_in_space(other, 1, images)
        assert other.info()["collection"]["migration"] is None

        assert collection.migrate(rollback=True) == {"model": "toy", "switched": True}
        assert_in_space(other, 0, images)


def test_it_does_not_switch_while_an_original_is_missing(collection, tmp_path):
    (tmp_path / "in/7.png").unlink()
    with pytest.raises(LookalikeError, match=r"1 of the originals.*7\.png"):
        collection.migrate()
    assert collection.model.name == "toy"
    write_noise(tmp_path / "in/7.png", 7)
    progress = []
    collection.migrate(update=lambda *counts: progress.append(counts))
    assert progress == [(150, 150)]
    assert_in_space(collection, 1, {f"in/{seed}.png": seed for seed in range(150)})


def test_a_write_that_a_switch_overtakes_is_embedded_again(collection, tmp_path):
    for seed in range(150, 500):
        write_noise(tmp_path / f"in/{seed}.png", seed)
    with Collection() as other:
        collection.add(tmp_path / "in", update=lambda *_: other.migrate("newer"))
    assert_in_space(collection, 1, {f"in/{seed}.png": seed for seed in range(500)})


def test_there_is_no_rollback_before_a_migration(collection):
    with pytest.raises(LookalikeError, match="never had another"):
        collection.migrate(rollback=True)

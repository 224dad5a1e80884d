import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from embed.errors import LookalikeError
from index.analysis import layout
from index.collection import Collection
from tests.index.analysis.test_labels import fill, photos
from tests.toy_model import write_noise


def places(collection):
    return {point["id"]: (point["x"], point["y"]) for point in collection.map()["points"]}


def test_the_map_keeps_kinds_together_and_images_in_their_places(empty, monkeypatch):
    monkeypatch.setattr(layout, "_LANDMARKS", 60)
    assert empty.map() == {"points": []}
    fill(empty, np.arange(90) % 3, labelled=1)
    before = places(empty)
    empty.upsert_many([*map(str, range(90, 150))], photos(np.arange(60) % 3, seed=2))
    with Collection() as reopened:
        after = places(reopened)
    np.testing.assert_allclose([after[i] for i in before], [*before.values()], atol=1e-3)
    kinds = [int(image_id) % 3 for image_id in after]
    assert KNeighborsClassifier().fit([*after.values()], kinds).predict(None).tolist() == kinds
    assert [p["value"] for p in empty.map("a.kind", {"id": {"$in": ["0", "1"]}})["points"]] == [
        "=é",
        None,
    ]


def test_the_map_picks_and_filters_follow_a_renamed_folder(empty, tmp_path):
    for seed in range(6):
        write_noise(tmp_path / f"old/{seed}.png", seed)
    for name in ("old", "new"):
        empty.add((tmp_path / "old").rename(tmp_path / name))
        ids = {f"{name}/{seed}.png" for seed in range(6)}
        assert {*places(empty)} == {image["id"] for image in empty.pick()["images"]} == ids
        found = empty.search(id=min(ids), filter={"id": "new/1.png"})["results"]
        assert len(found) == (name == "new")


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_map_of_very_few(empty, count):
    fill(empty, np.arange(count))
    assert len({*places(empty).values()}) == count


def test_fields_list_their_most_frequent_values_first(anywhere):
    metadata = [{"a": 1, "b": {"c": ["x", "x", True]}}, {"a": "1"}, {"a": "1"}]
    anywhere.upsert_many([*"xyz"], photos([0, 1, 2]), metadata)
    assert anywhere.fields()["fields"] == [
        {"name": "a", "images": 3, "distinct": 2, "values": ["1", 1]},
        {"name": "b.c", "images": 1, "distinct": 2, "values": ["x", True]},
    ]


def test_a_box_crops_the_query(anywhere):
    fill(anywhere, np.arange(5))
    scene = np.hstack(photos(np.arange(5))).repeat(20, 0).repeat(20, 1)
    anywhere.upsert("scene", scene)
    for n, query in enumerate([{"image": scene}, {"id": "scene"}] * 2):
        [best] = anywhere.search(**query, box=[160 * n, 0, 160 * n + 160, 160], k=1)["results"]
        [cropped] = anywhere.search(scene[:, 160 * n : 160 * n + 160], k=1)["results"]
        assert (best["id"], best["score"]) == (str(n), pytest.approx(cropped["score"], abs=0.05))
    for box in ([0, 0, 801, 9], [5, 5, 5, 9], [1, 2, 3], [0, 0, 9, float("nan")]):
        with pytest.raises(LookalikeError, match="a box"):
            anywhere.search(scene, box=box)

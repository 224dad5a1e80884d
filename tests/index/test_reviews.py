"""Duplicates, outliers and export."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from pyarrow import parquet

from embed.decode import Preprocessing, Upload, decode
from index import outliers
from index.collection import Collection
from index.duplicates import find_groups
from index.sketch import DTYPE, sketch
from tests.toy_model import noise, noise_embedding


def clouds(seed):
    coarse = np.random.default_rng(seed).integers(60, 200, size=(12, 12, 1), dtype=np.uint8)
    return Image.fromarray(coarse.repeat(3, 2)).resize((96, 96), Image.Resampling.BICUBIC)


def saved(image, side=96, quality=95):
    image.resize((side, side)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return Upload("image", file)


def groups_of(uploads):
    blobs = sketch(np.stack([decode(upload, Preprocessing(64)).pixels for upload in uploads]))
    sketches = np.frombuffer(b"".join(blobs), DTYPE).reshape(len(blobs), -1)
    return [group.tolist() for group in find_groups(sketches)]


def test_copies_are_grouped_and_nothing_else():
    images = [saved(clouds(seed)) for seed in range(300)]
    images += [saved(clouds(0), 80 + n, 90) for n in range(20)]
    images += [saved(clouds(seed), side, 50) for seed, side in [(1, 48), (2, 200)]]
    images += [saved(Image.new("RGB", (9, 9), colour)) for colour in ("red", "red", "#f00000")]
    images += [saved(clouds(3).point([*range(256), *[0] * 512]))]  # its shapes, in another colour
    assert groups_of(images) == [[0, *range(300, 320)], [1, 320], [2, 321], [322, 323]]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_few_different_images_are_no_copies(count):
    assert groups_of([saved(clouds(seed)) for seed in range(count)]) == []


def test_duplicates_follow_changes_and_span_collections(empty):
    for image_id, seed in [("a", 0), ("b", 0), ("c", 1)]:
        empty.upsert(image_id, noise(seed))
    assert empty.duplicates() == {"total": 1, "groups": [{"ids": ["a", "b"]}]}
    with Collection.create("test") as test:
        assert empty.duplicates("test")["total"] == 0
        test.upsert("leak", noise(1))
    assert empty.duplicates("test")["groups"] == [{"ids": ["c"], "others": ["leak"]}]
    empty.delete(["a"])
    assert empty.duplicates()["total"] == 0


@pytest.mark.parametrize("sample", [30, 1000])
def test_outliers_are_furthest_from_their_neighbours(empty, sample, monkeypatch):
    monkeypatch.setattr(outliers, "_SAMPLE", sample)
    assert empty.outliers() == {"total": 0, "outliers": []}
    for seed in range(60):
        empty.upsert(str(seed), noise(seed))
    embeddings = np.stack([noise_embedding(seed) for seed in range(60)])
    closeness = np.sort(embeddings @ embeddings.T)[:, -6:-1].mean(axis=1)
    found = empty.outliers(limit=5, offset=1)["outliers"]
    assert [int(each["id"]) for each in found] == closeness.argsort()[1:6].tolist()
    assert [each["score"] for each in found] == pytest.approx(np.sort(closeness)[1:6], abs=1e-5)


def test_export_is_read_by_numpy_and_arrow(empty, tmp_path):
    assert empty.export(tmp_path / "none.npz") == 0
    for seed in range(4):
        empty.upsert(f"é{seed}", noise(seed), {"n": seed})
    empty.delete(["é1"])
    ids, expected = ["é0", "é2", "é3"], [noise_embedding(seed) for seed in (0, 2, 3)]
    assert empty.export(tmp_path / "a.npz") == empty.export(tmp_path / "a.parquet") == 3
    with np.load(tmp_path / "a.npz") as arrays:
        assert arrays["ids"].tolist() == ids
        np.testing.assert_allclose(arrays["embeddings"], expected, atol=1e-5)
    table = parquet.read_table(tmp_path / "a.parquet").to_pydict()
    assert (table["id"], json.loads(table["metadata"][1])) == (ids, {"n": 2})
    np.testing.assert_allclose(table["embedding"], expected, atol=1e-5)

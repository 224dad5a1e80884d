"""Outliers and export."""

import json

import numpy as np
import pytest
from pyarrow import parquet

from index import outliers
from tests.toy_model import noise, noise_embedding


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

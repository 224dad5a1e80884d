import numpy as np
import pytest

from index.analysis import outliers
from tests.toy_model import noise, noise_embedding


@pytest.mark.parametrize(("sample", "shortlist"), [(30, 25), (1000, 6)])
def test_outliers_are_furthest_from_their_neighbours(empty, sample, shortlist, monkeypatch):
    monkeypatch.setattr(outliers, "_SHORTLIST", shortlist)  # of 60
    monkeypatch.setattr(outliers, "_SAMPLE", sample)
    assert empty.outliers() == {"total": 0, "outliers": []}
    for seed in range(60):
        empty.upsert(str(seed), noise(seed))
    embeddings = np.stack([noise_embedding(seed) for seed in range(60)])
    closeness = np.sort(embeddings @ embeddings.T)[:, -6:-1].mean(axis=1)
    found = empty.outliers(limit=5, offset=1)["outliers"]
    assert [int(each["id"]) for each in found] == closeness.argsort()[1:6].tolist()
    assert [each["score"] for each in found] == pytest.approx(np.sort(closeness)[1:6], abs=1e-5)

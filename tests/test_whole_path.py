"""From a folder to a running service, with nothing but the users' commands."""

import json

import numpy as np
import pytest

from tests.commands import TINY, serving, succeed


@pytest.mark.parametrize("method", ["swav", "byol"])
def test_train_index_serve(method, patterns, home, tmp_path):
    succeed("train.run", patterns, "--method", method, *TINY, "--epochs", 4)
    succeed("index", "add", patterns)
    succeed("index", "embed", patterns, "--out", tmp_path / "all.npz")
    with np.load(tmp_path / "all.npz") as arrays:
        ids, embeddings = arrays["ids"], arrays["embeddings"]
    paths = [patterns.parent / name for name in ids]
    query = {"image": paths[20].read_bytes()}

    with serving(home) as client:
        for rows in ([20], [3, 20, 50], range(72)):
            files = [("images", paths[row].read_bytes()) for row in rows]
            served = client.post("/embed", files=files).json()["embeddings"]
            np.testing.assert_allclose(served, embeddings[rows], atol=1e-5)
        np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)

        found = client.post("/search", files=query, data={"k": 5}).json()
        exact = np.argsort(-embeddings @ embeddings[20])[:5]
        assert [result["id"] for result in found["results"]] == ids[exact].tolist()
        assert found == json.loads(succeed("index", "search", paths[20], "-k", 5, "--json"))

        clusters = client.get("/clusters").json()
        assert clusters == json.loads(succeed("index", "clusters", "--json"))
        assert sum(cluster["size"] for cluster in clusters["clusters"]) == 72
        best = client.post("/assign", files=query).json()["clusters"][0]["id"]
        members = client.get("/cluster", params={"id": best}).json()["members"]
        assert ids[20] in [member["id"] for member in members]

        info = client.get("/info").json()
        assert info == json.loads(succeed("index", "info", "--json"))
        assert info["model"]["method"] == method
        assert (info["model"]["prototypes"] > 0) == (method == "swav")

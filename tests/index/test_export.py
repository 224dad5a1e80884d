import json

import numpy as np
from pyarrow import parquet

from index.export import Part, write_export
from tests.toy_model import noise, noise_embedding


def test_a_file_has_the_width_of_its_embeddings_even_if_the_model_has_just_changed(tmp_path):
    embeddings = np.arange(6, dtype=np.float32).reshape(2, 3)
    for name in ("out.npz", "out.parquet"):
        assert write_export(tmp_path / name, [Part(["a", "b"], embeddings)], dim=2) == 2
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays["embeddings"].tolist() == embeddings.tolist()
    column = parquet.read_table(tmp_path / "out.parquet")["embedding"]
    assert column.to_pylist() == embeddings.tolist()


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

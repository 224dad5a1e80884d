import numpy as np
from pyarrow import parquet

from index.export import Part, write_export


def test_a_file_has_the_width_of_its_embeddings_even_if_the_model_has_just_changed(tmp_path):
    embeddings = np.arange(6, dtype=np.float32).reshape(2, 3)
    for name in ("out.npz", "out.parquet"):
        assert write_export(tmp_path / name, [Part(["a", "b"], embeddings)], dim=2) == 2
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays["embeddings"].tolist() == embeddings.tolist()
    column = parquet.read_table(tmp_path / "out.parquet")["embedding"]
    assert column.to_pylist() == embeddings.tolist()

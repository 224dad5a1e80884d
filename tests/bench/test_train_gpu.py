import json

from tests.commands import succeed


def test_the_tiny_mode_runs_without_the_serving_libraries(tmp_path):
    for absent in ("faiss", "bentoml", "onnx", "onnxruntime", "tensorboard", "pillow_heif"):
        (tmp_path / f"{absent}.py").write_text("raise ImportError")
    rows = json.loads(succeed("bench", "gpu", "--tiny", "--json", PYTHONPATH=str(tmp_path)))
    assert [row["name"][:4] for row in rows] == [*["swav"] * 3, *["byol"] * 3] + 2 * [
        "swav"
    ] + 2 * ["byol"]
    assert all(row["ratio"] >= row["target"] for row in rows[:6])
    assert all(row["ours"] > 0 and row["peer"] > 0 for row in rows)

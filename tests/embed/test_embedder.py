import json

import numpy as np
import pytest

from embed.embedder import Embedder
from embed.errors import LookalikeError
from embed.model import load_model
from embed.system.atomic import atomically
from tests.toy_model import expected_embedding, expected_scores, write_noise, write_toy_model


def test_embeddings_follow_the_equation_in_any_batch(tmp_path):
    embedder = Embedder(write_toy_model())
    paths = [write_noise(tmp_path / f"{seed}.png", seed) for seed in range(21)]
    together = embedder.embed(paths)
    np.testing.assert_allclose(together.embeddings, [*map(expected_embedding, paths)], atol=1e-5)
    np.testing.assert_allclose(together.scores, [*map(expected_scores, paths)], atol=1e-5)
    streamed = np.concatenate([batch.outputs.embeddings for batch in embedder.stream(paths)])
    np.testing.assert_allclose(streamed, together.embeddings, atol=1e-6)
    np.testing.assert_allclose(embedder.embed(paths[-1:]).embeddings, streamed[-1:], atol=1e-6)


def test_models_are_found_by_name_or_age():
    with pytest.raises(LookalikeError, match="lookalike-train"):
        load_model()
    older, newer = write_toy_model("b"), write_toy_model("a")
    assert (load_model("b"), load_model()) == (older, newer)
    with pytest.raises(LookalikeError, match="models: a, b"):
        load_model("c")
    with pytest.raises(LookalikeError, match="cannot name a model"):
        load_model("../b")


def test_a_damaged_or_newer_model_is_refused(home):
    model = write_toy_model()
    model.file("fp32").write_bytes(b"junk")
    with pytest.raises(LookalikeError, match=r"cannot load .*fp32\.onnx"):
        Embedder(model)
    manifest = home / "models/toy/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(LookalikeError, match="upgrade"):
        load_model("toy")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    target = tmp_path / "file"
    target.write_text("old")

    def fail_halfway():
        with atomically(target) as draft:
            draft.write_text("ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_halfway()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]

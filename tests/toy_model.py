"""A model that is one matrix product, so that NumPy can say what it must return."""

import io
from datetime import UTC, datetime
from functools import cache

import numpy as np
import onnx
from PIL import Image

from embed.decode import Preprocessing, Upload
from embed.model import Model
from embed.system.home import folder_of

SIZE, DIM = 8, 12


@cache
def _matrices(seed):
    rng = np.random.default_rng(seed)
    prototypes = rng.normal(size=(DIM, 7))
    return rng.normal(size=(SIZE * SIZE * 3, DIM)), prototypes / np.linalg.norm(prototypes, axis=0)


def write_toy_model(name="toy", seed=0, prototypes=True):
    graph = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        toy (uint8[N, {SIZE}, {SIZE}, 3] pixels)
        => (float[N, {DIM}] embeddings {", float[N, 7] scores" if prototypes else ""}) {{
            grey = Constant <value_float = 128.0> ()
            numbers = Cast <to = 1> (pixels)
            centred = Sub (numbers, grey)
            flat = Flatten (centred)
            features = MatMul (flat, weights)
            embeddings = LpNormalization (features)
            scores = MatMul (embeddings, prototypes)
        }}""")
    for label, matrix in zip(("weights", "prototypes"), _matrices(seed), strict=True):
        graph.graph.initializer.append(onnx.numpy_helper.from_array(matrix.astype("f4"), label))
    model = Model(
        name=name,
        created=datetime.now(UTC).isoformat(),
        fingerprint=f"toy-{seed}-{prototypes}",
        dim=DIM,
        prototypes=7 if prototypes else 0,
        preprocessing=Preprocessing(SIZE),
        precisions=["fp32"],
        checks={},
        provenance={"method": "swav" if prototypes else "byol", "backbone": "toy"},
    )
    folder_of("model", name).mkdir(parents=True)
    onnx.save(graph, model.file("fp32"))
    model.write_manifest(folder_of("model", name))
    return model


def write_noise(path, seed):
    """An image of the model's own size, which therefore reaches it unchanged."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(_noise(seed)).save(path, "PNG")
    return path


def expected_embedding(path, seed=0):
    with Image.open(path) as image:
        features = (np.asarray(image).ravel() - 128.0) @ _matrices(seed)[0]
    return features / np.linalg.norm(features)


def expected_scores(path, seed=0):
    return expected_embedding(path, seed) @ _matrices(seed)[1]


def noise(seed):
    """The same image as `write_noise` makes, as an upload."""
    Image.fromarray(_noise(seed)).save(file := io.BytesIO(), "PNG")
    return Upload(f"{seed}.png", file)


def noise_embedding(seed, model_seed=0):
    return expected_embedding(noise(seed).file, model_seed)


def _noise(seed):
    return np.random.default_rng(seed).integers(256, size=(SIZE, SIZE, 3), dtype=np.uint8)

"""What the served file costs in quality: int8 on a CPU and fp16 on a GPU, against fp32."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.harness.commands import DINOV2, RESNET, stock
from bench.harness.rows import Row, faster
from embed.embedder import Embedder
from embed.evaluation.labels import find_labelled
from embed.evaluation.metrics import Labelled, retrieval
from embed.model import load_model

_MAX_POINTS_LOST, _MIN_MEAN_COSINE = 0.5, 0.99


def measure(folder: Path, names: list[str] | None) -> Iterator[Row]:
    classes = find_labelled(folder / "eval")
    paths, labels = list(classes), np.unique([*classes.values()], return_inverse=True)[1]
    stock_models = (stock(backbone, calibrate=folder / "pool") for backbone in (RESNET, DINOV2))
    for model in map(load_model, names) if names else stock_models:
        served, plain = Embedder(model), Embedder(replace(model, precisions=["fp32"]))
        rounded, exact = (embedder.embed(paths).embeddings for embedder in (served, plain))
        ours, peer = (retrieval(Labelled(vectors, labels))[0] for vectors in (rounded, exact))
        cosine = float(np.sum(rounded * exact, axis=1).mean())
        title = f"{folder.name}: {served}"
        yield faster(f"{title}, P@10 against fp32", ours, peer, 1 - _MAX_POINTS_LOST / peer)
        yield faster(f"{title}, mean cosine with fp32", cosine, 1, _MIN_MEAN_COSINE)

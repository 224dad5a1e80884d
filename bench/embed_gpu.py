"""Embedding on a GPU: fp16 in fixed batches, against plain fp32. It needs no network or data."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import timm

from bench.data.photos import write_photos
from bench.harness.commands import DINOV2, RESNET
from bench.harness.rows import Row, faster
from embed.decode import Pixels, Preprocessing, decode_all
from embed.embedder import Embedder
from embed.model import Model
from embed.outputs import Outputs
from embed.runtime.cuda import CUDA, FP16_SCORE_ERROR, MIN_FP16_COSINE, NoCudaError
from embed.runtime.fixed_batches import SIZES, FixedBatches
from embed.runtime.session import CPU, Session
from embed.system.console import say
from train.exporting.graph import Graph
from train.exporting.package import package
from train.exporting.sources import Source
from train.models.encoder import Encoder

Run = Callable[[Pixels], Outputs]


def measure(tiny: bool) -> Iterator[Row]:
    backbones, size = (["test_resnet"], 32) if tiny else ([RESNET, DINOV2], 224)
    with TemporaryDirectory() as scratch, patch.dict(os.environ, LOOKALIKE_HOME=scratch):
        paths = write_photos(Path(scratch, "photos"), SIZES[-1], side=size)
        for backbone in backbones:
            model = _untrained(backbone, size)
            pixels = np.stack([image.pixels for _, image in decode_all(paths, model.preprocessing)])
            try:
                title, ours = _served(model, tiny)
            except NoCudaError as error:
                say(f"embedding is not checked: {error}")
                return
            plain = Session(model.file("fp32"), providers=[CPU if tiny else (CUDA[0], {})])
            rows = *_checks(model, ours, pixels), *_speed(ours, plain, pixels, 4 if tiny else 100)
            yield from (row._replace(name=f"{title}: {row.name}") for row in rows)


def _untrained(backbone: str, size: int) -> Model:
    options: Any = {"img_size": size} if backbone == DINOV2 else {}
    encoder = Encoder(timm.create_model(backbone, num_classes=0, **options), size)
    return package(Source(Graph(encoder), [], Preprocessing(size), {}), backbone)


def _served(model: Model, tiny: bool) -> tuple[str, Run]:
    if tiny:
        return f"model {model.name} (fp16) on cpu", FixedBatches(Session(model.file("fp16")))
    embedder = Embedder(model, "cuda")
    embedder.warm_up()
    return str(embedder), embedder.run


def _checks(model: Model, ours: Run, pixels: Pixels) -> Iterator[Row]:
    together = ours(pixels)
    exact = together.min_cosine(Session(model.file("fp32"))(pixels), FP16_SCORE_ERROR)
    yield faster("least cosine with the CPU", exact, 1, MIN_FP16_COSINE)
    # These parts use every size, mostly with padding.
    parts = np.split(pixels, [1, 3, 8, 25])
    alone = Outputs.joined(map(ours, parts)).min_cosine(together, FP16_SCORE_ERROR)
    yield faster("least cosine across batch sizes", alone, 1, 0.9999)


def _speed(ours: Run, plain: Run, pixels: Pixels, count: int) -> Iterator[Row]:
    """Callers bring batches of any size, and each new one costs a plain session a search."""
    ragged = np.random.default_rng(0).integers(1, len(pixels), count, endpoint=True).tolist()

    def rate(run: Run, sizes: list[int]) -> float:
        run(pixels[: sizes[0]])
        started = time.perf_counter()
        for size in sizes:
            run(pixels[:size])
        return sum(sizes) / (time.perf_counter() - started)

    for name, sizes, target in [
        ("one at a time", [1] * count, 1),
        ("in full batches", [len(pixels)] * count, 2),
        ("in batches of any size", ragged, 2),
    ]:
        rates = rate(ours, sizes), rate(plain, sizes)
        yield faster(f"images/s {name}, against plain fp32", *rates, target)

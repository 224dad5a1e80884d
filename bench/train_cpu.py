"""One epoch from the files on, so that our cache is paid for in full and used only once."""

import os
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.data.photos import write_photos
from bench.harness.rows import Row, faster
from embed.decode import Preprocessing
from embed.errors import LookalikeError
from embed.images.files import find_images
from embed.system.parallel import CORES
from train.config.compose import compose
from train.data.batches import Batches
from train.data.cache import ImageCache, write_cache
from train.distributed.context import init_distributed
from train.engine.budget import Budget
from train.engine.learner import Learner
from train.engine.loop import train
from train.engine.run_folder import Run
from train.models.encoder import build_encoder
from train.settings import Settings

_BATCH, _SIZE = 64, 64


def measure(images: Path | None, steps: int) -> Iterator[Row]:
    if find_spec("lightly") is None:
        raise LookalikeError('the peer is not installed: pip install ".[bench]"')
    with TemporaryDirectory() as scratch:
        generated = write_photos(Path(scratch), 50_000, _SIZE)
        paths = find_images(images) if images else generated
        if len(paths) < steps * _BATCH:
            raise LookalikeError(f"{steps} steps need {steps * _BATCH} images")
        paths = paths[: steps * _BATCH]

        common: dict[str, Any] = {"recipe": "paper", "size": _SIZE, "epochs": 1}
        swav = compose(backbone="resnet18", batch_size=_BATCH, queue_length=0, **common)
        swav = replace(swav, views=(swav.views[0], replace(swav.views[1], scale=0.5)))
        byol = compose(backbone="resnet18", batch_size=_BATCH, method="byol", **common)
        for name, settings, target in [("SwAV 2x64 + 6x32", swav, 2), ("BYOL 2x64", byol, 1.6)]:
            ours = _alone(_images_per_second, paths, settings)
            peer = max(_alone(_lightly, paths, settings, workers) for workers in (0, CORES))
            yield faster(f"{name} px, images/s, against lightly", ours, peer, target)

        light = compose(backbone="test_resnet", method="byol", hidden_dim=64, **common)
        few, many = (_alone(_peak_megabytes, generated[:n], light) for n in (5_000, 50_000))
        yield Row("peak MB on 50,000 images, against ours on 5,000", many, few, few / many, 0.9)


def _alone(function: Callable[..., float], *arguments: Any) -> float:
    """In a new process: our allocator settings must not help the peer, nor its memory count."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _images_per_second(paths: Sequence[Path], settings: Settings) -> float:
    import torch.utils.tensorboard  # noqa: F401  (imports are outside the peer's time too)

    with init_distributed("cpu") as distributed, TemporaryDirectory() as home:
        learner = Learner(build_encoder(settings), settings, distributed)
        os.environ["LOOKALIKE_HOME"] = home
        run = Run("bench", paths[0].parent, settings, settings, None)
        run.write()
        started = time.perf_counter()
        write_cache(run.cache, paths, Preprocessing(_SIZE))
        batches = Batches(ImageCache(run.cache), settings, distributed)
        train(run, learner, batches, distributed, Budget(None, time.monotonic()))
        return len(paths) / (time.perf_counter() - started)


def _lightly(paths: Sequence[Path], settings: Settings, workers: int) -> float:
    from bench.peers.lightly import images_per_second

    return images_per_second(paths, settings, workers)


def _peak_megabytes(paths: Sequence[Path], settings: Settings) -> float:
    _images_per_second(paths, settings)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

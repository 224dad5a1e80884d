"""A whole run, from a folder of images to an exported model."""

from contextlib import ExitStack
from pathlib import Path

import torch

from embed.console import say
from embed.decode import Preprocessing, survey
from embed.errors import LookalikeError
from embed.files import find_images, folder_name
from embed.home import folder_of, unused_name
from embed.model import Model, load_model
from train.batches import Batches
from train.budget import Budget
from train.cache import ImageCache, check_enough, write_cache
from train.choices import check_divides, with_sizes, with_the_rest
from train.encoder import build_encoder
from train.learner import Learner
from train.loop import train
from train.package import export_seconds, package
from train.runs import Run, claim, discard_false_starts, find_unfinished
from train.settings import Settings
from train.sources import from_run
from train.world import World, join_world

_DECODING_SHARE = 0.25  # of a time budget


def pretrain(images: Path, asked: Settings, name: str | None, budget: Budget) -> Model | None:
    """Start the run, or resume it. Under torchrun, the first process alone exports a model."""
    with ExitStack() as claims:
        with join_world(asked.device) as world:
            run = None
            if world.leads:
                discard_false_starts()
                run = find_unfinished(images.resolve(), asked, name)
                name = run.name if run else _new_name(images, name)
                claims.enter_context(claim(name))
                run = run or _begin(name, images, asked, world, budget)
            run = world.from_leader(run)
            assert run is not None
            _train(run, world, budget)
        if not world.leads:
            return None
        # A kill can fall between the export and the mark that the run has finished.
        exported = folder_of("model", run.name).exists()
        model = load_model(run.name) if exported else package(from_run(run), run.name)
        run.finish()
        return model


def _new_name(images: Path, name: str | None) -> str:
    if name and folder_of("model", name).exists():
        raise LookalikeError(f"there is a model {name!r} already: choose another --name")
    return name or unused_name(folder_name(images), "run", "model")


def _begin(name: str, images: Path, asked: Settings, world: World, budget: Budget) -> Run:
    """Everything that can be wrong with the input shows here, before the run is recorded."""
    paths = find_images(images)
    check_enough(len(paths))
    found = survey(paths)
    settings = with_sizes(asked, found.side)
    encoder = build_encoder(settings)

    assert settings.cache_size is not None
    cache = folder_of("run", name) / "cache"
    preprocessing = Preprocessing(settings.cache_size, found.levels)
    write_cache(cache, paths, preprocessing, budget.moment(_DECODING_SHARE))
    settings = with_the_rest(settings, encoder, len(ImageCache(cache)), world)
    run = Run(name, images.resolve(), asked, settings, found.levels)
    run.write()
    return run


def _train(run: Run, world: World, budget: Budget) -> None:
    settings, cache = run.settings, ImageCache(run.cache)
    check_divides(settings.batch_size, world)
    torch.manual_seed(settings.seed)
    encoder = build_encoder(settings, load_weights=not run.checkpoint.exists())
    if settings.minutes:
        budget.reserve(export_seconds(encoder))
    if world.leads:
        processes = f" with {world.size} processes" if world.size > 1 else ""
        say(
            f"run {run.name}: {settings.method}, {settings.backbone} at {settings.size} px, "
            f"{len(cache):,} images, on {world.device.type}{processes}"
        )
    learner, batches = Learner(encoder, settings, world), Batches(cache, settings, world)
    try:
        train(run, learner, batches, world, budget)
    except torch.OutOfMemoryError as error:
        raise LookalikeError(
            "the GPU's memory is full: try --checkpoint-activations or a smaller --batch-size"
        ) from error

"""A whole run, from a folder of images to an exported model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from embed.console import say
from embed.errors import LookalikeError
from embed.files import folder_name
from embed.home import folder_of, unused_name
from embed.model import Model
from train.batches import Batches, FeatureBatches
from train.begin import begin
from train.budget import Budget
from train.cache import ImageCache
from train.choices import check_divides
from train.encoder import build_encoder
from train.finish import finish, finish_seconds
from train.health import CollapsedError, DivergedError
from train.learner import Learner
from train.loop import train
from train.package import export_seconds, package
from train.report import write_report
from train.runs import Run, claim, discard_leftovers, find_unfinished, new_name, save_tensors
from train.settings import Settings
from train.sources import from_run
from train.start import Start
from train.world import World, join_world


def pretrain(images: Path, asked: Settings, name: str | None, budget: Budget) -> Model | None:
    """Start the run, or resume it. Under torchrun, the first process alone exports a model."""
    with ExitStack() as claims:
        with join_world(asked.device) as world:
            run = None
            if world.leads:
                discard_leftovers()
                run = find_unfinished(images.resolve(), asked, name)
                name = run.name if run else new_name(name or folder_name(images), bool(name))
                claims.enter_context(claim(name))
                run = run or begin(name, images, asked, world, budget)
            run = world.from_leader(run)
            assert run is not None
            if world.leads:
                claims.enter_context(_marking_failure(run))
            _train(run, world, budget)
        if not world.leads:
            return None
        model = _conclude(run, world)
        run.finish()
        budget.report_overrun()
        say(f"report: {run.report}")
        return model


@contextmanager
def _marking_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except (CollapsedError, DivergedError):
        run.fail()
        raise


def _train(run: Run, world: World, budget: Budget) -> None:
    settings, cache, start = run.settings, ImageCache(run.cache), Start.load(run.cache)
    check_divides(settings.batch_size, world)
    torch.manual_seed(settings.seed)
    encoder = build_encoder(settings, load_weights=False)
    encoder.load_state_dict(start.weights)
    if settings.minutes:
        budget.reserve(finish_seconds(settings, start) + export_seconds(encoder))
    if world.leads:
        processes = f" with {world.size} processes" if world.size > 1 else ""
        say(
            f"run {run.name}: {settings.method}, {settings.backbone} at {settings.size} px, "
            f"{len(cache):,} images, on {world.device.type}{processes}"
        )
    batches = (
        Batches(cache, settings, world, start.neighbours)
        if settings.adaptation
        else FeatureBatches(*start.features, settings, world, start.neighbours)
    )
    try:
        train(run, Learner(encoder, settings, world), batches, world, budget)
    except torch.OutOfMemoryError as error:
        raise LookalikeError(
            "the GPU's memory is full: try --checkpoint-activations or a smaller --batch-size"
        ) from error


def _conclude(run: Run, world: World) -> Model:
    result = finish(run, world)
    for checkpoint, score in result.scores.items():
        best = "  ← kept" if score == max(result.scores.values()) else ""
        say(f"P@10 {score:5.1f}  {checkpoint}{best}")
    save_tensors(run.result, vars(result))
    write_report(run, result)
    name = run.name
    if folder_of("model", name).exists():  # which may be of any earlier step, or of another run
        name = unused_name(name, "run", "model")
        say(f"there is a model {run.name!r} already, so this one is named {name!r}")
    return package(from_run(run), name)

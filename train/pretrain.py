"""A whole run, from a folder of images to an exported model."""

from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch

from embed.errors import LookalikeError
from embed.images.files import folder_name
from embed.model import Model
from embed.system.console import say
from embed.system.home import folder_of, unused_name
from train.adapt.baseline import Baseline
from train.adapt.prepare import prepare_run
from train.adapt.selection import select_result, selection_seconds
from train.config.choices import check_divides
from train.data.batches import Batches, FeatureBatches, TokenBatches, batches_for
from train.data.cache import ImageCache
from train.distributed.context import Distributed, init_distributed
from train.distributed.devices import can_compile
from train.engine.budget import Budget
from train.engine.diagnostics import CollapsedError, DivergedError
from train.engine.learner import Learner
from train.engine.loop import train
from train.engine.run_folder import (
    Run,
    claim,
    discard_leftovers,
    find_unfinished,
    new_name,
    save_tensors,
)
from train.exporting.package import export_seconds, package
from train.exporting.sources import from_run
from train.models.encoder import build_encoder
from train.optim.schedules import Clock
from train.report import write_report
from train.settings import Settings

_HEAD_STEPS, _HEAD_EPOCHS = 200, 15


def pretrain(images: Path, asked: Settings, name: str | None, budget: Budget) -> Model | None:
    """Start the run, or resume it. Under torchrun, the first process alone exports a model."""
    run = None
    with ExitStack() as claims:
        try:
            with init_distributed(asked.device) as distributed:
                if distributed.is_main:
                    discard_leftovers()
                    run = find_unfinished(images.resolve(), asked, name)
                    name = run.name if run else new_name(name or folder_name(images), bool(name))
                    claims.enter_context(claim(name))
                    run = run or prepare_run(name, images, asked, distributed, budget)
                _train(distributed.broadcast(run), distributed, budget)
            if run is None:  # not the main process
                return None
            model = _export(run, distributed)
        except (CollapsedError, DivergedError):
            if run:
                run.fail()
            raise
        run.finish()
        budget.report_overrun()
        say(f"report: {run.report}")
        return model


def _train(run: Run, distributed: Distributed, budget: Budget) -> None:
    settings, cache, baseline = run.settings, ImageCache(run.cache), Baseline.load(run.cache)
    check_divides(settings.batch_size, distributed)
    if settings.compile and not can_compile(distributed.device):
        settings = replace(settings, compile=False)
    torch.manual_seed(settings.seed)
    encoder = build_encoder(settings, load_weights=False)
    encoder.load_state_dict(baseline.weights)
    encoder.whiten_with(baseline.whitening)
    if settings.minutes:
        budget.reserve(selection_seconds(settings, baseline) + export_seconds(encoder))
    images = len(baseline.neighbours) if settings.kept_patches else len(cache)
    processes = f" with {distributed.size} processes" if distributed.size > 1 else ""
    distributed.say(
        f"run {run.name}: {settings.method}, {settings.backbone} at {settings.size} px, "
        f"{images:,} images, on {distributed.device.type}{processes}"
    )
    features = FeatureBatches(*baseline.features, settings, distributed, baseline.neighbours)
    batches: Batches | TokenBatches | FeatureBatches = features
    if settings.adaptation:
        batches = batches_for(run.cache, encoder, settings, distributed, baseline.neighbours)
    try:
        learner = Learner(encoder, settings, distributed)
        if baseline.whitening and settings.adaptation and not run.checkpoint.exists():
            _warm_up_heads(learner, features, distributed)
        train(run, learner, batches, distributed, budget)
    except torch.OutOfMemoryError as error:
        raise LookalikeError(
            "the GPU's memory is full: try a small --micro-batch-size, or --checkpoint-activations"
        ) from error


def _warm_up_heads(learner: Learner, features: FeatureBatches, distributed: Distributed) -> None:
    """Random heads would send noise into the backbone, and steps without it cost little."""
    settings = replace(learner.settings, adaptation=0, compile=False)
    heads = Learner(deepcopy(learner.method.encoder), settings, distributed)
    steps = min(_HEAD_STEPS, _HEAD_EPOCHS * features.steps_per_epoch)
    for step, views in zip(range(steps), features.starting_at(0), strict=False):
        heads.step(views, Clock(step, steps, features.steps_per_epoch))
    learner.method.load_state_dict(heads.method.state_dict())


def _export(run: Run, distributed: Distributed) -> Model:
    result = select_result(run, distributed)
    for checkpoint, score in result.scores.items():
        best = "  ← kept" if score == max(result.scores.values()) else ""
        say(f"P@10 {score:5.1f}  {checkpoint}{best}")
    for choice, score in result.held_out.items():
        say(f"mAP {score:5.1f} among the labels that were held out, {choice}")
    if run.settings.pretrained:
        before, after = (result.evidence[f"steady_{when}"] for when in ("before", "after"))
        say(f"{after:.0%} of neighbours withstand augmentation, against {before:.0%} at the start")
    save_tensors(run.result, vars(result))
    write_report(run, result)
    name = run.name
    if folder_of("model", name).exists():  # which may be of any earlier step, or of another run
        name = unused_name(name, "run", "model")
        say(f"there is a model {run.name!r} already, so this one is named {name!r}")
    return package(from_run(run), name)

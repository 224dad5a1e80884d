"""From a run's last checkpoint to what is exported: the weights, the metric and the clusters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from embed.errors import LookalikeError
from train.cache import ImageCache
from train.encoder import Encoder, build_encoder
from train.features import Features, extract, of_pixels
from train.health import COLLAPSED_SPREAD, CollapsedError, DivergedError, spread
from train.judge import Judge
from train.loop import MILESTONES
from train.metric import fit_metric
from train.prototypes import consolidate
from train.runs import Run, load_tensors
from train.settings import Settings
from train.start import Start
from train.swav import Head
from train.world import World

Weights = dict[str, Tensor]

START, END, AVERAGE = "start", "end", "end, averaged with the start"


@dataclass(frozen=True)
class Result:
    weights: Weights  # the encoder's
    metric: Weights | None
    centres: Tensor | None  # of the clusters
    steps: int
    kept: str  # which checkpoint
    scores: dict[str, float]  # the P@10 of each on --eval
    before: Tensor  # the sample's embeddings at the start
    after: Tensor


def candidates_of(settings: Settings) -> list[str]:
    """The checkpoints that --eval chooses between."""
    if not settings.adaptation:
        return [START]
    return [START, *MILESTONES, END, *([AVERAGE] if settings.pretrained else [])]


def finish_seconds(settings: Settings, start: Start) -> float:
    passes = 2 * len(start.features.plain) if settings.adaptation else 0
    if start.judge:
        passes += len(start.judge.labels) * len(candidates_of(settings))
    return 5 + 1.1 * passes * start.seconds_per_image


@torch.no_grad()
def finish(run: Run, world: World) -> Result:
    settings, state = run.settings, run.load_checkpoint()
    if state is None:
        raise LookalikeError(f"the run {run.name!r} has no checkpoint yet")
    start, images = Start.load(run.cache), ImageCache(run.cache)
    encoder = build_encoder(settings, load_weights=False).place(world, settings.bf16)
    checkpoints = _checkpoints(run, start, _part(state["method"], "encoder."))

    @cache
    def features_of(name: str) -> Features:
        if name == START:
            return start.features
        encoder.load_state_dict(checkpoints[name])
        return _checked(extract(encoder, images, settings, len(start.features.plain)))

    @cache
    def metric_of(name: str) -> nn.Module:
        return fit_metric(features_of(name)) if settings.metric else nn.Identity()

    kept = {0.0: START, 1.0: END}.get(settings.adaptation or 0.0, AVERAGE)
    metric: nn.Module
    if start.judge:
        kept, metric, scores = _best(checkpoints, encoder, start.judge, metric_of)
    else:
        metric, scores = metric_of(kept), {}
    features = _checked(features_of(kept)).plain
    embeddings, centres = metric(features), None
    if settings.method == "swav":
        head = Head(encoder.dim, settings)
        head.load_state_dict(_part(state["method"], "head."))
        # In training mode, since BatchNorm's statistics were gathered under other weights.
        centres = consolidate(embeddings, head(features).argmax(dim=1), len(images))
    return Result(
        weights=checkpoints[kept],
        metric=metric.state_dict() or None,
        centres=centres,
        steps=state["step"],
        kept=kept,
        scores=scores,
        before=start.features.plain,
        after=embeddings,
    )


def _checkpoints(run: Run, start: Start, end: Weights) -> dict[str, Weights]:
    share = run.settings.adaptation
    if not share:
        return {START: start.weights}
    files = {name: run.cache / f"{name}.pt" for name in MILESTONES}
    found = {name: load_tensors(file) for name, file in files.items() if file.exists()}
    found = {START: start.weights, **found, END: end}
    if share < 1 or run.settings.pretrained:
        share = share if share < 1 else 0.5
        found[AVERAGE] = {
            key: start.weights[key].lerp(value, share) if value.is_floating_point() else value
            for key, value in end.items()
        }
    return found


def _best(
    checkpoints: dict[str, Weights],
    encoder: Encoder,
    judge: Judge,
    metric_of: Callable[[str], nn.Module],
) -> tuple[str, nn.Module, dict[str, float]]:
    """A metric takes a pass over the sample, so only the start and the best one get theirs."""
    labelled, scores = {}, {}
    entrants: dict[str, tuple[str, nn.Module]] = {}
    for name, weights in checkpoints.items():
        encoder.load_state_dict(weights)
        labelled[name] = of_pixels(encoder, judge.pixels)
        entrants[name], scores[name] = (name, nn.Identity()), judge.p_at_10(labelled[name])
    for name in dict.fromkeys([START, max(scores, key=scores.__getitem__)]):
        if isinstance(metric := metric_of(name), nn.Linear):
            label = f"{name}, with the metric"
            entrants[label], scores[label] = (name, metric), judge.p_at_10(metric(labelled[name]))
    return *entrants[max(scores, key=scores.__getitem__)], scores


def _checked(features: Features) -> Features:
    """Before the metric, whose centring would blow a collapsed model's noise up."""
    if not features.plain.isfinite().all():
        raise DivergedError("the model's output")
    if spread(features.plain) < COLLAPSED_SPREAD:
        raise CollapsedError("it maps all images to one point, so it is not exported")
    return features


def _part(weights: Weights, prefix: str) -> Weights:
    return {
        key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)
    }

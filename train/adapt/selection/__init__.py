"""From a run's last checkpoint to what is exported: the weights, the whitening and the clusters."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from embed.errors import LookalikeError
from train.adapt.baseline import Baseline
from train.adapt.evidence import evidence
from train.adapt.prototypes import consolidate
from train.adapt.selection.candidates import AVERAGE, END, START, Candidates, Weights, candidates_of
from train.adapt.selection.teaching import TIME_SHARE, choose_by_labels
from train.adapt.validation import Validation
from train.data.cache import ImageCache
from train.distributed.context import Distributed
from train.engine.run_folder import Run
from train.methods.base import method_of
from train.models.encoder import build_encoder
from train.settings import Settings

Option = tuple[str, nn.Linear | None]  # a checkpoint, and the layer after it

_WHITENED = ", with the metric"


@dataclass(frozen=True)
class Result:
    weights: Weights  # the encoder's
    metric: Weights | None  # the whitening layer's
    centres: Tensor | None  # of the clusters
    steps: int
    kept: str  # which checkpoint
    scores: dict[str, float]  # the P@10 of each on --eval
    before: Tensor  # the sample's embeddings at the start
    after: Tensor
    evidence: dict[str, float] = field(default_factory=dict)
    held_out: dict[str, float] = field(default_factory=dict)  # the mAP with and without --labels
    scored: int = 0  # the images of --eval


def selection_seconds(settings: Settings, baseline: Baseline) -> float:
    share = (
        (settings.trained_share or 1) if settings.kept_patches else 1
    )  # of the blocks, run again
    passes = 2 * share * len(baseline.features.plain) if settings.adaptation else 0
    if baseline.validation:
        passes += len(baseline.validation.labels) * len(candidates_of(settings))
    if not baseline.labels:
        return 5 + 1.1 * passes * baseline.seconds_per_image
    passes += 2 * share * (len(baseline.features.plain) + 2 * len(baseline.labels.held))
    return 15 + TIME_SHARE * 60 * (settings.minutes or 0) + passes * baseline.seconds_per_image


@torch.no_grad()
def select_result(run: Run, distributed: Distributed) -> Result:
    settings, state = run.settings, run.load_checkpoint()
    if state is None:
        raise LookalikeError(f"the run {run.name!r} has no checkpoint yet")
    encoder = build_encoder(settings, load_weights=False).to_device(distributed, settings.bf16)
    candidates = Candidates(run, encoder, _part(state["method"], "encoder."))
    baseline = candidates.baseline

    kept = {0.0: START, 1.0: END}.get(settings.adaptation or 0.0, AVERAGE)
    options, scores, held_out = dict[str, Option](), dict[str, float](), dict[str, float]()
    if baseline.labels:
        kept, layer, held_out = choose_by_labels(candidates, kept, baseline.labels, state)
        options["with the labels"] = kept, layer
    if baseline.validation:
        (kept, layer), scores = _best(candidates, baseline.validation, options)
    elif not baseline.labels:
        layer = candidates.whitening(kept)
    before, after = baseline.features.last(encoder.dim), candidates.embeddings(kept, layer)
    centres = None
    if head := method_of(settings).cluster_head(encoder.dim, settings):
        head.load_state_dict(_part(state["method"], "head."))
        encoder.whiten_with(baseline.whitening)
        # In training mode, since BatchNorm's statistics were gathered under other weights.
        winners = head(encoder(candidates.features(kept).plain)).argmax(dim=1)
        centres = consolidate(after.plain, winners, len(ImageCache(run.cache)))
    return Result(
        weights=candidates.weights[kept],
        metric=layer.state_dict() if layer else None,
        centres=centres,
        steps=state["step"],
        kept=kept,
        scores=scores,
        before=before.plain.clone(),  # a view would be saved with all that it is cut from
        after=after.plain.clone(),
        evidence=evidence(before, after),
        held_out=held_out,
        scored=len(baseline.validation.labels) if baseline.validation else 0,
    )


def _best(
    candidates: Candidates, validation: Validation, others: dict[str, Option]
) -> tuple[Option, dict[str, float]]:
    """Whitening takes a pass over the sample, so only the start and the best one are whitened."""
    encoder, features = candidates.encoder, {}
    for name, weights in candidates.weights.items():
        encoder.load_state_dict(weights)
        features[name] = validation.features(encoder)
    options: dict[str, Option] = {name: (name, None) for name in features}
    scores = {name: validation.p_at_10(own[:, -encoder.dim :]) for name, own in features.items()}
    for name in dict.fromkeys([START, max(scores, key=scores.__getitem__)]):
        options[name + _WHITENED] = name, candidates.whitening(name)
    for title, (name, layer) in (options := options | others).items():
        if layer:
            scores[title] = validation.p_at_10(layer(features[name]))
    return options[max(scores, key=scores.__getitem__)], scores


def _part(weights: Weights, prefix: str) -> Weights:
    return {
        key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)
    }

"""What `--labels` adds to a run that has ended without them, and whether each part is kept.

The run goes on for a while with images of one class as pairs. Then the whitening is stretched along
the directions that tell the classes apart. Held-out labels compare each step with the one before.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from embed.system.console import progress
from train.adapt.features import nearest
from train.adapt.labels import Labels
from train.adapt.selection.candidates import START, Candidates, Weights, blended
from train.data.batches import batches_for
from train.distributed.context import Distributed
from train.engine.learner import Learner
from train.models.encoder import build_encoder
from train.optim.schedules import Clock

TIME_SHARE = 0.1  # of a budget, for the steps with pairs

_STEP_SHARE, _MIN_STEPS = 0.25, 10
_PARTNERS, _NEARBY = 5, 30
_ADAPTATIONS = 0.5, 1.0
_READ_OUTS = 0.0, 1.0, 2.0
_STRETCH = 3


class Choice(NamedTuple):
    checkpoint: str
    read_out: float
    stretched: bool

    def __str__(self) -> str:
        if not self.stretched:
            return self.checkpoint
        return f"{self.checkpoint}, stretched by the labels, at a read-out of {self.read_out:.1f}"


def choose_by_labels(
    candidates: Candidates, usual: str, labels: Labels, state: dict[str, Any]
) -> tuple[str, nn.Linear | None, dict[str, float]]:
    """The checkpoint and the last layer to keep, and the held-out mAP with and without them."""
    run, scores = candidates.run, dict[Choice, Tensor]()

    def layer(choice: Choice, known: Labels) -> nn.Linear | None:
        whitening = candidates.whitening(choice.checkpoint, choice.read_out)
        features = candidates.features(choice.checkpoint).plain
        return _stretched(whitening, features, known) if choice.stretched else whitening

    def embeddings(choice: Choice) -> Tensor:
        return candidates.embeddings(choice.checkpoint, layer(choice, labels)).plain

    def gains(choice: Choice, over: Choice) -> Tensor:
        for each in (over, choice):
            if each not in scores:
                scores[each] = labels.precisions(embeddings(each))
        return scores[choice] - scores[over]

    def clearly_better(choice: Choice, than: Choice) -> Choice:
        """By a standard error, since few labels would else choose by chance."""
        gain = gains(choice, than)
        return choice if gain.mean() > gain.std() / len(gain) ** 0.5 else than

    plain = Choice(usual, run.settings.read_out or 0, stretched=False)
    best = plain._replace(stretched=run.asked.metric)
    if run.settings.adaptation:
        taught = _taught(candidates, state, _partners(embeddings(best), labels))
        name = _add_best_blend(candidates, taught, labels)
        for checkpoint in (name, START):
            best = clearly_better(best._replace(checkpoint=checkpoint), best)
    if run.settings.read_out and run.asked.read_out is None:
        for read_out in _READ_OUTS:
            best = clearly_better(best._replace(read_out=read_out), best)
    best = best if gains(best, plain).mean() >= 0 else plain

    everything = labels._replace(held=torch.zeros_like(labels.held))
    summary = {
        "without them": float(scores[plain].mean()),
        f"as kept: {best}": float(scores[best].mean()),
    }
    return best.checkpoint, layer(best, everything), summary


def _stretched(whitening: nn.Linear | None, features: Tensor, labels: Labels) -> nn.Linear:
    dim = whitening.out_features if whitening else features.shape[1]
    layer = nn.Linear(features.shape[1], dim).requires_grad_(False)
    identity = {"weight": torch.eye(dim), "bias": torch.zeros(dim)}
    layer.load_state_dict(whitening.state_dict() if whitening else identity)
    directions = labels.directions(embeddings := layer(features))
    extra = (_STRETCH - 1) * directions @ directions.T
    layer.bias.add_(extra @ (layer.bias - embeddings.mean(dim=0)))
    layer.weight.add_(extra @ layer.weight)
    return layer


def _partners(embeddings: Tensor, labels: Labels) -> Tensor:
    """For a labelled image, any others of its class. For the rest, neighbours of the likely one."""
    classes, nearby = (
        labels.spread(embeddings),
        nearest(embeddings, min(_NEARBY, len(embeddings) - 1)),
    )
    alike = classes[nearby] == classes[:, None]
    partners = torch.where(alike, nearby, torch.arange(len(nearby))[:, None])
    generator = torch.Generator().manual_seed(0)
    partners = partners.gather(1, (alike + 1e-6).multinomial(_PARTNERS, True, generator=generator))
    [known] = (~labels.held).nonzero(as_tuple=True)
    for label in classes[known].unique():
        members = known[classes[known] == label]
        drawn = torch.randint(len(members), (len(members), _PARTNERS), generator=generator)
        partners[members] = members[drawn]
    return partners


@torch.enable_grad()
def _taught(candidates: Candidates, state: dict[str, Any], partners: Tensor) -> Weights:
    run, alone = candidates.run, Distributed(candidates.encoder.device)
    settings = replace(run.settings, neighbour_share=1, compile=False)
    encoder = build_encoder(settings, load_weights=False)
    encoder.whiten_with(candidates.baseline.whitening)
    learner = Learner(encoder, settings, alone)
    learner.load_state_dict(state)
    batches = batches_for(run.cache, encoder, settings, alone, partners)
    steps = max(_MIN_STEPS, round(_STEP_SHARE * state["step"]))
    with progress("learning from the labels") as update:
        for step, views in zip(range(steps), batches.starting_at(state["step"]), strict=False):
            learner.step(views, Clock(step, steps, batches.steps_per_epoch))
            update(step + 1, steps)
    return {key: value.cpu() for key, value in encoder.state_dict().items()}


def _add_best_blend(candidates: Candidates, taught: Weights, labels: Labels) -> str:
    """How far to adapt is judged on the labelled images alone, which spares passes over all."""
    settings, baseline = candidates.run.settings, candidates.baseline
    is_open = settings.pretrained and candidates.run.asked.adaptation is None
    whitening = candidates.whitening(START)

    def score(share: float) -> float:
        features = candidates.extract(blended(baseline.weights, taught, share), len(labels.held))
        return float(
            labels.precisions(whitening(features.plain) if whitening else features.plain).mean()
        )

    share = max(_ADAPTATIONS, key=score) if is_open else settings.adaptation or 1
    candidates.weights[name := f"{share:.0%} of the way to the end with pairs"] = blended(
        baseline.weights, taught, share
    )
    return name

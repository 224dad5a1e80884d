"""What the shared loop asks of a self-supervised method."""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from torch import Tensor, nn

from train.distributed.context import Distributed
from train.models.encoder import Encoder
from train.optim.schedules import Clock
from train.settings import Settings


class StepOutput(NamedTuple):
    """A step's loss, and what the first view gave on the way, for the diagnostics."""

    loss: Tensor
    features: Tensor
    projections: Tensor
    scores: Tensor | None = None


class Method(nn.Module):
    """One call computes a whole step's loss, so that DDP sees a single forward pass."""

    def __init__(self, encoder: Encoder, settings: Any, distributed: Distributed) -> None:
        super().__init__()
        self.encoder, self.settings, self.distributed = encoder, settings, distributed

    @staticmethod
    def cluster_head(dim: int, settings: Any) -> nn.Module | None:
        """A module like its `head`, from features to each cluster's score, if it has clusters."""
        return None

    def forward(self, views: list[Tensor], clock: Clock) -> StepOutput:
        raise NotImplementedError

    def before_update(self, clock: Clock) -> None:
        """Called with the gradients in place."""

    def after_update(self, clock: Clock) -> None:
        """Called with the new weights in place."""


def method_of(settings: Settings) -> type[Method]:
    method: type[Method] = resolve_name(settings.implementation)
    return method


def mlp(inputs: int, hidden: int, outputs: int, last_bias: bool = True) -> nn.Sequential:
    """The head of both papers."""
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.BatchNorm1d(hidden),
        nn.ReLU(inplace=True),
        nn.Linear(hidden, outputs, bias=last_bias),
    )

"""What the shared loop asks of a self-supervised method."""

from typing import NamedTuple

from torch import Tensor, nn

from train.encoder import Encoder
from train.schedules import Clock


class Outcome(NamedTuple):
    """A step's loss, and what the first view gave on the way, for the health checks."""

    loss: Tensor
    features: Tensor
    projections: Tensor
    scores: Tensor | None = None


class Method(nn.Module):
    """One call computes a whole step's loss, so that DDP sees a single forward pass."""

    encoder: Encoder

    def forward(self, views: list[Tensor], clock: Clock) -> Outcome:
        raise NotImplementedError

    def before_update(self, clock: Clock) -> None:
        """Called with the gradients in place."""

    def after_update(self, clock: Clock) -> None:
        """Called with the new weights in place."""


def mlp(inputs: int, hidden: int, outputs: int, last_bias: bool = True) -> nn.Sequential:
    """The head of both papers."""
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.BatchNorm1d(hidden),
        nn.ReLU(inplace=True),
        nn.Linear(hidden, outputs, bias=last_bias),
    )

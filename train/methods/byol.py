"""BYOL (Grill et al., 2020): predict a slowly moving copy's projection of another view."""

from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from train.distributed.context import Distributed
from train.methods.base import Method, StepOutput, mlp
from train.methods.registry import ByolSettings
from train.models.encoder import Encoder
from train.optim.schedules import Clock, target_decay


def regression_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Equation 2: 2 − 2 · ⟨q, z′⟩ / (‖q‖ · ‖z′‖)."""
    return (2 - 2 * F.cosine_similarity(prediction, target)).mean()


class BYOL(Method):
    def __init__(self, encoder: Encoder, settings: ByolSettings, distributed: Distributed) -> None:
        super().__init__(encoder, settings, distributed)  # f_θ
        widths = settings.hidden_dim, settings.projection_dim
        self.projector = mlp(encoder.dim, *widths, last_bias=False)  # g_θ
        self.predictor = mlp(settings.projection_dim, *widths, last_bias=False)  # q_θ
        # g_ξ ∘ f_ξ, which keeps BatchNorm statistics of its own.
        self.target = deepcopy(nn.Sequential(self.encoder, self.projector)).requires_grad_(False)

    def forward(self, views: list[Tensor], clock: Clock) -> StepOutput:
        # A pass for each view: sharing BatchNorm statistics would leak one into the other.
        with torch.no_grad():
            z_target = [self.target(view) for view in views]
        y = [self.encoder(view) for view in views]
        z = [self.projector(features) for features in y]
        q = [self.predictor(projection) for projection in z]
        loss = regression_loss(q[0], z_target[1]) + regression_loss(q[1], z_target[0])
        return StepOutput(loss, y[0], z[0])

    @torch.no_grad()
    def after_update(self, clock: Clock) -> None:
        """Equation 1: ξ ← τξ + (1 − τ)θ."""
        theta: list[Tensor] = [*self.encoder.parameters(), *self.projector.parameters()]
        xi: list[Tensor] = [*self.target.parameters()]
        torch._foreach_lerp_(xi, theta, 1 - target_decay(clock, self.settings.tau))

"""SwAV (Caron et al., 2020): predict one view's cluster assignment from the other views."""

from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from train.distributed.context import Distributed
from train.methods.base import Method, StepOutput, mlp
from train.methods.registry import SwavSettings
from train.models.encoder import Encoder
from train.optim.schedules import Clock

LARGE_VIEWS = 2


@torch.no_grad()
def sinkhorn(scores: Tensor, epsilon: float, iterations: int) -> Tensor:
    """Equation 5: codes Q = Diag(u) exp(CᵀZ/ε) Diag(v), here with a row for each image.

    Each row sums to 1, and the prototypes share the images equally.
    """
    kernel = (scores / epsilon).exp_()  # scores are cosines, so float32 holds this for ε ≥ 0.025
    v = torch.ones_like(kernel[:, 0])
    for _ in range(iterations):
        u = 1 / (v @ kernel)
        u /= u.max()  # the marginals' scale is free, and would drift out of range
        v = 1 / (kernel @ u)
    return kernel.mul_(u).mul_(v[:, None])


def swapped_prediction_loss(scores: Tensor, codes: list[Tensor], temperature: float) -> Tensor:
    """Equations 2 and 6: the mean of −Σₖ qₛ⁽ᵏ⁾ log pₜ⁽ᵏ⁾, for large views s and all t ≠ s."""
    log_p = (scores / temperature).log_softmax(dim=-1)  # view × image × prototype
    all_views = log_p.sum(dim=0)
    losses = [-(q * (all_views - log_p[s])).sum(dim=-1).mean() for s, q in enumerate(codes)]
    return torch.stack(losses).mean() / (len(scores) - 1)


class Head(nn.Module):
    """Features to unit-length projections z, and on to their scores Cᵀz."""

    def __init__(self, dim: int, settings: SwavSettings) -> None:
        super().__init__()
        self.projector = mlp(dim, settings.hidden_dim, settings.projection_dim)
        self.prototypes = nn.Linear(settings.projection_dim, settings.prototypes, bias=False)
        self.normalise_prototypes()

    def project(self, features: Tensor) -> Tensor:
        return F.normalize(self.projector(features))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(self.project(features), self.prototypes.weight)

    @torch.no_grad()
    def normalise_prototypes(self) -> None:
        self.prototypes.weight.copy_(F.normalize(self.prototypes.weight))


class SwAV(Method):
    cluster_head = Head
    settings: SwavSettings
    queue: Tensor

    def __init__(self, encoder: Encoder, settings: SwavSettings, distributed: Distributed) -> None:
        super().__init__(encoder, settings, distributed)
        self.head = Head(encoder.dim, settings)
        shape = settings.queue_length, LARGE_VIEWS, settings.projection_dim
        self.register_buffer("queue", torch.zeros(shape))
        self.queued = 0  # counted on the host: asking the device would stall it

    def forward(self, views: list[Tensor], clock: Clock) -> StepOutput:
        by_size = groupby(views, key=lambda view: view.shape)
        features = torch.cat([self.encoder(torch.cat(list(group))) for _, group in by_size])
        z = self.head.project(features).unflatten(0, (len(views), -1))
        scores = self.head.prototypes(z)
        codes = self._codes(z[:LARGE_VIEWS], clock)
        loss = swapped_prediction_loss(scores, codes, self.settings.temperature)
        return StepOutput(loss, features[: len(views[0])], z[0], scores[0])

    @torch.no_grad()
    def _codes(self, z: Tensor, clock: Clock) -> list[Tensor]:
        # Every process solves the whole batch's problem. That takes one small exchange, where
        # summing the marginals across processes would take one in each iteration.
        batch = self.distributed.gather(z.transpose(0, 1).contiguous())  # image × view × projection
        pool = torch.cat([batch, self.queue])
        samples = pool if self.queued >= len(self.queue) else batch
        if clock.step >= clock.steps_in(self.settings.queue_start_epoch, at_most=0.15):
            self.queue.copy_(pool[: len(self.queue)])
            self.queued += len(batch)
        mine = self.distributed.local_rows(len(batch))
        solver = self.settings.epsilon, self.settings.sinkhorn_iterations
        return [sinkhorn(self.head.prototypes(view), *solver)[mine] for view in samples.unbind(1)]

    def before_update(self, clock: Clock) -> None:
        if clock.step < clock.steps_in(self.settings.freeze_epochs, at_most=0.1):
            self.head.prototypes.weight.grad = None

    def after_update(self, clock: Clock) -> None:
        self.head.normalise_prototypes()

    def get_extra_state(self) -> int:
        return self.queued

    def set_extra_state(self, state: int) -> None:
        self.queued = state

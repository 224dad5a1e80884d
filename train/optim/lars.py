"""LARS (You, Gitman and Ginsburg, 2017): SGD that scales each tensor's step to its norm."""

from typing import Any

import torch
from torch.optim.optimizer import Optimizer, ParamsT


class LARS(Optimizer):
    """g ← ∇w + λw;  g ← g · η‖w‖/‖g‖;  v ← mv + g;  w ← w − γv.

    A group with `adapt=False` skips the scaling. Gradients are overwritten.
    """

    def __init__(
        self, params: ParamsT, lr: float, momentum: float = 0.9, trust: float = 0.001
    ) -> None:
        defaults = {"momentum": momentum, "trust": trust, "weight_decay": 0.0, "adapt": True}
        super().__init__(params, {"lr": lr, **defaults})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
            gradients = [weight.grad for weight in weights]
            velocities = [self.state[weight]["velocity"] for weight in weights]

            torch._foreach_add_(gradients, weights, alpha=group["weight_decay"])
            if group["adapt"]:
                w = torch.stack(torch._foreach_norm(weights))
                g = torch.stack(torch._foreach_norm(gradients))
                # `where`, since an `if` on a norm would wait for the device.
                scales = torch.where((w > 0) & (g > 0), group["trust"] * w / g, 1.0)
                torch._foreach_mul_(gradients, scales.unbind())
            torch._foreach_mul_(velocities, group["momentum"])
            torch._foreach_add_(velocities, gradients)
            torch._foreach_add_(weights, velocities, alpha=-group["lr"])

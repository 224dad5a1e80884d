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
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                gradient = weight.grad.add_(weight, alpha=group["weight_decay"])
                if group["adapt"]:
                    w, g = weight.norm(), gradient.norm()
                    # `where`, since an `if` on a norm would wait for the device.
                    gradient *= torch.where((w > 0) & (g > 0), group["trust"] * w / g, 1.0)
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.mul_(group["momentum"]).add_(gradient)
                weight.sub_(velocity, alpha=group["lr"])

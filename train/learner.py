"""A method and its optimiser on a device: everything that one step changes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from embed.errors import LookalikeError
from train.byol import BYOL
from train.encoder import Encoder
from train.lars import LARS
from train.method import Method, Outcome
from train.schedules import Clock, rate_share
from train.settings import Settings
from train.small_maps import speed_up_small_maps
from train.swav import SwAV
from train.sync_norm import synchronise_norms
from train.world import World


class Learner:
    def __init__(self, encoder: Encoder, settings: Settings, world: World) -> None:
        self.settings = settings
        encoder.place(world, settings.bf16)
        if world.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            torch.set_float32_matmul_precision("high")
        elif not settings.compile:
            speed_up_small_maps(encoder)
        encoder.freeze_all_but(settings.trained_share or 1)
        if settings.adaptation == 0:
            encoder.requires_grad_(False)
        elif settings.checkpoint_activations:
            try:
                encoder.backbone.set_grad_checkpointing()
            except (AssertionError, AttributeError) as error:
                raise LookalikeError(f"{settings.backbone} cannot recompute activations") from error

        self.method: Method = (
            BYOL(encoder, settings) if settings.method == "byol" else SwAV(encoder, settings, world)
        )
        if world.size > 1:
            synchronise_norms(self.method)
        self.method.to(world.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if settings.compile:
            for module in self.method.modules():
                if isinstance(module, Encoder):
                    module.compile(dynamic=False)
        self.optimizer = _optimizer(self.method, settings)
        self._forward: nn.Module = self.method
        if world.size > 1:  # buffers agree already: every process computes them from all images
            self._forward = DistributedDataParallel(
                self.method, broadcast_buffers=False, gradient_as_bucket_view=True
            )

    def step(self, views: list[Tensor], clock: Clock) -> Outcome:
        share = rate_share(clock, self.settings.warmup_epochs, self.settings.final_rate_share)
        for group in self.optimizer.param_groups:
            group["lr"] = share * group["peak_lr"]
        self.optimizer.zero_grad()
        outcome: Outcome = self._forward(views, clock)
        outcome.loss.backward()
        self.method.before_update(clock)
        self.optimizer.step()
        self.method.after_update(clock)
        return outcome

    def state_dict(self) -> dict[str, Any]:
        return {"method": self.method.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.method.load_state_dict(state["method"])
        self.optimizer.load_state_dict(state["optimizer"])


def _optimizer(method: Method, settings: Settings) -> torch.optim.Optimizer:
    assert settings.learning_rate is not None
    scale = settings.batch_size / 256 if settings.optimizer == "lars" else 1
    head_rate = settings.learning_rate if settings.head_rate is None else settings.head_rate
    groups: dict[tuple[float, bool], list[Tensor]] = {}
    for name, parameter in method.named_parameters():
        if parameter.requires_grad:
            rate = settings.learning_rate if name.startswith("encoder.") else head_rate
            exempt = settings.exempt_biases and parameter.dim() <= 1
            groups.setdefault((rate * scale, exempt), []).append(parameter)
    options = [
        {
            "params": parameters,
            "peak_lr": rate,
            "weight_decay": 0.0 if exempt else settings.weight_decay,
            "adapt": not exempt,
        }
        for (rate, exempt), parameters in groups.items()
    ]
    if settings.optimizer == "lars":
        return LARS(options, lr=0)
    return torch.optim.AdamW(options, fused=True)

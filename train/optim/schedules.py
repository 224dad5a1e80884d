"""Schedules, as pure functions of where a run stands: resuming needs no scheduler state."""

from dataclasses import dataclass
from math import cos, pi


@dataclass(frozen=True)
class Clock:
    step: int  # k, the steps already taken
    total: int  # K; under a time budget, the present estimate
    steps_per_epoch: int

    def steps_in(self, epochs: float, at_most: float) -> int:
        """A period from a recipe for ImageNet, cut to a share of a run that is much shorter."""
        return round(min(epochs * self.steps_per_epoch, at_most * self.total))


def lr_scale(clock: Clock, warmup_epochs: float, final_share: float) -> float:
    """The share of the peak learning rate: a linear warm-up, then a cosine decay."""
    warmup = clock.steps_in(warmup_epochs, at_most=0.1)
    if clock.step < warmup:
        return (clock.step + 1) / warmup
    decay = _cosine((clock.step - warmup) / (clock.total - warmup))
    return final_share + (1 - final_share) * decay


def target_decay(clock: Clock, base: float) -> float:
    """BYOL's τ = 1 − (1 − τ_base) · (cos(πk/K) + 1) / 2."""
    return 1 - (1 - base) * _cosine(clock.step / clock.total)


def _cosine(progress: float) -> float:
    return (cos(pi * progress) + 1) / 2

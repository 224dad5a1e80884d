"""Signs that a run is learning, and the two ways in which it can stop doing so."""

from math import isfinite, log

import torch
import torch.nn.functional as F
from torch import Tensor

from embed.errors import LookalikeError
from train.distributed.context import Distributed
from train.methods.base import StepOutput

# Every pair of images then has a cosine of about 0.9999.
COLLAPSED_SPREAD = 0.01
_PATIENCE = 20  # checks; a healthy run can look collapsed for a moment, early on
_MAX_ROWS = 512


class DivergedError(LookalikeError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"training diverged: {what} became NaN or infinite. "
            "Try a lower --learning-rate or more --warmup-epochs"
        )


class CollapsedError(LookalikeError):
    def __init__(self, sign: str) -> None:
        super().__init__(
            f"the model has collapsed: {sign}. Check that the images differ from each other, "
            "then try a lower --learning-rate or a larger --batch-size"
        )


def spread(vectors: Tensor) -> float:
    """The RMS distance of unit vectors from their mean: 0 if all are one, 1 if they cancel out."""
    return float(F.normalize(vectors).var(dim=0, correction=0).sum().sqrt())


def effective_rank(vectors: Tensor) -> float:
    """The exponential of the entropy of the singular values (Roy and Vetterli, 2007)."""
    singular_values = torch.linalg.svdvals(vectors - vectors.mean(dim=0))
    return float(torch.special.entr(F.normalize(singular_values, p=1, dim=0)).sum().exp())


class Diagnostics:
    """Every process looks at the whole batch, so that all of them stop together."""

    def __init__(self, distributed: Distributed) -> None:
        self._distributed = distributed
        self._losses: list[Tensor] = []
        self._bad_checks = 0

    def record(self, output: StepOutput) -> None:
        self._losses.append(output.loss.detach())
        self._latest = output

    def check(self) -> dict[str, float]:
        """The figures since the last check. This waits for the device."""
        gather, latest = self._distributed.gather, self._latest
        loss = float(gather(torch.stack(self._losses)).mean())
        self._losses.clear()
        if not isfinite(loss):
            raise DivergedError("the loss")
        features = gather(latest.features)[:_MAX_ROWS].cpu()
        figures = {
            "loss": loss,
            "embedding_spread": spread(features),
            "projection_spread": spread(gather(latest.projections)),
            "effective_rank": effective_rank(features),
        }
        sign = None
        if min(figures["embedding_spread"], figures["projection_spread"]) < COLLAPSED_SPREAD:
            sign = "it maps all images to one point"
        if latest.scores is not None:
            figures["prototypes_used"] = len(gather(latest.scores.argmax(dim=1)).unique())
            if abs(loss - log(latest.scores.shape[1])) < 1e-3:
                sign = "the loss is stuck at ln K, so every prototype is as likely as any other"
        self._bad_checks = self._bad_checks + 1 if sign else 0
        if sign and self._bad_checks >= _PATIENCE:
            raise CollapsedError(sign)
        return figures

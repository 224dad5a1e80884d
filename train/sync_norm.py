"""BatchNorm over the batches of all processes.

PyTorch's own runs only on GPUs, and waits for the device in every layer to learn the batch sizes.
Ours are always equal, so one all-reduce in each direction is enough, on any device.
"""

from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def synchronise_norms(module: nn.Module) -> None:
    """Replace the BatchNorm layers in place. The state dict stays as it was."""
    for name, child in module.named_children():
        if isinstance(child, _BatchNorm):
            setattr(module, name, SyncNorm(child))
        else:
            synchronise_norms(child)


class SyncNorm(_BatchNorm):
    def __init__(self, local: _BatchNorm) -> None:
        super().__init__(local.num_features, local.eps, local.momentum)
        self._parameters.update(local._parameters)
        self._buffers.update(local._buffers)
        # timm's norm layers carry their dropout and activation as children.
        for name, child in local.named_children():
            self.add_module(name, child)

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        if self.training:
            x = _Normalise.apply(x, self.weight, self.bias, *self._statistics(x), self.eps)
        else:
            x = F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)
        for child in self.children():
            x = child(x)
        return x

    @torch.no_grad()
    def _statistics(self, x: Tensor) -> tuple[Tensor, Tensor]:
        assert self.running_mean is not None and self.running_var is not None  # noqa: PT018
        # Given float32 buffers to update, the kernel sums bfloat16 input in float32.
        unused = torch.zeros_like(self.running_mean), torch.ones_like(self.running_var)
        mean, variance = torch.batch_norm_update_stats(x, *unused, 0.0)
        # In double precision, since E[x²] − E[x]² cancels.
        moments = torch.stack([mean.double(), variance + mean.double() ** 2])
        dist.all_reduce(moments)
        moments /= dist.get_world_size()
        mean, variance = moments[0].to(mean), (moments[1] - moments[0] ** 2).to(mean)

        count = _count(x)
        self.running_mean.lerp_(mean, self.momentum or 0.1)
        self.running_var.lerp_(variance * count / (count - 1), self.momentum or 0.1)
        return mean, variance


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(
            x, torch.ones_like(mean) if weight is None else weight, mean, variance
        )
        ctx.eps, ctx.affine = eps, weight is not None
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        """dx = γ/σ · (dy − E[dy] − x̂ · E[dy · x̂]), with the means taken over all processes."""
        x, weight, mean, variance = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        # With the statistics held fixed, the fused kernel gives γ/σ · dy, Σ dy · x̂ and Σ dy.
        dx, d_weight, d_bias = torch.ops.aten.native_batch_norm_backward(
            dy, x, weight, mean, variance, mean, inverse_std, False, ctx.eps, [True] * 3
        )
        sums = torch.stack([d_weight, d_bias])
        dist.all_reduce(sums)
        along_x, shift = sums * (weight * inverse_std / _count(x))
        slope = along_x * inverse_std
        per_channel = -1, *[1] * (x.dim() - 2)
        dx.addcmul_(x, -slope.view(per_channel)).add_((slope * mean - shift).view(per_channel))
        return dx, *((d_weight, d_bias) if ctx.affine else (None, None)), None, None, None


def _count(x: Tensor) -> int:
    return x.numel() // x.shape[1] * dist.get_world_size()

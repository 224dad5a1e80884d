"""BatchNorm over the batches of all processes."""

import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.distributed import get_world_size
from torch.distributed.nn.functional import all_reduce


def sync_batch_norm(module: nn.Module, device: torch.device) -> None:
    """Replace the BatchNorm layers in place. The state dict stays as it was."""
    convert_sync_batchnorm(module)
    if device.type == "cpu":  # where PyTorch's own does not run
        for name, layer in [*module.named_modules()]:
            if isinstance(layer, nn.SyncBatchNorm):
                module.set_submodule(name, CpuSyncBatchNorm(layer))


class CpuSyncBatchNorm(nn.BatchNorm2d):
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, layer: nn.SyncBatchNorm) -> None:
        self.__dict__.update(layer.__dict__)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.movedim(1, -1).to(self.running_mean.dtype)
        mean, variance = self.running_mean, self.running_var
        if self.training:
            count = rows[..., 0].numel() * get_world_size()
            mean = all_reduce(rows.flatten(0, -2).sum(dim=0)) / count
            variance = all_reduce((rows - mean).square().flatten(0, -2).sum(dim=0)) / count
            self.running_mean.lerp_(mean.detach(), self.momentum or 0.1)
            self.running_var.lerp_(variance.detach() * count / (count - 1), self.momentum or 0.1)
        rows = (rows - mean) * (variance + self.eps).rsqrt()
        x = (rows * self.weight + self.bias if self.affine else rows).movedim(-1, 1).to(x.dtype)
        for child in self.children():  # timm's norm layers carry their dropout and activation
            x = child(x)
        return x

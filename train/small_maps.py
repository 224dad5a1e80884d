"""Convolutions on feature maps of a few pixels, as matrix products, for training on a CPU.

Small crops shrink to 2×2 or 1×1 in a ResNet's last stages. Most of a 3×3 kernel then lies on
padding, and oneDNN's weight gradient runs at a tenth of the machine's speed. The products below
skip the padding and give the same numbers.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_MOST_OUTPUT_PIXELS = 4


def speed_up_small_maps(module: nn.Module) -> None:
    for layer in module.modules():
        if type(layer) is nn.Conv2d:
            layer.__class__ = SmallMapConv


class SmallMapConv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return self._in_full_precision(input)
        if min(input.shape[2:]) > 1:
            return super().forward(input)
        # In bfloat16, oneDNN's weight gradient of a strided kernel on one pixel is garbage.
        with torch.autocast("cpu", enabled=False):
            return self._in_full_precision(input.to(self.weight.dtype)).to(input.dtype)

    def _in_full_precision(self, input: Tensor) -> Tensor:
        pairs = self.kernel_size, self.stride, self.padding
        square = all(pair == (pair[0], pair[0]) for pair in pairs) and self.dilation == (1, 1)
        if not (square and self.bias is None and self.groups == 1 and self.padding_mode == "zeros"):
            return super().forward(input)
        geometry = self.kernel_size[0], self.stride[0], int(self.padding[0])
        rows, columns = (_overlaps(length, *geometry) for length in input.shape[2:])
        if len(rows) * len(columns) > _MOST_OUTPUT_PIXELS:
            return super().forward(input)
        x, w = (tensor.permute(0, 2, 3, 1).contiguous() for tensor in (input, self.weight))
        y: Tensor = _Products.apply(x, w, rows, columns)
        return y.permute(0, 3, 1, 2)


class _Overlap(NamedTuple):
    """Along one axis, for one output position: the inputs that are real, and their kernel taps."""

    inputs: range
    taps: range


@cache
def _overlaps(length: int, kernel: int, stride: int, padding: int) -> list[_Overlap]:
    starts = range(-padding, length + padding - kernel + 1, stride)
    inputs = [range(max(start, 0), min(start + kernel, length)) for start in starts]
    return [
        _Overlap(real, range(real.start - start, real.stop - start))
        for start, real in zip(starts, inputs, strict=True)
    ]


class _Products(torch.autograd.Function):
    """With channels last, a run of pixels in a row is a matrix as it lies in memory."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, w: Tensor, rows: list[_Overlap], columns: list[_Overlap]
    ) -> Tensor:
        ctx.save_for_backward(x, w)
        ctx.overlaps = rows, columns
        y = x.new_zeros(len(x), len(rows), len(columns), len(w))
        for x_run, w_run, y_pixel in _runs(x, w, y, rows, columns):
            y_pixel.addmm_(x_run, w_run.T)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, w = ctx.saved_tensors
        dx, dw, dy = torch.zeros_like(x), torch.zeros_like(w), dy.contiguous()
        runs = zip(_runs(x, w, dy, *ctx.overlaps), _runs(dx, dw, dy, *ctx.overlaps), strict=True)
        for (x_run, w_run, dy_pixel), (dx_run, dw_run, _) in runs:
            dx_run.addmm_(dy_pixel, w_run)
            dw_run.addmm_(dy_pixel.T, x_run)
        return dx, dw, None, None


def _runs(
    x: Tensor, w: Tensor, y: Tensor, rows: list[_Overlap], columns: list[_Overlap]
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Views of the inputs, the weights and the output pixel, for each row of each window."""
    for (i, row), (j, (inputs, taps)) in product(enumerate(rows), enumerate(columns)):
        for input_row, tap_row in zip(*row, strict=True):
            yield (
                x[:, input_row, inputs.start : inputs.stop].view(len(x), -1),
                w[:, tap_row, taps.start : taps.stop].view(len(w), -1),
                y[:, i, j],
            )

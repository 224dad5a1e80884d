"""The encoder f_θ: any timm backbone, behind its own input normalisation."""

from contextlib import AbstractContextManager, nullcontext
from math import ceil
from typing import Any, Self

import torch
from timm.layers import resample_abs_pos_embed
from timm.models import group_parameters
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from embed.errors import LookalikeError, first_line
from train.distributed.context import Distributed
from train.distributed.devices import half_precision, memory_layout
from train.models.backbones import create_backbone, side_of
from train.models.transformer import Halves, is_plain_transformer
from train.settings import Settings, View


class Encoder(nn.Module):
    """RGB images in [0, 1] to `dim` features, after any others of a transformer's read-out."""

    mean: Tensor
    std: Tensor
    whitening_weight: Tensor | None
    whitening_bias: Tensor | None

    def __init__(self, backbone: Any, size: int) -> None:
        super().__init__()
        self.backbone, self.size = backbone, size
        self.halves: Halves | None = None
        self.precision: torch.dtype | None = None  # of the backbone, if it is not float32
        self.layout = torch.contiguous_format
        self.micro_batch_size: int | None = None
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(backbone.pretrained_cfg[name]).view(-1, 1, 1))
        self.whiten_with({})
        self.dim = self.try_size(size)

    def whiten_with(self, layer: dict[str, Tensor]) -> None:
        """End with this linear layer, which neither learns nor is saved."""
        for name in ("weight", "bias"):
            self.register_buffer(f"whitening_{name}", layer.get(name), persistent=False)

    def load_resized(self, weights: dict[str, Tensor]) -> None:
        """Of the same network at any size. A transformer has an embedding for each position."""
        net, key = self.backbone, "backbone.pos_embed"
        if key in weights and weights[key].shape != net.pos_embed.shape:
            prefix = (
                0 if getattr(net, "no_embed_class", 0) else getattr(net, "num_prefix_tokens", 0)
            )
            grid = net.patch_embed.grid_size
            weights = weights | {key: resample_abs_pos_embed(weights[key], grid, None, prefix)}
        try:
            self.load_state_dict(weights)
        except RuntimeError as error:
            detail = str(error).splitlines()[-1].strip()[:200]
            raise LookalikeError(
                f"the run does not fit a size of {self.size} px: {detail}"
            ) from error

    def forward(self, inputs: Tensor) -> Tensor:
        """From images, or from what frozen layers have made of them: tokens, or all features."""
        features = inputs if inputs.dim() == 2 else self._in_micro_batches(inputs)
        if self.whitening_weight is None:
            return features
        return nn.functional.linear(features, self.whitening_weight, self.whitening_bias)

    def _in_micro_batches(self, inputs: Tensor) -> Tensor:
        """Each is computed again in the backward pass, which accumulates their gradients.

        So the heads and the loss still see the whole batch.
        """
        if self.micro_batch_size is None:
            return self._features(inputs)
        area = (inputs.shape[-1] / self.size) ** 2 if inputs.dim() == 4 else 1
        count = min(ceil(len(inputs) * area / self.micro_batch_size), len(inputs) // 2)
        parts = inputs.tensor_split(max(1, count))
        return torch.cat([checkpoint(self._features, part, use_reentrant=False) for part in parts])

    def _features(self, inputs: Tensor) -> Tensor:
        with self.autocast():
            if self.halves and inputs.dim() == 3:
                features = self.halves.upper(inputs)
            else:
                run = self.halves.whole if self.halves else self.backbone
                features = run(self.normalise(inputs))
        return features.to(inputs.dtype)  # the heads, losses and Sinkhorn keep full precision

    def normalise(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=self.layout)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.precision) if self.precision else nullcontext()

    @torch.no_grad()
    def infer(self, inputs: Tensor) -> Tensor:
        """Features as the exported model gives them, on the host."""
        try:
            features: Tensor = self.eval()(inputs)
            return features if features.is_meta else features.cpu()
        finally:
            self.train()

    def to_device(self, distributed: Distributed, half: bool) -> Self:
        self.precision = half_precision(distributed.device) if half else None
        self.layout = memory_layout(distributed.device)
        self.to(distributed.device, memory_format=self.layout)  # type: ignore[call-overload]
        return self

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def try_size(self, size: int) -> int:
        """The number of features, or an error if the backbone cannot take this size."""
        try:
            return self.infer(torch.zeros(1, 3, size, size)).shape[1]
        except (RuntimeError, AssertionError, ValueError) as error:
            raise LookalikeError(
                f"the backbone cannot take images of {size} px: {first_line(error)}"
            ) from error

    @property
    def has_batch_norm(self) -> bool:
        return any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in self.modules())

    def freeze_all_but(self, share: float) -> None:
        """Leave only the last blocks to learn. The stem counts as the first."""
        groups = group_parameters(self.backbone, self.backbone.group_matcher(), return_values=True)
        blocks = [groups[depth] for depth in sorted(groups)]
        for block in blocks[: len(blocks) - _trained(share, len(blocks))]:
            for parameter in block:
                parameter.requires_grad_(False)
        if self.halves:  # the frozen blocks' parts of the read-out go through it too
            self.backbone.norm.requires_grad_(False)

    def split(self, settings: Settings) -> None:
        """Run a transformer in halves, if the settings need its read-out or its tokens."""
        self.halves = None
        if settings.read_out or settings.kept_patches:
            trained = _trained(settings.trained_share or 1, 1 + len(self.backbone.blocks))
            self.halves = Halves(self.backbone, trained, deep=bool(settings.read_out))


def _trained(share: float, blocks: int) -> int:
    return max(1, round(share * blocks))


def pad_single_pixels(encoder: Encoder) -> None:
    """In bfloat16, oneDNN's weight gradient of a strided kernel on one pixel is garbage."""

    def pad(_: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
        height, width = (side == 1 for side in inputs[0].shape[2:])
        return nn.functional.pad(inputs[0], (0, width, 0, height)) if height or width else None

    for layer in encoder.modules():
        # Such a layer reads a zero there anyway, and still has one output.
        if isinstance(layer, nn.Conv2d) and min(layer.stride) > 1 and layer.padding != (0, 0):
            layer.register_forward_pre_hook(pad)


def build_encoder(settings: Settings, load_weights: bool = True) -> Encoder:
    """`load_weights=False` skips the download when a checkpoint is about to replace them."""
    size = side_of(View(), settings)
    others = {side_of(view, settings) for view in settings.views} - {size}
    encoder = Encoder(create_backbone(settings, size, bool(others), load_weights), size)
    for other in others:
        encoder.try_size(other)
    if (settings.read_out or settings.kept_patches) and not is_plain_transformer(encoder.backbone):
        raise LookalikeError("read_out and kept_patches need a plain vision transformer")
    encoder.split(settings)
    return encoder

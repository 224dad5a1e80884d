"""The encoder f_θ: any timm backbone, behind its own input normalisation."""

import difflib
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import timm
import torch
from huggingface_hub.errors import HfHubHTTPError
from timm.models import group_parameters, is_model_in_modules, resnet
from torch import Tensor, nn

from embed.errors import LookalikeError, first_line
from train.settings import Settings, View


class Encoder(nn.Module):
    """RGB images in [0, 1] to `dim` features."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any, size: int) -> None:
        super().__init__()
        self.backbone, self.size = backbone, size
        self.bf16 = False
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(backbone.pretrained_cfg[name]).view(-1, 1, 1))
        self.dim = self.try_size(size)

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.std
        with torch.autocast(images.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            features: Tensor = self.backbone(images)
        return features.to(images.dtype)  # the heads, losses and Sinkhorn keep full precision

    @torch.no_grad()
    def try_size(self, size: int) -> int:
        """The number of features, or an error if the backbone cannot take this size."""
        try:
            return int(self.eval()(torch.zeros(1, 3, size, size)).shape[1])
        except (RuntimeError, AssertionError, ValueError) as error:
            raise LookalikeError(
                f"the backbone cannot take images of {size} px: {first_line(error)}"
            ) from error
        finally:
            self.train()

    @property
    def has_batch_norm(self) -> bool:
        return any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in self.modules())

    def freeze_all_but(self, share: float) -> None:
        """Leave only the last blocks to learn. The stem counts as the first."""
        groups = group_parameters(self.backbone, self.backbone.group_matcher(), return_values=True)
        blocks = [groups[depth] for depth in sorted(groups)]
        for block in blocks[: len(blocks) - max(1, round(share * len(blocks)))]:
            for parameter in block:
                parameter.requires_grad_(False)


def build_encoder(settings: Settings, load_weights: bool = True) -> Encoder:
    """`load_weights=False` skips the download when a checkpoint is about to replace them."""
    name, config = settings.backbone, _config(settings.backbone)
    size = side_of(View(), settings)
    sizes = {side_of(view, settings) for view in settings.views} - {size}
    options: dict[str, Any] = {"num_classes": 0}
    if config.fixed_input_size:
        options |= {"img_size": size} | ({"dynamic_img_size": True} if sizes else {})
    if is_model_in_modules(name, ["resnet"]):
        options["zero_init_last"] = False  # decided below, as the papers have it
    if settings.width > 1:
        options["channels"] = tuple(settings.width * n for n in (64, 128, 256, 512))
    if settings.weights:
        if not Path(settings.weights).is_file():
            raise LookalikeError(f"the weights file {settings.weights} does not exist")
        options["pretrained_cfg_overlay"] = {"file": settings.weights, "custom_load": False}
    pretrained = settings.pretrained and load_weights
    if settings.pretrained and (settings.width > 1 or settings.small_stem):
        raise LookalikeError("no published weights fit width or small_stem: add --no-pretrained")

    try:
        if pretrained and config.hf_hub_id and not settings.weights:
            _reach_hub(config.hf_hub_id)
        backbone = timm.create_model(name, pretrained=pretrained, **options)
    except (TypeError, AssertionError) as error:
        raise LookalikeError(f"{name} does not fit these settings: {first_line(error)}") from error
    except Exception as error:  # the hub's client and the file readers share no narrower base
        if not pretrained:
            raise
        raise LookalikeError(
            f"cannot load the weights of {name} ({first_line(error)[:200]}): check the connection "
            "to huggingface.co, or give a file with --weights"
        ) from error
    if settings.width > 1 or settings.small_stem:
        _replace_stem(backbone, settings)
    # BYOL's bottlenecks start as identities. SwAV's do not: its LARS would hold them there.
    if settings.exempt_biases and not settings.pretrained:
        for block in backbone.modules():
            if isinstance(block, resnet.Bottleneck):
                block.zero_init_last()
    encoder = Encoder(backbone, size)
    for other in sizes:
        encoder.try_size(other)
    return encoder


def side_of(view: View, settings: Settings) -> int:
    """A view's side in pixels: for a transformer, a whole number of patches."""
    patch = _patch_size(settings.backbone) or 1
    size = settings.size or usual_size(settings.backbone)
    return patch * max(1, round(size * view.scale / patch))


def usual_size(backbone: str) -> int:
    """224 px, unless the architecture is tied to the size that it was made for."""
    config = _config(backbone)
    return config.input_size[-1] if config.fixed_input_size and not _patch_size(backbone) else 224


@cache
def _patch_size(backbone: str) -> int | None:
    if not _config(backbone).fixed_input_size:
        return None
    with torch.device("meta"):
        embedding: Any = getattr(timm.create_model(backbone), "patch_embed", None)
    return int(embedding.patch_size[0]) if hasattr(embedding, "patch_size") else None


def _reach_hub(repository: str) -> None:
    """Fail at once if a download is needed and cannot work: the client would retry for a minute."""
    if not isinstance(hub.try_to_load_from_cache(repository, "model.safetensors"), str):
        with suppress(HfHubHTTPError):  # any answer will do; the download judges it
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, "model.safetensors"), timeout=30)


def _config(backbone: str) -> Any:
    try:
        config = timm.get_pretrained_cfg(backbone) if timm.is_model(backbone) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        known = timm.list_models() + timm.list_pretrained()
        guesses = difflib.get_close_matches(backbone, known, n=3)
        hint = f"did you mean {', '.join(guesses)}?" if guesses else "see timm.list_models()"
        raise LookalikeError(f"timm has no backbone {backbone!r}: {hint}")
    return config


def _replace_stem(net: Any, settings: Settings) -> None:
    """timm widens a ResNet's stages alone; both papers widen its stem too."""
    if not isinstance(net, resnet.ResNet) or not isinstance(net.conv1, nn.Conv2d):
        raise LookalikeError("width and small_stem need a plain ResNet, such as resnet50")
    first: Any = next(net.get_submodule("layer1").children())
    if settings.width > 1 and not isinstance(first, resnet.Bottleneck):
        raise LookalikeError("width needs a bottleneck ResNet: resnet50, 101, 152 or 200")

    def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
        layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        return layer

    channels = 64 * settings.width
    net.add_module("conv1", convolution(3, channels, *((3, 1) if settings.small_stem else (7, 2))))
    net.bn1 = nn.BatchNorm2d(channels)
    if settings.small_stem:
        net.add_module("maxpool", nn.Identity())
    if settings.width > 1:
        first.conv1 = convolution(channels, first.conv1.out_channels, 1)
        first.downsample[0] = convolution(channels, first.downsample[0].out_channels, 1)

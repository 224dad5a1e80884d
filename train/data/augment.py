"""torchvision's augmentations, on a whole batch at once, with each image's own parameters.

Shapes never depend on the draws, so nothing here waits for the device. An image that an operation
spares gets that operation's identity.
"""

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale_image

from train.data.draws import BRIGHTNESS, CONTRAST, HUE, SATURATION, Draws
from train.settings import View


def augment(images: Tensor, draws: Draws[Tensor], view: View, size: int) -> Tensor:
    """One view of each image. Both are float tensors, image × RGB × row × column, in [0, 1]."""
    images = _crop(images, draws, size, view.resample)
    if view.turn:
        images = torch.where(_each(draws.mirror[:, 2]) > 0, images.mT, images)
    if view.jitter:
        images = _jitter(images, draws, with_hue=view.hue > 0)
    if view.grey:
        images = images.lerp_(rgb_to_grayscale_image(images), _each(draws.grey))
    if view.blur:
        weights = _blur_weights(draws.sigma, size)
        images = _separable(weights, images, weights)
    if view.solarise:
        images = torch.where(images * _each(draws.solarise) >= 0.5, 1 - images, images)
    return images.contiguous(memory_format=torch.channels_last)


def _each(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


def _separable(vertical: Tensor, images: Tensor, horizontal: Tensor) -> Tensor:
    """Filter each image with its own pair of matrices, each of them output × input."""
    narrowed = (images.flatten(1, 2) @ horizontal.mT).unflatten(1, images.shape[1:3])
    return torch.matmul(vertical[:, None], narrowed)


def _crop(images: Tensor, draws: Draws[Tensor], size: int, resample: str) -> Tensor:
    """Crop, resize with antialiasing and mirror, all in one pair of matrix products."""
    start, length = draws.box[:, :2, None, None], draws.box[:, 2:, None, None]
    outputs = torch.arange(size, device=images.device)[:, None] + 0.5
    outputs = torch.where(draws.mirror[:, :2, None, None] > 0, size - outputs, outputs)
    inputs = torch.arange(images.shape[-1], device=images.device) + 0.5 - start
    scale = length / size
    stretch = scale.clamp(min=1)  # widening the filter as the image shrinks is the antialiasing
    distance = (inputs / stretch - outputs * scale / stretch).abs_()
    if resample == "bilinear":
        weights = distance.neg_().add_(1).clamp_(min=0)
    else:  # Keys' cubic with a = −0.5
        far = distance.clamp_(max=2) - 2
        weights = (1 - distance) * torch.where(
            distance < 1, 1 + distance * (1 - 1.5 * distance), 0.5 * far * far
        )
    weights *= (inputs > 0) & (inputs < length)
    weights /= weights.sum(dim=-1, keepdim=True)
    return _separable(weights[:, 0], images, weights[:, 1]).clamp_(0, 1)


def _blur_weights(sigma: Tensor, size: int) -> Tensor:
    """A Gaussian a tenth of the image wide, reflected at the edges."""
    radius = max(1, size // 20)
    offsets = torch.arange(-radius, radius + 1, device=sigma.device)
    taps = (-0.5 * (offsets / sigma.clamp(min=1e-3)[:, None]) ** 2).softmax(dim=1)
    # Denormal numbers, which the tails would become, slow a CPU down tenfold.
    taps = taps * (taps > 1e-8)
    sources = (torch.arange(size, device=sigma.device)[:, None] + offsets).abs()
    sources = torch.minimum(sources, 2 * (size - 1) - sources).expand(len(sigma), -1, -1)
    weights = taps.new_zeros(len(sigma), size, size)
    return weights.scatter_add_(2, sources, taps[:, None].expand(-1, size, -1))


def _jitter(images: Tensor, draws: Draws[Tensor], with_hue: bool) -> Tensor:
    """The four colour operations, in each image's own order.

    Hue is the costly one, so it runs once, between three turns for the operations that precede it
    and three for those that follow.
    """
    turns = draws.order[:, :HUE] - draws.order[:, HUE:]
    for turn in range(-3, 4):
        if turn != 0:
            images = _blend(images, torch.where(turns == turn, draws.jitter[:, :HUE], 1))
        elif with_hue:
            images = _shift_hue(images, draws.jitter[:, HUE])
    return images


def _blend(images: Tensor, factors: Tensor) -> Tensor:
    """Scale each image's distance from black, its mean or its grey. One factor differs from 1."""
    luma = rgb_to_grayscale_image(images)
    mean = luma.mean(dim=(2, 3), keepdim=True)
    base = luma.mul_(_each(1 - factors[:, SATURATION])).add_(mean * _each(1 - factors[:, CONTRAST]))
    scale = factors[:, BRIGHTNESS] * factors[:, CONTRAST] * factors[:, SATURATION]
    return images.mul_(_each(scale)).add_(base).clamp_(0, 1)


def _shift_hue(images: Tensor, shift: Tensor) -> Tensor:
    """Turn HSV's hue by `shift` of a full circle, keeping the value and the chroma."""
    red, green, blue = images.split(1, dim=1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    sextant = torch.where(
        value == red,
        green - blue,
        torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ).div_(chroma.clamp(min=1e-12))
    # Each channel fades as the hue leaves its primary; red, green and blue lie at 0, 2 and 4.
    primaries = torch.arange(0, 6, 2, device=images.device).view(3, 1, 1)
    turns = (sextant / 6) + (_each(shift) - primaries / 6)
    away = turns.sub_(turns.round()).abs_().mul_(6)
    return torch.addcmul(value, chroma, away.sub_(1).clamp_(0, 1), value=-1)

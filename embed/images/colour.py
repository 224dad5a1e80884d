"""From a file's own colours and transparency to opaque sRGB."""

import io
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

Floats = NDArray[np.floating[Any]]

# Code points of ITU-T H.273, which AVIF, HEIC, JPEG XL and PNG share.
BT709, BT2020, P3 = 1, 9, 12
LINEAR, PQ, HLG = 8, 16, 18

_TO_BT709 = {
    BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    P3: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}
_WHITE_NITS = 203  # where HDR puts a sheet of paper (ITU-R BT.2408)
_KNEE = 0.6  # of white; brighter light is compressed to make room for highlights
_PALE = 224  # from here up, a mark is lost on white
_DARK_GROUND = (64, 64, 64)  # black marks beside the white ones still show


class Cicp(NamedTuple):
    primaries: int
    transfer: int


def to_srgb(image: Image.Image, profile: bytes | None, cicp: Cicp | None) -> Image.Image:
    mode = image.mode.removesuffix("A")
    if cicp and (
        cicp.transfer in (LINEAR, PQ, HLG) or (not profile and cicp.primaries in _TO_BT709)
    ):
        rgb = _from_cicp(in_mode(image, "RGB"), cicp)
    elif profile and (transform := _transform_to_srgb(profile, mode)):
        rgb = transform.apply(in_mode(image, mode))
    else:
        rgb = in_mode(image, "RGB")
    if image.mode == mode:
        return rgb
    alpha = image.getchannel("A")
    ground = _DARK_GROUND if _is_lost_on_white(rgb, alpha) else "white"
    return Image.composite(rgb, Image.new("RGB", rgb.size, ground), alpha)


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def resizable_mode(image: Image.Image) -> str:
    """Palettes, single bits and colour keys cannot be averaged."""
    if image.mode == "CMYK":
        return "CMYK"
    grey = image.mode.startswith(("I", "F")) or image.mode in ("L", "LA", "1")
    return ("L" if grey else "RGB") + "A" * image.has_transparency_data


def _is_lost_on_white(rgb: Image.Image, alpha: Image.Image) -> bool:
    """Whether the picture is pale marks, whose shape is told only by the transparency."""
    if alpha.getextrema()[0] == 255:
        return False
    opacity = np.asarray(alpha, np.float32) / 255
    pale = np.minimum.reduce([np.asarray(band) for band in rgb.split()]) >= _PALE
    ink = opacity[~pale].sum()
    if ink >= min(0.75 * opacity.sum(), (1 - opacity).sum()):
        return False
    outline = opacity * np.hypot(*np.gradient(np.pad(opacity, 1, "edge")))[1:-1, 1:-1]
    return bool(outline[pale].sum() > outline[~pale].sum())


def _from_cicp(image: Image.Image, cicp: Cicp) -> Image.Image:
    light = _light(np.arange(256, dtype=np.float32) / 255, cicp.transfer)[np.asarray(image)]
    if cicp.transfer == HLG:  # scene light, as a 1,000-nit display shows it (ITU-R BT.2100)
        luminance = light @ np.array([0.2627, 0.678, 0.0593], np.float32)
        light *= luminance[..., None] ** 0.2 * (1000 / _WHITE_NITS)
    light = light @ np.array(_TO_BT709.get(cicp.primaries, np.eye(3)), np.float32).T
    if cicp.transfer in (PQ, HLG):
        light *= _highlight_gain(light.max(axis=2, keepdims=True))
    light = light.clip(0, 1)
    signal = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray((255 * signal).round().astype(np.uint8))


def _light(signal: Floats, transfer: int) -> Floats:
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
        return np.asarray(ratio ** (1 / 0.1593017578125) * (10_000 / _WHITE_NITS))
    if transfer == HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, upper)
    if transfer == LINEAR:
        return signal
    return np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _highlight_gain(brightness: Floats) -> Floats:
    """Reinhard's curve above the knee, which takes the picture's peak to white."""
    over = (brightness - _KNEE).clip(0) / (1 - _KNEE)
    peak = max(1, float(np.quantile(over, 0.999)))
    shown = _KNEE + (1 - _KNEE) * over * (1 + over / peak**2) / (1 + over)
    gain: Floats = shown / brightness.clip(_KNEE)
    return gain


@lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes, mode: str) -> Any:
    """None if there is nothing to do."""
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None  # as browsers do, ignore a profile that is damaged or for other colours
    return None if mode == "RGB" and _changes_nothing(transform) else transform


def _changes_nothing(transform: Any) -> bool:
    """Most profiles are sRGB by another name, and applying one takes as long as decoding."""
    colours = np.mgrid[:256:15, :256:15, :256:15].reshape(3, 1, -1).T.astype(np.uint8)
    changed = np.asarray(transform.apply(Image.fromarray(colours)), int)
    return bool(np.abs(changed - colours).max() <= 1)

"""A part of an image, and an image as a person should see it."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from PIL import Image

from embed.decode import Preprocessing, Source, decode
from embed.errors import LookalikeError
from embed.images.raster import Size

MAX_SIDE = 4096  # that an image is decoded at

_NO_BOX = "a box is four numbers: X1,Y1,X2,Y2"


def parse_box(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [*map(float, text.strip("[] ").split(","))]
    except ValueError:
        raise LookalikeError(_NO_BOX) from None


def shown(
    source: Source, preprocessing: Preprocessing, side: int, box: Sequence[float] | None = None
) -> tuple[Image.Image, Size]:
    """The image or its `box` with this longer side, and the size of the whole upright image."""
    pixels, width, height = decode(source, replace(preprocessing, size=side))
    left, top, right, bottom = (0, 0, width, height) if box is None else _within(box, width, height)
    scale = side / max(right - left, bottom - top)
    if (needed := min(ceil(max(width, height) * min(1, scale)), MAX_SIDE)) > side + 1:
        pixels = decode(source, replace(preprocessing, size=needed)).pixels
    across, down = len(pixels) / width, len(pixels) / height
    shape = max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale))
    part = (
        left * across,
        top * down,
        min(len(pixels), right * across),
        min(len(pixels), bottom * down),
    )
    return Image.fromarray(pixels).resize(shape, box=part), (width, height)


def _within(box: Sequence[float], width: int, height: int) -> tuple[float, float, float, float]:
    try:
        left, top, right, bottom = map(float, box)
    except (TypeError, ValueError):
        raise LookalikeError(_NO_BOX) from None
    if not (0 <= left <= right - 1 < right <= width and 0 <= top <= bottom - 1 < bottom <= height):
        raise LookalikeError(
            f"a box runs from its top left to its bottom right, within {width} × {height} pixels"
        )
    return left, top, right, bottom

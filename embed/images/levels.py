"""The rule that turns deep samples (over 8 bits, or float) into 8-bit ones.

Samples are mapped linearly from the first of these ranges that leaves the picture visible:

1. the model's levels, measured on its training images, so that brighter stays brighter;
2. zero to the full scale of the usual bit depth that holds the brightest sample;
3. the image's own range.

The last two blend into each other, so that nearly equal images come out nearly equal.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

RULE = "levels-then-depth-then-stretch"
FULL_SCALES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)

_MIN_GREYS = 17  # just over what 12-bit data gets of a 16-bit range
_OUTLIERS = 0.001  # hot and dead pixels
_NO_DATA = 1e30  # float rasters mark gaps with their type's extremes

Samples = NDArray[Any]


class Levels(NamedTuple):
    """The sample values that become black and white."""

    black: float
    white: float


def is_valid(samples: Samples) -> NDArray[np.bool_]:
    return np.abs(samples) < np.float32(_NO_DATA)


def own_levels(values: Samples) -> Levels:
    """The range of an image's valid samples, less the outliers."""
    black, white = np.quantile(values.astype(np.float64), [_OUTLIERS, 1 - _OUTLIERS])
    if black == white:  # a few specks on an even ground are the picture, not outliers
        black, white = values.min(), values.max()
    return Levels(float(black), float(white))


def shared_levels(ranges: Sequence[Levels]) -> Levels | None:
    """Levels that hold nearly all of these images' ranges."""
    if not ranges:
        return None
    blacks, whites = zip(*ranges, strict=True)
    levels = Levels(float(np.quantile(blacks, 0.01)), float(np.quantile(whites, 0.99)))
    return levels if levels.black < levels.white else None


def choose_levels(values: Samples, model_levels: Levels | None) -> Levels:
    """The levels for an image that has these valid samples."""
    if not values.size:
        return Levels(0, 1)
    own = own_levels(values)
    extent = own.white - own.black

    def greys(levels: Levels) -> float:
        shown = min(own.white, levels.white) - max(own.black, levels.black)
        return shown / (levels.white - levels.black) * 255

    if model_levels:
        clipped = np.mean((values < model_levels.black) | (values > model_levels.white))
        if clipped < 0.5 and (greys(model_levels) >= _MIN_GREYS or not extent):
            return model_levels
    depth = Levels(0, _full_scale(own.white, values.dtype.kind == "f"))
    if not extent:
        return depth
    stretch = max(
        np.interp(greys(depth), [_MIN_GREYS, 2 * _MIN_GREYS], [1, 0]),  # too faint
        np.interp(-own.black / extent, [0.02, 0.1], [0, 1]),  # signed, beyond mere noise
        np.interp(own.white / FULL_SCALES[-1], [1, 2], [0, 1]),  # of no usual depth
    )
    return Levels(*map(float, (1 - stretch) * np.array(depth) + stretch * np.array(own)))


def to_8_bits(samples: Samples, levels: Levels) -> NDArray[np.uint8]:
    if samples.dtype == np.uint8 and levels == (0, 255):
        return samples
    # Wide integers can sit far from zero, where float32 no longer tells them apart.
    greys = samples.astype(np.result_type(samples, np.float32))
    greys[~is_valid(greys)] = levels.black
    greys -= levels.black
    greys *= 255 / (levels.white - levels.black)
    return greys.clip(0, 255, out=greys).round(out=greys).astype(np.uint8)


def _full_scale(peak: float, is_float: bool) -> float:
    """A depth's own for a peak in its upper half, and from there a ramp to the depth below."""
    scales = np.array(FULL_SCALES if is_float else FULL_SCALES[1:])
    peaks = np.column_stack([scales / 2, scales]).ravel()
    return max(peak, float(np.interp(peak, peaks, scales.repeat(2))))

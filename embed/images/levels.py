"""The rule that turns deep samples (over 8 bits, or float) into 8-bit ones.

Samples are mapped linearly from the first of these ranges that leaves the picture visible:

1. the model's levels, measured on its training images, so that brighter stays brighter;
2. zero to the smallest usual full scale that holds the brightest sample;
3. the image's own range.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

RULE = "levels-then-depth-then-stretch"

_FULL_SCALES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_FEWEST_GREYS = 17  # just over what 12-bit data gets of a 16-bit range
_OUTLIERS = 0.001  # hot and dead pixels
_NO_DATA = 1e30  # float rasters mark gaps with their type's extremes
_MOST_SAMPLES = 2**18


class Levels(NamedTuple):
    """The sample values that become black and white."""

    black: float
    white: float


def own_levels(samples: NDArray[Any]) -> Levels:
    """The range of an image's samples, less the outliers."""
    values = _valid_values(samples)
    black, white = np.quantile(values, [_OUTLIERS, 1 - _OUTLIERS])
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


def to_8_bits(samples: NDArray[Any], model_levels: Levels | None) -> NDArray[np.uint8]:
    black, white = next(_fitting_levels(samples, model_levels))
    # Wide integers can sit far from zero, where float32 no longer tells them apart.
    greys = samples.astype(np.result_type(samples, np.float32))
    greys[~(np.abs(greys) < _NO_DATA)] = black
    greys -= black
    greys *= 255 / (white - black)
    return greys.clip(0, 255, out=greys).round(out=greys).astype(np.uint8)


def _fitting_levels(samples: NDArray[Any], model_levels: Levels | None) -> Iterator[Levels]:
    values, own = _valid_values(samples), own_levels(samples)
    candidates = [model_levels] if model_levels else []
    candidates += [Levels(0, scale) for scale in _FULL_SCALES if own.white <= scale][:1]
    for black, white in candidates:
        greys = (min(own.white, white) - max(own.black, black)) / (white - black) * 255
        clipped = np.mean((values < black) | (values > white))
        if clipped < 0.5 and (greys >= _FEWEST_GREYS or own.black == own.white):
            yield Levels(black, white)
    yield own if own.black < own.white else Levels(own.black, own.black + abs(own.black) + 1)


def _valid_values(samples: NDArray[Any]) -> NDArray[np.float64]:
    stride = max(1, round((samples.size / _MOST_SAMPLES) ** 0.5))
    values = samples[::stride, ::stride].astype(np.float64).ravel()
    values = values[np.abs(values) < _NO_DATA]
    return values if values.size else np.zeros(1)

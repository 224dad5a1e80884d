"""Pictures held as arrays: any number of bands of any type, shown a tile at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from embed.images.levels import FULL_SCALES, Levels, Samples, choose_levels, is_valid, to_8_bits

Bands = tuple[int, ...]  # numbered from 1
Size = tuple[int, int]  # width and height
Box = tuple[int, int, int, int]
Crop = Callable[[Box], Image.Image]

EIGHT_BITS = Levels(0, 255)
_MAX_SAMPLES = 2**18  # that are looked at to measure an image


def as_colours(bands: Bands) -> list[int]:
    """The indices of red, green and blue, or of grey. Two bands become red and cyan."""
    return [band - 1 for band in (bands if len(bands) != 2 else (*bands, bands[1]))]


@dataclass(frozen=True)
class Raster:
    band: Callable[[int], Samples]  # by index; height × width
    count: int
    alpha: int | None = None  # the index of the band that is opacity
    premultiplied: bool = False
    levels: Levels | None = None  # if the file itself says what is black and white
    no_data: float | None = None
    lookup: Callable[[Samples], Samples] = np.asarray  # from stored values to those shown

    @classmethod
    def of(cls, samples: Samples, **fields: Any) -> Self:
        """From height × width × bands. Grey or RGB with one band more has alpha."""
        samples = np.atleast_3d(samples)
        count = samples.shape[2]
        usual: dict[str, Any] = {
            "alpha": count - 1 if count in (2, 4) else None,
            "levels": EIGHT_BITS if samples.dtype == np.uint8 else None,
        }
        return cls(lambda index: samples[..., index], count, **usual | fields)

    @property
    def data_bands(self) -> Bands:
        return tuple(index + 1 for index in range(self.count) if index != self.alpha)

    def values(self, bands: Bands | None) -> Samples:
        """An even sample of the values that are shown, without the gaps."""
        planes = self._planes(bands)
        stride = _stride(len(planes) * planes[0].size)
        stored = np.dstack([plane[::stride, ::stride] for plane in planes])
        values = self.lookup(stored)
        return values[is_valid(values) & ~self._gaps(stored)]

    def render(self, bands: Bands | None, model_levels: Levels | None) -> tuple[Size, Crop]:
        """The picture's size, and a function that gives any part of it in 8 bits."""
        planes = self._planes(bands)
        levels = self.levels or choose_levels(self.values(bands), model_levels)
        alpha = None if bands or self.alpha is None else self.band(self.alpha)
        opaque = 1 if alpha is None else _opaque(alpha)

        def crop(box: Box) -> Image.Image:
            part = np.s_[box[1] : box[3], box[0] : box[2]]
            stored = np.dstack([plane[part] for plane in planes])
            greys = to_8_bits(self.lookup(stored), levels)
            if self.no_data is not None:
                greys = greys * ~self._gaps(stored)
            mode = "RGB" if greys.shape[2] == 3 else "L"
            size = box[2] - box[0], box[3] - box[1]
            if alpha is None:
                return Image.frombytes(mode, size, greys.tobytes())
            greys = np.dstack([greys, to_8_bits(alpha[part], Levels(0, opaque))])
            stored_mode = mode + ("a" if self.premultiplied else "A")
            return Image.frombytes(stored_mode, size, greys.tobytes()).convert(mode + "A")

        return planes[0].shape[::-1], crop

    def alpha_is_data(self) -> bool:
        """Writers mark any fourth band as alpha, infrared too. True alpha is opaque somewhere,
        and is either smooth or in between only at the edges."""
        assert self.alpha is not None
        stride = _stride(self.band(0).size)
        alpha = self.band(self.alpha)[::stride, ::stride]
        opacity = to_8_bits(alpha, Levels(0, _opaque(alpha))).astype(int)
        planes = (self.band(band - 1)[::stride, ::stride] for band in self.data_bands[:3])
        if all(plane.min() == plane.max() for plane in planes) and opacity.any():
            return False  # a mark of one colour has all its picture in alpha
        solid, partial = np.mean(opacity == 255), np.mean(opacity % 255 > 0)
        rough = np.count_nonzero(np.abs(np.diff(opacity, 2)) > 2) / opacity.size
        return bool(not solid or (partial > min(0.5, 20 * solid) and rough > 0.02 * partial))

    def _planes(self, bands: Bands | None) -> list[Samples]:
        return [self.band(index) for index in as_colours(bands or self.data_bands[:3])]

    def _gaps(self, stored: Samples) -> Samples:
        with np.errstate(over="ignore"):
            gaps: Samples = stored == (np.nan if self.no_data is None else self.no_data)
        # A byte has no value to spare: one band of a bright pixel may well be 255.
        return np.asarray(gaps.all(axis=2, keepdims=True)) if stored.itemsize == 1 else gaps


def _stride(samples: int) -> int:
    return max(1, round(float(samples / _MAX_SAMPLES) ** 0.5))


def _opaque(alpha: Samples) -> float:
    """12-bit images are opaque at 4,095, whatever type they are kept in."""
    peak = float(np.fmax.reduce(alpha, axis=None))
    if alpha.dtype.kind in "fb":
        return peak if peak in FULL_SCALES else 1
    return peak if peak in FULL_SCALES[1:] else np.iinfo(alpha.dtype).max

"""TIFF, by what tifffile knows of its axes, pyramid, codecs and tags."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from math import prod
from typing import IO, Any

import numpy as np
import tifffile
from PIL import ExifTags, Image, UnidentifiedImageError
from tifffile import PHOTOMETRIC

from embed.images.levels import Levels, Samples
from embed.images.photos import from_pillow
from embed.images.picture import Picture, file_size, read_at
from embed.images.raster import EIGHT_BITS, Bands, Raster

# They remark on harmless quirks without naming the file; real damage still raises.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)

# Raw, fax, LZW, JPEG, deflate, PackBits, ThunderScan, LZMA and Zstandard.
_PILLOW_CODECS = {*range(1, 9), 32771, 32773, 32809, 32946, 34925, 50000}
_JPEG_CODECS = {6, 7, 33007, 34892}  # which turn YCbCr into RGB themselves
_BAND_MODELS = PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE
_PILLOW_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr"}
_AIDS = tifffile.FILETYPE.REDUCEDIMAGE | tifffile.FILETYPE.MASK  # no pictures of their own
_BUFFER_BYTES = 2**23


def read_tiff(file: IO[bytes], size: int, bands: Bands | None) -> Picture:
    # Some formats name other files, which are no part of this image.
    alone: dict[str, Any] = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
    file.seek(0)
    tiff = tifffile.TiffFile(file, name="image", **alone)
    every = [tifffile.TiffPageSeries([tiff.pages.first])]
    with suppress(Exception):  # damaged metadata or later pages do no harm to the first
        if len(tiff.pages) > 1 or tiff.pages.first.subifds or tiff.is_imagej or tiff.is_shaped:
            every = [one for one in tiff.series if not one.keyframe.subfiletype & _AIDS] or every
    series, page = every[0], every[0].keyframe
    picture = _read_series(file, series, bands)
    if len(every) > 1:
        picture = replace(picture, left_out=picture.left_out or "pages")
    if _is_ordinary(page) and picture.bands == page.samplesperpixel:
        with suppress(UnidentifiedImageError, Image.DecompressionBombError):
            if not (ordinary := _read_with_pillow(file, page)).excess:
                return replace(ordinary, left_out=picture.left_out)
    if not picture.excess:
        return picture
    levels = [_read_series(file, level, bands) for level in series.levels[1:]]
    if not (levels := [level for level in levels if not level.excess]):
        return picture
    level = next((level for level in levels[::-1] if min(level.size) >= 3 * size), levels[0])
    return replace(
        level, size=picture.size, loaded_size=level.size, orientation=picture.orientation
    )


def _is_ordinary(page: Any) -> bool:
    """Whether Pillow shows this page rightly."""
    if page.offset != page.parent.pages.first.offset or page.compression not in _PILLOW_CODECS:
        return False
    if page.photometric not in _BAND_MODELS:
        return not (page.photometric == PHOTOMETRIC.YCBCR and page.compression == 1)
    colours = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    plain = page.samplesperpixel == colours or page.photometric == PHOTOMETRIC.PALETTE
    return (
        plain and np.max(page.bitspersample) <= 8 and page.sampleformat == 1 and not _no_data(page)
    )


def _read_with_pillow(file: IO[bytes], page: Any) -> Picture:
    image = Image.open(file, formats=["TIFF"])
    picture, turned = from_pillow(image), image.getexif().get(ExifTags.Base.Orientation, 1) != 1
    peak = picture.peak_bytes * (1 + turned)  # Pillow turns it upright itself, into a copy
    if page.compression != 1:  # libtiff holds the file, and a strip or tile twice
        peak += 2 * prod(page.chunks) * page.dtype.itemsize + file_size(file)
    return replace(picture, peak_bytes=peak, orientation=1)


def _read_series(file: IO[bytes], series: Any, bands: Bands | None) -> Picture:
    """The first slice and time point, with all its channels."""
    page, shape, axes = series.keyframe, series.shape, series.axes
    size, count = (page.imagewidth, page.imagelength), page.samplesperpixel
    samples, used = page.nbytes, 1
    stack = shape[: -page.ndim]  # how the pages are arranged
    channel_axes = "CE" + "QI" * bool(bands)  # pages of no stated meaning are bands on request
    channels = [axes.index(axis) for axis in channel_axes if axis in axes[: len(stack)]]

    bands_last = count == 1 and _has_bands_last(shape, axes)
    paged = count == 1 and channels and not bands_last
    if bands_last:
        size, count, used = (shape[-2], shape[-3]), shape[-1], shape[-3]
        samples *= used
    elif paged:
        count = used = shape[channels[0]]
        samples *= min(3, count)

    @cache
    def read(index: int) -> Samples:
        if bands_last:
            return np.asarray(series.parent.asarray(range(used), series=series, maxworkers=1))[None]
        return _read_page(file, series, index)

    def band(index: int) -> Samples:
        if paged:
            return read(index * prod(stack[channels[0] + 1 :]))[0, ..., 0]
        return read(0)[index, ..., 0] if page.shaped[0] > 1 else read(0)[0, ..., index]

    raster = _interpret(page, band, count)
    peak = samples + _scratch_bytes(page)
    is_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG_CODECS
    mode = None if is_rgb else _PILLOW_MODES.get(page.photometric)

    def load() -> Raster | Image.Image:
        if page.photometric not in (*_BAND_MODELS, *_PILLOW_MODES, PHOTOMETRIC.CFA):
            raise ValueError("its colour model is not supported with this codec or at this size")
        if mode:
            planes = map(band, range(Image.getmodebands(mode)))
            return Image.merge(mode, [Image.fromarray(plane) for plane in planes])
        if raster.alpha is not None and raster.alpha_is_data():
            return replace(raster, alpha=None)
        return raster

    more = "slices" if "Z" in axes else "frames" if "T" in axes else "pages"
    return Picture(
        size,
        count,
        samples,
        peak + (8 * prod(size) if mode else 0),  # the planes, and the image merged from them
        load,
        deep=not raster.levels,
        orientation=page.tags.valueof("Orientation", 1),
        profile=page.iccprofile,
        left_out=more if series.size > used * page.size else None,
    )


def _has_bands_last(shape: tuple[int, ...], axes: str) -> bool:
    """An array of height × width × bands is written with each of its rows as a page."""
    if not axes.endswith("QYX"):
        return axes[-3:-1] == "YX" and axes[-1] != "S"
    side = min(shape[-3:-1])
    return shape[-1] < side and shape[-1] <= max(16, side / 4)


def _read_page(file: IO[bytes], series: Any, index: int) -> Samples:
    """Separate bands × height × width × interleaved bands."""
    key = series.keyframe
    if series.is_truncated:  # one page's tags stand for all
        data = read_at(file, series.dataoffset + index * key.nbytes, key.nbytes)
        samples = np.ndarray(key.shaped, key.dtype.newbyteorder(key.parent.byteorder), data)
    elif (page := series[index]) is None:
        raise ValueError("one of its channels is missing")
    elif _is_one_strip(key):
        samples = next(page.segments())[0].reshape(key.shaped)
    else:
        samples = page.asarray(maxworkers=1, buffersize=_BUFFER_BYTES).reshape(key.shaped)
    return samples[:, 0]


def _is_one_strip(page: Any) -> bool:
    """Then what the codec returns is the page, and needs no copying."""
    return len(page.dataoffsets) == 1 and not page.is_tiled and not page.is_contiguous


def _scratch_bytes(page: Any) -> int:
    if page.is_contiguous:
        return 0
    copies = (not _is_one_strip(page)) + (page.predictor > 2)  # floats' predictors work on a copy
    return int(max(page.databytecounts) + copies * prod(page.chunks) * page.dtype.itemsize)


def _interpret(page: Any, band: Callable[[int], Samples], count: int) -> Raster:
    if page.dtype is None or page.dtype.kind == "c":
        raise ValueError("its samples are neither integers nor real numbers")
    bits, kind = int(np.max(page.bitspersample)), page.dtype.kind
    grey = page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
    raster = Raster(band, count, no_data=_no_data(page))
    if bits <= 8 and kind == "i":
        raster = replace(raster, levels=Levels(-128, 127))
    elif bits <= 8 and not (grey and count > 1):  # a stack of bands is measurements, at any depth
        raster = replace(raster, levels=Levels(0, 2**bits - 1))
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        white = 1 if kind == "f" else -1 if kind == "i" else 2**bits - 1
        raster = replace(raster, lookup=lambda samples: white - samples)
    elif page.photometric == PHOTOMETRIC.PALETTE:
        palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        raster = replace(
            raster, levels=EIGHT_BITS, lookup=lambda samples: palette.take(samples[..., 0], axis=0)
        )
    # RGB with a fourth sample that no tag explains is taken for RGBA by custom.
    extras = page.extrasamples or ((2,) if count == 4 and not grey else ())
    for index, extra in enumerate(extras, count - len(extras)):
        if extra and page.samplesperpixel > 1 and (not grey or index == count - 1):
            raster = replace(raster, alpha=index, premultiplied=extra == 1)
    return raster


def _no_data(page: Any) -> float | None:
    with suppress(ValueError):
        return float(page.tags.valueof("GDAL_NODATA", "").replace(",", "."))
    return None

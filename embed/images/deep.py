"""Reading images with over 8 bits a sample, which Pillow would cut short or refuse."""

import logging
import re
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from embed.images.levels import Levels, to_8_bits

MAX_PIXELS = 250_000_000
_MAX_BYTES = 2**31

# They remark on harmless quirks without naming the file; real damage still raises.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)

_GAP = rb"(?:\s|#[^\n]*\n)+"
_BINARY_PPM = re.compile(rb"P([56])" + (_GAP + rb"(\d+)") * 3 + rb"\s")


@dataclass(frozen=True)
class DeepImage:
    colour: NDArray[Any]  # height × width × 1 or 3
    alpha: NDArray[Any] | None = None
    profile: bytes | None = None
    orientation: int = 1

    def to_pillow(self, levels: Levels | None) -> Image.Image:
        greys = to_8_bits(self.colour, levels)
        image = Image.fromarray(greys[..., 0] if greys.shape[2] == 1 else greys)
        if self.alpha is not None:
            opaque = 1 if self.alpha.dtype.kind == "f" else np.iinfo(self.alpha.dtype).max
            opacity = (self.alpha / opaque).clip(0, 1) * 255
            image.putalpha(Image.fromarray(opacity.round().astype(np.uint8)))
        image.info["icc_profile"] = self.profile
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        return image


def read_deep(file: IO[bytes], image_format: str) -> DeepImage | None:
    """The file's first picture at full depth, or None if Pillow reads it without loss."""
    reader = {"PNG": _read_png, "PPM": _read_ppm, "TIFF": _read_tiff}.get(image_format)
    return reader(file) if reader else None


def check_size(width: int, height: int, decoded_bytes: int = 0) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels")
    if decoded_bytes > _MAX_BYTES:
        raise ValueError(f"its samples are over the limit of {_MAX_BYTES // 2**30} GiB")


def _read_png(file: IO[bytes]) -> DeepImage | None:
    if file.read(25)[24:] != b"\x10":  # the bit depth, at a fixed place in the first chunk
        return None
    import imagecodecs

    image = Image.open(file, formats=["PNG"])
    check_size(*image.size)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    file.seek(0)
    bands = np.atleast_3d(imagecodecs.png_decode(file.read()))
    colour, alpha = _split(bands, has_alpha=bands.shape[2] in (2, 4))
    return DeepImage(colour, alpha, image.info.get("icc_profile"), orientation)


def _read_ppm(file: IO[bytes]) -> DeepImage | None:
    header = _BINARY_PPM.match(file.read(4096))
    if not header or int(header[4]) < 256:
        return None
    shape = int(header[3]), int(header[2]), 1 if header[1] == b"5" else 3
    check_size(shape[1], shape[0])
    file.seek(header.end())
    return DeepImage(np.ndarray(shape, ">u2", file.read(2 * shape[0] * shape[1] * shape[2])))


def _read_tiff(file: IO[bytes]) -> DeepImage | None:
    import tifffile

    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        kinds = tifffile.PHOTOMETRIC
        stacked = page.photometric == kinds.MINISBLACK and page.samplesperpixel > 1
        shallow = np.max(page.bitspersample) <= 8 and not stacked
        if shallow or page.photometric not in (kinds.MINISWHITE, kinds.MINISBLACK, kinds.RGB):
            return None
        check_size(page.imagewidth, page.imagelength, page.nbytes)
        planes = page.asarray(squeeze=False)[:, 0]  # separate bands × height × width × packed
        bands = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        if page.photometric == kinds.MINISWHITE:
            bands = (1 if bands.dtype.kind == "f" else 2**page.bitspersample - 1) - bands
        # Writers mark the fourth band of any raster as alpha, but only beside RGB or one grey
        # band does it mean opacity.
        has_alpha = any(page.extrasamples) and bands.shape[2] == (2 if stacked else 4)
        colour, alpha = _split(bands, has_alpha)
        return DeepImage(colour, alpha, page.iccprofile, page.tags.valueof("Orientation", 1))


def _split(bands: NDArray[Any], has_alpha: bool) -> tuple[NDArray[Any], NDArray[Any] | None]:
    if has_alpha:
        return bands[..., :-1], bands[..., -1]
    if bands.shape[2] == 2:
        return bands[..., [0, 1, 1]], None
    return bands[..., :3], None

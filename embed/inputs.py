"""An image in whichever form a program has it, as a source for the one decoder."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from embed.decode import Source, Upload
from embed.errors import BrokenImageError, LookalikeError, first_line

Location = str | os.PathLike[str]
ImageLike = Location | bytes | IO[bytes] | Image.Image | NDArray[Any] | Upload

_PNG_MODES = {"L", "RGB", "RGBA", "I;16"}
_TIFF_MODES = _PNG_MODES | {"CMYK", "LAB", "I", "F", "I;16B"}


def as_path(location: Location) -> Path:
    return Path(location).expanduser()


def is_one_image(item: Any) -> bool:
    """Not several: a list, a generator or a stack of arrays."""
    if hasattr(item, "shape"):
        return len(item.shape) in (2, 3)
    single = str, bytes, bytearray, Upload
    return isinstance(item, single) or hasattr(item, "read") or not isinstance(item, Iterable)


def to_sources(images: ImageLike | Iterable[ImageLike]) -> Iterator[Source]:
    several: Any = [images] if is_one_image(images) else images
    return (to_source(image, f"image {number}") for number, image in enumerate(several))


def to_source(image: object, name: str = "the image", compress: bool = False) -> Source:
    """Pixels become a lossless file, so that they are read as they would be once saved."""
    match image:
        case Upload():
            return image
        case str() | os.PathLike():
            return as_path(image)
        case bytes() | bytearray() | memoryview():
            return Upload(name, io.BytesIO(image))
        case io.TextIOBase():
            raise LookalikeError(f'{name} is a file that is open as text: open it with "rb"')
        case Image.Image():
            return _from_pillow(image, name, compress)
    if hasattr(image, "read"):
        return _from_file(image, name)
    if hasattr(image, "__array__"):
        return _from_array(np.asarray(image), name, compress)
    raise LookalikeError(
        f"{name} is a {type(image).__name__}: "
        "give a path, bytes, an open file, a PIL image or an array"
    )


@contextmanager
def opened(source: Source) -> Iterator[Upload]:
    if isinstance(source, Upload):
        yield source
        return
    try:
        file = source.open("rb")
    except OSError as error:
        raise BrokenImageError(str(source), error.strerror or "unreadable") from error
    with file:
        yield Upload(str(source), file)


def _from_file(file: Any, name: str) -> Upload:
    if getattr(file, "closed", False):
        raise LookalikeError(f"{name} is a file that has been closed")
    if getattr(file, "seekable", bool)():
        file.seek(0)
    return Upload(str(getattr(file, "name", name)), io.BytesIO(file.read()))


def _from_pillow(image: Image.Image, name: str, compress: bool) -> Upload:
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.mode not in _TIFF_MODES or "transparency" in upright.info:
            upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
    except Exception as error:  # Pillow reads its file only now
        raise BrokenImageError(name, first_line(error)) from error
    upright.info = {"icc_profile": upright.info.get("icc_profile")}
    # TIFF is the quicker, but its fourth band may be taken for infrared.
    as_png = upright.mode == "RGBA" or (compress and upright.mode in _PNG_MODES)
    upright.save(file := io.BytesIO(), "PNG" if as_png else "TIFF", compress_level=1)
    return Upload(name, file)


def _from_array(array: NDArray[Any], name: str, compress: bool) -> Upload:
    samples = np.atleast_3d(array)
    *sides, channels = samples.shape
    if array.ndim not in (2, 3) or not array.size or channels > max(4, min(sides) - 1):
        raise LookalikeError(
            f"{name} is an array of shape {array.shape}, not height × width × channels: "
            "put the channels last, and give several images as a list"
        )
    if array.dtype.kind not in "buif":
        raise LookalikeError(f"{name} is an array of {array.dtype}, not of numbers")
    if array.dtype == bool:
        samples = samples * np.uint8(255)
    elif array.dtype == np.int64 and 0 <= array.min() <= array.max() <= 255:  # NumPy's default
        samples = samples.astype(np.uint8)
    pixels = samples[..., 0] if channels == 1 else samples
    if samples.dtype == np.uint8 and channels in (1, 3, 4):
        return _from_pillow(Image.fromarray(pixels), name, compress)
    import tifffile  # which is slow to load

    tifffile.imwrite(
        file := io.BytesIO(),
        pixels,
        photometric="rgb" if channels == 3 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        compression="zlib" if compress else None,
    )
    return Upload(name, file)

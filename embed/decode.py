"""The one way from an image file to a model's pixels: training, indexing and queries share it."""

import io
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from embed.console import say
from embed.errors import BrokenImageError, first_line
from embed.files import Report
from embed.images.deep import MAX_PIXELS, DeepImage, check_size, read_deep
from embed.images.formats import HEADER_BYTES, format_of
from embed.images.levels import RULE, Levels, own_levels, shared_levels
from embed.parallel import CORES, in_lists, map_ahead
from embed.stages import stage

Pixels = NDArray[np.uint8]

# Pillow's own guard would refuse large photos and scans; `check_size` enforces our limit.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

# More pictures at once than there are cores would only take more memory.
_turns = threading.BoundedSemaphore(CORES)

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Upload(NamedTuple):
    """An image that has no path. The name only appears in error messages."""

    name: str
    file: IO[bytes]


Source = Path | Upload
Sources = TypeVar("Sources", bound=Source)


@dataclass(frozen=True)
class Preprocessing:
    """All that decides a model's input pixels. It is recorded in the model."""

    size: int
    levels: Levels | None = None
    depth_rule: str = RULE


class Decoded(NamedTuple):
    pixels: Pixels  # size × size × 3, upright sRGB
    width: int  # of the upright picture in the file
    height: int

    @property
    def aspect(self) -> float:
        return self.width / self.height


def decode(source: Source, preprocessing: Preprocessing) -> Decoded:
    """The whole picture as a person would see it, resized to a square."""
    square = preprocessing.size, preprocessing.size
    with _turns, stage("decode"), _opened(source) as image:
        if isinstance(image, DeepImage):
            image = image.to_pillow(preprocessing.levels)
        width, height = image.size
        image.draft(None, square)
        image.load()  # which turns a TIFF upright, and clears its orientation
        if image.format == "TIFF":
            width, height = image.size
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        profile = image.info.get("icc_profile")
        # Shrinking first makes every later step cheap.
        small = _resizable(image).resize(square, Image.Resampling.BICUBIC, reducing_gap=3)
        small = _srgb_on_white(small, profile)
    if turn is not None:
        small = small.transpose(turn)
        if turn.name in ("TRANSPOSE", "TRANSVERSE", "ROTATE_90", "ROTATE_270"):
            width, height = height, width
    return Decoded(np.asarray(small), width, height)


def decode_all(
    sources: Iterable[Sources], preprocessing: Preprocessing, report: Report = say
) -> Iterator[tuple[Sources, Decoded]]:
    """Decode on every core, ahead of the caller. Broken images go to `report`."""

    def attempt(source: Sources) -> tuple[Sources, Decoded] | BrokenImageError:
        try:
            return source, decode(source, preprocessing)
        except BrokenImageError as error:
            return error

    # Several to a task, since handing a small image to a thread takes as long as decoding it.
    tasks = map_ahead(lambda some: [*map(attempt, some)], in_lists(sources, 8), max(16, 2 * CORES))
    for outcome in chain.from_iterable(tasks):
        if isinstance(outcome, BrokenImageError):
            report(outcome)
        else:
            yield outcome


class Survey(NamedTuple):
    side: int  # the median of the images' longer sides
    levels: Levels | None


def survey(paths: Sequence[Path], most: int = 256) -> Survey:
    """What a folder's images are like, from an even sample of them."""

    def inspect(path: Path) -> tuple[int, Levels | None] | None:
        try:
            with _opened(path) as image:
                if isinstance(image, DeepImage):
                    return max(image.colour.shape[:2]), own_levels(image.colour)
                return max(image.size), None
        except BrokenImageError:
            return None  # it is reported when its turn comes to be decoded

    sample = paths[:: -(-len(paths) // most)]
    findings = [found for found in map_ahead(inspect, sample, ahead=8) if found]
    side = np.median([side for side, _ in findings] or [0])
    return Survey(int(side), shared_levels([levels for _, levels in findings if levels]))


@contextmanager
def _opened(source: Source) -> Iterator[Image.Image | DeepImage]:
    """Open an image by its content. Any failure, in the caller's block too, names the file."""
    name = str(source) if isinstance(source, Path) else source.name
    try:
        with source.open("rb") if isinstance(source, Path) else nullcontext(source.file) as file:
            yield _open(file)
    except UnidentifiedImageError as error:
        raise BrokenImageError(name, "its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise BrokenImageError(name, f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders meet damage with exceptions of every type
        reason = getattr(error, "strerror", None) or first_line(error)
        raise BrokenImageError(name, reason) from error


def _open(file: IO[bytes]) -> Image.Image | DeepImage:
    file.seek(0)
    header = file.read(HEADER_BYTES)
    image_format = format_of(header)
    if image_format is None:
        known = "JPEG, PNG, WebP, GIF, TIFF, BMP, PPM, AVIF or HEIC"
        raise ValueError(f"it is not a {known} image" if header else "the file is empty")
    file.seek(0)
    if deep := read_deep(file, image_format):
        return deep
    if image_format == "HEIF":
        import pillow_heif

        pillow_heif.register_heif_opener()
    image = Image.open(file, formats=[image_format])
    check_size(*image.size)
    if image.mode.startswith(("I", "F")):
        return DeepImage(np.atleast_3d(np.asarray(image)))
    return image


def _resizable(image: Image.Image) -> Image.Image:
    """Palettes, single bits and colour keys cannot be averaged."""
    if image.mode in ("L", "LA", "1"):
        mode = "LA" if image.has_transparency_data else "L"
    elif image.mode == "CMYK":
        mode = "CMYK"
    else:
        mode = "RGBA" if image.has_transparency_data else "RGB"
    return _in_mode(image, mode)


def _srgb_on_white(image: Image.Image, profile: bytes | None) -> Image.Image:
    mode = image.mode.removesuffix("A")
    transform = _transform_to_srgb(profile, mode) if profile else None
    rgb = transform.apply(_in_mode(image, mode)) if transform else _in_mode(image, "RGB")
    if image.mode == mode:
        return rgb
    return Image.composite(rgb, Image.new("RGB", rgb.size, "white"), image.getchannel("A"))


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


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

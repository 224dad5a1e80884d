"""The one way from an image file to a model's pixels: training, indexing and queries share it."""

import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from embed.errors import BrokenImageError, LookalikeError, first_line
from embed.images import jxl_jp2, photos
from embed.images.colour import in_mode, resizable_mode, to_srgb
from embed.images.files import Report
from embed.images.formats import HEADER_BYTES, format_of
from embed.images.levels import RULE, Levels, own_levels, shared_levels
from embed.images.picture import MAX_PIXELS, Picture, read_at, reserve_memory
from embed.images.raster import Bands, Box, Crop, Raster, Size, as_colours
from embed.system.console import say
from embed.system.parallel import CORES, in_lists, map_ahead
from embed.system.timing import stage

Pixels = NDArray[np.uint8]
Result = TypeVar("Result")

_SURVEY_SIZE = 256
_TILE = 768  # pixels a side that are converted at a time
_REDUCING_GAP = 3  # whole blocks of pixels are averaged, down to this many times the final size

_noted: dict[str, object] = {}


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
    bands: Bands | None = None  # shown as red, green and blue; by default the first three


def parse_bands(text: str | None) -> Bands | None:
    if text is None:
        return None
    if not re.fullmatch(r"0*[1-9][0-9]{0,4}(,0*[1-9][0-9]{0,4}){0,2}", re.sub(r" *, *", ",", text)):
        raise LookalikeError(f"bands are one to three numbers from 1 up, as in 8,4,3, not {text!r}")
    return tuple(map(int, text.split(",")))


class Decoded(NamedTuple):
    pixels: Pixels  # size × size × 3, upright sRGB
    width: int  # of the upright picture in the file
    height: int

    @property
    def aspect(self) -> float:
        return self.width / self.height


def decode(source: Source, preprocessing: Preprocessing) -> Decoded:
    """The whole picture as a person would see it, resized to a square."""

    def show(picture: Picture) -> Decoded:
        with stage("decode"):
            # Shrinking first makes every later step cheap.
            small = _load_small(picture, preprocessing, _name(source))
            colours = (None, None) if preprocessing.bands else (picture.profile, picture.cicp)
            small = to_srgb(small, *colours)
        if picture.orientation != 1:
            small.info = {}  # the file's own EXIF may be damaged
            small.getexif()[ExifTags.Base.Orientation] = picture.orientation
            ImageOps.exif_transpose(small, in_place=True)
        width, height = picture.size[::-1] if picture.orientation in (5, 6, 7, 8) else picture.size
        return Decoded(np.asarray(small), width, height)

    return _with_picture(source, preprocessing.size, preprocessing.bands, show)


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


def survey(paths: Sequence[Path], max_images: int = 256, bands: Bands | None = None) -> Survey:
    """What a folder's images are like, from an even sample of them."""

    def measure(picture: Picture) -> tuple[int, Levels | None]:
        levels = None
        if picture.deep and isinstance(raster := picture.load(), Raster) and not raster.levels:
            levels = own_levels(values) if (values := raster.values(bands)).size else None
        return max(picture.size), levels

    def inspect(path: Path) -> tuple[int, Levels | None] | None:
        with suppress(BrokenImageError):  # it is reported when its turn comes to be decoded
            return _with_picture(path, _SURVEY_SIZE, bands, measure)
        return None

    sample = paths[:: -(-len(paths) // max_images)]
    findings = [found for found in map_ahead(inspect, sample, ahead=8) if found]
    side = np.median([side for side, _ in findings] or [0])
    return Survey(int(side), shared_levels([levels for _, levels in findings if levels]))


def _with_picture(
    source: Source, size: int, bands: Bands | None, use: Callable[[Picture], Result]
) -> Result:
    """Open an image by its content, within the limits. Any failure names the file."""
    name = _name(source)
    try:
        with source.open("rb") if isinstance(source, Path) else nullcontext(source.file) as file:
            picture = _read_header(file, size, bands)
            if picture.excess:
                raise ValueError(picture.excess)
            if bands and max(bands) > picture.bands:
                raise ValueError(f"the model needs band {max(bands)}, and it has {picture.bands}")
            with reserve_memory(picture.peak_bytes):
                try:
                    return use(picture)
                except Exception as error:
                    traceback.clear_frames(error.__traceback__)
                    raise
                finally:
                    del picture  # the samples must be gone, from tracebacks too, before others come
    except UnidentifiedImageError as error:
        raise BrokenImageError(name, "its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise BrokenImageError(name, f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders meet damage with exceptions of every type
        reason = getattr(error, "strerror", None) or first_line(error)
        raise BrokenImageError(name, reason) from error


def _name(source: Source) -> str:
    return str(source) if isinstance(source, Path) else source.name


def _read_header(file: IO[bytes], size: int, bands: Bands | None) -> Picture:
    match format_of(header := read_at(file, 0, HEADER_BYTES)):
        case "JPEG":
            return photos.read_jpeg(file, size)
        case "PNG":
            return photos.read_png(file)
        case "WEBP":
            return photos.read_webp(file)
        case "GIF":
            return photos.read_gif(file)
        case "BMP":
            return photos.from_pillow(Image.open(file, formats=["BMP"]))
        case "PPM":
            return photos.read_ppm(file)
        case "AVIF":
            return photos.read_avif(file)
        case "HEIF":
            return photos.read_heif(file, size)
        case "JXL":
            return jxl_jp2.read_jxl(file)
        case "JP2":
            return jxl_jp2.read_jp2(file, size)
        case "TIFF":  # tifffile is slow to import
            from embed.images.tiff import read_tiff

            return read_tiff(file, size, bands)
        case "DICOM":  # pydicom is an extra
            from embed.images.dicom import read_dicom

            return read_dicom(file)
    known = "JPEG, PNG, WebP, GIF, TIFF, BMP, PPM, AVIF, HEIC, JPEG XL, JPEG 2000 or DICOM"
    raise ValueError(f"it is not a {known} image" if header else "the file is empty")


def _load_small(picture: Picture, preprocessing: Preprocessing, name: str) -> Image.Image:
    image, size, bands = picture.load(), preprocessing.size, preprocessing.bands
    if picture.left_out:
        _note(picture.left_out, f"{name} has several {picture.left_out}: only the first is used")
    if isinstance(image, Raster):
        if not bands and (count := len(image.data_bands)) > 3:
            _note("bands", f"{name} has {count} bands: without --bands, the first three are used")
        return _shrink(*image.render(bands, preprocessing.levels), size)
    mode = resizable_mode(image)
    if image.mode == mode and "A" not in mode and not bands:  # there is nothing to convert
        return image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=_REDUCING_GAP)

    def crop(box: Box) -> Image.Image:
        tile = in_mode(image.crop(box), mode)
        if bands:
            planes = [tile.getchannel(index) for index in as_colours(bands)]
            return Image.merge("RGB" if len(planes) == 3 else "L", planes)
        return tile

    return _shrink(image.size, crop, size)


def _shrink(whole: Size, crop: Crop, size: int) -> Image.Image:
    """What Pillow's `resize` gives, without ever holding the whole picture converted."""
    width, height = whole
    across, down = (max(1, side // (size * _REDUCING_GAP)) for side in (width, height))
    step_x, step_y = (factor * max(1, _TILE // factor) for factor in (across, down))
    for top, left in product(range(0, height, step_y), range(0, width, step_x)):
        tile = crop((left, top, min(left + step_x, width), min(top + step_y, height)))
        mode = tile.mode
        if (width, height) != (size, size):
            tile = in_mode(tile, mode.replace("A", "a"))  # premultiplied
        if top == left == 0:
            reduced = Image.new(tile.mode, (-(-width // across), -(-height // down)))
        reduced.paste(tile.reduce((across, down)), (left // across, top // down))
    box = 0, 0, width / across, height / down
    return in_mode(reduced.resize((size, size), Image.Resampling.BICUBIC, box), mode)


def _note(kind: str, text: str) -> None:
    """Once for each kind in a process, whichever thread comes first."""
    if _noted.setdefault(kind, token := object()) is token:
        say(f"{text} (other such files are not named)")

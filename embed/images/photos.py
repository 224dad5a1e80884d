"""The everyday formats. Pillow reads them, except where it would lose depth or waste memory."""

import io
import re
import struct
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import prod
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from embed.images.colour import HLG, PQ, Cicp
from embed.images.levels import Levels
from embed.images.picture import MAX_PIXELS, Picture, file_size, read_at
from embed.images.raster import Raster

# Pillow's own guards would refuse large scans and colour profiles; `Picture` has our limits.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
PngImagePlugin.MAX_TEXT_CHUNK = 2**23
warnings.filterwarnings("ignore", module=r"PIL\.")  # its remarks do not name the file

_END_OF_IMAGE = b"\xff\xd9"
# What a JPEG decoder takes for data, whichever restart marker it expects.
_JUNK = b"".join(bytes([*range(1, 255), 0xFF, restart]) for restart in range(0xD0, 0xD8))
_WEBP_METADATA = {b"ICCP": "icc_profile", b"EXIF": "exif", b"XMP ": "xmp"}
_GAP = rb"(?:\s|#[^\n]*\n)+"
_BINARY_PPM = re.compile(rb"P([56])" + (_GAP + rb"(\d+)") * 3 + rb"\s")


def read_photo(file: IO[bytes], image_format: str, size: int) -> Picture:
    readers = {
        "JPEG": _read_jpeg,
        "PNG": _read_png,
        "PPM": _read_ppm,
        "WEBP": _read_webp,
        "AVIF": _read_avif,
        "HEIF": _read_heif,
    }
    if reader := readers.get(image_format):
        return reader(file, size)
    animated = False
    with suppress(Exception):  # damage after the first frame does no harm
        animated = getattr(Image.open(file, formats=[image_format]), "is_animated", False)
    picture = from_pillow(Image.open(file, formats=[image_format]))
    return replace(picture, left_out="frames" if animated else None)


def from_pillow(image: Image.Image, draft: int | None = None) -> Picture:
    """`draft` lets the decoder shrink it, to no less than that many pixels a side."""
    size, bands = image.size, len(image.getbands())
    if draft:
        image.draft(None, (draft, draft))
    deep = image.mode.startswith(("I", "F"))
    pixel_bytes = 4 if bands > 1 or deep else 1
    # Decoders written in Python, and conversion to an array, each hold two more copies.
    in_python = any(tile[0] in Image.DECODERS for tile in getattr(image, "tile", ()))
    peak = image.width * image.height * pixel_bytes * (3 if in_python or deep else 1)

    def load() -> Image.Image | Raster:
        image.load()
        return Raster.of(np.asarray(image)) if deep else image

    samples = size[0] * size[1] * (2 if deep else bands)
    return Picture(
        size, len(resizable_mode(image)), samples, peak, load, deep, **_metadata(image.info)
    )


def _metadata(info: dict[Any, Any]) -> dict[str, Any]:
    holder, orientation = Image.Image(), 1
    holder.info = info
    with suppress(Exception):  # damaged EXIF does no harm to the pixels
        orientation = int(holder.getexif().get(ExifTags.Base.Orientation, 1))
    return {"orientation": orientation, "profile": info.get("icc_profile")}


def resizable_mode(image: Image.Image) -> str:
    """Palettes, single bits and colour keys cannot be averaged."""
    if image.mode == "CMYK":
        return "CMYK"
    grey = image.mode.startswith(("I", "F")) or image.mode in ("L", "LA", "1")
    return ("L" if grey else "RGB") + "A" * image.has_transparency_data


def _read_jpeg(file: IO[bytes], size: int) -> Picture:
    image: Any = Image.open(file, formats=["JPEG"])
    start, end = file.tell(), file.seek(-2, io.SEEK_END) + 2
    picture = from_pillow(image, size)
    pixels, peak = prod(picture.size), picture.peak_bytes
    if progressive := "progressive" in image.info:  # all its coefficients are kept to the end
        sampling = [across * down for _, across, down, _ in image.layer]
        peak += 2 * pixels * sum(sampling) / max(sampling)
    if file.read() == _END_OF_IMAGE or _END_OF_IMAGE in read_at(file, start):
        return replace(picture, peak_bytes=peak)

    def load() -> Image.Image | Raster:
        data = read_at(file).removesuffix(b"\xff")
        scans = data[data.rfind(b"\xff\xda", 0, start) :] if progressive else None
        # If every pixel is there, it cannot matter what follows.
        if (scans and not _has_all_scans(scans, image.layers)) or (
            _checksum(data + _END_OF_IMAGE) != _checksum(data + _JUNK + _END_OF_IMAGE)
        ):
            raise ValueError("the file is truncated")
        return _read_jpeg(io.BytesIO(data + _END_OF_IMAGE), size).load()

    return replace(picture, peak_bytes=peak + 4 * pixels + 3 * end, load=load)


def _has_all_scans(data: bytes, components: int) -> bool:
    """Whether a progressive JPEG's scans give the last bit of all 64 coefficients."""
    finished: set[tuple[int, int]] = set()
    for scan in re.finditer(rb"\xff\xda\0([\x08-\x0e])", data):
        header = data[scan.end() : scan.end() + scan[1][0] - 2]
        if len(header) == scan[1][0] - 2 and header[-1] & 15 == 0:
            finished.update(product(header[1:-3:2], range(header[-3], header[-2] + 1)))
    return len(finished) == 64 * components


def _checksum(jpeg: bytes) -> list[int]:
    image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
    tops = range(0, image.height, 64)
    return [zlib.crc32(image.crop((0, top, image.width, top + 64)).tobytes()) for top in tops]


def _read_png(file: IO[bytes], size: int) -> Picture:
    file, info, copied = _without_damaged_chunks(file)
    image = Image.open(file, formats=["PNG"])
    image.info = info | image.info
    cicp = Cicp(*info["cicp"][:2]) if len(info.get("cicp", b"")) == 4 else None
    frames = "frames" if getattr(image, "is_animated", False) else None
    picture = replace(from_pillow(image), cicp=cicp, left_out=frames)
    depth, colour_type = read_at(file, 24, 2)
    if depth < 16:
        return replace(picture, peak_bytes=picture.peak_bytes + 2 * copied)
    import imagecodecs

    def load() -> Raster:
        levels = Levels(0, 65535) if cicp else None
        return Raster.of(imagecodecs.png_decode(read_at(file)), levels=levels)

    bands = 2 if colour_type == 4 else picture.bands  # Pillow opens deep grey and alpha as RGBA
    samples = 2 * image.width * image.height * bands
    peak = samples + file_size(file) + copied
    return replace(
        picture, bands=bands, sample_bytes=samples, peak_bytes=peak, load=load, deep=True
    )


def _without_damaged_chunks(file: IO[bytes]) -> tuple[IO[bytes], dict[Any, Any], int]:
    """The PNG less the side chunks that Pillow would stop at, what the others say, and how many
    bytes were copied to that end."""
    parser = PngImagePlugin.PngStream(file)
    kept, start, offset = [], 0, 8
    while len(header := read_at(file, offset, 8)) == 8 and header[4:].isalpha():
        length, kind = struct.unpack(">I4s", header)
        if kind == b"IEND":
            break
        if kind[:1].islower() and kind not in (b"acTL", b"fcTL", b"fdAT"):
            try:
                parser.crc(kind, data := file.read(min(length, PngImagePlugin.MAX_TEXT_CHUNK)))
                file.seek(offset + 8)
                if kind == b"cICP":
                    parser.im_info["cicp"] = data
                elif hasattr(parser, f"chunk_{kind.decode()}"):
                    parser.call(kind, offset + 8, length)
            except Exception:
                kept.append((start, offset - start))
                start = offset + length + 12
        offset += length + 12
    if not kept:
        return file, parser.im_info, 0
    data = b"".join(read_at(file, *part) for part in [*kept, (start, -1)])
    return io.BytesIO(data), parser.im_info, len(data)


def _read_ppm(file: IO[bytes], size: int) -> Picture:
    header = _BINARY_PPM.match(read_at(file, 0, 4096))
    if not header or int(header[4]) < 256:
        return from_pillow(Image.open(file, formats=["PPM"]))
    width, height, bands = int(header[2]), int(header[3]), 1 if header[1] == b"5" else 3
    count = 2 * width * height * bands

    def load() -> Raster:
        if len(data := read_at(file, header.end(), count)) < count:
            raise ValueError("the file is truncated")
        return Raster.of(np.ndarray((height, width, bands), ">u2", data))

    return Picture((width, height), bands, count, count, load, deep=True)


def _read_webp(file: IO[bytes], size: int) -> Picture:
    chunks, offset = {}, 12
    while len(header := read_at(file, offset, 8)) == 8 and b"ANIM" not in chunks:
        kind, length = struct.unpack("<4sI", header)
        chunks[kind] = file.read(min(length, 2**23 if kind in _WEBP_METADATA else 10))
        offset += 8 + length + length % 2
    if lossless := b"VP8L" in chunks:
        bits = int.from_bytes(chunks[b"VP8L"][1:5], "little")
        width, height, bands = bits % 2**14 + 1, (bits >> 14) % 2**14 + 1, 3 + (bits >> 28) % 2
    elif b"VP8 " in chunks:
        width, height = (side % 2**14 for side in struct.unpack("<6xHH", chunks[b"VP8 "]))
        bands = 3 + (b"ALPH" in chunks)
    else:  # an animation, for which Pillow holds two canvases and a copy
        return _with_scratch(file, Image.open(file, formats=["WEBP"]), 12)
    import imagecodecs

    def load() -> Raster:
        return Raster.of(imagecodecs.webp_decode(read_at(file)))

    info = {name: chunks[kind] for kind, name in _WEBP_METADATA.items() if kind in chunks}
    scratch = 4.2 if lossless else 3 if bands == 4 else 0.2
    samples, peak = width * height * bands, width * height * (bands + scratch) + file_size(file)
    return Picture((width, height), bands, samples, peak, load, **_metadata(info))


def _read_avif(file: IO[bytes], size: int) -> Picture:
    def load() -> Raster:
        import imagecodecs

        return Raster.of(imagecodecs.avif_decode(data))

    # AVIF does not take its orientation from EXIF, which would only be a chance to fail.
    data = re.sub(rb"(?s)(infe\x02.{7})Exif", rb"\1skip", read_at(file), count=1)
    image = Image.open(io.BytesIO(data), formats=["AVIF"])
    colour = re.search(rb"(?s)colr(?:nclx\0(.)\0(.)|prof|rICC)", data)
    cicp = Cicp(colour[1][0], colour[2][0]) if colour and colour[1] else None
    flags = found[1][0] if (found := re.search(rb"(?s)av1C\x81.(.)", data)) else 0
    depth = 2 if flags & 0x40 else 1
    yuv = _yuv_bytes(image, {0x0C: 420, 0x08: 422}.get(flags & 0x0C, 444), depth)
    picture = _with_scratch(file, image, yuv + 4)
    picture = replace(picture, sample_bytes=picture.sample_bytes * depth, cicp=cicp)
    return picture if depth > 1 or picture.left_out else _or_leaner(file, picture, yuv, load)


def _read_heif(file: IO[bytes], size: int) -> Picture:
    import pillow_heif

    def load(bits: int = 8) -> Raster:
        heif = pillow_heif.open_heif(read_at(file), convert_hdr_to_8bit=bits == 8)
        return Raster.of(np.asarray(heif), levels=Levels(0, 2**bits - 1))

    pillow_heif.register_heif_opener()
    image = Image.open(file, formats=["HEIF"])
    nclx = image.info.get("nclx_profile")
    cicp = Cicp(nclx["color_primaries"], nclx["transfer_characteristics"]) if nclx else None
    depth = 2 if image.info.get("bit_depth", 8) > 8 else 1
    yuv = _yuv_bytes(image, image.info.get("chroma", 444), depth)
    scratch = yuv + 2 * len(image.mode) * (depth > 1)  # deep colour is converted in two steps
    picture = _with_scratch(file, image, scratch + 3, draft=size)
    picture = replace(picture, sample_bytes=picture.sample_bytes * depth, cicp=cicp)
    if depth > 1 and cicp and cicp.transfer in (PQ, HLG):
        # libheif's way to 8 bits truncates, and these curves magnify that into bands of colour.
        peak = picture.sample_bytes + scratch * prod(picture.size) + 2 * file_size(file)
        if not (precise := replace(picture, peak_bytes=peak, load=lambda: load(16))).excess:
            return precise
    return _or_leaner(file, picture, scratch, load)


def _yuv_bytes(image: Image.Image, chroma: int, depth: int) -> float:
    """What a video decoder holds for each pixel."""
    return ({420: 1.5, 422: 2}.get(chroma, 3) + image.has_transparency_data) * depth + 0.4


def _with_scratch(
    file: IO[bytes], image: Image.Image, pixel_bytes: float, draft: int | None = None
) -> Picture:
    """For a codec that holds the file, and this much more for each pixel."""
    picture = from_pillow(image, draft)
    peak = picture.peak_bytes + pixel_bytes * image.width * image.height + 2 * file_size(file)
    frames = "frames" if getattr(image, "is_animated", False) else None
    return replace(picture, peak_bytes=peak, left_out=frames)


def _or_leaner(
    file: IO[bytes], picture: Picture, scratch: float, load: Callable[[], Raster]
) -> Picture:
    """Pillow copies what a codec decodes, so a picture that is too large for that does without."""
    peak = (picture.bands + scratch) * prod(picture.size) + 2 * file_size(file)
    return replace(picture, peak_bytes=peak, load=load) if picture.excess else picture

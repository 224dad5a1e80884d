"""The everyday formats. Pillow reads them, except where it would lose depth or waste memory."""

import io
import re
import struct
import warnings
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from embed.images.colour import HLG, PQ, Cicp, resizable_mode
from embed.images.levels import Levels
from embed.images.picture import MAX_PIXELS, Picture, file_size, read_at
from embed.images.raster import Raster
from embed.images.repair import END_OF_IMAGE, with_end_marker, without_damaged_chunks

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit would refuse large scans
warnings.filterwarnings("ignore", module=r"PIL\.")  # its remarks do not name the file

_WEBP_METADATA = {b"ICCP": "icc_profile", b"EXIF": "exif", b"XMP ": "xmp"}
_GAP = rb"(?:\s|#[^\n]*\n)+"
_BINARY_PPM = re.compile(rb"P([56])" + (_GAP + rb"(\d+)") * 3 + rb"\s")


def from_pillow(image: Image.Image, draft: int | None = None, scratch: float = 0) -> Picture:
    """`draft` lets the decoder shrink it, to no less than that many pixels a side. `scratch` is
    the bytes that the decoder holds for each pixel that it gives."""
    size, bands = image.size, len(image.getbands())
    if draft:
        image.draft(None, (draft, draft))
    deep = image.mode.startswith(("I", "F"))
    pixel_bytes = 4 if bands > 1 or deep else 1
    # Decoders written in Python, and conversion to an array, each hold two more copies.
    in_python = any(tile[0] in Image.DECODERS for tile in getattr(image, "tile", ()))
    peak = prod(image.size) * (pixel_bytes * (3 if in_python or deep else 1) + scratch)

    def load() -> Image.Image | Raster:
        image.load()
        return Raster.of(np.asarray(image)) if deep else image

    samples = prod(size) * (2 if deep else bands)
    return Picture(
        size, len(resizable_mode(image)), samples, peak, load, deep, **_metadata(image.info)
    )


def read_gif(file: IO[bytes]) -> Picture:
    frames = None
    with suppress(Exception):  # damage after the first frame does no harm
        frames = _frames(Image.open(file, formats=["GIF"]))
    return replace(from_pillow(Image.open(file, formats=["GIF"])), left_out=frames)


def read_jpeg(file: IO[bytes], size: int) -> Picture:
    image: Any = Image.open(file, formats=["JPEG"])
    start, end = file.tell(), file.seek(-2, io.SEEK_END) + 2
    picture = from_pillow(image, size)
    pixels, peak = prod(picture.size), picture.peak_bytes
    if "progressive" in image.info:  # all its 16-bit coefficients are kept to the end
        sampling = [across * down for _, across, down, _ in image.layer]
        peak += 2 * pixels * sum(sampling) / max(sampling)
    if file.read() == END_OF_IMAGE or END_OF_IMAGE in read_at(file, start):
        return replace(picture, peak_bytes=peak)
    return replace(
        picture,
        peak_bytes=peak + 4 * pixels + 3 * end,  # checking takes the full size and three copies
        load=lambda: read_jpeg(with_end_marker(read_at(file), image, start), size).load(),
    )


def read_png(file: IO[bytes]) -> Picture:
    file, info, copied = without_damaged_chunks(file)
    image = Image.open(file, formats=["PNG"])
    image.info = info | image.info
    cicp = Cicp(*info["cicp"][:2]) if len(info.get("cicp", b"")) == 4 else None
    picture = replace(from_pillow(image), cicp=cicp, left_out=_frames(image))
    depth, colour_type = read_at(file, 24, 2)
    if depth < 16:
        return replace(picture, peak_bytes=picture.peak_bytes + 2 * copied)

    def load() -> Raster:
        levels = Levels(0, 65535) if cicp else None
        return Raster.of(imagecodecs.png_decode(read_at(file)), levels=levels)

    bands = 2 if colour_type == 4 else picture.bands  # Pillow opens deep grey and alpha as RGBA
    samples = 2 * image.width * image.height * bands
    peak = samples + file_size(file) + copied
    return replace(
        picture, bands=bands, sample_bytes=samples, peak_bytes=peak, load=load, deep=True
    )


def read_ppm(file: IO[bytes]) -> Picture:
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


def read_webp(file: IO[bytes]) -> Picture:
    """Pillow would allocate two canvases and a copy, even for a still, so we read the header."""
    chunks, offset = {}, 12
    while len(header := read_at(file, offset, 8)) == 8 and b"ANIM" not in chunks:
        kind, length = struct.unpack("<4sI", header)
        chunks[kind] = file.read(min(length, 2**23 if kind in _WEBP_METADATA else 10))
        offset += 8 + length + length % 2
    if b"VP8L" in chunks:  # lossless, which libwebp first decodes whole as ARGB
        bits = int.from_bytes(chunks[b"VP8L"][1:5], "little")
        width, height = bits % 2**14 + 1, (bits >> 14) % 2**14 + 1
        bands, scratch = 3 + (bits >> 28) % 2, 4.2
    elif b"VP8 " in chunks:  # lossy, which it decodes by rows, but for the alpha
        width, height = (side % 2**14 for side in struct.unpack("<6xHH", chunks[b"VP8 "]))
        bands, scratch = (4, 3) if b"ALPH" in chunks else (3, 0.2)
    else:  # an animation
        return _from_memory(file, Image.open(file, formats=["WEBP"]), scratch=3 * 4)

    def load() -> Raster:
        return Raster.of(imagecodecs.webp_decode(read_at(file)))

    info = {name: chunks[kind] for kind, name in _WEBP_METADATA.items() if kind in chunks}
    samples = width * height * bands
    peak = samples + width * height * scratch + file_size(file)
    return Picture((width, height), bands, samples, peak, load, **_metadata(info))


def read_avif(file: IO[bytes]) -> Picture:
    # AVIF does not take its orientation from EXIF, which would only be a chance to fail.
    data = re.sub(rb"(?s)(infe\x02.{7})Exif", rb"\1skip", read_at(file), count=1)
    image = Image.open(io.BytesIO(data), formats=["AVIF"])
    # Pillow tells neither the colour box nor the AV1 flags for depth and chroma subsampling.
    colour = re.search(rb"(?s)colr(?:nclx\0(.)\0(.)|prof|rICC)", data)
    cicp = Cicp(colour[1][0], colour[2][0]) if colour and colour[1] else None
    flags = found[1][0] if (found := re.search(rb"(?s)av1C\x81.(.)", data)) else 0
    depth = 2 if flags & 0x40 else 1
    yuv = _yuv_bytes(image, {0x0C: 420, 0x08: 422}.get(flags & 0x0C, 444), depth)
    picture = _from_memory(file, image, yuv + 4)  # and the RGBA that Pillow copies from
    picture = replace(picture, sample_bytes=picture.sample_bytes * depth, cicp=cicp)
    if depth > 1 or picture.left_out or not picture.excess:
        return picture
    peak = _array_bytes(file, picture, picture.bands + yuv)
    return replace(picture, peak_bytes=peak, load=lambda: Raster.of(imagecodecs.avif_decode(data)))


def read_heif(file: IO[bytes], size: int) -> Picture:
    import pillow_heif

    pillow_heif.register_heif_opener()
    image = Image.open(file, formats=["HEIF"])
    nclx = image.info.get("nclx_profile")
    cicp = Cicp(nclx["color_primaries"], nclx["transfer_characteristics"]) if nclx else None
    depth = 2 if image.info.get("bit_depth", 8) > 8 else 1
    yuv = _yuv_bytes(image, image.info.get("chroma", 444), depth)
    scratch = yuv + 2 * len(image.mode) * (depth > 1)  # deep colour is converted in two steps
    picture = _from_memory(file, image, scratch + 3, size)  # and the RGB that Pillow copies from
    picture = replace(picture, sample_bytes=picture.sample_bytes * depth, cicp=cicp)

    def as_array(bits: int) -> Picture:
        def load() -> Raster:
            heif = pillow_heif.open_heif(read_at(file), convert_hdr_to_8bit=bits == 8)
            return Raster.of(np.asarray(heif), levels=Levels(0, 2**bits - 1))

        peak = _array_bytes(file, picture, picture.bands * bits / 8 + scratch)
        return replace(picture, peak_bytes=peak, load=load)

    # libheif's way to 8 bits truncates, and these curves magnify that into bands of colour.
    if depth > 1 and cicp and cicp.transfer in (PQ, HLG) and not as_array(16).excess:
        return as_array(16)
    return as_array(8) if picture.excess else picture


def _yuv_bytes(image: Image.Image, chroma: int, depth: int) -> float:
    """What a video decoder holds for each pixel: its planes, and 0.4 bytes to work with."""
    return ({420: 1.5, 422: 2}.get(chroma, 3) + image.has_transparency_data) * depth + 0.4


def _from_memory(
    file: IO[bytes], image: Image.Image, scratch: float, draft: int | None = None
) -> Picture:
    """For a Pillow plugin that reads the whole file and hands its codec a copy."""
    picture = from_pillow(image, draft, scratch)
    peak = picture.peak_bytes + 2 * file_size(file)
    return replace(picture, peak_bytes=peak, left_out=_frames(image))


def _array_bytes(file: IO[bytes], picture: Picture, pixel_bytes: float) -> float:
    """What such a codec needs alone, for a picture that has no room for Pillow's copy."""
    return pixel_bytes * prod(picture.size) + 2 * file_size(file)


def _frames(image: Image.Image) -> str | None:
    return "frames" if getattr(image, "is_animated", False) else None


def _metadata(info: dict[Any, Any]) -> dict[str, Any]:
    holder, orientation = Image.Image(), 1
    holder.info = info
    with suppress(Exception):  # damaged EXIF does no harm to the pixels
        orientation = int(holder.getexif().get(ExifTags.Base.Orientation, 1))
    return {"orientation": orientation, "profile": info.get("icc_profile")}

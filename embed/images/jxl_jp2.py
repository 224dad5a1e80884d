"""JPEG XL and JPEG 2000. imagecodecs decodes them but tells nothing of their headers."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from math import ceil, log2
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import Image

from embed.images.colour import BT709, HLG, LINEAR, P3, PQ, Cicp
from embed.images.levels import Levels
from embed.images.picture import Picture, file_size, read_at
from embed.images.raster import Raster

_HEADER_BYTES = 2**16
_ASPECTS = (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1)


def read_jp2(file: IO[bytes], size: int) -> Picture:
    boxes = dict(_boxes(file))
    if b"jp2c" not in boxes and read_at(file, 0, 1) != b"\xff":
        raise ValueError("its header is damaged")
    start = boxes.get(b"jp2c", 0)
    sizes = struct.unpack(">6I8xHB", read_at(file, start + 8, 35))  # the SIZ segment
    right, bottom, left, top, tile_width, tile_height, bands, precision = sizes
    width, height = right - left, bottom - top
    signed, bits = precision > 127, precision % 128 + 1
    header = dict(_boxes(file, boxes[b"jp2h"], start)) if b"jp2h" in boxes else {}
    profile = None
    if b"colr" in header and read_at(file, header[b"colr"], 3)[0] > 1:  # not an enumerated space
        length = int.from_bytes(file.read(4), "big")  # with which a profile starts
        profile = read_at(file, header[b"colr"] + 3, length)
    samples = width * height * bands * ceil(bits / 8)

    def interpret(array: Any) -> Raster:
        black = -(2 ** (bits - 1)) if signed else 0
        levels = Levels(black, black + 2**bits - 1) if bits <= 8 else None
        raster = Raster.of(array) if b"pclr" in header else Raster.of(array, levels=levels)
        is_data = raster.alpha is not None and raster.alpha_is_data()
        return replace(raster, alpha=None) if is_data else raster

    def load_whole() -> Raster:
        return interpret(imagecodecs.jpeg2k_decode(read_at(file), planar=False))

    # OpenJPEG holds every sample as a 32-bit integer.
    peak = samples + 4.2 * width * height * bands + 2 * file_size(file)
    picture = Picture((width, height), bands, samples, peak, load_whole, bits > 8, profile=profile)
    if signed or bands > 4 or bits > (16 if bands == 1 else 8) or bits < 8 or b"pclr" in header:
        return picture

    # Pillow can leave out the finest wavelets, but keeps only 8 bits of colour.
    offset = start + 2
    while (marker := read_at(file, offset, 10))[:2] != b"\xff\x52":  # COD, which counts them
        offset += 2 + struct.unpack(">H", marker[2:4])[0]
    halvings = min(marker[9], int(log2(max(1, min(width, height) / (3 * size)))))
    subsampled = read_at(file, start + 43, 3 * bands)[1::3] != b"\1" * bands
    if not halvings or subsampled or left or top:
        return picture
    scale = 2**halvings

    def load_reduced() -> Image.Image | Raster:
        image: Any = Image.open(file, formats=["JPEG2000"])
        # Pillow rounds the reduced size to the nearest, and OpenJPEG upwards.
        image._size = ceil(width / scale) * scale, ceil(height / scale) * scale
        image.reduce = halvings
        image.tile = [image.tile[0]._replace(extents=(0, 0, *(n // scale for n in image.size)))]
        image.load()
        if image.mode == "CMYK":
            return Image.frombytes("CMYK", image.size, image.tobytes())
        return interpret(np.asarray(image) >> (16 - bits if bits > 8 else 0))

    # Three copies of the reduced picture, and a tile's samples, index and share of the file.
    tile = min(width, tile_width) * min(height, tile_height)
    peak = (12 * width * height + 6 * tile * bands) / scale**2 + 0.2 * tile * bands
    peak += 2 * file_size(file) * tile / (width * height)
    return replace(picture, peak_bytes=peak, load=load_reduced)


def read_jxl(file: IO[bytes]) -> Picture:
    """The header is that of ISO/IEC 18181-1, read as far as the colour encoding."""
    parts = [at + 4 * (box == b"jxlp") for box, at in _boxes(file) if box in (b"jxlc", b"jxlp")]
    header = _Bits(read_at(file, min(parts, default=0) + 2, _HEADER_BYTES))
    width, height = header.size()
    orientation, animated, bits, extras = 1, False, 8, []
    xyb, grey, cicp = True, False, None
    if not header.take(1):
        if header.take(1):
            orientation, animated = header.take(3) + 1, header.is_animated()
        bits = header.bit_depth()
        header.take(1)  # whether 16-bit buffers are enough
        extras = [header.extra_channel() for _ in range(header.u32(0, 1, (4, 2), (12, 1)))]
        xyb = bool(header.take(1))
        grey, cicp = header.colour_encoding(xyb)
    bands = (1 if grey else 3) + len(extras)
    samples = width * height * bands * (1 if bits <= 8 else 2 if bits <= 16 else 4)
    upright = (height, width) if orientation > 4 else (width, height)  # libjxl turns it

    def load() -> Raster:
        array = imagecodecs.jpegxl_decode(read_at(file), index=0)
        if array.shape[:2] != upright[::-1]:
            array = np.moveaxis(array, 0, -1)
        declared = array.dtype == np.uint8 or (cicp and cicp.transfer in (LINEAR, PQ, HLG))
        levels = Levels(0, 1 if array.dtype.kind == "f" else 2**bits - 1) if declared else None
        return Raster.of(array, levels=levels, **({} if extras == [0] else {"alpha": None}))

    # libjxl decodes in groups, and keeps more beside them for a lossy (XYB) picture.
    peak = samples + width * height * (3.2 if xyb else 0.7 * bands) + file_size(file)
    frames = "frames" if animated else None
    return Picture(upright, bands, samples, peak, load, bits > 8, cicp=cicp, left_out=frames)


def _boxes(file: IO[bytes], offset: int = 0, end: float = np.inf) -> Iterator[tuple[bytes, int]]:
    """The type of each box, and where its content starts. A bare codestream has none."""
    while offset < end and len(header := read_at(file, offset, 16)) == 16 and header[0] != 0xFF:
        length, kind, long_length = struct.unpack(">I4sQ", header)
        yield kind, offset + (16 if length == 1 else 8)
        if (length := long_length if length == 1 else length) < 8:
            return
        offset += length


class _Bits:
    """JPEG XL's header fields, under the standard's names."""

    def __init__(self, data: bytes) -> None:
        self._rest = int.from_bytes(data, "little")

    def take(self, count: int) -> int:
        value, self._rest = self._rest & (1 << count) - 1, self._rest >> count
        return value

    def u32(self, *choices: int | tuple[int, int]) -> int:
        """Two bits choose a constant, or a number of bits and an offset."""
        choice = choices[self.take(2)]
        return choice if isinstance(choice, int) else self.take(choice[0]) + choice[1]

    def enum(self) -> int:
        return self.u32(0, 1, (4, 2), (6, 18))

    def size(self) -> tuple[int, int]:
        def side() -> int:
            return 8 * (self.take(5) + 1) if small else self.u32((9, 1), (13, 1), (18, 1), (30, 1))

        small = self.take(1)
        height, ratio = side(), self.take(3)
        across, down = _ASPECTS[ratio - 1]
        return height * across // down if ratio else side(), height

    def is_animated(self) -> bool:
        if self.take(1):  # an intrinsic size
            self.size()
        if self.take(1):  # a preview's size
            small = self.take(1)
            side = (16, 32, (5, 1), (9, 33)) if small else ((6, 1), (8, 65), (10, 321), (12, 1345))
            self.u32(*side)
            if not self.take(3):
                self.u32(*side)
        if animated := self.take(1):
            self.u32(100, 1000, (10, 1), (30, 1))
            self.u32(1, 1001, (8, 1), (10, 1))
            self.u32(0, (3, 0), (16, 0), (32, 0))
            self.take(1)
        return bool(animated)

    def bit_depth(self) -> int:
        if not self.take(1):
            return self.u32(8, 10, 12, (6, 1))
        bits = self.u32(32, 16, 24, (6, 1))
        self.take(4)
        return bits

    def extra_channel(self) -> int:
        """Its type, which is 0 for alpha."""
        if self.take(1):
            return 0
        kind = self.enum()
        self.bit_depth()
        self.u32(0, 3, 4, (3, 1))
        self.take(8 * self.u32(0, (4, 0), (5, 16), (10, 48)) + {0: 1, 2: 64}.get(kind, 0))
        if kind == 5:
            self.u32(1, (2, 0), (4, 3), (8, 19))
        return kind

    def colour_encoding(self, xyb: bool) -> tuple[bool, Cicp | None]:
        """Whether it is grey, and its code points. An ICC profile is out of our reach."""
        if self.take(1):
            return False, None
        has_profile, grey = self.take(1), self.enum() == 1
        if has_profile:
            return grey, Cicp(BT709, LINEAR) if xyb else None  # what libjxl then decodes to
        white_point = self.enum()
        self._skip_coordinates(2 * (white_point == 2))
        primaries = BT709 if grey else self.enum()
        self._skip_coordinates(6 * (primaries == 2))
        transfer = 0 if self.take(1) else self.enum()
        # imagecodecs calls all deep samples linear, and other formats' are shown as stored too.
        return grey, Cicp(P3 if primaries == 11 else primaries, transfer * (transfer != LINEAR))

    def _skip_coordinates(self, count: int) -> None:
        for _ in range(count):
            self.u32((19, 0), (19, 0), (20, 0), (21, 0))

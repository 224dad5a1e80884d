"""Mending a JPEG or PNG that has all its pixels, but damage that Pillow would stop at."""

import io
import re
import struct
import zlib
from itertools import product
from typing import IO, Any

from PIL import Image, PngImagePlugin

from embed.images.picture import read_at

END_OF_IMAGE, _START_OF_SCAN = b"\xff\xd9", b"\xff\xda"
# What a JPEG decoder takes for data, whichever restart marker it expects.
_JUNK = b"".join(bytes([*range(1, 255), 0xFF, restart]) for restart in range(0xD0, 0xD8))

PngImagePlugin.MAX_TEXT_CHUNK = 2**23  # Pillow's own limit would refuse large colour profiles


def with_end_marker(data: bytes, image: Any, first_scan: int) -> IO[bytes]:
    """The JPEG that Pillow opened as `image`, completed if that marker is all that it lacks."""
    data = data.removesuffix(b"\xff")
    scans_missing = "progressive" in image.info and not _has_all_scans(
        data[data.rfind(_START_OF_SCAN, 0, first_scan) :], image.layers
    )
    # If every pixel is there, it cannot matter what follows.
    if scans_missing or _checksum(data + END_OF_IMAGE) != _checksum(data + _JUNK + END_OF_IMAGE):
        raise ValueError("the file is truncated")
    return io.BytesIO(data + END_OF_IMAGE)


def _has_all_scans(data: bytes, components: int) -> bool:
    """Whether a progressive JPEG's scans give the last bit of all 64 coefficients."""
    finished: set[tuple[int, int]] = set()
    for scan in re.finditer(rb"\xff\xda\0([\x08-\x0e])", data):
        # Each component's id and tables, the first and last coefficient, and the bits left out.
        header = data[scan.end() : scan.end() + scan[1][0] - 2]
        if len(header) == scan[1][0] - 2 and header[-1] & 15 == 0:
            finished.update(product(header[1:-3:2], range(header[-3], header[-2] + 1)))
    return len(finished) == 64 * components


def _checksum(jpeg: bytes) -> list[int]:
    image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
    tops = range(0, image.height, 64)
    return [zlib.crc32(image.crop((0, top, image.width, top + 64)).tobytes()) for top in tops]


def without_damaged_chunks(file: IO[bytes]) -> tuple[IO[bytes], dict[Any, Any], int]:
    """The PNG less the side chunks that Pillow would stop at, what the others say, and how many
    bytes were copied to that end."""
    parser = PngImagePlugin.PngStream(file)
    kept, start, offset = [], 0, 8
    while len(header := read_at(file, offset, 8)) == 8 and header[4:].isalpha():
        length, kind = struct.unpack(">I4s", header)
        if kind == b"IEND":
            break
        if kind[:1].islower() and kind not in (b"acTL", b"fcTL", b"fdAT"):  # those are animation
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

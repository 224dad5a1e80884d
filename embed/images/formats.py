"""The image formats that Lookalike reads, and how a file's first bytes tell them apart."""

import re

SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".hif"),
}
HEADER_BYTES = 64

# Keyed by Pillow's names. AVIF precedes HEIF, whose container and generic brands it shares.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "PPM": rb"P[1-6]\s+(#|\d+\s+\d)",
    "AVIF": rb"....ftyp(....)*?avi[fs]",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
}


def format_of(header: bytes) -> str | None:
    for name, signature in _SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            return name
    return None

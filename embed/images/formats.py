"""The image formats that Lookalike reads, and how a file's first bytes tell them apart."""

import re

SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".hif"),
    *(".jxl", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".dcm", ".dicom"),
}
HEADER_BYTES = 132

# DICOM's preamble may imitate TIFF. AVIF precedes HEIF, whose container and brands it shares.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "DICOM": rb".{128}DICM",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "PPM": rb"P[1-6]\s+(#|\d+\s+\d)",
    "AVIF": rb"....ftyp(....){0,13}?avi[fs]",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "JXL": rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n",
    "JP2": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  \r\n\x87\n",
}


def format_of(header: bytes) -> str | None:
    for name, signature in _SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            return name
    return None


def media_type(image_format: str) -> str:
    return "application/dicom" if image_format == "DICOM" else f"image/{image_format.lower()}"

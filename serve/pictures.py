"""A stored image, as it came or as a thumbnail."""

import io
from dataclasses import replace
from functools import partial
from pathlib import Path

from PIL import Image
from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

from embed.decode import decode
from embed.errors import BrokenImageError, NotFoundError
from embed.images.formats import HEADER_BYTES, format_of, media_type
from index.collection import Collection

_NOT_STORED = {"Cache-Control": "private, no-cache"}  # an id's image can change


def original(collection: Collection, image_id: str) -> Response:
    source = collection.original(image_id)
    try:
        file = source.open("rb") if isinstance(source, Path) else source.file
    except OSError:
        raise _gone(image_id) from None
    # Whatever else may have taken the file's place is not ours to serve.
    if not (image_format := format_of(file.read(HEADER_BYTES))):
        file.close()
        raise _gone(image_id)
    file.seek(0)
    chunks, kind = iter(partial(file.read, 2**20), b""), media_type(image_format)
    return StreamingResponse(chunks, 200, _NOT_STORED, kind, BackgroundTask(file.close))


def thumbnail(collection: Collection, image_id: str, size: int) -> Response:
    """Made from the pixels alone, so no EXIF or profile comes along."""
    preprocessing = replace(collection.embedder.model.preprocessing, size=size)
    try:
        image = decode(collection.original(image_id), preprocessing)
    except BrokenImageError:
        raise _gone(image_id) from None
    aspect = image.aspect
    shape = max(1, round(size * min(1, aspect))), max(1, round(size / max(1, aspect)))
    Image.fromarray(image.pixels).resize(shape).save(file := io.BytesIO(), "JPEG", quality=88)
    return Response(file.getvalue(), 200, _NOT_STORED, "image/jpeg")


def _gone(image_id: str) -> NotFoundError:
    return NotFoundError(f"the file of {image_id!r} is gone, or is no longer an image")

"""Answers that are files: a stored image, its thumbnail, and all embeddings."""

import io
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Annotated

from fastapi import APIRouter, Query
from PIL import Image
from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

from embed.decode import decode
from embed.errors import BrokenImageError, NotFoundError
from embed.images.formats import HEADER_BYTES, format_of, media_type
from embed.system.atomic import scratch_folder
from embed.system.home import home
from serve.access import READ
from serve.links import THUMBNAIL
from serve.routing import Route, in_threads
from serve.schemas import requests
from serve.state import Served

router = APIRouter(route_class=Route)

_BINARY = "application/octet-stream"
_NOT_STORED = {"Cache-Control": "private, no-cache"}  # an id's image can change
_BRIEFLY = {"Cache-Control": "private, max-age=300"}


@router.get("/image", response_class=Response, responses={200: {"content": {"image/*": {}}}})
@in_threads(4)
def image(fields: Annotated[requests.Image, Query()], state: Served) -> Response:
    """An image's original file."""
    source = state[fields.collection].collection().original(fields.id)
    try:
        file = source.open("rb") if isinstance(source, Path) else source.file
    except OSError:
        raise _gone(fields.id) from None
    # Whatever else may have taken the file's place is not ours to serve.
    if not (image_format := format_of(file.read(HEADER_BYTES))):
        file.close()
        raise _gone(fields.id)
    return _stream(file, media_type(image_format), _NOT_STORED)


@router.get(
    THUMBNAIL,
    tags=[READ],
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}},
)
@in_threads(4, background=True)
def thumbnail(fields: Annotated[requests.Thumbnail, Query()], state: Served) -> Response:
    """A small upright JPEG, without EXIF."""
    collection, size = state[fields.collection].collection(), fields.size
    preprocessing = replace(collection.embedder.model.preprocessing, size=size)
    try:
        image = decode(collection.original(fields.id), preprocessing)
    except BrokenImageError:
        raise _gone(fields.id) from None
    aspect = image.aspect
    shape = max(1, round(size * min(1, aspect))), max(1, round(size / max(1, aspect)))
    Image.fromarray(image.pixels).resize(shape).save(file := io.BytesIO(), "JPEG", quality=88)
    return Response(
        file.getvalue(), 200, _BRIEFLY if fields.signature else _NOT_STORED, "image/jpeg"
    )


@router.get("/export", response_class=Response, responses={200: {"content": {_BINARY: {}}}})
@in_threads(1, background=True)
def export(fields: Annotated[requests.Export, Query()], state: Served) -> Response:
    """Every id and embedding, as a Parquet or a NumPy file."""
    collection, name = state[fields.collection].collection(), f"embeddings.{fields.format}"
    with scratch_folder(home()) as folder:
        collection.export(folder / name)
        file = (folder / name).open("rb")  # which outlives its name
    return _stream(file, _BINARY, {"Content-Disposition": f"attachment; filename={name}"})


def _stream(file: IO[bytes], kind: str, headers: dict[str, str]) -> Response:
    file.seek(0)
    chunks = iter(partial(file.read, 2**20), b"")
    return StreamingResponse(chunks, 200, headers, kind, BackgroundTask(file.close))


def _gone(image_id: str) -> NotFoundError:
    return NotFoundError(f"the file of {image_id!r} is gone, or is no longer an image")

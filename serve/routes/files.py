"""Answers that are files: a stored image, its thumbnail, and all embeddings."""

import io
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Any

from fastapi import APIRouter, Query
from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse

from embed.decode import Source
from embed.errors import BrokenImageError
from embed.images.formats import HEADER_BYTES, format_of, media_type
from embed.parts import parse_box, shown
from embed.system.atomic import scratch_folder
from embed.system.home import home
from index.limits import file_is_gone
from serve.access import READ
from serve.links import THUMBNAIL
from serve.routing import Route, in_threads
from serve.schemas import requests
from serve.state import Served, Slot

router = APIRouter(route_class=Route)

_JPEG: Any = {200: {"content": {"image/jpeg": {}}}}
_BINARY = "application/octet-stream"
_NOT_STORED = {"Cache-Control": "private, no-cache"}  # an id's image can change
_BRIEFLY = {"Cache-Control": "private, max-age=300"}


@router.get("/image", response_class=Response, responses={200: {"content": {"image/*": {}}}})
@in_threads(4)
def image(fields: Annotated[requests.Original, Query()], state: Served) -> Response:
    """An image's original file, or a large JPEG of it."""
    if fields.size:
        return _stored_as_jpeg(state[fields.collection], fields.id, fields.size)
    source = state[fields.collection].collection().original(fields.id)
    try:
        file = source.open("rb") if isinstance(source, Path) else source.file
    except OSError:
        raise file_is_gone(fields.id) from None
    # Whatever else may have taken the file's place is not ours to serve.
    if not (image_format := format_of(file.read(HEADER_BYTES))):
        file.close()
        raise file_is_gone(fields.id)
    return _stream(file, media_type(image_format), _NOT_STORED)


@router.get(
    THUMBNAIL,
    tags=[READ],
    response_class=Response,
    responses=_JPEG,
)
@in_threads(4, background=True)
def thumbnail(fields: Annotated[requests.Thumbnail, Query()], state: Served) -> Response:
    """A small upright JPEG, without EXIF. The header `Image-Size` has the original's."""
    response = _stored_as_jpeg(state[fields.collection], fields.id, fields.size, fields.box)
    response.headers.update(_BRIEFLY if fields.signature else {})
    return response


@router.post("/preview", tags=[READ], response_class=Response, responses=_JPEG)
@in_threads(4)
def preview(fields: requests.Preview, state: Served) -> Response:
    """The same of an upload, as the model reads it. Browsers can show few formats themselves."""
    return _as_jpeg(state[fields.collection], fields.image, fields.size)


@router.get("/export", response_class=Response, responses={200: {"content": {_BINARY: {}}}})
@in_threads(1, background=True)
def export(fields: Annotated[requests.Export, Query()], state: Served) -> Response:
    """Every id and embedding, as a Parquet or a NumPy file."""
    collection, name = state[fields.collection].collection(), f"embeddings.{fields.format}"
    with scratch_folder(home()) as folder:
        collection.export(folder / name)
        file = (folder / name).open("rb")  # which outlives its name
    return _stream(file, _BINARY, {"Content-Disposition": f"attachment; filename={name}"})


def _stored_as_jpeg(slot: Slot, image_id: str, size: int, box: str | None = None) -> Response:
    try:
        return _as_jpeg(slot, slot.collection().original(image_id), size, box)
    except BrokenImageError:
        raise file_is_gone(image_id) from None


def _as_jpeg(slot: Slot, source: Source, size: int, box: str | None = None) -> Response:
    picture, whole = shown(source, slot.embedder().model.preprocessing, size, parse_box(box))
    picture.save(file := io.BytesIO(), "JPEG", quality=88)
    headers = _NOT_STORED | {"Image-Size": "{}x{}".format(*whole)}
    return Response(file.getvalue(), 200, headers, "image/jpeg")


def _stream(file: IO[bytes], kind: str, headers: dict[str, str]) -> Response:
    file.seek(0)
    chunks = iter(partial(file.read, 2**20), b"")
    return StreamingResponse(chunks, 200, headers, kind, BackgroundTask(file.close))

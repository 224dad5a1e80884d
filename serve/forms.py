"""Letting a route take its fields as a form or as JSON. FastAPI knows only one for each route."""

import io
from typing import Any

from fastapi import HTTPException, Request
from pydantic_core import from_json
from starlette.datastructures import ImmutableMultiDict, UploadFile

from embed.decode import Upload
from embed.errors import LookalikeError
from index.metadata import Json
from serve.schemas.requests import FILE_FIELDS, MAX_IMAGES

JSON_IN_FORMS = {
    "filter",
    "metadata",
    "vector",
    "vectors",
    "ids",
    "unset",
    "exclude",
    "like",
    "unlike",
}
ALL_JSON = "lookalike.all_json"  # in the scope of a call by BentoML's client, whose forms are so

_MAX_BYTES_IN_MEMORY = 2**20
_MAX_JSON_VALUES = 2**20  # parsing takes memory by the value, not by the byte


class ParsedRequest(Request):
    """Shows FastAPI the fields as if they had come as JSON."""

    def __init__(self, request: Request, fields: Json) -> None:
        super().__init__({**request.scope, "headers": [(b"content-type", b"application/json")]})
        self._fields = fields

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> Json:
        return self._fields


async def read_fields(request: Request, max_json_bytes: int) -> Json:
    all_json, content_type = ALL_JSON in request.scope, request.headers.get("content-type", "")
    if not (content_type.lower().startswith("multipart/") or (all_json and "form" in content_type)):
        return await _read_json(request, max_json_bytes)
    form, fields = await request.form(max_files=MAX_IMAGES, max_fields=32), {}
    check_once(form)
    for name in form:
        values = [await _value(name, value, all_json) for value in form.getlist(name)]
        fields[name] = values if name == "images" else values[0]
    return fields


def check_once(fields: ImmutableMultiDict[str, Any]) -> None:
    for name in fields.keys() - {"images"}:
        if len(fields.getlist(name)) > 1:
            raise LookalikeError(f"send one {name:.100}: it is given twice")


async def _value(name: str, value: str | UploadFile, all_json: bool) -> Any:
    if isinstance(value, str):
        is_json = name in JSON_IN_FORMS or (all_json and name not in FILE_FIELDS)
        return parse_json(value.encode(), name) if is_json else value
    # Pillow asks for a descriptor, which would send even a small upload through the disk.
    small = (value.size or 0) <= _MAX_BYTES_IN_MEMORY
    file = io.BytesIO(await value.read()) if small else value.file
    return Upload((value.filename or name)[:200], file)


async def _read_json(request: Request, max_bytes: int) -> Json:
    body, announced = bytearray(), int(request.headers.get("content-length", 0))
    chunks = request.stream()
    while max(announced, len(body)) <= max_bytes:
        if (chunk := await anext(chunks, None)) is None:
            if isinstance(
                fields := parse_json(body or b"{}", "a body that is not multipart"), dict
            ):
                return fields
            raise LookalikeError("a JSON body must be an object")
        body += chunk
    raise HTTPException(413, f"JSON is limited to {max_bytes // 2**20} MiB; send images as a form")


def parse_json(text: bytes | bytearray, what: str) -> Any:
    if text.count(b",") > _MAX_JSON_VALUES:
        raise HTTPException(413, f"JSON is limited to {_MAX_JSON_VALUES:,} values")
    try:
        return from_json(text)
    except ValueError as error:
        raise LookalikeError(f"{what:.100} must be JSON: {error}") from error

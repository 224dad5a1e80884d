"""From a request to what its route takes. Text is never opened as a path or fetched as a URL."""

import io
from typing import Any, TypeVar

from pydantic_core import from_json
from starlette.datastructures import ImmutableMultiDict, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from embed.decode import Upload
from embed.errors import LookalikeError
from serve.takes import MOST_IMAGES, Takes

Taken = TypeVar("Taken", bound=Takes)

JSON_IN_FORMS = {"filter", "metadata", "vector", "ids", "unset"}
_SMALL_UPLOAD = 2**20
_MOST_JSON_VALUES = 2**18  # parsing takes memory by the value, not by the byte


async def read(takes: type[Taken], request: Request) -> Taken:
    file_field = next(iter(takes.multipart_fields), None)
    content_type = request.headers.get("content-type", "").lower()
    # BentoML's client always sends a form, with each value in JSON. Other forms hold plain text.
    from_client = request.headers.get("user-agent", "").startswith("BentoML")
    if request.method != "POST":
        fields, files = _fields(request.query_params, None, all_json=False), []
    elif content_type.startswith("multipart/") or (from_client and "urlencoded" in content_type):
        form = await request.form(max_files=MOST_IMAGES, max_fields=32)
        fields, files = _fields(form, file_field, from_client), form.getlist(file_field)
    else:
        fields = await _json_body(request, takes.most_json_bytes)
        files = list(filter(None, [fields.pop(file_field or "", None)]))

    uploads = []
    for file in files:
        if not isinstance(file, UploadFile):
            raise LookalikeError(
                f"{file_field} must be an uploaded file, as with `curl -F {file_field}=@FILE`; "
                "URLs and paths are never opened"
            )
        # Pillow asks for a descriptor, which would send even a small upload through the disk.
        small = (file.size or 0) <= _SMALL_UPLOAD
        content = io.BytesIO(await file.read()) if small else file.file
        uploads.append(Upload((file.filename or str(file_field))[:200], content))
    if len(uploads) > 1 and file_field != "images":
        raise LookalikeError(f"send one {file_field}, not {len(uploads)}")
    taken = takes.model_validate(fields)
    taken._uploads = uploads
    return taken


def _fields(
    form: ImmutableMultiDict[str, Any], file_field: str | None, all_json: bool
) -> dict[str, Any]:
    fields = {}
    for name, value in form.multi_items():
        if name in fields:
            raise LookalikeError(f"{name:.100} is given twice")
        if name != file_field:
            is_json = isinstance(value, str) and (all_json or name in JSON_IN_FORMS)
            fields[name] = _from_json(value.encode(), name) if is_json else value
    return fields


async def _json_body(request: Request, most_bytes: int) -> dict[str, Any]:
    body, announced = bytearray(), int(request.headers.get("content-length", 0))
    too_large = f"a JSON body is limited to {most_bytes // 2**20} MiB; send images as multipart"
    if announced > most_bytes:
        raise HTTPException(413, too_large)
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise HTTPException(413, too_large)
    fields = _from_json(body or b"{}", "a body that is not multipart")
    if not isinstance(fields, dict):
        raise LookalikeError("a JSON body must be an object")
    return fields


def _from_json(text: bytes | bytearray, what: str) -> Any:
    if text.count(b",") > _MOST_JSON_VALUES:
        raise HTTPException(413, f"JSON is limited to {_MOST_JSON_VALUES:,} values")
    try:
        return from_json(text)
    except ValueError as error:
        raise LookalikeError(f"{what:.100} must be JSON: {error}") from error

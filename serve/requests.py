"""What each route takes, and how it is read.

BentoML's own parser would download a URL, or open a path, that is given in place of a file. So
these classes only describe the API to BentoML and its clients, and `read` does the parsing.
"""

from pathlib import Path
from typing import Any, Self

from bentoml import IODescriptor
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from embed.decode import Upload
from embed.errors import LookalikeError

MOST_IMAGES = 256
MOST_JSON_BYTES = 2**20

Uploads = list[Upload]


class Body(IODescriptor):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @classmethod
    async def from_http_request(cls, request: Request, serde: Any) -> Self:
        return cls.model_construct(**dict.fromkeys(cls.model_fields))

    @classmethod
    async def read(cls, request: Request) -> tuple[Self, Uploads]:
        """The plain fields, and the files of the route's one file field."""
        [file_field] = cls.multipart_fields
        fields, files = await _fields_and_files(request, file_field)
        uploads = []
        for file in files:
            if not isinstance(file, UploadFile):
                raise LookalikeError(
                    f"{file_field} must be an uploaded file, as with `curl -F {file_field}=@a.jpg`;"
                    " URLs and paths are never opened"
                )
            uploads.append(Upload(file.filename or file_field, file.file))
        if len(uploads) > 1 and file_field == "image":
            raise LookalikeError(f"send one image, not {len(uploads)}")
        return cls.model_validate(fields), uploads


async def _fields_and_files(request: Request, file_field: str) -> tuple[dict[str, Any], list[Any]]:
    content_type = request.headers.get("content-type", "").lower()
    # BentoML's client always sends a form, with each value in JSON. Other forms hold plain text.
    from_client = request.headers.get("user-agent", "").startswith("BentoML")
    if content_type.startswith("multipart/") or (from_client and "urlencoded" in content_type):
        form = await request.form(max_files=MOST_IMAGES)
        fields: Any = {
            name: _from_json(value) if from_client and isinstance(value, str) else value
            for name, value in form.items()
            if name != file_field
        }
        return fields, list(form.getlist(file_field))

    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_JSON_BYTES:
            raise HTTPException(413, "a JSON body is limited to 1 MiB; send images as multipart")
    fields = _from_json(body or b"{}")
    if not isinstance(fields, dict):
        raise LookalikeError("a JSON body must be an object")
    text = fields.pop(file_field, None)
    return fields, [text] if text else []


def _from_json(text: str | bytes) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        raise LookalikeError(f"the body is neither multipart nor JSON: {error}") from error


class EmbedBody(Body):
    images: list[Path] = Field(default_factory=list)


class SearchBody(Body):
    image: Path = Field(default=None)  # type: ignore[assignment]
    id: str | None = None
    vector: list[float] | None = None
    k: int = 10
    min_score: float | None = None


class AssignBody(Body):
    image: Path = Field(default=None)  # type: ignore[assignment]
    k: int = 5


class PageQuery(BaseModel, extra="forbid"):
    limit: int = 100
    offset: int = 0

    @classmethod
    async def read(cls, request: Request) -> Self:
        return cls.model_validate(dict(request.query_params))


class ClusterQuery(PageQuery):
    id: int

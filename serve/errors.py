"""Which status and words each error is answered with."""

import errno
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from embed import errors
from serve.schemas.requests import FILE_FIELDS

OPENAI_PREFIX = "/v1"

_STATUSES = {
    400: "Something in the request is wrong.",
    401: "The key is missing or wrong.",
    403: "Without a key, only this machine is served. The read key only reads.",
    404: "There is no such image, cluster or collection.",
    408: "The request stalled while it was being sent.",
    413: "The request is over a limit of size.",
    429: "Too many requests are waiting; see Retry-After.",
    500: "The service is at fault, and its log says why.",
    503: "There is no such model or collection yet, or Milvus is out of reach; see Retry-After.",
    507: "The service's disk is full.",
}
_HEADERS = {408: {"Connection": "close"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class ErrorResponse(Response):
    """`{"error": message}`, or OpenAI's object in place of the message on OpenAI's routes."""

    media_type = "application/json"

    def __init__(self, status: int, message: str | None = None, field: str | None = None) -> None:
        super().__init__(None, status, _HEADERS.get(status))
        self._message = (message or _STATUSES[status]).encode(errors="backslashreplace").decode()
        self._field = field

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_openai = scope["path"].startswith(f"{OPENAI_PREFIX}/")
        self.body = to_json({"error": self._openai_object() if is_openai else self._message})
        self.headers["Content-Length"] = str(len(self.body))
        await super().__call__(scope, receive, send)

    def _openai_object(self) -> dict[str, str | None]:
        return {
            "message": self._message,
            "type": "invalid_request_error" if self.status_code < 500 else "server_error",
            "param": self._field,
            "code": "invalid_api_key" if self.status_code == 401 else None,
        }


def documented(schema: type) -> dict[int | str, dict[str, Any]]:
    """Every status, for the OpenAPI document."""
    return {status: {"model": schema, "description": text} for status, text in _STATUSES.items()}


def response_for(error: Exception) -> Response:
    match error:
        case HTTPException():
            return ErrorResponse(error.status_code, error.detail)
        case ClientDisconnect():
            return ErrorResponse(400, "the request was cut short")
        case RequestValidationError():
            problem = error.errors()[0]
            field = ".".join(map(str, problem["loc"][1:]))
            if problem["type"] == "missing" and field in FILE_FIELDS:
                return ErrorResponse(400, f"upload {FILE_FIELDS[field]} as {field}")
            outermost = field.partition(".")[0][:100]
            return ErrorResponse(400, f"{field:.100}: {problem['msg']}", outermost or None)
        case errors.DiskFullError() | OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EFBIG):
            return ErrorResponse(507)
        case errors.NotFoundError():
            return ErrorResponse(404, str(error))
        case errors.NotReadyError() | errors.UnreachableError():
            return ErrorResponse(503, str(error))
        case errors.LookalikeError() if not isinstance(error, errors.SetupError):
            return ErrorResponse(400, str(error))
    return ErrorResponse(500)

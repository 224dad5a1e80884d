"""Which status and words each error is answered with."""

import errno

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from embed import errors
from serve.schemas.requests import FILE_FIELDS

STATUSES = {
    400: "Something in the request is wrong.",
    401: "The key is missing or wrong.",
    403: "Without a key, only this machine is served.",
    404: "No image or cluster has that id.",
    408: "The request stalled while it was being sent.",
    413: "The request is over a limit of size.",
    429: "Too many requests are waiting; see Retry-After.",
    500: "The service is at fault, and its log says why.",
    503: "There is no such model or collection yet, or Milvus is out of reach; see Retry-After.",
    507: "The service's disk is full.",
}


def error_response(status: int, message: str | None = None) -> Response:
    text = (message or STATUSES[status]).encode(errors="backslashreplace").decode()
    headers = {429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}, 408: {"Connection": "close"}}
    return Response(to_json({"error": text}), status, headers.get(status), "application/json")


def response_for(error: Exception) -> Response:
    match error:
        case HTTPException():
            return error_response(error.status_code, error.detail)
        case ClientDisconnect():
            return error_response(400, "the request was cut short")
        case RequestValidationError():
            problem = error.errors()[0]
            field = ".".join(map(str, problem["loc"][1:]))
            if problem["type"] == "missing" and field in FILE_FIELDS:
                return error_response(400, f"upload {FILE_FIELDS[field]} as {field}")
            return error_response(400, f"{field:.100}: {problem['msg']}")
        case errors.DiskFullError() | OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EFBIG):
            return error_response(507)
        case errors.NotFoundError():
            return error_response(404, str(error))
        case errors.NotReadyError() | errors.UnreachableError():
            return error_response(503, str(error))
        case errors.LookalikeError() if not isinstance(error, errors.SetupError):
            return error_response(400, str(error))
    return error_response(500)

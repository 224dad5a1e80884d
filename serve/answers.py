"""Doing a request's work off the event loop, and wording its refusal."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from embed.errors import LookalikeError, NotFoundError, NotReadyError
from embed.parallel import CORES

Parsed = TypeVar("Parsed")

_STATUSES: dict[type[LookalikeError], int] = {NotFoundError: 404, NotReadyError: 503}
_workers = anyio.CapacityLimiter(2 * CORES)  # also bounds the images decoded at once


async def answer(parsing: Awaitable[Parsed], work: Callable[[Parsed], Any]) -> Response:
    try:
        parsed = await parsing
        return await anyio.to_thread.run_sync(lambda: JSONResponse(work(parsed)), limiter=_workers)
    except HTTPException as error:
        return refusal(error.status_code, error.detail)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the body"
        return refusal(400, f"{place}: {problem['msg']}")
    except LookalikeError as error:
        return refusal(_STATUSES.get(type(error), 400), str(error))


def refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message.encode(errors="backslashreplace").decode()}, status)

"""A route: reading its request, doing its work off the event loop, and wording its refusal."""

import asyncio
import errno
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from embed.errors import (
    DiskFullError,
    LookalikeError,
    NotFoundError,
    NotReadyError,
    SetupError,
    UnreachableError,
)
from embed.stages import stage
from serve import metrics
from serve.reading import read
from serve.takes import Takes

MOST_IN_FLIGHT = 256

_log = logging.getLogger("bentoml.lookalike")


class Route:
    """Each has threads and a queue of its own, so that a slow one cannot hold up the rest."""

    def __init__(
        self,
        method: str,
        path: str,
        work: Callable[[Any], Any],
        gives: type[BaseModel] | str,
        threads: int,
        is_quick: Callable[[Any], bool] | None,
    ) -> None:
        """`gives` describes the JSON that `work` returns, or is the media type of its response.

        A request that `is_quick` is answered on the event loop: a thread would halve the rate.
        """
        self._is_quick = is_quick
        self.method, self.path, self.gives, self.summary = method, path, gives, work.__doc__
        self.takes: type[Takes] = work.__annotations__["request"]
        self._work, self._threads, self._in_flight = work, ThreadPoolExecutor(threads), 0
        self._slow_lane = ThreadPoolExecutor(1)  # more would only crowd out the other requests

    async def answer(self, request: Request) -> Response:
        started = time.perf_counter()
        try:
            response = await self._attempt(request)
        except Exception as error:
            response = _refusal_for(error)
            if response.status_code in (500, 507):
                _log.error("%s %s has failed", self.method, self.path, exc_info=error)
        finally:
            await request.close()
        metrics.note_request(self.path, response.status_code, time.perf_counter() - started)
        return response

    async def _attempt(self, request: Request) -> Response:
        with stage("receive"):
            taken = await read(self.takes, request)
        if self._is_quick and self._is_quick(taken):
            return self._respond(taken)
        # Only whole requests count, or callers that stall could take up every place.
        if self._in_flight >= MOST_IN_FLIGHT:
            return refusal(429, f"{MOST_IN_FLIGHT} requests are waiting already: try again shortly")
        threads = self._slow_lane if taken.is_slow else self._threads
        self._in_flight += 1
        try:
            return await asyncio.wrap_future(threads.submit(self._respond, taken))
        finally:
            self._in_flight -= 1

    def _respond(self, taken: Takes) -> Response:
        answer = self._work(taken)
        if isinstance(answer, Response):
            return answer
        with stage("encode"):
            return Response(to_json(answer), media_type="application/json")


def _refusal_for(error: Exception) -> Response:
    match error:
        case HTTPException():
            return refusal(error.status_code, error.detail)
        case ClientDisconnect():
            return refusal(400, "the request was cut short")
        case ValidationError():
            problem = error.errors()[0]
            return refusal(400, f"{'.'.join(map(str, problem['loc'])):.100}: {problem['msg']}")
        case DiskFullError() | OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EFBIG):
            return refusal(507, "the service's disk is full")
        case NotFoundError():
            return refusal(404, str(error))
        case NotReadyError() | UnreachableError():
            return refusal(503, str(error))
        case LookalikeError() if not isinstance(error, SetupError):
            return refusal(400, str(error))
    return refusal(500, "the service is at fault, and its log says why")


def refusal(status: int, message: str) -> Response:
    body = to_json({"error": message.encode(errors="backslashreplace").decode()})
    headers = {"Retry-After": "1"} if status in (429, 503) else None
    return Response(body, status, headers, "application/json")

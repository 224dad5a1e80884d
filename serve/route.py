"""A route: reading its request, doing its work off the event loop, and wording its refusal."""

import asyncio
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
    LookalikeError,
    NotFoundError,
    NotReadyError,
    StorageError,
    UnreachableError,
)
from embed.stages import stage
from serve import metrics
from serve.reading import read
from serve.takes import Takes

MOST_IN_FLIGHT = 256

_STATUSES = {NotFoundError: 404, NotReadyError: 503, UnreachableError: 503, StorageError: 507}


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

    async def answer(self, request: Request) -> Response:
        started = time.perf_counter()
        self._in_flight += 1
        try:
            response = await self._attempt(request)
        finally:
            self._in_flight -= 1
            await request.close()
        metrics.note_request(self.path, response.status_code, time.perf_counter() - started)
        return response

    async def _attempt(self, request: Request) -> Response:
        if self._in_flight > MOST_IN_FLIGHT:
            return refusal(429, f"{MOST_IN_FLIGHT} requests are waiting already: try again shortly")
        try:
            with stage("receive"):
                taken = await read(self.takes, request)
            if self._is_quick and self._is_quick(taken):
                return self._respond(taken)
            return await asyncio.wrap_future(self._threads.submit(self._respond, taken))
        except HTTPException as error:
            return refusal(error.status_code, error.detail)
        except ClientDisconnect:
            return refusal(400, "the request was cut short")
        except ValidationError as error:
            problem = error.errors()[0]
            return refusal(400, f"{'.'.join(map(str, problem['loc'])):.100}: {problem['msg']}")
        except LookalikeError as error:
            return refusal(_STATUSES.get(type(error), 400), str(error))
        except OSError as error:
            return refusal(507, f"the service cannot use its disk: {error.strerror}")

    def _respond(self, taken: Takes) -> Response:
        answer = self._work(taken)
        if isinstance(answer, Response):
            return answer
        with stage("encode"):
            return Response(to_json(answer), media_type="application/json")


def refusal(status: int, message: str) -> Response:
    body = to_json({"error": message.encode(errors="backslashreplace").decode()})
    headers = {"Retry-After": "1"} if status in (429, 503) else None
    return Response(body, status, headers, "application/json")

"""What all routes share: reading the request, threads of their own, errors and metrics."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, Literal

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import to_json

from embed.errors import LookalikeError
from embed.system.timing import stage
from index.metadata import Json
from index.spreadsheet import to_csv
from serve import metrics
from serve.errors import response_for
from serve.forms import ParsedRequest, check_once, read_fields

MAX_WAITING = 256
BATCH_THREADS = 64  # for as many callers to share a GPU's batch
OR_CSV: Any = {200: {"content": {"text/csv": {}}}}  # for the OpenAPI document

Pace = Literal["quick", "usual", "slow"]

_ATTACHED = {"Content-Disposition": "attachment; filename=list.csv"}
_log = logging.getLogger("bentoml.lookalike")


class Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        validate_and_call = super().get_route_handler()
        schema: Any = self.body_field and self.body_field.field_info.annotation

        async def handle(request: Request) -> Response:
            started = time.perf_counter()
            try:
                with stage("receive"):
                    check_once(request.query_params)
                    fields = await read_fields(request, schema.max_json_bytes) if schema else {}
                    if schema and "collection" in request.query_params:
                        _name_collection(fields, request.query_params["collection"])
                response = await validate_and_call(ParsedRequest(request, fields))
            except Exception as error:
                response = response_for(error)
                if response.status_code in (500, 507):
                    _log.exception("%s %s has failed", request.method, self.path)
            finally:
                await request.close()
            metrics.note_request(self.path, response.status_code, time.perf_counter() - started)
            return response

        return handle


def _name_collection(fields: Json, name: str) -> None:
    """Passing over it would send a write to the default collection."""
    if fields.setdefault("collection", name) != name:
        raise LookalikeError("the query and the body name different collections")


def in_threads(
    count: int, pace: Callable[..., Pace] = lambda **_: "usual", background: bool = False
) -> Callable[[Any], Any]:
    """Give a route threads and a queue of its own, so that a slow one cannot hold up the rest.

    `pace` gets the route's arguments. Slow requests take turns on one more thread: several would
    crowd out the others. Quick ones run on the event loop: in a thread they would trade the
    interpreter's lock with it at each call into SQLite or NumPy, at a third of the rate.
    """
    usual = ThreadPoolExecutor(count, initializer=_give_way if background else None)
    slow, waiting = ThreadPoolExecutor(1, initializer=_give_way), 0

    def decorate(work: Callable[..., Any]) -> Any:
        def respond(**arguments: Any) -> Response:
            if isinstance(answer := work(**arguments), Response):
                return answer
            with stage("encode"):  # here, since FastAPI would do it on the event loop
                if getattr(arguments.get("fields"), "format", None) == "csv":
                    return Response(to_csv(answer), headers=_ATTACHED, media_type="text/csv")
                return Response(to_json(answer), media_type="application/json")

        @wraps(work)
        async def enqueue(**arguments: Any) -> Response:
            nonlocal waiting
            if (expected := pace(**arguments)) == "quick":
                return respond(**arguments)
            if waiting >= MAX_WAITING:
                raise HTTPException(429, f"{MAX_WAITING} requests are waiting: try again shortly")
            threads, waiting = slow if expected == "slow" else usual, waiting + 1
            try:
                return await asyncio.wrap_future(threads.submit(respond, **arguments))
            finally:
                waiting -= 1

        return enqueue

    return decorate


def _give_way() -> None:
    """Searches get the cores first."""
    if sys.platform == "linux":  # elsewhere it would apply to the whole process
        os.nice(10)

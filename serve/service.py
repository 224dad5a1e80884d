"""The BentoML service. Five routes are its methods, for BentoML's clients; the rest are mounted."""

import sys
from typing import Any

import bentoml
from _bentoml_impl.server.app import ContextMiddleware
from starlette.applications import Starlette
from starlette.routing import Route

from embed.console import say
from embed.errors import LookalikeError
from embed.parallel import count_in
from serve import routes, shutdown, takes
from serve.guard import Guard
from serve.routes import ROUTES, state

_METHODS = routes.embed, routes.search, routes.assign, routes.upsert, routes.delete
_MOUNTED = [
    Route(route.path, route.answer, methods=[route.method])
    for route in ROUTES.values()
    if route not in _METHODS
]


class GuardedService(bentoml.Service[Any]):
    def to_asgi(self, is_main: bool = True) -> Any:
        app: Any = super().to_asgi(is_main)
        # The timeout would answer 504 for a write that then goes through, and tracing, which
        # nothing here exports, takes longer than a search.
        app.user_middleware = [m for m in app.user_middleware if m.cls is ContextMiddleware]
        return Guard(app, methods={path: route.method for path, route in ROUTES.items()})


@bentoml.service(  # type: ignore[operator]
    name="lookalike",
    http={"host": "127.0.0.1"},
    workers=count_in("LOOKALIKE_WORKERS", 1),
    service_class=GuardedService,
    metrics={"enabled": False},  # they would record every path that anyone asks for
)
@bentoml.asgi_app(Starlette(routes=_MOUNTED))
class Lookalike:
    def __init__(self) -> None:
        if bentoml.server_context.worker_index:  # else it is part of someone's own program
            shutdown.end_with_the_service()
            sys.setswitchinterval(0.0005)  # a search gets its many short turns sooner
        try:
            state.warm_up()
            say(f"serving {state.embedder()}")
        except LookalikeError as error:  # requests get the same words until it is put right
            say(error)

    def __is_ready__(self) -> bool:
        try:
            state.warm_up()
        except LookalikeError:
            return False
        return True

    @bentoml.on_shutdown
    def close(self) -> None:
        state.close()

    @bentoml.api(input_spec=takes.Embed)
    async def embed(self, /, **_: Any) -> Any:
        return await routes.embed.answer(service.context.request)

    @bentoml.api(input_spec=takes.Search)
    async def search(self, /, **_: Any) -> Any:
        return await routes.search.answer(service.context.request)

    @bentoml.api(input_spec=takes.Assign)
    async def assign(self, /, **_: Any) -> Any:
        return await routes.assign.answer(service.context.request)

    @bentoml.api(input_spec=takes.Upsert)
    async def upsert(self, /, **_: Any) -> Any:
        return await routes.upsert.answer(service.context.request)

    @bentoml.api(input_spec=takes.Delete)
    async def delete(self, /, **_: Any) -> Any:
        return await routes.delete.answer(service.context.request)


service: Any = Lookalike  # the decorator has made a Service of the class

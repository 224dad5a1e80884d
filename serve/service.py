"""The BentoML service: it mounts the FastAPI application, and has methods for BentoML's clients."""

import gc
import os
import sys
from pathlib import Path
from typing import Any, Self

import bentoml
from bentoml._internal.configuration.containers import BentoMLContainer
from bentoml._internal.server.http.traffic import TimeoutMiddleware
from fastapi import Response
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from PIL import Image
from pydantic import create_model
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Receive, Scope, Send

from embed.errors import LookalikeError
from embed.system.console import say
from embed.system.parallel import count_in
from serve import access, shutdown
from serve.app import create_app
from serve.forms import ALL_JSON
from serve.gpus import take_gpu
from serve.guard import Guard, Rule
from serve.routes import page
from serve.schemas import requests
from serve.state import State

app = create_app()
_ORIGINS = access.origins()


class GuardedService(bentoml.Service[Any]):
    def to_asgi(self, is_main: bool = True) -> Any:
        outer: Any = super().to_asgi(is_main)
        routes = {
            path: Rule(method.upper(), access.READ in operation.get("tags", ()))
            for path, operations in app.openapi()["paths"].items()
            for method, operation in operations.items()
        }
        routes |= dict.fromkeys(
            ["/docs.json", "/schema.json", *page.FILES], Rule("GET", reads=True)
        )
        routes |= {method.route: routes[f"/{name}"] for name, method in self.apis.items()}
        cors: Any = next((m.kwargs for m in outer.user_middleware if m.cls is CORSMiddleware), {})
        # The timeout would answer 504 for a write that then goes through.
        unwanted: list[object] = [TimeoutMiddleware]
        tracing = BentoMLContainer.tracing.get()
        if not (tracing["sample_rate"] or tracing["exporter_type"]):
            unwanted.append(OpenTelemetryMiddleware)  # its unread spans take longer than a search
        kept = [each for each in outer.user_middleware if each.cls not in unwanted]
        if _ORIGINS:
            cors = {
                "allow_origins": _ORIGINS,
                "allow_methods": ["GET", "POST"],
                "allow_headers": ["Authorization"],
                "allow_private_network": True,
                "expose_headers": ["Retry-After", "Image-Size"],
            }
            kept = [each for each in kept if each.cls is not CORSMiddleware]
            kept.append(Middleware(CORSMiddleware, **cors))
        outer.user_middleware = [*kept, Middleware(Guard, routes, cors)]
        return outer


class Unparsed(bentoml.IODescriptor):
    @classmethod
    async def from_http_request(cls, request: Any, serde: Any) -> Self:
        """BentoML's parser would download a URL, or open a path, given in place of a file."""
        return cls.model_construct(**dict.fromkeys(cls.model_fields))


class Forward(Response):
    """Hands a method's request, still unread, to the route of the same name."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await app(
            {**scope, "path": scope["path"].removeprefix("/bentoml"), ALL_JSON: 1}, receive, send
        )


def _method(name: str, fields: type[requests.Fields], **files: Any) -> Any:
    """BentoML's clients send a `Path` as a file, and encode the other fields of a form as JSON."""

    async def forward(self: Any, /, **_: Any) -> Any:
        return Forward()

    forward.__name__ = name
    spec: Any = create_model(fields.__name__, __base__=(fields, Unparsed), **files)
    return bentoml.api(route=f"/bentoml/{name}", input_spec=spec)(forward)


def _shorten_pauses() -> None:
    """Whatever holds the interpreter's lock holds up every search."""
    sys.setswitchinterval(0.0005)
    gc.freeze()  # or each full collection walks through the libraries
    # Blocks this large come straight from the kernel, so Pillow need not clear them.
    Image.core.set_block_size(2**26)  # type: ignore[attr-defined]


@bentoml.service(  # type: ignore[operator]
    name="lookalike",
    # Unlike `bentoml serve`, the `start-http-server` that clusters run ignores this variable.
    http={"host": os.environ.get("BENTOML_HOST") or "127.0.0.1"},
    workers=count_in("LOOKALIKE_WORKERS", 1),
    service_class=GuardedService,
    logging={"access": {"enabled": False}},
    metrics={"enabled": False},  # they would record every path that anyone asks for
)
@bentoml.asgi_app(app)
class Lookalike:
    embed = _method("embed", requests.Embed, images=list[Path])
    search = _method("search", requests.Search, image=(Path, None))
    assign = _method("assign", requests.Assign, image=Path)
    upsert = _method("upsert", requests.Upsert, image=(Path, None))
    delete = _method("delete", requests.Delete)

    def __init__(self) -> None:
        if worker := bentoml.server_context.worker_index:  # else it is in someone's own program
            take_gpu(worker)
            shutdown.end_with_the_service()
            _shorten_pauses()
        self.state = app.state.served = State()
        for slot in self.state.slots.values():
            try:
                slot.warm_up()
                say(f"serving {slot.embedder()} for {slot.name}")
            except LookalikeError as error:  # requests get the same words until it is put right
                say(error)

    def __is_ready__(self) -> bool:
        try:
            for slot in self.state.slots.values():
                slot.warm_up()
        except LookalikeError:
            return False
        return True

    @bentoml.on_shutdown
    def close(self) -> None:
        for slot in self.state.slots.values():
            slot.close()

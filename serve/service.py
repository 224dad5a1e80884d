"""The routes. The POST ones are BentoML methods, so that BentoML's clients can call them."""

from typing import Any

import bentoml
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from embed.console import say
from embed.errors import LookalikeError
from index.collection import Json
from serve.answers import answer
from serve.guard import Guard
from serve.requests import AssignBody, ClusterQuery, EmbedBody, PageQuery, SearchBody, Uploads
from serve.state import State

state = State()


async def clusters(request: Request) -> Response:
    return await answer(PageQuery.read(request), lambda q: state.collection().clusters(**dict(q)))


async def cluster(request: Request) -> Response:
    return await answer(ClusterQuery.read(request), lambda q: state.collection().cluster(**dict(q)))


async def info(request: Request) -> Response:
    return await answer(request.body(), lambda _: state.info())


async def front_page(request: Request) -> Response:
    """Takes the place of BentoML's page, which loads a third party's tracker."""
    routes = {"POST": ["/embed", "/search", "/assign"], "GET": ["/clusters", "/cluster", "/info"]}
    return JSONResponse({"service": "lookalike", "routes": routes})


pages = Starlette(
    routes=[
        Route("/", front_page),
        Route("/clusters", clusters),
        Route("/cluster", cluster),
        Route("/info", info),
    ]
)


@bentoml.service(name="lookalike", http={"host": "127.0.0.1"}, traffic={"timeout": 300})  # type: ignore[operator]
@bentoml.asgi_app(pages)
class Lookalike:
    def __init__(self) -> None:
        try:
            say(f"serving {state.embedder()}")
            state.collection().warm_up()
        except LookalikeError as error:  # requests get the same words until it is put right
            say(error)

    @bentoml.api(input_spec=EmbedBody)
    async def embed(self, /, **_: Any) -> Any:
        """Unit-length embeddings of one or more images."""
        return await answer(EmbedBody.read(service.context.request), _embed)

    @bentoml.api(input_spec=SearchBody)
    async def search(self, /, **_: Any) -> Any:
        """The nearest neighbours of an image, a stored id or a vector."""
        return await answer(SearchBody.read(service.context.request), _search)

    @bentoml.api(input_spec=AssignBody)
    async def assign(self, /, **_: Any) -> Any:
        """The clusters that fit an image best."""
        return await answer(AssignBody.read(service.context.request), _assign)


service: Any = Lookalike  # the decorator has made a Service of the class
service.add_asgi_middleware(Guard)


def _embed(request: tuple[EmbedBody, Uploads]) -> Json:
    embedder, (_, images) = state.embedder(), request
    if not images:
        raise LookalikeError("upload one or more files as images")
    embeddings = embedder.embed(images).embeddings.tolist()
    return {"model": embedder.model.name, "dim": embedder.model.dim, "embeddings": embeddings}


def _search(request: tuple[SearchBody, Uploads]) -> Json:
    body, images = request
    return state.collection().search(*images, **body.model_dump(exclude={"image"}))


def _assign(request: tuple[AssignBody, Uploads]) -> Json:
    collection, (body, images) = state.collection(), request
    if not images:
        raise LookalikeError("upload a file as image")
    return collection.assign(images[0], body.k)

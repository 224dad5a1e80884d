"""Every route. A function's annotation says what it takes, and its docstring goes into OpenAPI."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response, StreamingResponse

from embed.atomic import scratch_folder
from embed.decode import Upload
from embed.errors import LookalikeError
from embed.home import home
from index.metadata import Json
from serve import gives, metrics, openai, openapi, page, pictures, takes
from serve.route import Route
from serve.state import State

ROUTES: dict[str, Route] = {}
state = State()

_BATCH = 64  # threads, for as many callers to share a GPU's batch
_MIGRATION_SECONDS = 20


def route(
    line: str,
    answer: type[BaseModel] | str,
    threads: int = 4,
    is_quick: Callable[[Any], bool] | None = None,
) -> Callable[[Any], Route]:
    method, path = line.split()
    return lambda work: ROUTES.setdefault(
        path, Route(method, path, work, answer, threads, is_quick)
    )


def _is_plain(request: takes.Search) -> bool:
    return not (request.upload or request.filter) and request.k <= 100 and state.is_at_hand()


@route("POST /embed", gives.Embeddings, _BATCH)
def embed(request: takes.Embed) -> Json:
    """Unit-length embeddings of one or more images."""
    embedder = state.embedder()
    if not request.uploads:
        raise LookalikeError("upload one or more files as images")
    embeddings = embedder.embed(request.uploads).embeddings.tolist()
    return {"model": embedder.model.name, "dim": embedder.model.dim, "embeddings": embeddings}


@route("POST /search", gives.Results, _BATCH, _is_plain)
def search(request: takes.Search) -> Json:
    """The nearest neighbours of an image, a stored id or a vector."""
    options = {name: value for name, value in request if name != "image"}
    return state.collection().search(request.upload, **options)


@route("POST /assign", gives.Fits, _BATCH)
def assign(request: takes.Assign) -> Json:
    """The clusters that fit an image best."""
    return state.collection().assign(_required(request, "image"), request.k)


@route("POST /upsert", gives.Stored, _BATCH)
def upsert(request: takes.Upsert) -> Json:
    """Store an image, its metadata or both under an id. The answer comes once it is durable."""
    collection = state.collection(create=bool(request.upload))
    return collection.upsert(
        request.id, request.upload, request.metadata, request.unset, request.replace
    )


@route("POST /delete", gives.Deleted)
def delete(request: takes.Delete) -> Json:
    """Drop images by their ids."""
    return state.collection().delete(request.ids)


@route("POST /metadata", gives.Matched, threads=1)
def load_metadata(request: takes.Sheet) -> Json:
    """Set images' metadata from a CSV file."""
    return state.collection().load_metadata(_required(request, "csv"), request.key)


@route("POST /migrate", gives.Migrated)
def migrate(request: takes.Migrate) -> Json:
    """Work on a move to another model for a while. Call it until it has switched."""
    return state.collection().migrate(request.model, request.rollback, _MIGRATION_SECONDS)


@route("POST /v1/embeddings", gives.OpenAIEmbeddings, _BATCH)
def openai_embeddings(request: takes.OpenAI) -> Json:
    """Embeddings of images in data URIs, as OpenAI's clients ask for them."""
    return openai.create_embeddings(state.embedder(), request)


@route("GET /clusters", gives.Clusters)
def clusters(request: takes.Page) -> Json:
    """The clusters, the largest first."""
    return state.collection().clusters(**dict(request))


@route("GET /cluster", gives.Members)
def cluster(request: takes.Cluster) -> Json:
    """A cluster's members, the most typical first."""
    return state.collection().cluster(**dict(request))


@route("GET /duplicates", gives.Groups, threads=1)
def duplicates(request: takes.Duplicates) -> Json:
    """Groups of copies, the largest first, and in each the best copy first."""
    return state.collection().duplicates(**dict(request))


@route("GET /outliers", gives.Outliers, threads=1)
def outliers(request: takes.Page) -> Json:
    """The images that are least like any other."""
    return state.collection().outliers(**dict(request))


@route("GET /image", "image/*")
def image(request: takes.Image) -> Response:
    """An image's original file."""
    return pictures.original(state.collection(), request.id)


@route("GET /thumbnail", "image/jpeg")
def thumbnail(request: takes.Thumbnail) -> Response:
    """A small upright JPEG, without EXIF."""
    return pictures.thumbnail(state.collection(), request.id, request.size)


@route("GET /export", "application/octet-stream", threads=1)
def export(request: takes.Export) -> Response:
    """Every id and embedding, as a Parquet or a NumPy file."""
    collection, name = state.collection(), f"embeddings.{request.format}"
    with scratch_folder(home()) as folder:
        collection.export(folder / name)
        file = (folder / name).open("rb")  # it outlives its name
    return StreamingResponse(
        iter(partial(file.read, 2**20), b""),
        headers={"Content-Disposition": f"attachment; filename={name}"},
        media_type="application/octet-stream",
    )


@route("GET /info", gives.Info)
def info(request: takes.Nothing) -> Json:
    """The collection, its index, its model and the device in use."""
    return state.info()


@route("GET /metrics", "text/plain")
def prometheus(request: takes.Nothing) -> Response:
    """Time in each stage, batch sizes and the collection's size, for Prometheus."""
    return Response(metrics.report(state.images()), media_type="text/plain; version=0.0.4")


@route("GET /docs.json", "application/json")
def docs(request: takes.Nothing) -> Json:
    """This document."""
    return openapi.document(ROUTES.values())


@route("GET /", "text/html")
def front_page(request: takes.Anything) -> Response:
    """The page for looking at the collection."""
    return page.response()


def _required(request: takes.Takes, field: str) -> Upload:
    if request.upload is None:
        raise LookalikeError(f"upload a file as {field}")
    return request.upload

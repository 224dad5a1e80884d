"""Reading a collection's records, and facts about the service."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse

from index.metadata import Json
from serve import metrics
from serve.access import READ, READ_ONLY
from serve.forms import parse_json
from serve.links import add_links
from serve.routing import OR_CSV, Route, in_threads
from serve.schemas import requests, responses
from serve.state import Served

router = APIRouter(route_class=Route, tags=[READ])


@router.get("/get", response_model=responses.Record)
@in_threads(4)
def get(fields: Annotated[requests.Get, Query()], state: Served) -> Json:
    """One image's metadata."""
    slot = state[fields.collection]
    add_links([found := slot.collection().get(fields.id)], slot.name, fields.thumbnail)
    return found


@router.post("/get_many", response_model=responses.Records)
@in_threads(4)
def get_many(fields: requests.GetMany, state: Served) -> Json:
    """The same for those of the ids that are there."""
    return state[fields.collection].collection().get_many(fields.ids)


@router.get("/images", response_model=responses.Images, responses=OR_CSV)
@in_threads(4)
def images(fields: Annotated[requests.Images, Query()], state: Served) -> Json:
    """The images that pass a filter, with their metadata."""
    slot = state[fields.collection]
    found = slot.collection().images(_filter(fields), fields.limit, fields.offset)
    add_links(found["images"], slot.name, fields.thumbnail)
    return found


@router.get("/count", response_model=responses.Count)
@in_threads(4)
def count(fields: Annotated[requests.Filtered, Query()], state: Served) -> Json:
    """How many images pass a filter."""
    found = state[fields.collection].collection().images(_filter(fields), limit=1)
    del found["images"]
    return found


@router.get("/fields", response_model=responses.Fields, responses=OR_CSV)
@in_threads(1, background=True)
def list_fields(fields: Annotated[requests.Listing, Query()], state: Served) -> Json:
    """The metadata's fields, each with its most frequent values."""
    return state[fields.collection].collection().fields()


@router.get("/map", response_model=responses.Map, responses=OR_CSV)
@in_threads(1, background=True)
def map_(fields: Annotated[requests.Map, Query()], state: Served) -> Json:
    """A place in two dimensions for each image, near those like it."""
    return state[fields.collection].collection().map(fields.field, _filter(fields))


@router.get("/collections", response_model=responses.Collections)
@in_threads(4)
def collections(request: Request, state: Served) -> Json:
    """Those that are served. The first is the default. `read_only` is about the caller."""
    served = [{"name": slot.name, "images": slot.images()} for slot in state.slots.values()]
    return {"collections": served, "read_only": READ_ONLY in request.scope}


@router.get("/info", response_model=responses.Info)
@in_threads(4)
def info(fields: Annotated[requests.Fields, Query()], state: Served) -> Json:
    """A collection, its index, its model and the device in use."""
    return state[fields.collection].info()


@router.get("/metrics", response_class=PlainTextResponse)
@in_threads(4)
def prometheus(state: Served) -> Response:
    """Time in each stage, batch sizes and the number of images, for Prometheus."""
    images = sum(slot.images() for slot in state.slots.values())
    return Response(metrics.report(images), media_type="text/plain; version=0.0.4")


def _filter(fields: requests.Filtered) -> Any:
    return parse_json(fields.filter.encode(), "filter") if fields.filter else None

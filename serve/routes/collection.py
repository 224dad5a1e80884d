"""Changing the collection, and reporting on it."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from index.metadata import Json
from serve import metrics
from serve.routing import BATCH_THREADS, Route, in_threads
from serve.schemas import requests, responses
from serve.state import Served

router = APIRouter(route_class=Route)

_MIGRATION_SECONDS = 20


@router.post("/upsert", response_model=responses.Stored)
@in_threads(BATCH_THREADS)
def upsert(fields: requests.Upsert, state: Served) -> Json:
    """Store an image, its metadata or both under an id. The answer comes once it is durable."""
    return state.collection(create=bool(fields.image)).upsert(**dict(fields))


@router.post("/delete", response_model=responses.Deleted)
@in_threads(4)
def delete(fields: requests.Delete, state: Served) -> Json:
    """Drop images by their ids."""
    return state.collection().delete(fields.ids)


@router.post("/metadata", response_model=responses.Matched)
@in_threads(1)
def load_metadata(fields: requests.Sheet, state: Served) -> Json:
    """Set images' metadata from a CSV file."""
    return state.collection().load_metadata(**dict(fields))


@router.post("/migrate", response_model=responses.Migrated)
@in_threads(4)
def migrate(fields: requests.Migrate, state: Served) -> Json:
    """Work on a move to another model for a while. Call it until it has switched."""
    return state.collection().migrate(**dict(fields), seconds=_MIGRATION_SECONDS)


@router.get("/info", response_model=responses.Info)
@in_threads(4)
def info(state: Served) -> Json:
    """The collection, its index, its model and the device in use."""
    return state.info()


@router.get("/metrics", response_class=PlainTextResponse)
@in_threads(4)
def prometheus(state: Served) -> Response:
    """Time in each stage, batch sizes and the collection's size, for Prometheus."""
    return Response(metrics.report(state.images()), media_type="text/plain; version=0.0.4")

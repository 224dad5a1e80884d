"""Changing a collection."""

from fastapi import APIRouter

from index.metadata import Json
from serve.routing import BATCH_THREADS, Route, in_threads
from serve.schemas import requests, responses
from serve.state import Served

router = APIRouter(route_class=Route)

_MIGRATION_SECONDS = 20


@router.post("/upsert", response_model=responses.Stored)
@in_threads(BATCH_THREADS)
def upsert(fields: requests.Upsert, state: Served) -> Json:
    """Store an image, its metadata or both under an id. The answer comes once it is durable."""
    return state[fields.collection].collection(create=bool(fields.image)).upsert(**fields.options())


@router.post("/upsert_many", response_model=responses.ManyStored)
@in_threads(4)
def upsert_many(fields: requests.UpsertMany, state: Served) -> Json:
    """An upsert for each id. Those whose images are broken are listed, and left as they were."""
    collection = state[fields.collection].collection(create=bool(fields.images))
    return collection.upsert_many(**fields.options())


@router.post("/delete", response_model=responses.Deleted)
@in_threads(4)
def delete(fields: requests.Delete, state: Served) -> Json:
    """Drop images by their ids, or all that pass a filter."""
    return state[fields.collection].collection().delete(**fields.options())


@router.post("/metadata", response_model=responses.Matched)
@in_threads(1)
def load_metadata(fields: requests.Sheet, state: Served) -> Json:
    """Set images' metadata from a CSV file."""
    return state[fields.collection].collection().load_metadata(**fields.options())


@router.post("/migrate", response_model=responses.Migrated)
@in_threads(4)
def migrate(fields: requests.Migrate, state: Served) -> Json:
    """Work on a move to another model for a while. Call it until it has switched."""
    return (
        state[fields.collection]
        .collection()
        .migrate(**fields.options(), seconds=_MIGRATION_SECONDS)
    )

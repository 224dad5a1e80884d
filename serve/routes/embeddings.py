"""Embeddings of uploaded images."""

from fastapi import APIRouter

from index.metadata import Json
from serve.access import READ
from serve.routing import BATCH_THREADS, Route, in_threads
from serve.schemas import requests, responses
from serve.state import Served

router = APIRouter(route_class=Route, tags=[READ])


@router.post("/embed", response_model=responses.Embeddings)
@in_threads(BATCH_THREADS)
def embed(fields: requests.Embed, state: Served) -> Json:
    """Unit-length embeddings of one or more images."""
    embedder = state[fields.collection].embedder()
    embeddings = embedder.embed(fields.images).embeddings.tolist()
    return {"model": embedder.model.name, "dim": embedder.model.dim, "embeddings": embeddings}

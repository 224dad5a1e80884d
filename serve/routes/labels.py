"""Learning from a few labels."""

from typing import Annotated

from fastapi import APIRouter, Query

from index.metadata import Json
from serve.access import READ
from serve.routing import BATCH_THREADS, OR_CSV, Route, in_threads
from serve.schemas import requests, responses
from serve.state import Served

router = APIRouter(route_class=Route)


@router.post("/classify", response_model=responses.Classified, tags=[READ])
@in_threads(BATCH_THREADS)
def classify(fields: requests.Classify, state: Served) -> Json:
    """The likeliest labels for a new image, and how unlike the collection's images it is."""
    return state[fields.collection].collection().classify(**fields.options())


@router.get("/suggestions", response_model=responses.Suggestions, responses=OR_CSV, tags=[READ])
@in_threads(1, background=True)
def suggestions(fields: Annotated[requests.Suggestions, Query()], state: Served) -> Json:
    """A label for each image that has none, the surest first."""
    return state[fields.collection].collection().suggest(**fields.options())


@router.post("/suggest", response_model=responses.Suggestions, responses=OR_CSV)
@in_threads(1, background=True)
def suggest(fields: requests.Suggest, state: Served) -> Json:
    """The same, and with `store` they are all written to `suggested.FIELD`."""
    return state[fields.collection].collection().suggest(**fields.options())


@router.get("/suspects", response_model=responses.Suspects, responses=OR_CSV, tags=[READ])
@in_threads(1, background=True)
def suspects(fields: Annotated[requests.Suspects, Query()], state: Served) -> Json:
    """The labels that are probably wrong, the surest first."""
    return state[fields.collection].collection().suspects(**fields.options())


@router.get("/pick", response_model=responses.Records, responses=OR_CSV, tags=[READ])
@in_threads(1, background=True)
def pick(fields: Annotated[requests.Pick, Query()], state: Served) -> Json:
    """Varied and typical images or, for a field, those whose labels would teach the most."""
    return state[fields.collection].collection().pick(**fields.options())

"""Neighbours, clusters, duplicates and outliers."""

from typing import Annotated

from fastapi import APIRouter, Query

from index.metadata import Json
from serve.routing import BATCH_THREADS, Pace, Route, in_threads
from serve.schemas import requests, responses
from serve.state import Served

router = APIRouter(route_class=Route)


def _pace(fields: requests.Search, state: Served) -> Pace:
    if fields.k > 500:
        return "slow"
    is_plain = fields.k <= 100 and not (fields.image or fields.filter)
    return "quick" if is_plain and state.is_warm() else "usual"


@router.post("/search", response_model=responses.Results)
@in_threads(BATCH_THREADS, _pace)
def search(fields: requests.Search, state: Served) -> Json:
    """The nearest neighbours of an image, a stored id or a vector."""
    return state.collection().search(**dict(fields))


@router.post("/assign", response_model=responses.Fits)
@in_threads(BATCH_THREADS)
def assign(fields: requests.Assign, state: Served) -> Json:
    """The clusters that fit an image best."""
    return state.collection().assign(**dict(fields))


@router.get("/clusters", response_model=responses.Clusters)
@in_threads(4)
def clusters(fields: Annotated[requests.Page, Query()], state: Served) -> Json:
    """The clusters, the largest first."""
    return state.collection().clusters(**dict(fields))


@router.get("/cluster", response_model=responses.Members)
@in_threads(4)
def cluster(fields: Annotated[requests.Cluster, Query()], state: Served) -> Json:
    """A cluster's members, the most typical first."""
    return state.collection().cluster(**dict(fields))


@router.get("/duplicates", response_model=responses.Groups)
@in_threads(1, background=True)
def duplicates(fields: Annotated[requests.Duplicates, Query()], state: Served) -> Json:
    """Groups of copies, the largest first, and in each the best copy first."""
    return state.collection().duplicates(**dict(fields))


@router.get("/outliers", response_model=responses.Outliers)
@in_threads(1, background=True)
def outliers(fields: Annotated[requests.Page, Query()], state: Served) -> Json:
    """The images that are least like any other."""
    return state.collection().outliers(**dict(fields))

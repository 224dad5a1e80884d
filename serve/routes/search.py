"""Neighbours, clusters, duplicates and outliers."""

from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query

from embed.errors import BrokenImageError, LookalikeError
from index.limits import file_is_gone
from index.metadata import Json
from serve.access import READ
from serve.links import add_links
from serve.routing import BATCH_THREADS, OR_CSV, Pace, Route, in_threads
from serve.schemas import requests, responses
from serve.state import Served

router = APIRouter(route_class=Route, tags=[READ])

_MAX_SENT = 100_000  # results, each with its metadata


def _pace(fields: requests.Search, state: Served) -> Pace:
    if (
        depth := fields.offset + fields.k + len(fields.exclude + fields.like + fields.unlike)
    ) > 500:
        return "slow"
    is_plain = depth <= 100 and not (fields.image or fields.box or fields.filter or fields.group_by)
    return "quick" if is_plain and state[fields.collection].is_warm() else "usual"


@router.post("/search", response_model=responses.Results, responses=OR_CSV)
@in_threads(BATCH_THREADS, _pace)
def search(fields: requests.Search, state: Served) -> Json:
    """The nearest neighbours of an image, a stored id or a vector."""
    slot = state[fields.collection]
    try:
        found = slot.collection().search(**fields.options())
    except BrokenImageError:
        if fields.id:  # and the error would name its path
            raise file_is_gone(fields.id) from None
        raise
    add_links(found["results"], slot.name, fields.thumbnail)
    return found


@router.post("/search_many", response_model=responses.ManyResults, responses=OR_CSV)
@in_threads(4)
def search_many(fields: requests.SearchMany, state: Served) -> Json:
    """The same for each of several queries."""
    if len(fields.images or fields.ids or fields.vectors or ()) * fields.k > _MAX_SENT:
        raise LookalikeError(f"all queries together are limited to {_MAX_SENT:,} results")
    slot = state[fields.collection]
    found = slot.collection().search_many(**fields.options())
    add_links(chain.from_iterable(found["results"]), slot.name, fields.thumbnail)
    return found


@router.post("/assign", response_model=responses.Fits)
@in_threads(BATCH_THREADS)
def assign(fields: requests.Assign, state: Served) -> Json:
    """The clusters that fit an image best."""
    return state[fields.collection].collection().assign(**fields.options())


@router.get("/clusters", response_model=responses.Clusters, responses=OR_CSV)
@in_threads(4)
def clusters(fields: Annotated[requests.Page, Query()], state: Served) -> Json:
    """The clusters, the largest first."""
    return state[fields.collection].collection().clusters(**fields.options())


@router.get("/cluster", response_model=responses.Members, responses=OR_CSV)
@in_threads(4)
def cluster(fields: Annotated[requests.Cluster, Query()], state: Served) -> Json:
    """A cluster's members, the most typical first."""
    return state[fields.collection].collection().cluster(**fields.options())


@router.get("/duplicates", response_model=responses.Groups, responses=OR_CSV)
@in_threads(1, background=True)
def duplicates(fields: Annotated[requests.Compared, Query()], state: Served) -> Json:
    """Groups of copies, the largest first, and in each the best copy first."""
    against = fields.against and state[fields.against].location
    return state[fields.collection].collection().duplicates(against, fields.limit, fields.offset)


@router.get("/outliers", response_model=responses.Outliers, responses=OR_CSV)
@in_threads(1, background=True)
def outliers(fields: Annotated[requests.Compared, Query()], state: Served) -> Json:
    """The images that are least like the others, or like those of the collection `against`."""
    known = None if fields.against is None else state[fields.against].collection()
    return state[fields.collection].collection().outliers(fields.limit, fields.offset, known)

"""The commands that ask a collection something."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from embed.system.console import progress, say
from index.cli import tables
from index.cli.options import Answer, Conditions, Image, Limit, json_option, listing, on_collection

if TYPE_CHECKING:
    from index.collection import Collection

K = Annotated[int, Option("-k", help="How many neighbours.")]
MinScore = Annotated[float | None, Option(help="The least cosine.")]
GroupBy = Annotated[str | None, Option(help="List the best image of each value.", metavar="FIELD")]
Like = Annotated[list[str] | None, Option(help="Find more like this.", metavar="ID")]
Unlike = Annotated[list[str] | None, Option(help="Find fewer like this.", metavar="ID")]
Exclude = Annotated[list[str] | None, Option(help="Leave this image out.", metavar="ID")]


@listing
def search(
    opened: "Collection",
    image: Image = None,
    id: Annotated[str | None, Option("--id", help="Search from a stored image.")] = None,
    vector: Annotated[Any, json_option("Search from this list of numbers.")] = None,
    k: K = 10,
    filter: Conditions = None,
    min_score: MinScore = None,
    group_by: GroupBy = None,
    exclude: Exclude = None,
    offset: int = 0,
    like: Like = None,
    unlike: Unlike = None,
    box: Annotated[str | None, Option(help="Only this part of it.", metavar="X1,Y1,X2,Y2")] = None,
) -> Answer:
    """List the images that look most like one."""
    from embed.parts import parse_box

    found = opened.search(
        image,
        id=id,
        vector=vector,
        box=parse_box(box),
        k=k,
        filter=filter,
        min_score=min_score,
        group_by=group_by,
        exclude=exclude or (),
        offset=offset,
        like=like or (),
        unlike=unlike or (),
    )
    return found, tables.scored(found["results"])


@listing
def search_many(
    opened: "Collection",
    images: Annotated[list[Path] | None, Argument(metavar="[IMAGE]...")] = None,
    ids: Annotated[Any, json_option("Search from this list of stored images.")] = None,
    vectors: Annotated[Any, json_option("Search from these lists of numbers.")] = None,
    k: K = 10,
    filter: Conditions = None,
    min_score: MinScore = None,
    group_by: GroupBy = None,
    exclude: Exclude = None,
    offset: int = 0,
    like: Like = None,
    unlike: Unlike = None,
) -> Answer:
    """Search from each of several queries, which are numbered from 0."""
    found = opened.search_many(
        images or None,
        ids=ids,
        vectors=vectors,
        k=k,
        filter=filter,
        min_score=min_score,
        group_by=group_by,
        exclude=exclude or (),
        offset=offset,
        like=like or (),
        unlike=unlike or (),
    )
    each = enumerate(map(tables.scored, found["results"]))
    return found, ((query, *row) for query, rows in each for row in rows)


@on_collection
def get(opened: "Collection", id: Annotated[str, Argument(metavar="ID")]) -> Answer:
    """Show an image's metadata."""
    found = opened.get(id)
    return found, tables.scored([found])


@listing
def list_(
    opened: "Collection", filter: Conditions = None, limit: Limit = None, offset: int = 0
) -> Answer:
    """List the images that pass a filter, with their metadata."""
    found = opened.images(filter, limit, offset)
    if 0 < len(found["images"]) < found["total"]:
        say(f"{len(found['images']):,} of {found['total']:,} images")
    return found, tables.scored(found["images"])


@on_collection
def count(opened: "Collection", filter: Conditions = None) -> Answer:
    """Count the images that pass a filter."""
    found = opened.images(filter, limit=1)
    del found["images"]
    return found, [[found["total"]]]


@listing
def clusters(
    opened: "Collection",
    id: Annotated[int | None, Option("--id", help="List this one's members.")] = None,
    limit: Limit = None,
    offset: int = 0,
) -> Answer:
    """List a collection's clusters, the largest first."""
    found = opened.clusters(limit, offset) if id is None else opened.cluster(id, limit, offset)
    return found, tables.clusters(found) if id is None else tables.scored(found["members"])


@listing
def duplicates(
    opened: "Collection",
    against: Annotated[str | None, Option(help="Another collection: list what both have.")] = None,
    limit: Limit = None,
    offset: int = 0,
) -> Answer:
    """List groups of copies, the largest first, and in each the best copy first."""
    with progress("comparing") as update:
        found = opened.duplicates(against, limit, offset, update)
    return found, tables.groups(found)


@listing
def outliers(
    opened: "Collection",
    against: Annotated[str | None, Option(help="A collection of known images.")] = None,
    limit: Limit = None,
    offset: int = 0,
) -> Answer:
    """List the images that are least like any other, or like the known ones."""
    found = opened.outliers(limit, offset, against)
    return found, tables.scored(found["outliers"])


@listing
def fields(opened: "Collection") -> Answer:
    """List the metadata's fields, with their most frequent values."""
    found = opened.fields()
    return found, tables.fields(found)


@listing
def map_(
    opened: "Collection",
    field: Annotated[str, Option(help="Whose value each point gets.")] = "cluster",
    filter: Conditions = None,
) -> Answer:
    """Give each image a place in two dimensions, near those like it."""
    found = opened.map(field, filter)
    return found, tables.labelled(found["points"])

"""The commands that learn from a few labels."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from embed.system.console import say
from index.cli import tables
from index.cli.options import Answer, Limit, listing

if TYPE_CHECKING:
    from index.collection import Collection

Field = Annotated[str, Option(help="The field of the metadata that holds the labels.")]


@listing
def suggest(
    opened: "Collection",
    field: Field,
    limit: Annotated[int | None, Option(help="[default: all]")] = None,
    offset: int = 0,
    store: Annotated[bool, Option("--store", help="Write all to suggested.FIELD.")] = False,
) -> Answer:
    """Propose a label for each image that has none, the surest first."""
    found = opened.suggest(field, limit, offset, store)
    return found, tables.labelled(found["suggestions"])


@listing
def suspects(opened: "Collection", field: Field, limit: Limit = None, offset: int = 0) -> Answer:
    """List the labels that are probably wrong."""
    found = opened.suspects(field, limit, offset)
    return found, tables.labelled(found["suspects"])


@listing
def classify(
    opened: "Collection",
    image: Annotated[Path, Argument(metavar="IMAGE")],
    field: Field,
    k: Annotated[int, Option("-k", help="How many labels.")] = 5,
) -> Answer:
    """List the likeliest labels for a new image, and its novelty."""
    found = opened.classify(image, field, k)
    say(f"novelty: {found['novelty']:.4f}")
    return found, tables.labelled(found["labels"])


@listing
def pick(
    opened: "Collection",
    limit: int = 20,
    field: Annotated[str | None, Option(help="Pick what would teach most about it.")] = None,
) -> Answer:
    """List varied and typical images, to label."""
    found = opened.pick(limit, field)
    return found, tables.scored(found["images"])

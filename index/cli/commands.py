"""The commands that change a collection, or take it elsewhere."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from embed.errors import LookalikeError
from embed.system.console import progress, say
from index.cli import tables
from index.cli.models import model_for
from index.cli.options import (
    Answer,
    AsJson,
    Conditions,
    Device,
    Image,
    Images,
    ModelName,
    Name,
    Out,
    Ray,
    app,
    json_option,
    on_collection,
    show,
)

if TYPE_CHECKING:
    from index.collection import Collection

Backup = Annotated[Path, Argument(help="An SQLite file.", metavar="FILE")]
Key = Annotated[str | None, Option(help="The CSV file's column that names the images.")]
On = Annotated[
    str | None, Option(help="Join its rows on this field, or on `folder`.", metavar="FIELD")
]
Unset = Annotated[list[str] | None, Option(help="A field to remove.")]
Replace = Annotated[bool, Option("--replace", help="Remove all other fields.")]


@app.command()
def add(
    images: Images,
    model: ModelName = None,
    metadata: Annotated[Path | None, Option(help="A CSV file with a row an image.")] = None,
    key: Key = None,
    on: On = None,
    prune: Annotated[bool, Option("--prune", help="Drop files that have gone.")] = False,
    prefix: Annotated[str | None, Option(help="Starts the ids, for the folder's name.")] = None,
    bands: Annotated[str | None, Option(help="Those to look at, as in 8,4,3.")] = None,
    ray: Ray = None,
    collection: Name = "default",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Add a folder's new and changed images to a collection."""
    from embed.bands import with_bands
    from embed.decode import parse_bands
    from embed.images.files import check_has_images
    from index.collection import Collection, exists

    if not exists(collection):
        check_has_images(images)  # before one is made for them
    if chosen := parse_bands(bands):
        model = with_bands(model_for(model, collection), chosen, images).name
    with Collection.create(collection, model, device) as opened:
        with progress("embedding") as update:
            counts = opened.add(images, prefix, metadata, prune, ray, update=update, key=key, on=on)
        if opened.has_embedded and not ray:
            say(f"used {opened.embedder}")
    show(counts, tables.added(counts, collection), as_json)


@app.command()
def upsert(
    id: Annotated[str, Argument(help="Any text.", metavar="ID")],
    image: Image = None,
    metadata: Annotated[Any, json_option("An object of fields to set.")] = None,
    unset: Unset = None,
    replace: Replace = False,
    collection: Name = "default",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Keep a copy of an image under your own id, or set an id's metadata."""
    from index.collection import Collection

    with Collection.create(collection, device=device) as opened:
        show(opened.upsert(id, image, metadata, unset or (), replace), [["stored", id]], as_json)


@app.command()
def upsert_many(
    file: Annotated[
        Path, Argument(help="With the lists `ids`, `images` and `metadata`.", metavar="FILE.json")
    ],
    unset: Unset = None,
    replace: Replace = False,
    collection: Name = "default",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Upsert many images, whose paths start from the file's folder."""
    from index.cli.manifest import read_manifest
    from index.collection import Collection

    ids, images, metadata = read_manifest(file)
    with Collection.create(collection, device=device) as opened:
        counts = opened.upsert_many(ids, images, metadata, unset or (), replace)
    for image in counts["broken"]:
        say(image["reason"])
    show(counts, [[f"{counts['stored']:,} stored, {len(counts['broken']):,} broken"]], as_json)


@on_collection
def remove(
    opened: "Collection",
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...")] = None,
    folder: Annotated[Path | None, Option(help="All that was added from under it.")] = None,
    filter: Conditions = None,
) -> Answer:
    """Drop images from a collection. Files in your folders stay."""
    if bool(ids) + bool(folder) + (filter is not None) != 1:
        raise LookalikeError("give either ids, --folder or --filter")
    counts = opened.delete_folder(folder) if folder else opened.delete(ids or None, filter)
    return counts, [[f"{counts['deleted']:,}{f' of {len(ids):,}' if ids else ''} removed"]]


@on_collection
def metadata(
    opened: "Collection",
    csv: Annotated[Path, Argument(metavar="FILE.csv")],
    key: Key = None,
    on: On = None,
) -> Answer:
    """Set images' metadata from a spreadsheet with a row for each, or for each product."""
    counts = opened.load_metadata(csv, key, on)
    return counts, tables.matched(counts)


@on_collection
def migrate(
    opened: "Collection",
    model: Annotated[str | None, Option(help="[default: the newest]")] = None,
    rollback: Annotated[bool, Option("--rollback", help="To the model before.")] = False,
) -> Answer:
    """Move a collection to another model, while it is in use."""
    with progress("embedding") as update:
        done = opened.migrate(model, rollback, update=update)
    return done, tables.migrated(done, opened.name)


@on_collection
def export(opened: "Collection", out: Out) -> Answer:
    """Write a collection's embeddings to a file."""
    return _counted(opened.export(out), f"embeddings in {out}")


@on_collection
def copy(opened: "Collection", url: Annotated[str, Argument(metavar="URL")]) -> Answer:
    """Copy a collection to http://HOST:19530/NAME on Milvus, without embedding it again."""
    with progress("copying") as update:
        return _counted(opened.copy_to(url, update), f"images copied to {url}")


@on_collection
def backup(opened: "Collection", file: Backup) -> Answer:
    """Write all that a collection holds to one file, while it is in use."""
    return _counted(opened.backup(file), f"images in {file}")


@app.command()
def restore(file: Backup, collection: Name = "default", as_json: AsJson = False) -> None:
    """Make a collection what it was at a backup, while it is in use."""
    from index.collection import Collection

    show(*_counted(Collection.restore(file, collection), f"images in {collection}"), as_json)


def _counted(images: int, what: str) -> Answer:
    return {"images": images}, [[f"{images:,} {what}"]]

"""`python -m index`. Each command imports what it needs, so that help and mistakes are quick."""

from embed import interrupts  # noqa: F401

# isort: split
import atexit
import gc
import json
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from embed.console import command_line, print_table, progress, run_command, say
from embed.errors import LookalikeError
from index import tables
from index.metadata import Json

if TYPE_CHECKING:
    from embed import model as embed_model
    from embed.embedder import Embedder
    from index.collection import Collection

app = command_line("Index images, search them and score models.")

Images = Annotated[Path, typer.Argument(help="A folder tree of images.", metavar="IMAGES")]
Image = Annotated[Path | None, typer.Argument(help="An image file.", metavar="[IMAGE]")]
Backup = Annotated[Path, typer.Argument(help="An SQLite file.", metavar="FILE")]
Out = Annotated[Path, typer.Option(help="An .npz or a .parquet file.")]
Name = Annotated[
    str,
    typer.Option("--collection", help="A name, or a URL on Milvus.", envvar="LOOKALIKE_COLLECTION"),
]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(envvar="LOOKALIKE_DEVICE")]
Model = Annotated[str | None, typer.Option(help="[default: the collection's, else the newest]")]
Ray = Annotated[
    str | None, typer.Option(help="Embed on Ray: a cluster's, or a local one.", metavar="[ADDRESS]")
]
Key = Annotated[str | None, typer.Option(help="The CSV file's column that names the images.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the HTTP API does.")]


@app.command()
def add(
    images: Images,
    model: Model = None,
    metadata: Annotated[Path | None, typer.Option(help="A CSV file with a row an image.")] = None,
    key: Key = None,
    prune: Annotated[bool, typer.Option("--prune", help="Drop files that have gone.")] = False,
    prefix: Annotated[
        str | None, typer.Option(help="Starts the ids, for the folder's name.")
    ] = None,
    bands: Annotated[str | None, typer.Option(help="Those to look at, as in 8,4,3.")] = None,
    ray: Ray = None,
    collection: Name = "default",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Add a folder's new and changed images to a collection."""
    from embed.bands import with_bands
    from embed.decode import parse_bands
    from embed.files import check_has_images
    from index.collection import Collection, exists

    if not exists(collection):
        check_has_images(images)  # before one is made for them
    if chosen := parse_bands(bands):
        model = with_bands(_model(model, collection), chosen, images).name
    with Collection.create(collection, model, device) as opened:
        with progress("embedding") as update:
            counts = opened.add(images, prefix, metadata, prune, ray, update=update, key=key)
        if opened.has_embedded and not ray:
            say(f"used {opened.embedder}")
    _show(counts, as_json, lambda _: tables.added(counts, collection))


@app.command()
def upsert(
    id: Annotated[str, typer.Argument(help="Any text.", metavar="ID")],
    image: Image = None,
    metadata: Annotated[str | None, typer.Option(help="A JSON object of fields to set.")] = None,
    unset: Annotated[list[str] | None, typer.Option(help="A field to remove.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Remove all other fields.")] = False,
    collection: Name = "default",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Keep a copy of an image under your own id, or set an id's metadata."""
    from index.collection import Collection

    fields = _parse_json("--metadata", metadata)
    with Collection.create(collection, device=device) as opened:
        done = opened.upsert(id, image, fields, unset or (), replace)
    _show(done, as_json, lambda _: [["stored", done["id"]]])


@app.command()
def remove(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    folder: Annotated[Path | None, typer.Option(help="All that was added from under it.")] = None,
    collection: Name = "default",
    as_json: AsJson = False,
) -> None:
    """Drop images from a collection. Files in your folders stay."""
    if bool(ids) == bool(folder):
        raise LookalikeError("give either ids or --folder")
    with _open(collection) as opened:
        counts = opened.delete_folder(folder) if folder else opened.delete(ids or ())
    asked = f" of {len(ids):,}" if ids else ""
    _show(counts, as_json, lambda _: [[f"{counts['deleted']:,}{asked} removed"]])


@app.command()
def metadata(
    csv: Annotated[Path, typer.Argument(help="With a row for each image.", metavar="FILE.csv")],
    key: Key = None,
    collection: Name = "default",
    as_json: AsJson = False,
) -> None:
    """Set images' metadata from a spreadsheet."""
    with _open(collection) as opened:
        _show(opened.load_metadata(csv, key), as_json, tables.matched)


@app.command()
def search(
    image: Image = None,
    id: Annotated[str | None, typer.Option("--id", help="Search from a stored image.")] = None,
    vector: Annotated[str | None, typer.Option(help="Search from this JSON list.")] = None,
    k: Annotated[int, typer.Option("-k", help="How many neighbours.")] = 10,
    filter: Annotated[str | None, typer.Option(help='JSON, such as {"site": "A"}.')] = None,
    min_score: Annotated[float | None, typer.Option(help="The least cosine.")] = None,
    collection: Name = "default",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """List the images that look most like one."""
    numbers, wanted = _parse_json("--vector", vector), _parse_json("--filter", filter)
    with _open(collection, device) as opened:
        found = opened.search(image, id=id, vector=numbers, k=k, filter=wanted, min_score=min_score)
        _show(found, as_json, lambda _: tables.scored(found["results"]))


@app.command()
def embed(
    images: Images,
    out: Out,
    model: Model = None,
    ray: Ray = None,
    collection: Name = "default",
    device: Device = "auto",
) -> None:
    """Write a folder's embeddings to a file."""
    from index.export import check_export
    from index.folders import export_folder, export_resumably

    check_export(out)
    embedder = _embedder(model, collection, device)
    if ray:
        count = export_resumably(embedder.model, images, out, ray, device)
    else:
        count = export_folder(embedder, images, out)
    print(f"{count:,} embeddings in {out}")


@app.command()
def export(out: Out, collection: Name = "default") -> None:
    """Write a collection's embeddings to a file."""
    with _open(collection) as opened:
        print(f"{opened.export(out):,} embeddings in {out}")


@app.command()
def backup(file: Backup, collection: Name = "default") -> None:
    """Write all that a collection holds to one file, while it is in use."""
    with _open(collection) as opened:
        print(f"{opened.backup(file):,} images in {file}")


@app.command()
def restore(file: Backup, collection: Name = "default") -> None:
    """Make a collection what it was at a backup, while it is in use."""
    from index.collection import Collection

    print(f"{Collection.restore(file, collection):,} images in {collection}")


@app.command()
def copy(
    url: Annotated[str, typer.Argument(help="As http://HOST:19530/NAME.", metavar="URL")],
    collection: Name = "default",
) -> None:
    """Copy a collection to Milvus, without embedding it again."""
    with _open(collection) as opened, progress("copying") as update:
        count = opened.copy_to(url, update)
    print(f"{count:,} images copied to {url}")


@app.command()
def clusters(
    cluster: Annotated[int | None, typer.Option("--id", help="List this one's members.")] = None,
    limit: int = 100,
    offset: int = 0,
    collection: Name = "default",
    as_json: AsJson = False,
) -> None:
    """List a collection's clusters, the largest first."""
    with _open(collection) as opened:
        if cluster is None:
            _show(opened.clusters(limit, offset), as_json, tables.clusters)
        else:
            found = opened.cluster(cluster, limit, offset)
            _show(found, as_json, lambda _: tables.scored(found["members"]))


@app.command()
def duplicates(
    against: Annotated[
        str | None, typer.Option(help="Another collection: list what the two share.")
    ] = None,
    limit: int = 100,
    offset: int = 0,
    collection: Name = "default",
    as_json: AsJson = False,
) -> None:
    """List groups of copies, the largest first, and in each the best copy first."""
    with _open(collection) as opened, progress("comparing") as update:
        found = opened.duplicates(against, limit, offset, update)
    _show(found, as_json, tables.groups)


@app.command()
def outliers(
    limit: int = 100, offset: int = 0, collection: Name = "default", as_json: AsJson = False
) -> None:
    """List the images that are least like any other."""
    with _open(collection) as opened:
        found = opened.outliers(limit, offset)
    _show(found, as_json, lambda _: tables.scored(found["outliers"]))


@app.command()
def migrate(
    model: Annotated[str | None, typer.Option(help="[default: the newest]")] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="To the model before.")] = False,
    collection: Name = "default",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Move a collection to another model, while it is in use."""
    with _open(collection, device) as opened, progress("embedding") as update:
        done = opened.migrate(model, rollback, update=update)
    _show(done, as_json, lambda _: [[f"{collection} uses the model {done['model']}"]])


@app.command("eval")
def evaluate(
    labelled: Annotated[Path, typer.Argument(help="A folder for each class.", metavar="LABELLED")],
    model: Annotated[list[str] | None, typer.Option(help="Repeat it to compare models.")] = None,
    train: Annotated[
        Path | None, typer.Option(help="Other labelled images, to fit kNN and the probe on.")
    ] = None,
    collection: Name = "default",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score models on labelled images: P@10, mAP, kNN accuracy and a linear probe."""
    from embed.labels import find_labelled
    from embed.model import load_model
    from index import folders

    test = find_labelled(labelled)
    references = find_labelled(train) if train else None
    # Loading the manifests first refuses a mistyped name before any embedding.
    names: list[str | None] = [load_model(name).name for name in model] if model else [None]
    scores = [folders.evaluate(_embedder(n, collection, device), test, references) for n in names]
    _show({"models": scores}, as_json, tables.scores)


@app.command()
def info(collection: Name = "default", device: Device = "auto", as_json: AsJson = False) -> None:
    """Show the collection, its index, its model and the device in use."""
    from index.collection import exists, model_info

    if exists(collection) or collection != "default":
        with _open(collection, device) as opened:
            _show(opened.info(), as_json, tables.facts)
    else:
        _show(model_info(_embedder(None, collection, device)), as_json, tables.facts)


@app.command(hidden=True)
def place(images: Images) -> None:
    """For `make run`: print `old NAME` for the collection with this folder, else `new NAME`."""
    from embed.files import check_has_images, folder_name
    from embed.home import names_of, unused_name
    from index.collection import exists

    check_has_images(images)
    for name in filter(exists, names_of("collection")):
        with _open(name) as opened:
            if opened.holds(images) and not name.startswith("_"):  # which marks unfinished work
                print("old", name)
                return
    print("new", unused_name(folder_name(images) if exists("default") else "default", "collection"))


def _open(name: str, device: Device = "auto") -> "Collection":
    from index.collection import Collection

    return Collection(name, device)


def _parse_json(option: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise LookalikeError(f"{option} is not JSON: {error}") from error


def _show(answer: Json, as_json: bool, table: Callable[[Json], tables.Table]) -> None:
    if as_json:
        print(json.dumps(answer))
    else:
        print_table(table(answer))


def _model(name: str | None, collection: str) -> "embed_model.Model":
    from embed.model import load_model
    from index.collection import exists

    if name is None and exists(collection):
        with _open(collection) as opened:
            return opened.model
    return load_model(name)


def _embedder(model: str | None, collection: str, device: Device) -> "Embedder":
    from embed.embedder import Embedder

    if model is None and collection != "default":
        _open(collection).close()  # a mistyped name must not fall back on the newest model
    embedder = Embedder(_model(model, collection), device)
    say(f"using {embedder}")
    return embedder


def main() -> None:
    # Looking for cycles among a folder's tuples, and once more on leaving, would find none.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Typer has no option whose value may be left out.
    for place, (word, following) in enumerate(pairwise([*sys.argv, "-"])):
        if word == "--ray" and following.startswith("-"):
            sys.argv[place] = "--ray=local"
    run_command(app)

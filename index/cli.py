"""`python -m index`. Each command imports what it needs, so that help and mistakes are quick."""

import json
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from embed.console import command_line, print_table, progress, run_command, say
from embed.errors import LookalikeError

if TYPE_CHECKING:
    from embed.embedder import Embedder

app = command_line("Index images, search them and score models.")

Images = Annotated[Path, typer.Argument(help="A folder tree of images.", metavar="IMAGES")]
Name = Annotated[str, typer.Option("--collection", envvar="LOOKALIKE_COLLECTION")]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(envvar="LOOKALIKE_DEVICE")]
Model = Annotated[str | None, typer.Option(help="[default: the collection's, else the newest]")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the HTTP API does.")]


@app.command()
def add(
    images: Images,
    model: Model = None,
    prefix: Annotated[
        str | None, typer.Option(help="Starts the ids, for the folder's name.")
    ] = None,
    collection: Name = "default",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Add a folder's new and changed images to a collection."""
    from embed.files import check_has_images
    from index.collection import Collection

    check_has_images(images)  # before a collection is made for them
    with closing(Collection.for_writing(collection, model, device)) as opened:
        say(f"using {opened.embedder}")
        with progress("embedding") as update:
            counts = opened.add(images, prefix, update=update)
    summary = "{added:,} added, {updated:,} updated, {unchanged:,} unchanged".format(**counts)
    summary += f", {len(counts['broken']):,} broken: {counts['images']:,} images in {collection}"
    print(json.dumps(counts) if as_json else summary)


@app.command()
def search(
    image: Annotated[Path, typer.Argument(help="An image file.", metavar="IMAGE")],
    k: Annotated[int, typer.Option("-k", help="How many neighbours.")] = 10,
    collection: Name = "default",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """List the images that look most like one."""
    from index.collection import Collection

    with closing(Collection(collection, device)) as opened:
        found = opened.search(image, k=k)
    if as_json:
        print(json.dumps(found))
    else:
        print_table((f"{result['score']:.4f}", result["id"]) for result in found["results"])


@app.command()
def embed(
    images: Images,
    out: Annotated[Path, typer.Option(help="An .npz file, for the arrays ids and embeddings.")],
    model: Model = None,
    collection: Name = "default",
    device: Device = "auto",
) -> None:
    """Write a folder's embeddings to a file."""
    import numpy as np

    from embed.atomic import atomically
    from index.folders import embed_files
    from index.ingest import identify

    if out.suffix != ".npz" or out.is_dir():
        raise LookalikeError(f"--out must name an .npz file, not {out}")
    ids = {path: image_id for image_id, path in identify(images, None, say).items()}
    with atomically(out) as draft:
        paths, vectors = embed_files(_embedder(model, collection, device), list(ids))
        np.savez(draft, ids=np.array([ids[path] for path in paths]), embeddings=vectors)
    print(f"{len(paths):,} embeddings of {vectors.shape[1]} numbers in {out}")


@app.command()
def clusters(
    cluster: Annotated[int | None, typer.Option("--id", help="List this one's members.")] = None,
    limit: int = 100,
    offset: int = 0,
    collection: Name = "default",
    as_json: AsJson = False,
) -> None:
    """List a collection's clusters, the largest first."""
    from index.collection import Collection

    with closing(Collection(collection)) as opened:
        if cluster is None:
            found = opened.clusters(limit, offset)
            rows = [(c["id"], c["size"], "  ".join(c["examples"][:3])) for c in found["clusters"]]
            table: list[tuple[object, ...]] = [("cluster", "size", "most typical"), *rows]
        else:
            found = opened.cluster(cluster, limit, offset)
            table = [(f"{member['score']:.4f}", member["id"]) for member in found["members"]]
    if as_json:
        print(json.dumps(found))
    else:
        print_table(table)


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
    if as_json:
        print(json.dumps({"models": scores}))
    else:
        keys = "p_at_10", "map", "knn", "linear"
        rows = [(row["model"], *(f"{row[key]:.1f}" for key in keys)) for row in scores]
        print_table([("model", "P@10", "mAP", "kNN", "linear"), *rows])


@app.command()
def info(collection: Name = "default", device: Device = "auto", as_json: AsJson = False) -> None:
    """Show the collection, its model and the device in use."""
    from index.collection import Collection, exists, model_info

    if exists(collection) or collection != "default":
        with closing(Collection(collection, device)) as opened:
            facts = opened.info()
    else:
        facts = model_info(_embedder(None, collection, device))
    if as_json:
        print(json.dumps(facts))
        return
    for key, fact in facts.items():
        if isinstance(fact, dict):
            details = ", ".join(f"{name} {value}" for name, value in list(fact.items())[1:])
            facts[key] = f"{fact['name']}: {details}"
    print_table((key, fact or "none") for key, fact in facts.items())


@app.command(hidden=True)
def place(images: Images) -> None:
    """For `make run`: print `old NAME` for the collection with this folder, else `new NAME`."""
    from embed.files import check_has_images, folder_name
    from embed.home import names_of, unused_name
    from index.collection import Collection, exists

    check_has_images(images)
    for name in filter(exists, names_of("collection")):
        with closing(Collection(name)) as opened:
            if opened.holds(images):
                print("old", name)
                return
    print("new", unused_name(folder_name(images) if exists("default") else "default", "collection"))


def _embedder(model: str | None, collection: str, device: Device) -> "Embedder":
    from embed.embedder import Embedder
    from embed.model import load_model
    from index.collection import Collection, exists

    if model is None and (exists(collection) or collection != "default"):
        with closing(Collection(collection, device)) as opened:
            embedder = opened.embedder
    else:
        embedder = Embedder(load_model(model), device)
    say(f"using {embedder}")
    return embedder


def main() -> None:
    run_command(app)

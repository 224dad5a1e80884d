"""The commands that need a model, but no collection."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from embed.system.console import say
from index.cli import tables
from index.cli.options import AsJson, Csv, Device, Images, ModelName, Name, Out, Ray, app, show

if TYPE_CHECKING:
    from embed.embedder import Embedder
    from embed.model import Model


@app.command()
def embed(
    images: Images,
    out: Out,
    model: ModelName = None,
    ray: Ray = None,
    collection: Name = "default",
    device: Device = "auto",
) -> None:
    """Write a folder's embeddings to a file."""
    from index.cli.folders import export_folder, export_resumably
    from index.export import check_export

    check_export(out)
    if ray:
        chosen = model_for(model, collection, must_exist=collection != "default")
        say(f"using model {chosen.name} on Ray")
        count = export_resumably(chosen, images, out, ray, device)
    else:
        count = export_folder(_embedder(model, collection, device), images, out)
    print(f"{count:,} embeddings in {out}")


@app.command("eval")
def evaluate(
    labelled: Annotated[Path, Argument(help="A folder for each class.", metavar="LABELLED")],
    model: Annotated[list[str] | None, Option(help="Repeat it to compare models.")] = None,
    train: Annotated[Path | None, Option(help="Labelled images for kNN and the probe.")] = None,
    collection: Name = "default",
    device: Device = "auto",
    as_json: AsJson = False,
    out: Csv = None,
) -> None:
    """Score models on labelled images: P@10, mAP, kNN accuracy and a linear probe."""
    from embed.evaluation.labels import find_labelled
    from index.cli import folders

    test, references = find_labelled(labelled), find_labelled(train) if train else None
    # Loading the manifests first refuses a mistyped name before any embedding.
    names: list[str | None] = [model_for(name, collection).name for name in model or ()]
    embedders = (_embedder(name, collection, device) for name in names or [None])
    found = {"models": [folders.evaluate(each, test, references) for each in embedders]}
    show(found, tables.scores(found), as_json, out)


@app.command()
def info(collection: Name = "default", device: Device = "auto", as_json: AsJson = False) -> None:
    """Show the collection, its index, its model and the device in use."""
    from index.collection import Collection, exists, model_info

    if exists(collection) or collection != "default":
        with Collection(collection, device) as opened:
            facts = opened.info()
    else:
        facts = model_info(_embedder(None, collection, device))
    show(facts, tables.facts(facts), as_json)


@app.command()
def models(
    remove: Annotated[list[str] | None, Option(help="An unused model.", metavar="NAME")] = None,
    prune: Annotated[bool, Option("--prune", help="Remove all unused but the newest.")] = False,
    as_json: AsJson = False,
    out: Csv = None,
) -> None:
    """List the models and the collections that use them, or remove unused ones and their runs."""
    from index.models import list_models, remove_models

    if remove or prune:
        done = remove_models(remove or (), prune)
        show(
            done,
            [[f"removed: {', '.join(m['name'] for m in done['removed']) or 'none'}"]],
            as_json,
            out,
        )
    else:
        found = list_models()
        show(found, tables.models(found["models"]), as_json, out)


@app.command(hidden=True)
def place(images: Images) -> None:
    """For `make run`: print `old NAME` for the collection with this folder, else `new NAME`."""
    from embed.images.files import check_has_images, folder_name
    from embed.system.home import names_of, unused_name
    from index.collection import Collection, exists

    check_has_images(images)
    for name in filter(exists, names_of("collection")):
        with Collection(name) as opened:
            if opened.holds(images) and not name.startswith("_"):  # which marks unfinished work
                return print("old", name)
    wish = folder_name(images) if exists("default") else "default"
    return print("new", unused_name(wish, "collection"))


def model_for(name: str | None, collection: str, must_exist: bool = False) -> "Model":
    """The model of that name, else the collection's, else the newest."""
    from embed.model import load_model
    from index.collection import Collection, exists

    if name is None and (must_exist or exists(collection)):
        with Collection(collection) as opened:
            return opened.model
    return load_model(name)


def _embedder(model: str | None, collection: str, device: Device) -> "Embedder":
    from embed.embedder import Embedder

    embedder = Embedder(model_for(model, collection, must_exist=collection != "default"), device)
    say(f"using {embedder}")
    return embedder

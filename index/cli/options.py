"""The options that commands share, and how a command opens its collection and answers."""

import json
from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from embed.system.console import command_line, print_table
from index.cli.tables import Table
from index.metadata import Json

app = command_line("Index images, search them and score models.")

Images = Annotated[Path, Argument(help="A folder tree of images.", metavar="IMAGES")]
Out = Annotated[Path, Option(help="An .npz or a .parquet file.")]
Name = Annotated[
    str, Option("--collection", help="A name, or a URL on Milvus.", envvar="LOOKALIKE_COLLECTION")
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(envvar="LOOKALIKE_DEVICE")]
ModelName = Annotated[str | None, Option(help="[default: the collection's, else the newest]")]
Ray = Annotated[str | None, Option(help="On Ray: a cluster, or a local one.", metavar="[ADDRESS]")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, as the HTTP API does.")]

Answer = tuple[Json, Table]  # for programs, and for people


def json_option(help: str) -> Any:
    def parse(text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadParameter(f"it is not JSON: {error}") from error

    return Option(parser=parse, metavar="JSON", help=help)


def show(answer: Json, table: Table, as_json: bool) -> None:
    print(json.dumps(answer)) if as_json else print_table(table)


def on_collection(work: Callable[..., Answer]) -> None:
    """Make a command of a function whose first argument is the open collection."""

    def command(
        collection: Name = "default", device: Device = "auto", as_json: AsJson = False, **own: Any
    ) -> None:
        from index.collection import Collection

        with Collection(collection, device) as opened:
            show(*work(opened, **own), as_json)

    (_, *own), (*shared, _) = (signature(each).parameters.values() for each in (work, command))
    command.__signature__ = Signature([*own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    app.command(work.__name__, help=work.__doc__)(command)

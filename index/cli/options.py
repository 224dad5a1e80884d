"""The options that commands share, and how a command opens its collection and answers."""

import json
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Context, Option

from embed.system.console import command_line, print_table, say
from index.cli.tables import Table
from index.metadata import Json

app = command_line("Index images, search them and score models.")

_LISTED = 100


def _first_served(context: Context, name: str) -> str:
    """The variable may list all that a service has."""
    source = context.get_parameter_source("collection")
    return name.split(",")[0].strip() if source and source.name == "ENVIRONMENT" else name


def _csv(file: Path | None) -> Path | None:
    if file:
        from index.spreadsheet import check_csv

        check_csv(file)
    return file


Images = Annotated[Path, Argument(help="A folder tree of images.", metavar="IMAGES")]
Image = Annotated[Path | None, Argument(help="An image file.", metavar="[IMAGE]")]
Out = Annotated[Path, Option(help="An .npz or a .parquet file.")]
Name = Annotated[
    str,
    Option(
        "--collection",
        help="A name, or a URL on Milvus.",
        envvar="LOOKALIKE_COLLECTION",
        callback=_first_served,
    ),
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(envvar="LOOKALIKE_DEVICE")]
ModelName = Annotated[str | None, Option(help="[default: the collection's, else the newest]")]
Ray = Annotated[str | None, Option(help="On Ray: a cluster, or a local one.", metavar="[ADDRESS]")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, as the HTTP API does.")]
Csv = Annotated[Path | None, Option(help="Write the list to a .csv file.", callback=_csv)]
Limit = Annotated[int | None, Option(help=f"[default: {_LISTED}, or all with --out]")]

Answer = tuple[Json, Table]  # for programs, and for people


def json_option(help: str) -> Any:
    def parse(text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadParameter(f"it is not JSON: {error}") from error

    return Option(parser=parse, metavar="JSON", help=help)


Conditions = Annotated[Any, json_option('Conditions, such as {"site": "A"}.')]


def show(answer: Json, table: Table, as_json: bool, out: Path | None = None) -> None:
    if out:
        from index.spreadsheet import write_csv

        table = [[f"{write_csv(answer, out):,} rows in {out}"]]
    if as_json:
        print(json.dumps(answer))
        return
    print_table(table)
    for note in answer.get("notes", ()):
        say(note)


def on_collection(work: Callable[..., Answer], lists: bool = False) -> None:
    """Make a command of a function whose first argument is the open collection."""

    def command(
        collection: Name = "default", device: Device = "auto", as_json: AsJson = False, **own: Any
    ) -> None:
        from index.collection import Collection

        out = own.pop("out") if lists else None
        if work.__annotations__.get("limit") is Limit and own["limit"] is None and not out:
            own["limit"] = _LISTED
        with Collection(collection, device) as opened:
            show(*work(opened, **own), as_json, out)

    (_, *own), (*shared, _) = (signature(each).parameters.values() for each in (work, command))
    if lists:
        own.append(Parameter("out", Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=Csv))
    command.__signature__ = Signature([*own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    app.command(work.__name__.strip("_").replace("_", "-"), help=work.__doc__)(command)


def listing(work: Callable[..., Answer]) -> None:
    """The same, for a list that can also go to a CSV file."""
    on_collection(work, lists=True)

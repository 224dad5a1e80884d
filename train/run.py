"""`python -m train.run IMAGES`: pretrain on a folder, and export the model."""

import embed.interrupts  # noqa: F401

# isort: split
import inspect
import time
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from embed.console import command_line, run_command, say
from embed.home import folder_of, names_of
from train.budget import Budget
from train.extra import check_installed
from train.recipe import compose
from train.settings import Settings

app = command_line()


def run(
    images: Annotated[Path, typer.Argument(help="A folder tree of images.", metavar="IMAGES")],
    name: Annotated[str | None, typer.Option(help="Of the run and its model.")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    **options: Any,
) -> None:
    """Learn from a folder of unlabelled images, and export the result as a model.

    Options win over --config, and both over the recipe. The same command resumes a run that was
    interrupted.
    """
    started = time.monotonic()
    given = {option: value for option, value in options.items() if value is not None}
    settings = compose(config, **given)
    check_installed()
    from train.pretrain import pretrain  # torch takes seconds to load: mistakes should not wait

    if model := pretrain(images, settings, name, Budget(settings.minutes, started)):
        print(folder_of("model", model.name))
        if "default" in names_of("collection"):
            say(
                "a collection keeps its model until you run "
                f"`python -m index migrate --model {model.name}`"
            )
        else:
            say(f"next: python -m index add IMAGES --model {model.name}")


def _add_an_option_for_each_setting() -> None:
    *parameters, _ = inspect.signature(run).parameters.values()
    for field in fields(Settings):
        if field.name != "views":  # a list of tables, which only a file can give
            only = field.metadata["only"]
            option = typer.Option(help=(f"({only}) " if only else "") + field.metadata["help"])
            annotation = Annotated[field.type | None, option]  # type: ignore[name-defined]
            kind = inspect.Parameter.KEYWORD_ONLY
            parameters += [inspect.Parameter(field.name, kind, default=None, annotation=annotation)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]


_add_an_option_for_each_setting()
app.command()(run)


def main() -> None:
    run_command(app)


if __name__ == "__main__":
    main()

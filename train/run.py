"""`lookalike-train IMAGES`: pretrain on a folder, and export the model."""

import embed.system.interrupts  # noqa: F401

# isort: split
import inspect
import time
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from embed.system.console import command_line, run_command, say
from embed.system.home import folder_of, names_of
from train import check_installed
from train.config.compose import compose
from train.engine.budget import Budget
from train.methods.registry import METHODS, OWNERS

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
            command = f"lookalike-index migrate --model {model.name}"
            say(f"a collection keeps its model until you run `{command}`")
        else:
            say(f"next: lookalike-index add IMAGES --model {model.name}")


def _add_an_option_for_each_setting() -> None:
    *parameters, _ = inspect.signature(run).parameters.values()
    for field in {each.name: each for kind in METHODS.values() for each in fields(kind)}.values():
        if field.name != "views":  # a list of tables, which only a file can give
            owner = f"({OWNERS[field.name]}) " if field.name in OWNERS else ""
            choices = {"method": "|".join(METHODS), "from_model": "MODEL"}.get(field.name)
            flags = ["--from"] if field.name == "from_model" else []
            option = typer.Option(
                *flags, help=owner + field.metadata["description"], metavar=choices
            )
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

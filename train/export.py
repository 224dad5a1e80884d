"""`lookalike-export`: make a model from a run, a published checkpoint or a stock backbone."""

import embed.system.interrupts  # noqa: F401

# isort: split
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from embed.errors import LookalikeError
from embed.system.console import command_line, run_command
from embed.system.home import folder_of, unused_name
from train import check_installed
from train.config.compose import parse

app = command_line()


@app.command()
def export(
    run: Annotated[
        str | None,
        typer.Argument(help="A run's name, or a checkpoint file in SwAV's layout.", metavar="RUN"),
    ] = None,
    stock: Annotated[str | None, typer.Option(help="A timm backbone, as published.")] = None,
    weights: Annotated[str | None, typer.Option(help="A file of its weights.")] = None,
    size: Annotated[int | None, typer.Option(help="Side of the input in pixels.")] = None,
    bands: Annotated[str | None, typer.Option(help="Those to look at, as in 8,4,3.")] = None,
    calibrate: Annotated[
        Path | None, typer.Option(help="Images for the int8 file.  [default: the run's]")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Of the model.")] = None,
    format: Annotated[
        Literal["onnx", "timm"], typer.Option(help="A model, or a run's backbone for timm.")
    ] = "onnx",
    out: Annotated[Path | None, typer.Option(help="timm's folder.  [default: RUN-timm]")] = None,
) -> None:
    """Export a model to ONNX, checked against PyTorch."""
    if format == "timm" and (stock or weights or bands or calibrate or name or not run):
        raise LookalikeError("--format timm takes a run, and only --size and --out")
    if out and format != "timm":
        raise LookalikeError("--out goes with --format timm: a model goes into LOOKALIKE_HOME")
    if (run is None) == (stock is None):
        raise LookalikeError("give either a run or --stock BACKBONE")
    if weights and not stock:
        raise LookalikeError("--weights goes with --stock")
    if name and folder_of("model", name).exists():
        raise LookalikeError(f"there is a model {name!r} already: choose another --name")
    settings = parse({"size": size, "weights": weights, "bands": bands})
    check_installed()
    from train.engine.run_folder import all_runs, load_run
    from train.exporting import sources
    from train.exporting.for_timm import write_for_timm
    from train.exporting.package import package

    if format == "timm":
        stem = Path(run or "").name
        write_for_timm(load_run(stem), size, folder := out or Path(f"{stem}-timm"))
        print(folder)
        return
    if (owner := all_runs().get(name or "")) and owner.resumable:
        raise LookalikeError(f"the run {name!r} will end under that name: choose another --name")
    if stock:
        source, stem = sources.from_stock(replace(settings, backbone=stock), calibrate), stock
    elif run and Path(run).is_file():
        source, stem = sources.from_published(Path(run), settings, calibrate), Path(run).stem
    else:
        if bands:
            raise LookalikeError("a run keeps the bands that it was trained on: leave --bands out")
        stem = Path(run or "").name
        source = sources.from_run(load_run(stem), size, calibrate)
    model = package(source, name or unused_name(stem, "run", "model"))
    print(folder_of("model", model.name))


def main() -> None:
    run_command(app)


if __name__ == "__main__":
    main()

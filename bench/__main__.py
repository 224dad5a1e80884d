"""`python -m bench`. Let nothing else run meanwhile."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from bench.rows import print_rows
from embed.console import command_line, run_command

app = command_line("Measure Lookalike beside its peers.")

AsJson = Annotated[bool, typer.Option("--json")]


@app.command()
def quality(
    sets: Annotated[list[Path], typer.Argument(help="Folders that hold pool/ and eval/.")],
    options: Annotated[str, typer.Option(help="For train.run.")] = "--minutes 15",
    as_json: AsJson = False,
) -> None:
    """Train on each pool, and score the model, its start and stock DINOv2-S on each eval."""
    from bench.quality import measure

    print_rows((row for folder in sets for row in measure(folder, shlex.split(options))), as_json)


@app.command()
def fashion(folder: Path, source: Path = Path("/usr/share/datasets/fashion-mnist")) -> None:
    """Make a set for `quality` from Debian's package dataset-fashion-mnist."""
    from bench.fashion import write_fashion

    write_fashion(source, folder)


@app.command()
def train(
    images: Annotated[Path | None, typer.Option(help="[default: generated JPEGs]")] = None,
    steps: Annotated[int, typer.Option(help="Of 64 images each.", min=1)] = 20,
    as_json: AsJson = False,
) -> None:
    """Training on the CPU against lightly (the `bench` extra), and its memory."""
    from bench.train_cpu import measure

    print_rows(measure(images, steps), as_json)


@app.command()
def gpu(
    tiny: Annotated[bool, typer.Option("--tiny", help="A dry run on the CPU.")] = False,
    compile: Annotated[bool, typer.Option("--compile", help="Adds minutes of compiling.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check both methods on a GPU against the CPU, then time ResNet-50 at 224 px."""
    from bench.train_gpu import measure

    print_rows(measure(tiny, compile), as_json)


run_command(app)

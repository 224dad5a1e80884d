"""`python -m bench`. Let nothing else run meanwhile."""

from pathlib import Path
from typing import Annotated

import typer

from bench.rows import print_rows
from embed.console import command_line, run_command

app = command_line("Measure Lookalike beside its peers.")

AsJson = Annotated[bool, typer.Option("--json")]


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

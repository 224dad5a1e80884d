"""`lookalike-index`. Each command imports what it needs, so that help and mistakes are quick."""

from embed.system import interrupts  # noqa: F401

# isort: split
import sys
from itertools import pairwise

from embed.system.console import run_command
from index.cli import commands, labels, models, queries  # noqa: F401 (which register themselves)
from index.cli.options import app


def main() -> None:
    # Typer has no option whose value may be left out.
    for position, (word, following) in enumerate(pairwise([*sys.argv, "-"])):
        if word == "--ray" and following.startswith("-"):
            sys.argv[position] = "--ray=local"
    run_command(app)

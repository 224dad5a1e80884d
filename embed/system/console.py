"""How every command talks: results on stdout; notes, progress and errors on stderr."""

import gc
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import typer

from embed.errors import LookalikeError

# File names come from users: control characters in them must not reach the terminal.
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}
_SECONDS_BETWEEN_LOG_LINES = 10


def command_line(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run_command(app: typer.Typer) -> None:
    """Run `app` and exit. Whatever the user can fix becomes one line and a non-zero status."""
    # Collecting as often as Python does by default takes a third of an export's time.
    gc.set_threshold(100_000)
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        say(f"error: {error.format_message()}")
        sys.exit(2)
    except (LookalikeError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)


def say(note: object) -> None:
    print(str(note).translate(_ESCAPES), file=sys.stderr, flush=True)


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[str(cell).translate(_ESCAPES) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@contextmanager
def progress(title: str) -> Iterator[Callable[..., None]]:
    """Yield `update(done, total, detail="")`: a bar on a terminal, occasional lines in a log."""
    started = logged = time.monotonic()
    done_before: int | None = None

    with _bar(title) if sys.stderr.isatty() else nullcontext() as draw:

        def update(done: int, total: int, detail: str = "") -> None:
            nonlocal started, logged, done_before
            now = time.monotonic()
            if done_before is None:
                started, done_before = now, done
            status = f"{done:,}/{total:,}"
            if done > done_before:
                left = round((now - started) / (done - done_before) * (total - done))
                status += f"  {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"
            status = f"{status}  {detail}".rstrip()
            if draw:
                draw(completed=done, total=total, description=status)
            elif now - logged > _SECONDS_BETWEEN_LOG_LINES:
                say(f"{title} {status}")
                logged = now

        yield update


@contextmanager
def _bar(title: str) -> Iterator[Callable[..., None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = title, BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True)) as bar:
        yield partial(bar.update, bar.add_task("", total=None))

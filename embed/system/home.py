"""Where runs, models and collections live, and what they may be called."""

import os
import re
from pathlib import Path
from typing import Literal

from embed.errors import LookalikeError, SetupError

Kind = Literal["run", "model", "collection"]

_NAME = re.compile(r"\w[\w.-]{0,99}")


def home() -> Path:
    return Path(os.environ.get("LOOKALIKE_HOME") or "lookalike-data").expanduser().absolute()


def folder_of(kind: Kind, name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise LookalikeError(
            f"{name!r} cannot name a {kind}: use up to 100 letters, digits, '_', '-' and '.', "
            "starting with a letter or digit"
        )
    return home() / f"{kind}s" / name


def names_of(kind: Kind) -> list[str]:
    folders = (home() / f"{kind}s").glob("*/")
    return sorted(folder.name for folder in folders if _NAME.fullmatch(folder.name))


def unused_name(wish: str, *kinds: Kind) -> str:
    """A valid name like `wish`, numbered if something of these kinds has it already."""
    stem = re.sub(r"[^\w.-]+", "-", wish).strip(".-")[:60] or "images"
    name, number = stem, 1
    while any(folder_of(kind, name).exists() for kind in kinds):
        number += 1
        name = f"{stem}-{number}"
    return name


def check_format(what: Path | str, found: int, known: int) -> None:
    if found > known:
        raise SetupError(
            f"{what} has format {found} and this release reads up to {known}: upgrade Lookalike"
        )

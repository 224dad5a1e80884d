"""From a recipe, a settings file and command-line options to checked settings."""

import difflib
import tomllib
from collections.abc import Mapping
from dataclasses import Field, fields, is_dataclass, replace
from math import isfinite
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

from embed.errors import LookalikeError
from train.settings import Settings, View

Table = TypeVar("Table")

RECIPES = Path(__file__).with_name("recipes")

_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def compose(config: Path | None = None, **options: Any) -> Settings:
    """Options win over the file, and the file over the recipe."""
    chosen = (_read(config) if config else {}) | options
    asked = parse(Settings, chosen)
    for field in fields(Settings):
        if field.name in chosen and field.metadata["only"] not in (None, asked.method):
            raise LookalikeError(f"{field.name} is a setting of {field.metadata['only']} alone")
    recipe = _read(RECIPES / f"{asked.recipe}-{asked.method}.toml")
    if "epochs" in chosen:  # whoever counts epochs does not expect the recipe's clock to run out
        recipe.pop("minutes", None)
    settings = parse(Settings, recipe | chosen)

    scales = [view.scale for view in settings.views for _ in range(view.count)]
    if scales[:2] != [1, 1]:
        raise LookalikeError("views must begin with two of full size (scale = 1)")
    if settings.method == "byol" and len(scales) > 2:
        raise LookalikeError(f"byol takes two views, not {len(scales)}")
    if any(view.area[0] > view.area[1] for view in settings.views):
        raise LookalikeError("a view's area must give the smaller share first")
    return replace(settings, views=tuple(_as_declared(view, settings) for view in settings.views))


def _as_declared(view: View, settings: Settings) -> View:
    """Whatever differs between an image's views is what the model learns to ignore."""
    if settings.ignore_rotation:
        view = replace(view, turn=True)
    if not settings.ignore_mirroring:
        view = replace(view, flip=0.0)
    if settings.ignore_colour:
        view = replace(view, jitter=1.0, hue=0.5, saturation=0.8, grey=max(view.grey, 0.2))
    return view


def parse(kind: type[Table], table: Mapping[str, Any]) -> Table:
    """Build a settings dataclass from plain values, refusing whatever does not fit it."""
    assert is_dataclass(kind)
    known = {field.name: field for field in fields(kind)}
    for name in table:
        if name not in known:
            guesses = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {guesses[0]!r}?" if guesses else "see --help"
            raise LookalikeError(f"there is no setting {name!r}: {hint}")
    return kind(**{name: _value(known[name], known[name].type, table[name]) for name in table})


def _value(field: Field[Any], kind: Any, value: Any) -> Any:
    def refuse(expected: str) -> LookalikeError:
        return LookalikeError(f"{field.name} must be {expected}, not {value!r}")

    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType and NoneType in arguments:
        return None if value is None else _value(field, arguments[0], value)
    if origin is Literal:
        if value not in arguments:
            raise refuse(" or ".join(arguments))
        return value
    if origin is tuple:
        any_length = arguments[1] is ...
        if not isinstance(value, list | tuple) or not (any_length or len(value) == 2):
            raise refuse("a list of tables" if any_length else "a pair of numbers")
        return tuple(_value(field, arguments[0], item) for item in value)
    if isinstance(kind, type) and is_dataclass(kind):
        if not isinstance(value, dict):
            raise refuse("a list of tables")
        return parse(kind, value)
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise refuse(_KINDS[kind])
    least, most = field.metadata["least"], field.metadata["most"]
    if kind in (int, float) and not (least <= value <= most and isfinite(value)):
        raise refuse(f"from {least:g} to {most:g}" if isfinite(most) else f"at least {least:g}")
    return kind(value)


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise LookalikeError(f"{file} is not valid TOML in UTF-8: {error}") from error

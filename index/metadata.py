"""An image's metadata: what it may hold, and the fields by which filters find it."""

import json
import math
import unicodedata
from collections.abc import Container, Iterator, Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from embed.errors import LookalikeError

Json = dict[str, Any]
Value = str | int | float | bytes

CLUSTER = "cluster"
MAX_BYTES = 2**16 - 1
MAX_DEPTH = 16


class Patch(NamedTuple):
    """A change to an image's metadata. What it does not name stays, unless it is to `replace`."""

    fields: Json
    unset: Sequence[str] = ()
    replace: bool = False

    def applied_to(self, old: Json) -> Json:
        return _merged({} if self.replace else _without(old, self.unset), self.fields)


def _merged(old: Json, new: Json) -> Json:
    nested = (k for k in new if isinstance(new[k], dict) and isinstance(old.get(k), dict))
    return old | new | {key: _merged(old[key], new[key]) for key in nested}


def _without(fields: Json, names: Sequence[str], path: str = "") -> Json:
    return {
        key: _without(value, names, f"{path}{key}.") if isinstance(value, dict) else value
        for key, value in fields.items()
        if path + key not in names
    }


def to_text(metadata: object) -> str:
    """The JSON that is stored, or an error that says why there is none."""
    if not isinstance(metadata, dict):
        raise LookalikeError('metadata must be a JSON object, such as {"site": "A"}')
    if CLUSTER in metadata:
        raise LookalikeError(f"filters use the name {CLUSTER!r}: give that field another")
    list(fields_of(metadata))
    text = json.dumps(metadata, ensure_ascii=False, separators=(",", ":"), default=to_plain)
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise LookalikeError("metadata is limited to 64 KiB for an image")
    return text


def fields_of(item: object, path: str = "", depth: int = 0) -> Iterator[tuple[str, Value]]:
    """Nested objects give dotted keys, and a list gives a field for each of its items."""
    if depth > MAX_DEPTH:
        raise LookalikeError(f"metadata is limited to {MAX_DEPTH} levels of nesting")
    if isinstance(item, dict):
        for key, inner in item.items():
            if not isinstance(key, str):
                raise LookalikeError(f"metadata keys must be text, not {key!r}")
            yield from fields_of(inner, f"{path}.{key}" if depth else key, depth + 1)
    elif isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim):
        for inner in item:
            yield from fields_of(inner, path, depth + 1)
    else:
        yield str(to_value(path)), to_value(item)


def values_of(metadata: Json, field: str) -> list[Value]:
    """One, or each item of a list. Null is none."""
    return [value for key, value in fields_of(metadata) if key == field and value != b"null"]


def as_columns(records: Sequence[Json], taken: Container[str]) -> dict[str, list[Any]]:
    """A column for each field of some images' metadata, under a name that is not `taken`."""
    columns: dict[str, list[Any]] = {}

    def fill(row: int, fields: Json, path: str) -> None:
        for key, value in fields.items():
            if isinstance(value, dict):
                fill(row, value, f"{path}{key}.")
                continue
            name = path + key
            while name in taken or (name in columns and columns[name][row] is not None):
                name = f"metadata.{name}"
            if name not in columns:
                columns[name] = [None] * len(records)
            columns[name][row] = value

    for row, metadata in enumerate(records):
        fill(row, metadata, "")
    return columns


def to_plain(item: object) -> Any:
    """NumPy's values as Python's, and dates as text that sorts."""
    match item:
        case np.floating() | np.datetime64():
            # By its digits, so that a float32 of 0.1 equals 0.1.
            return float(str(item)) if isinstance(item, np.floating) else str(item)
        case np.ndarray() if item.ndim:
            return [*item]
        case np.generic() | np.ndarray():
            return item.tolist()
        case date():
            return item.isoformat()
    return item


def from_value(value: Value) -> object:
    return json.loads(value) if isinstance(value, bytes) else value


def to_value(item: object) -> Value:
    """SQLite keeps numbers, text and blobs apart, so 1, "1" and true never match each other."""
    match item := to_plain(item):
        case None | bool():
            return json.dumps(item).encode()
        case str():
            if item.encode(errors="replace").decode() != item:
                raise LookalikeError(f"{item!r:.100} is not valid Unicode")
            return unicodedata.normalize("NFC", item)
        case int() if abs(item) < 2**63:
            return item
        case float() if math.isfinite(item):
            return item
    raise LookalikeError(
        f"{item!r:.100} is not text, true, false, null or a finite number of at most 64 bits"
    )

"""Metadata and filters in Milvus's terms, with the meaning that they have locally.

A field's values become hashes, for equality, and a least and a greatest one, for order. So no text
of a user's appears in an expression, but for an id that others are ordered against.
"""

import hashlib
import json

from embed.errors import LookalikeError
from index.filters import ID, Filter, Test
from index.metadata import CLUSTER, Json, Value, fields_of

MAX_TOKENS = 4096  # the capacity of Milvus's arrays
MAX_JSON_BYTES = 2**16

ALL, NONE = '(key != "")', '(key == "")'
_COMPARED_BYTES = 128


def encode(metadata: Json) -> Json:
    tokens: set[int] = set()
    ordered: dict[int, list[str | float]] = {}
    for key, value in fields_of(metadata):
        tokens |= {_token(key), _token(key, value)}
        if not isinstance(value, bytes):
            ordered.setdefault(_kind(key, value), []).append(_comparable(value))
    bounds = {
        f"{end.__name__}{kind}": end(values)
        for kind, values in ordered.items()
        for end in (min, max)
    }
    if len(tokens) + len(ordered) > MAX_TOKENS or len(json.dumps(bounds)) > MAX_JSON_BYTES:
        raise LookalikeError("this metadata has more fields or list items than Milvus can filter")
    return {"tokens": [*tokens, *ordered], "bounds": bounds}


def key_of(image_id: str) -> str:
    """Ids are any text, which would need quoting wherever Milvus builds an expression of keys."""
    return hashlib.sha256(image_id.encode(errors="surrogatepass")).hexdigest()[:32]


def expression(wanted: Filter | None) -> str:
    if wanted is None:
        return ""
    if isinstance(wanted, Test):
        return f"({ {CLUSTER: _of_cluster, ID: _of_id}.get(wanted.key, _of_field)(wanted) })"
    parts = list(map(expression, wanted.parts))
    if wanted.passes_if == "all":
        return f"({' and '.join(parts) or ALL})"
    some = f"({' or '.join(parts) or NONE})"
    return some if wanted.passes_if == "any" else f"(not {some})"


def _of_field(test: Test) -> str:
    key, operator, values = test
    if operator in ("in", "exists"):
        tokens = [_token(key, value) for value in values] if operator == "in" else [_token(key)]
        return f"array_contains_any(tokens, {tokens})" if tokens else NONE
    [value] = values
    if isinstance(value, str) and len(value.encode()) >= _COMPARED_BYTES:
        raise LookalikeError(f"on Milvus, text is ordered by its first {_COMPARED_BYTES - 1} bytes")
    kind, end = _kind(key, value), "max" if ">" in operator else "min"
    # The token makes this false, and not unknown, for an image without such a value.
    bound = f'bounds["{end}{kind}"] {operator} {json.dumps(_comparable(value))}'
    return f"array_contains(tokens, {kind}) and {bound}"


def _of_id(test: Test) -> str:
    if test.operator == "in":
        return f"key in {json.dumps([key_of(str(value)) for value in test.values])}"
    if test.operator == "exists":
        return ALL
    return f"id {test.operator} {json.dumps(test.values[0], ensure_ascii=False)}"


def _of_cluster(test: Test) -> str:
    numbers = [value for value in test.values if isinstance(value, int | float)]
    if test.operator == "exists":
        return "cluster >= 0"
    operator = test.operator.replace("in", "==")
    some = " or ".join(f"cluster {operator} {float(number)}" for number in numbers)
    return f"cluster >= 0 and ({some or NONE})"


def _kind(key: str, value: Value) -> int:
    return _token(key, b"text" if isinstance(value, str) else b"number")


def _comparable(value: Value) -> str | float:
    """Hexadecimal sorts as the text does."""
    return value.encode()[:_COMPARED_BYTES].hex() if isinstance(value, str) else float(value)


def _token(key: str, value: Value | None = None) -> int:
    plain = int(value) if isinstance(value, float) and value.is_integer() else value
    return int.from_bytes(hashlib.sha256(ascii((key, plain)).encode()).digest()[:8]) >> 1

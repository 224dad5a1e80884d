"""Why a filter may not do what was meant: a field that no image has, or a value of another type."""

import sys
from collections.abc import Iterable

from index.backend import Backend
from index.filters import ID, Filter, Test, each_test
from index.metadata import CLUSTER, Json, Value, to_value

_MAX_FIELDS = 16  # that are looked into
_TRUTHS = to_value(True), to_value(False)
_ANY_VALUE: dict[str, tuple[str, tuple[Value, ...]]] = {
    "text": (">=", ("",)),
    "numbers": (">=", (-sys.float_info.max,)),
    "true or false": ("in", _TRUTHS),
}


def noted(backend: Backend, wanted: Filter | None, field: str | None = None) -> Json:
    """What to add to an answer that has come out empty, or that needs a `field`."""
    tests = [test for test, _ in each_test(wanted)] + ([Test(field, "exists", ())] if field else [])
    return {"notes": notes} if (notes := notes_on(backend, tests)) else {}


def notes_on(backend: Backend, tests: Iterable[Test]) -> list[str]:
    asked: dict[str, set[str | None]] = {}
    for test in tests:
        if test.key != ID:  # which comes with a test of the field "id"
            asked.setdefault(test.key, set()).update(map(_kind, test.values))
    notes = (_note(backend, key, kinds - {None}) for key, kinds in [*asked.items()][:_MAX_FIELDS])
    return [*filter(None, notes)]


def _note(backend: Backend, key: str, asked: set[str | None]) -> str | None:
    def holds(kind: str) -> bool:
        if key == CLUSTER:
            return kind == "numbers"
        return (key, kind) == ("id", "text") or backend.has(Test(key, *_ANY_VALUE[kind]))

    if key not in (CLUSTER, "id") and not backend.has(Test(key, "exists", ())):
        return f"no image has the field {key!r:.100}"
    if not asked or any(holds(kind) for kind in _ANY_VALUE if kind in asked):
        return None
    held = " and ".join(filter(holds, _ANY_VALUE)) or "null"
    given = " and ".join(kind for kind in _ANY_VALUE if kind in asked)
    return f"the field {key!r:.100} holds {held}, but the filter gives {given}"


def _kind(value: Value) -> str | None:
    if isinstance(value, bytes):
        return "true or false" if value in _TRUTHS else None
    return "text" if isinstance(value, str) else "numbers"

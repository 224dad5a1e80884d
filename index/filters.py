"""Filters in MongoDB's style, parsed into tests of single fields."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from embed.errors import LookalikeError
from index.metadata import Value, to_plain, to_value

ID = "$id"  # the key of an image's own id, which no field in a filter can have
MAX_DEPTH = 16
MAX_TESTS = 256
MAX_VALUES = 10_000

_COMPARISONS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_OPERATORS = "$eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, $exists and $not"


class Test(NamedTuple):
    """Passed by an image if any one of its values for `key` passes."""

    key: str
    operator: str  # in, exists, >, >=, < or <=
    values: tuple[Value, ...]


class Group(NamedTuple):
    passes_if: Literal["all", "any", "none"]
    parts: list["Filter"]


Filter = Test | Group


def parse_filter(conditions: object) -> Filter:
    parsed = _document(conditions, 0)
    tests = [test for test in _tests(parsed) if test.key != ID]
    if len(tests) > MAX_TESTS or sum(len(test.values) for test in tests) > MAX_VALUES:
        raise LookalikeError(
            f"a filter is limited to {MAX_TESTS} conditions and {MAX_VALUES:,} values"
        )
    return parsed


def optional_filter(conditions: object) -> Filter | None:
    return None if conditions in (None, {}) else parse_filter(conditions)


def each_test(wanted: Filter | None, negated: bool = False) -> Iterator[tuple[Test, bool]]:
    """Each test, and whether an image has to fail it."""
    if isinstance(wanted, Test):
        yield wanted, negated
    elif wanted:
        for part in wanted.parts:
            yield from each_test(part, negated != (wanted.passes_if == "none"))


def _document(conditions: object, depth: int) -> Group:
    _check_depth(depth)
    if not isinstance(conditions, dict):
        raise LookalikeError('a filter must be a JSON object, such as {"site": "A"}')
    parts: list[Filter] = []
    for key, wanted in conditions.items():
        if key in ("$and", "$or", "$nor"):
            inner: list[Filter] = [_document(each, depth + 1) for each in _list(key, wanted)]
            parts.append(
                Group("all" if key == "$and" else "any" if key == "$or" else "none", inner)
            )
        elif key == "$not":
            parts.append(Group("none", [_document(wanted, depth + 1)]))
        elif str(key).startswith("$"):
            raise LookalikeError(f"a filter has no {key!r:.100}: use $and, $or, $nor or $not")
        else:
            parts.append(_field(str(to_value(key)), wanted, depth))
    return Group("all", parts)


def _field(key: str, wanted: object, depth: int) -> Filter:
    _check_depth(depth)
    if not (isinstance(wanted, dict) and wanted):
        return _among(key, [wanted])
    return Group("all", [_operation(key, *pair, depth) for pair in wanted.items()])


def _operation(key: str, operator: str, operand: object, depth: int) -> Filter:
    if operator in ("$eq", "$ne", "$in", "$nin"):
        test = _among(key, _list(operator, operand) if operator.endswith("in") else [operand])
        return Group("none", [test]) if operator.startswith("$n") else test
    if operator in _COMPARISONS:
        if isinstance(to_value(operand), bytes):
            raise LookalikeError(f"{operator} in a filter takes a number or text")
        return _test(key, _COMPARISONS[operator], [operand])
    if operator == "$exists":
        if not isinstance(to_plain(operand), bool):
            raise LookalikeError("$exists in a filter takes true or false")
        return Group("any" if operand else "none", [_test(key, "exists", [])])
    if operator == "$not":
        return Group("none", [_field(key, operand, depth + 1)])
    raise LookalikeError(
        f"a filter has no operator {operator!r:.100}, only {_OPERATORS}; "
        f"a nested field is written {json.dumps(f'{key}.{operator}'):.100}"
    )


def _among(key: str, items: list[object]) -> Filter:
    if any(isinstance(item, list | dict) for item in items):
        raise LookalikeError(
            f"the filter on {key!r:.100} takes single values: for several, use $in"
        )
    return _test(key, "in", items)


def _test(key: str, operator: str, operands: Sequence[object]) -> Filter:
    """An image's id counts as one more value of its field `id`."""
    test = Test(key, operator, tuple(map(to_value, operands)))
    ids = tuple(str(operand) for operand in operands if isinstance(operand, str))
    if key == "id" and (ids or operator == "exists"):
        return Group("any", [Test(ID, operator, ids), test])
    return test


def _list(operator: str, operand: object) -> list[object]:
    if isinstance(operand, str | bytes | dict) or not isinstance(operand, Iterable):
        raise LookalikeError(f"{operator} in a filter takes a list")
    return list(operand)


def _tests(part: Filter) -> list[Test]:
    if isinstance(part, Test):
        return [part]
    # An empty group costs as much as a test.
    return [test for inner in part.parts for test in _tests(inner)] or [Test("", "", ())]


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LookalikeError(f"a filter is limited to {MAX_DEPTH} levels of nesting")

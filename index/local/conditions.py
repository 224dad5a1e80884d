"""Filters in SQL."""

from index.filters import ID, Filter, Test
from index.local.store import Space
from index.metadata import CLUSTER, Value

Sql = tuple[str, list[Value]]  # with the values for its question marks


def rows_passing(test: Test, space: Space, after: int = 0) -> Sql:
    """A query for the rows after `after` that pass. It may give a row twice."""
    # A plus keeps SQLite off an index: all rows are found by value, and the newest by row.
    row, plus = ("row", "+") if after else ("+row", "")
    values = [*test.values, after]
    if test.key == CLUSTER:
        source, value = f"members{space.side} WHERE", f"{plus}cluster"
    elif test.key == ID:
        source, value = "images WHERE", f"{plus}id"
    else:
        source, value, values = f"fields WHERE {plus}key = ? AND", "value", [test.key, *values]
    if test.operator == "exists":
        condition = "true"
    elif test.operator == "in":
        condition = f"{value} IN ({','.join('?' * len(test.values))})"
    else:  # SQLite sorts numbers before text, and text before blobs
        kind = f">= '' AND {value} < x''" if isinstance(test.values[0], str) else "< ''"
        condition = f"{value} {test.operator} ? AND {value} {kind}"
    return f"SELECT row FROM {source} {condition} AND {row} > ?", values


def where(wanted: Filter | None, space: Space) -> Sql:
    """A condition on the table of images."""
    if wanted is None:
        return "true", []
    if isinstance(wanted, Test):
        query, values = rows_passing(wanted, space)
        return f"row IN ({query})", values
    parts = [where(part, space) for part in wanted.parts]
    joint, of_none = (" AND ", "true") if wanted.passes_if == "all" else (" OR ", "false")
    text = joint.join(text for text, _ in parts) or of_none
    text = f"({text})" if len(parts) > 1 else text  # the parser's stack is shallow
    values = [value for _, its_values in parts for value in its_values]
    return f"NOT {text}" if wanted.passes_if == "none" else text, values

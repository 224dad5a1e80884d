"""Metadata from a CSV file, as spreadsheets save it: a column of images, and one for each field."""

import csv
import io
from collections import Counter
from typing import Any, NamedTuple

from embed.errors import LookalikeError
from embed.sheet.cells import typed
from embed.sheet.escapes import unescaped
from embed.sheet.layout import Row, find_table, row_numbers
from embed.sheet.names import Names

_DELIMITERS = "\t;|,"  # the comma loses a tie, being the likeliest inside a cell


class Sheet(NamedTuple):
    """A value of None is an empty cell."""

    metadata: dict[str, dict[str, Any]]
    unmatched: list[str]  # cells that name no image
    key: str  # the column that names the images


def read_sheet(name: str, content: bytes, names: Names, key: str | None = None) -> Sheet:
    """`key` is a column's name. It is needed only where the sheet leaves a doubt."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise LookalikeError(f'{name} is not UTF-8 text: save it as "CSV UTF-8"') from error
    try:
        return _read(text, names, key)
    except LookalikeError as error:
        raise LookalikeError(f"{name}: {error}") from error


def _read(text: str, names: Names, key: str | None) -> Sheet:
    delimiter = max(_DELIMITERS, key=lambda delimiter: _fit(text[: 2**16], delimiter, names))
    header, body, column = find_table(_rows(text, delimiter), names, key)
    unmatched = [row[column] for row in body if not names.find(row[column])]
    body = [row for row in body if names.find(row[column])]
    fields = _fields(header, body, column, decimal_comma=delimiter == ";")
    if names.keeps_key and header[column]:
        fields[header[column]] = [row[column] for row in body]
    if not fields:
        raise LookalikeError("there is no column of metadata beside the images' names")
    metadata: dict[str, dict[str, Any]] = {}
    for position, row in enumerate(body):
        if len(ids := names.find(row[column])) > 1 and not names.field:
            raise LookalikeError(
                f"line {row.line}: {row[column]!r} could be {ids[0]!r} or {ids[1]!r}: "
                "give more of its path"
            )
        values = {field: cells[position] for field, cells in fields.items()}
        if any(metadata.setdefault(image_id, values) != values for image_id in ids):
            raise LookalikeError(f"line {row.line}: {row[column]!r} has other values further up")
    return Sheet(metadata, unmatched, header.name(column))


def _rows(text: str, delimiter: str, strict: bool = True) -> list[Row]:
    file = io.StringIO(text, newline="")
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        rows = [_row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise LookalikeError(f"line {reader.line_num}: {error}; check its quotes") from error
    return [row for row in rows if any(row.cells)]


def _row(line: int, cells: list[str]) -> Row:
    plain = [*map(unescaped, cells)]
    return Row(line, plain, {column for column, cell in enumerate(cells) if cell != plain[column]})


def _fit(text: str, delimiter: str, names: Names) -> tuple[bool, int]:
    """The right delimiter sets images' names apart, and cuts the most rows to one width."""
    rows = [row.cells for row in _rows(text, delimiter, strict=False) if len(row.cells) > 1]
    named = any(names.find(cell) for cells in rows for cell in cells)
    return named, max(Counter(map(len, rows)).values(), default=0)


def _fields(header: Row, body: list[Row], key: int, decimal_comma: bool) -> dict[str, list[object]]:
    fields: dict[str, list[object]] = {}
    for column in range(max(len(row.cells) for row in (header, *body))):
        name, cells = header[column], {row.line: row[column] for row in body}
        if column == key or (column == 0 and row_numbers(header, body)):
            continue
        if name in fields or (name and name == header[key]):
            raise LookalikeError(f"two columns are named {name!r}")
        if name and any(column in row.marked for row in body):
            fields[name] = [cell or None for cell in cells.values()]
        elif name:
            fields[name] = typed(cells, decimal_comma)
        elif line := next((line for line, cell in cells.items() if cell), None):
            raise LookalikeError(f"line {line}: {cells[line]!r} is in a column with no name")
    return fields

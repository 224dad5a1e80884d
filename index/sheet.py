"""Metadata from a CSV file, as spreadsheets save it: a column of images, and one for each field."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from embed.errors import LookalikeError
from index.metadata import Json, to_text

Line = tuple[int, list[str]]  # its number in the file, and its cells

_DELIMITERS = ",;\t|"
# Leading zeros and more digits than a float holds mark a code, which stays text.
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14}|(?=\.))(\.\d+)?([eE][-+]\d\d?)?", re.ASCII)
_GROUPING = re.compile(r"(?<=\d) (?=\d{3}( \d{3})*[.,]\d)")  # as in 1 234,5
_NO_VALUE = re.compile(r"|-|n/?a|nan|null|none|#n/a|#[\w/]+[!?]", re.IGNORECASE)  # among numbers
_WITH_COMMA = re.compile(r"[-+]?(0|[1-9][\d.\s]*)(,\d+)+(\.\d+)?", re.ASCII)


class Sheet(NamedTuple):
    """A value of None is an empty cell."""

    metadata: dict[str, Json]
    unmatched: list[str]  # cells that name no image


def read_sheet(name: str, content: bytes, ids: Iterable[str]) -> Sheet:
    """An image may be named by its id, by the end of its path, or by a path that ends in its id."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise LookalikeError(f'{name} is not UTF-8 text: save it as "CSV UTF-8"') from error
    try:
        return _read(text, _finder(ids))
    except (LookalikeError, csv.Error) as error:
        raise LookalikeError(f"{name}: {error}") from error


def _read(text: str, find: Callable[[str], list[str]]) -> Sheet:
    delimiter = max(_DELIMITERS, key=lambda delimiter: _lines_alike(text[: 2**16], delimiter))
    lines = _lines(text, delimiter)
    hits = Counter(column for _, cells in lines for column, cell in enumerate(cells) if find(cell))
    if not hits:
        raise LookalikeError("no cell names an image of the collection by its id or file name")
    [(key, _)] = hits.most_common(1)
    first = next(i for i, (_, cells) in enumerate(lines) if find("".join(cells[key : key + 1])))
    if first == 0:
        raise LookalikeError("the first row must name the columns")
    # Any titles above the header fill fewer cells than it does.
    top = max(range(first), key=lambda i: sum(map(bool, lines[i][1])))
    header = lines[top][1]
    body = [(n, cells + [""] * (key + 1 - len(cells))) for n, cells in lines[top + 1 :]]

    unmatched = [cells[key] for _, cells in body if not find(cells[key]) and cells != header]
    body = [(number, cells) for number, cells in body if find(cells[key])]
    columns = _columns(header, body, key, decimal_comma=delimiter == ";")
    metadata: dict[str, Json] = {}
    for place, (number, cells) in enumerate(body):
        image_id, *others = find(cells[key])
        if others:
            raise LookalikeError(
                f"line {number}: {cells[key]!r} could be {image_id!r} or {others[0]!r}: "
                "give more of its path"
            )
        fields = {field: values[place] for field, values in columns.items()}
        to_text(fields)
        if metadata.setdefault(image_id, fields) != fields:
            raise LookalikeError(f"line {number}: {cells[key]!r} has other values further up")
    return Sheet(metadata, unmatched)


def _lines(text: str, delimiter: str, strict: bool = True) -> list[Line]:
    file = io.StringIO(text, newline="")
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise LookalikeError(f"line {reader.line_num}: {error}; check its quotes") from error
    return [(number, cells) for number, cells in lines if any(cells)]


def _lines_alike(text: str, delimiter: str) -> int:
    """The right delimiter cuts the most lines, the header too, into equally many cells."""
    widths = Counter(len(cells) for _, cells in _lines(text, delimiter, strict=False))
    return max((lines for width, lines in widths.items() if width > 1), default=0)


def _columns(
    header: list[str], body: list[Line], key: int, decimal_comma: bool
) -> dict[str, list[object]]:
    columns: dict[str, list[object]] = {}
    for column in range(max(len(header), *(len(cells) for _, cells in body))):
        name = "".join(header[column : column + 1])
        cells = {number: "".join(cells[column : column + 1]) for number, cells in body}
        if name in columns:
            raise LookalikeError(f"two columns are named {name!r}")
        if name and column != key:
            columns[name] = _typed(cells, decimal_comma)
        elif column not in (0, key) and any(cells.values()):  # pandas and R number the rows first
            number = next(number for number, cell in cells.items() if cell)
            raise LookalikeError(f"line {number}: {cells[number]!r} is in a column with no name")
    if not columns:
        raise LookalikeError("there is no column of metadata beside the images' names")
    return columns


def _typed(cells: dict[int, str], decimal_comma: bool) -> list[object]:
    """A column is of numbers, or of true and false, if all of its values are."""
    filled = {
        number: _GROUPING.sub("", unicodedata.normalize("NFKC", cell))
        for number, cell in cells.items()
        if not _NO_VALUE.fullmatch(cell)
    }
    if filled and all(cell.lower() in ("true", "false") for cell in filled.values()):
        truths = {number: cell.lower() == "true" for number, cell in filled.items()}
        return [truths.get(number) for number in cells]
    numeric = (_NUMBER.fullmatch(cell) or _WITH_COMMA.fullmatch(cell) for cell in filled.values())
    if not (filled and all(numeric)):
        return [cell or None for cell in cells.values()]
    numbers: dict[int, float] = {}
    for number, cell in filled.items():
        plain = cell.replace(",", ".") if decimal_comma else cell
        thousands = decimal_comma and re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", cell)
        if thousands or not _NUMBER.fullmatch(plain):
            raise LookalikeError(
                f"line {number}: {cell!r} can be read as two numbers: save it without thousands "
                f"separators, and with a decimal {'comma' if decimal_comma else 'point'}"
            )
        numbers[number] = int(plain) if plain.lstrip("-+").isdigit() else float(plain)
    return [numbers.get(number) for number in cells]


def _finder(ids: Iterable[str]) -> Callable[[str], list[str]]:
    whole: dict[str, list[str]] = {}
    endings: dict[str, list[str]] = {}
    for image_id in ids:
        plain, *shorter = _endings(image_id)
        whole.setdefault(plain, []).append(image_id)
        for ending in shorter:
            endings.setdefault(ending, []).append(image_id)

    @cache
    def find(cell: str) -> list[str]:
        plain, *shorter = _endings(cell)
        found = whole.get(plain) or endings.get(plain)
        found = found or next(filter(None, map(whole.get, shorter)), [])
        return [cell] if cell in found[:2] else found if cell else []

    return find


def _endings(path: str) -> list[str]:
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]

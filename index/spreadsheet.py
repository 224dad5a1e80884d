"""An answer's list as CSV that Excel opens rightly, in which users' text stays text."""

import csv
import io
import json
import re
from collections.abc import Iterator

from embed.errors import LookalikeError
from embed.inputs import Location, as_path
from embed.system.atomic import atomically
from index.metadata import Json, as_columns

_FORMULA = re.compile(r"['\s]*[=+\-@＝＋－＠]|'*[\t\r]")
# What a spreadsheet would turn into a number, a date, a time, a truth or an error.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_CONVERTED = re.compile(
    rf"true|false|#[a-z0/]+[!?]?|(?=.*\d)([\d .,:/%$€£¥()+-]|(?<=\d)e|[ap]m|{_MONTH})+", re.I
)
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')
_MAX_CONVERTED = 255  # characters, which is also Excel's limit on text in a formula
_MAX_EXACT = 10**15  # Excel rounds larger integers


def write_csv(answer: Json, file: Location) -> int:
    """Write the list in the answer of `search`, `images` and so on. Returns how many rows."""
    check_csv(file)
    with atomically(as_path(file)) as draft:
        draft.write_bytes(to_csv(answer))
    return sum(1 for _ in _rows(answer))


def check_csv(file: Location) -> None:
    if as_path(file).suffix.lower() != ".csv" or as_path(file).is_dir():
        raise LookalikeError(f"a list goes to a .csv file, not to {file}")


def to_csv(answer: Json) -> bytes:
    rows = list(_rows(answer))
    own = [*dict.fromkeys(name for row in rows for name in row if name != "metadata")] or ["id"]
    columns = {name: [row.get(name) for row in rows] for name in own}
    columns |= as_columns([row.get("metadata", {}) for row in rows], taken=own)
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(_cell, columns))
    writer.writerows(zip(*(map(_cell, values) for values in columns.values()), strict=True))
    # Without the mark, Excel reads the machine's own code page.
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def unescaped(cell: str) -> str:
    """The text that `to_csv` wrote this cell for."""
    if kept := _KEPT_AS_TEXT.fullmatch(cell):
        return kept[1]
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def _rows(answer: Json) -> Iterator[Json]:
    if "groups" in answer:
        for number, group in enumerate(answer["groups"]):
            yield from ({"group": number} | member for member in group["members"])
        yield from answer["skipped"]
        return
    lists = [items for name, items in answer.items() if isinstance(items, list) and name != "notes"]
    if not lists:
        raise LookalikeError("this answer has no list to write")
    for number, item in enumerate(lists[0]):
        yield from ({"query": number} | hit for hit in item) if isinstance(item, list) else [item]


def _cell(value: object) -> object:
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, int) and abs(value) >= _MAX_EXACT:
        return f'="{value}"'
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    if isinstance(value, str) and len(value) <= _MAX_CONVERTED and _CONVERTED.fullmatch(value):
        return f'="{value}"'
    return value

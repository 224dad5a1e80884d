"""An answer's list as CSV that Excel opens rightly, in which users' text stays text."""

import csv
import io
from collections.abc import Iterator

from embed.errors import LookalikeError
from embed.inputs import Location, as_path
from embed.sheet.escapes import escaped
from embed.system.atomic import atomically
from index.metadata import Json, as_columns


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
    writer.writerow(map(escaped, columns))
    writer.writerows(zip(*(map(escaped, values) for values in columns.values()), strict=True))
    # Without the mark, Excel reads the machine's own code page.
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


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

"""Which row is a sheet's header, and which column its key. A doubt about either is refused."""

import re
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass

from embed.errors import LookalikeError
from embed.sheet.names import Names

_UNNAMED = "unnamed"  # a key with no heading, as pandas writes an index
_USUAL_KEY = re.compile(r"(?=.)(image|img|photo|picture)?\W?_?(file)?\W?_?(name|path|id)?", re.I)
_IMAGE_FILE = re.compile(r".+\.(jpe?g|png|tiff?|webp|bmp|gif|hei[cf]|avif)", re.I)


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[str]
    marked: Container[int] = ()  # the columns whose cells were marked as text

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def name(self, column: int) -> str:
        return self[column] or _UNNAMED

    @property
    def filled(self) -> set[int]:
        """The columns in use, but for the first, which a header may leave blank."""
        return {column for column, cell in enumerate(self.cells) if cell and column}


def find_table(rows: list[Row], names: Names, key: str | None) -> tuple[Row, list[Row], int]:
    """The header, the rows under it, and the key's column."""
    if names.field and not key:  # a column that is headed like the field
        cells = (cell for row in rows for cell in row.cells)
        key = next((cell for cell in cells if cell.casefold() == names.field.casefold()), None)
    if headers := [row for row in rows if key and key in row.cells]:
        header = max(headers, key=lambda row: len(row.filled))
    else:
        hits = _hits(rows, names)
        header = _header(rows, max(hits, key=lambda column: len(hits[column])), names)
    body = [row for row in rows if row.line > header.line and row.cells != header.cells]
    if not key:
        return header, body, _key(header, body, names)
    columns = [header.name(column) for column in range(len(header.cells))]
    if key not in columns:
        raise LookalikeError(f"--key {key!r} is none of the columns {str(columns)[1:-1]:.300}")
    column = columns.index(key)
    _hits([Row(row.line, [row[column]]) for row in body], names, f"cell of the column {key!r}")
    return header, body, column


def row_numbers(header: Row, body: list[Row]) -> bool:
    """Whether the first column only numbers the rows, as pandas and R do."""
    return not header[0] and all(row[0].isdigit() for row in body if row[0])


def _hits(rows: list[Row], names: Names, what: str = "cell") -> dict[int, set[str]]:
    """By column, the cells that name an image. There must be some."""
    hits = defaultdict(set)
    for row in rows:
        for column, cell in enumerate(row.cells):
            if names.find(cell):
                hits[column].add(cell)
    if hits:
        return hits
    for row in rows:
        for cell in row.cells:
            if image_id := names.namesake(cell):
                raise LookalikeError(
                    f"line {row.line}: {cell!r} is under another folder than {image_id!r}: "
                    "if they are one image, cut the paths down to the ending that they share"
                )
    raise LookalikeError(f"no {what} names an image of the collection by {names.by}")


def _header(rows: list[Row], key: int, names: Names) -> Row:
    """Above the first row that names an image are titles, the header, and rows of other images."""
    matched = [row for row in rows if names.find(row[key])]
    shapes = {_shape(row[key]) for row in matched}
    above = [
        row
        for row in rows[: rows.index(matched[0])]
        if not (_IMAGE_FILE.fullmatch(row[key]) or _shape(row[key]) in shapes)
    ]
    if not above:
        raise LookalikeError("the first row must name the columns")
    in_use = set().union(*(row.filled for row in matched)) - {key}
    wide = {row.line: row for row in above if row.filled and row.filled >= in_use}
    usual = {row.line: row for row in above if _USUAL_KEY.fullmatch(row[key])}
    likely = [wide[line] for line in wide if line in usual] or [*(wide | usual).values()]
    if len(likely) > 1:
        first, second, *_ = likely
        raise LookalikeError(
            f"the header could be line {first.line} or line {second.line}: name the column of "
            f"images, as in --key {first.name(key)!r} or --key {second.name(key)!r}"
        )
    return (likely or [max(above, key=lambda row: len(row.filled))])[0]


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _key(header: Row, body: list[Row], names: Names) -> int:
    hits = _hits(body, names)
    if row_numbers(header, body) and hits.pop(0, set()) and not hits:
        raise LookalikeError(
            "only the first column matches ids, and it looks like row numbers: "
            f"if it names the images, give --key {_UNNAMED}"
        )
    best = max(hits, key=lambda column: len(hits[column]))
    # Beside a column of names, a few counts or years that equal some id are chance.
    numeric = {column for column, cells in hits.items() if all(map(str.isdigit, cells))}
    chance = {c for c in numeric if best not in numeric and len(hits[c]) < len(hits[best])}
    rivals = hits.keys() - chance
    if not _USUAL_KEY.fullmatch(header[best]):  # then `file` may be meant, and its images absent
        usual = (column for column, name in enumerate(header.cells) if _USUAL_KEY.fullmatch(name))
        rivals |= {c for c in usual if any(_IMAGE_FILE.fullmatch(row[c]) for row in body)}
    if len(rivals) > 1:
        listed = " and ".join(repr(header.name(column)) for column in sorted(rivals))
        raise LookalikeError(
            f"the columns {listed} each name images: give --key COLUMN for the one that the rows "
            "describe, or run it once for each"
        )
    return best

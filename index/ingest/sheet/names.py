"""Which images a cell names."""

import unicodedata
from collections.abc import Iterable

from index.metadata import Json, fields_of

FOLDER = "folder"


class Names:
    """One image: by its id, by the end of its id, or by a path that ends in its id."""

    field: str | None = None
    by = "its id or file name"

    def __init__(self, ids: Iterable[str]) -> None:
        self._whole: dict[str, list[str]] = {}
        self._endings: dict[str, list[str]] = {}
        for image_id in ids:
            plain, *shorter = _endings(image_id)
            self._whole.setdefault(plain, []).append(image_id)
            for ending in shorter:
                self._endings.setdefault(ending, []).append(image_id)

    def find(self, cell: str) -> list[str]:
        plain, *shorter = _endings(cell)
        found = self._whole.get(plain) or self._endings.get(plain)
        found = found or next(filter(None, map(self._whole.get, shorter)), [])
        return [cell] if cell in found[:2] else found if cell else []

    def namesake(self, cell: str) -> str | None:
        """An id that ends like this path. It is no match: `test/1.png` is not `train/1.png`."""
        return next((self._endings[end][0] for end in _endings(cell) if end in self._endings), None)


class Keys(Names):
    """All the images that have the cell's value in a field."""

    field: str

    def __init__(self, images: dict[str, Json], field: str) -> None:
        super().__init__(())
        self.field, self.by = _normal(field), f"its {field!r}"
        for image_id, metadata in images.items():
            values = {value for key, value in fields_of(metadata) if key == self.field}
            if field == FOLDER and not values:
                values = {*_normal(image_id).split("/")[-2:-1]}
            for value in values:
                plain = int(value) if isinstance(value, float) and value.is_integer() else value
                text = plain.decode() if isinstance(plain, bytes) else str(plain).strip()
                self._whole.setdefault(text, []).append(image_id)

    def find(self, cell: str) -> list[str]:
        return self._whole.get(_normal(cell), []) if cell else []


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _endings(path: str) -> list[str]:
    parts = _normal(path).replace("\\", "/").removeprefix("./").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]

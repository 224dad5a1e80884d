"""Which images a cell names."""

import unicodedata
from collections.abc import Iterable


class Names:
    """One image: by its id, by the end of its id, or by a path that ends in its id."""

    field: str | None = None  # whose values the cells are, if each names several images
    keeps_key = False  # as a field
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


def normal(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _endings(path: str) -> list[str]:
    parts = normal(path).replace("\\", "/").removeprefix("./").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]

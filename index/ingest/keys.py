"""Joining a sheet with a row for each product on a field, or on the images' folders."""

from embed.sheet.names import Names, normal
from index.metadata import Json, values_of

FOLDER = "folder"


class Keys(Names):
    """All the images that have the cell's value in a field."""

    field: str

    def __init__(self, images: dict[str, Json], field: str) -> None:
        super().__init__(())
        self.field, self.by = normal(field), f"its {field!r}"
        self.keeps_key = field == FOLDER  # or the images would have no field to group by
        for image_id, metadata in images.items():
            values = {*values_of(metadata, self.field)}
            if field == FOLDER and not values:
                values = {*normal(image_id).split("/")[-2:-1]}
            for value in values:
                plain = int(value) if isinstance(value, float) and value.is_integer() else value
                text = plain.decode() if isinstance(plain, bytes) else str(plain).strip()
                self._whole.setdefault(text, []).append(image_id)

    def find(self, cell: str) -> list[str]:
        return self._whole.get(normal(cell), []) if cell else []

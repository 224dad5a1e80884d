"""The file that `upsert-many` reads: the fields of `POST /upsert_many`, with paths for images."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from embed.errors import LookalikeError
from index.metadata import Json


class _Manifest(BaseModel, extra="forbid"):
    ids: list[str]
    images: list[Path] | None = None
    metadata: list[Json | None] | None = None


def read_manifest(file: Path) -> tuple[list[str], list[Path] | None, list[Json | None] | None]:
    try:
        manifest = _Manifest.model_validate_json(file.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise LookalikeError(f"{file} is not UTF-8 text") from error
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"{part}: " for part in problem["loc"])
        raise LookalikeError(f"{file}: {place}{problem['msg']}") from error
    images = manifest.images and [file.parent / path.expanduser() for path in manifest.images]
    return manifest.ids, images, manifest.metadata

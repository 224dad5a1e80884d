"""A model on disk: ONNX files and a manifest, never changed once written."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from embed.decode import Preprocessing
from embed.errors import LookalikeError, NotReadyError
from embed.home import check_format, folder_of, home, names_of
from embed.images.levels import Levels

FORMAT = 1
MANIFEST = "manifest.json"

Precision = Literal["fp32", "fp16", "int8"]
Checks = dict[Precision, dict[str, Any]]


@dataclass(frozen=True)
class Model:
    name: str
    created: str  # ISO 8601 in UTC, so that it sorts
    fingerprint: str  # of the embedding space, which the files of every precision share
    dim: int
    prototypes: int
    preprocessing: Preprocessing
    precisions: list[Precision]  # the files that passed their check
    checks: Checks
    provenance: dict[str, Any]

    def file(self, precision: Precision) -> Path:
        return folder_of("model", self.name) / f"{precision}.onnx"

    def write_manifest(self, folder: Path) -> None:
        fields = {"format": FORMAT, **asdict(self)}
        del fields["name"]  # the folder's, so that a model can be copied under another
        (folder / MANIFEST).write_text(json.dumps(fields, indent=2) + "\n")


def load_model(name: str | None = None) -> Model:
    """The model of that name, or the newest."""
    if name is None:
        if models := all_models():
            return models[0]
        raise NotReadyError(
            f"there is no model in {home()} yet: make one with `python -m train.run IMAGES`"
        )
    manifest = folder_of("model", name) / MANIFEST
    if not manifest.exists():
        others = ", ".join(names_of("model")) or "none; `python -m train.run IMAGES` makes one"
        raise NotReadyError(f"there is no model {name!r} in {home()} (models: {others})")
    try:
        fields = json.loads(manifest.read_bytes())
        check_format(manifest, fields.pop("format"), FORMAT)
        preprocessing = fields.pop("preprocessing")
        levels = preprocessing.pop("levels")
        preprocessing = Preprocessing(**preprocessing, levels=levels and Levels(*levels))
        return Model(name=name, preprocessing=preprocessing, **fields)
    except (ValueError, KeyError, TypeError) as error:
        raise LookalikeError(f"{manifest} is damaged: {error!r}") from error


def all_models() -> list[Model]:
    """Newest first."""
    names = (name for name in names_of("model") if (folder_of("model", name) / MANIFEST).exists())
    return sorted(map(load_model, names), key=lambda model: model.created, reverse=True)

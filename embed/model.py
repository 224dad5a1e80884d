"""A model on disk: ONNX files and a manifest, never changed once written."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Literal

from embed.decode import Preprocessing
from embed.errors import LookalikeError, NotReadyError, SetupError
from embed.images.levels import Levels
from embed.system.console import say
from embed.system.home import check_format, folder_of, home, names_of

FORMAT = 2  # which only a model with bands needs
MANIFEST = "manifest.json"

Precision = Literal["fp32", "fp16", "int8"]
Checks = dict[Precision, dict[str, Any]]

_say_once = cache(say)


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
        if not self.preprocessing.bands:
            fields["format"] = 1
            del fields["preprocessing"]["bands"]
        (folder / MANIFEST).write_text(json.dumps(fields, indent=2) + "\n")


def load_model(name: str | None = None) -> Model:
    """The model of that name, or the newest."""
    if name is None:
        if models := all_models():
            return models[0]
        raise NotReadyError(
            f"there is no model in {home()} yet: make one with `lookalike-train IMAGES`"
        )
    manifest = folder_of("model", name) / MANIFEST
    if not manifest.exists():
        others = ", ".join(names_of("model")) or "none; `lookalike-train IMAGES` makes one"
        raise NotReadyError(f"there is no model {name!r} in {home()} (models: {others})")
    try:
        fields = json.loads(manifest.read_bytes())
        check_format(manifest, fields.pop("format"), FORMAT)
        stored = fields.pop("preprocessing")
        levels, bands = stored.pop("levels"), stored.pop("bands", None)
        preprocessing = Preprocessing(
            **stored, levels=levels and Levels(*levels), bands=bands and tuple(bands)
        )
        datetime.fromisoformat(fields["created"])  # models are sorted by it
        return Model(name=name, preprocessing=preprocessing, **fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SetupError(f"{manifest} is damaged: {error!r:.200}") from error


def all_models() -> list[Model]:
    """Newest first. A folder without `fp32.onnx` is none of ours, and gets no note."""
    models = []
    for name in names_of("model"):
        try:
            models.append(load_model(name))
        except (LookalikeError, OSError) as error:
            if os.access(folder_of("model", name) / "fp32.onnx", os.F_OK):
                _say_once(f"skipping the model {name!r}: {error}")
    return sorted(models, key=lambda model: model.created, reverse=True)


def run_of(model: Model) -> str | None:
    """The run that made it, if that has finished.

    A model from another home may name a run that is not its own.
    """
    with suppress(LookalikeError, OSError, ValueError, KeyError):
        folder = folder_of("run", model.provenance["run"])
        paths = dict.fromkeys(["weights", "eval", "labels"])  # which a model does not record
        settings = json.loads((folder / "run.json").read_bytes())["settings"] | paths
        recorded = model.provenance["settings"] | paths
        if (folder / "finished").exists() and all(
            settings[name] == recorded[name] for name in settings.keys() & recorded.keys()
        ):
            return folder.name
    return None

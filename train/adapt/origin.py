"""Going on from an earlier model, whose weights are in its run."""

from dataclasses import replace

from embed.errors import LookalikeError
from embed.model import load_model, run_of
from train.config.choices import with_open
from train.engine.run_folder import Run, all_runs, load_tensors
from train.models.encoder import Encoder
from train.settings import Settings

_ARCHITECTURE = "backbone", "width", "small_stem"


def with_origin(asked: Settings) -> Settings:
    """The earlier model's network and, where they are left open, its choices."""
    if not asked.from_model:
        return asked
    if asked.weights:
        raise LookalikeError("give --from or --weights, not both")
    model = load_model(asked.from_model)
    if model.provenance["method"] == "stock":
        backbone = model.provenance["backbone"]
        raise LookalikeError(f"{model.name} is as published: give --backbone {backbone} instead")
    earlier = _run_of(model.name).settings
    for name in _ARCHITECTURE:
        if getattr(asked, name) not in (getattr(Settings, name), getattr(earlier, name)):
            raise LookalikeError(f"{model.name} has its own {name}: leave that setting out")
    bands = model.preprocessing.bands and ",".join(map(str, model.preprocessing.bands))
    return with_open(
        replace(asked, pretrained=True, **{name: getattr(earlier, name) for name in _ARCHITECTURE}),
        size=model.preprocessing.size,
        bands=bands or None,
        # Adapted weights no longer show how foreign the images are, or how they turn.
        read_out=earlier.read_out if asked.metric else None,
        ignore_rotation=earlier.ignore_rotation,
    )


def load_origin(encoder: Encoder, model: str) -> None:
    encoder.load_resized(load_tensors(_run_of(model).result)["weights"])


def _run_of(name: str) -> Run:
    run = all_runs().get(run_of(load_model(name)) or "")
    if not (run and run.result.exists()):
        raise LookalikeError(f"the weights of {name} were in its run, which is not in this home")
    return run

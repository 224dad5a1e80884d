"""The settings that a recipe leaves open, chosen from the images, the backbone and the machine."""

from dataclasses import replace
from importlib.util import find_spec

from embed.errors import LookalikeError
from train.distributed.context import Distributed
from train.models.backbones import patch_size, side_of, usual_size
from train.models.encoder import Encoder
from train.settings import Settings, View

_MINUTES_WORTH_COMPILING = 20


def with_sizes(settings: Settings, image_side: int) -> Settings:
    """Enlarging small images costs steps. It pays only as far as patches would be too few."""
    usual = usual_size(settings.backbone)
    enough = max(96, image_side * 3 // 2) if patch_size(settings.backbone) else max(64, image_side)
    fitting = min(usual, enough) if usual == 224 else usual
    size = side_of(View(), replace(settings, size=settings.size or fitting))
    # Crops are enlarged, so the cache keeps more detail than the model takes, where there is more.
    cache_size = settings.cache_size or max(8, min(image_side, size * 3 // 2))
    return replace(settings, size=size, cache_size=cache_size)


def with_hyperparameters(
    settings: Settings, encoder: Encoder, images: int, suggested: float, distributed: Distributed
) -> Settings:
    """`suggested` is the adaptation for when none was asked for."""
    batch_size = min(settings.batch_size, images // distributed.size * distributed.size)
    check_divides(batch_size, distributed)
    # Frozen layers would still move their BatchNorm statistics, so such networks learn throughout.
    all_layers = encoder.has_batch_norm or not settings.pretrained
    lr = 1e-3 if not settings.pretrained else 2e-4 if all_layers else 1e-4
    long_run = settings.minutes is None or settings.minutes >= _MINUTES_WORTH_COMPILING
    # Synchronised BatchNorm would cut the compiled graph at every layer.
    whole_graph = distributed.size == 1 or not encoder.has_batch_norm
    compiles = distributed.device.type == "cuda" and find_spec("triton") is not None
    adaptation = suggested if settings.adaptation is None else settings.adaptation
    chosen = {
        "adaptation": adaptation,
        # The more the start is trusted, the more its neighbours are.
        "neighbour_share": 1 - 0.8 * adaptation if settings.pretrained else 0.0,
        "trained_share": 1.0 if all_layers else 1 / 3,
        "learning_rate": 0.2 if settings.optimizer == "lars" else lr,
        "compile": compiles and long_run and whole_graph and adaptation > 0,
    }
    still_open = {name: value for name, value in chosen.items() if getattr(settings, name) is None}
    return replace(settings, batch_size=batch_size, **still_open).fitted_to(images)  # type: ignore[arg-type]


def check_divides(batch_size: int, distributed: Distributed) -> None:
    if batch_size == 0 or batch_size % distributed.size:
        raise LookalikeError(
            f"{distributed.size} processes cannot share a batch of {batch_size} evenly"
        )

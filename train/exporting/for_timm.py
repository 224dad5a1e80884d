"""A run's backbone as a folder that `timm.create_model("local-dir:FOLDER", True)` loads."""

from pathlib import Path

from timm.models import save_for_hf

from embed.errors import LookalikeError
from embed.system.atomic import atomically
from train.engine.run_folder import Run
from train.exporting.sources import kept_encoder, result_of


def write_for_timm(run: Run, size: int | None, folder: Path) -> None:
    if run.settings.width > 1 or run.settings.small_stem:
        raise LookalikeError("timm has no network with this run's stem (width or small_stem)")
    if folder.exists():
        raise LookalikeError(f"{folder} exists already: choose another --out")
    encoder = kept_encoder(run, result_of(run), size)
    net, side = encoder.backbone, encoder.size
    # The whole picture, squeezed to a square, as in training.
    view = {"input_size": (3, side, side), "crop_pct": 1.0, "crop_mode": "squash"}
    config = {"pretrained_cfg": view | {"interpolation": "bicubic"}}
    arguments = {"img_size": side} if net.pretrained_cfg.get("fixed_input_size") else {}
    with atomically(folder) as draft:
        save_for_hf(net, str(draft), config, arguments, safe_serialization=True)

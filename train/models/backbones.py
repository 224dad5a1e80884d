"""Getting a backbone and its weights from timm, and the sizes that it can take."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from timm.models import is_model_in_modules
from torch.nn.modules.module import register_module_module_registration_hook

from embed.errors import LookalikeError, first_line
from train.models.catalogue import cached_weights, look_up, reach_hub
from train.models.resnets import follow_the_papers
from train.settings import Settings, View


def create_backbone(settings: Settings, size: int, several_sizes: bool, load_weights: bool) -> Any:
    name, entry = settings.backbone, look_up(settings.backbone)
    config = entry.config
    if settings.from_model:  # which brings the weights
        settings = replace(settings, pretrained=False)
    if settings.weights and not settings.pretrained:
        raise LookalikeError("these settings start from scratch: add --pretrained to use --weights")
    if settings.pretrained and (settings.width > 1 or settings.small_stem):
        raise LookalikeError("no published weights fit width or small_stem: add --no-pretrained")
    if settings.pretrained and not (settings.weights or config.has_weights):
        raise LookalikeError(f"{name} has no published weights: add --no-pretrained")
    pretrained = settings.pretrained and load_weights

    options: dict[str, Any] = {"num_classes": 0}
    if config.fixed_input_size:
        options |= {"img_size": size} | ({"dynamic_img_size": True} if several_sizes else {})
    if is_model_in_modules(entry.architecture, ["resnet"]):
        options["zero_init_last"] = False
    if settings.width > 1:
        options["channels"] = tuple(settings.width * n for n in (64, 128, 256, 512))
    if pretrained and settings.weights:
        return _from_file(name, settings.weights, options)

    try:
        if pretrained and (file := cached_weights(name)):  # the hub would be asked every time
            options["pretrained_cfg_overlay"] = {"file": file, "custom_load": False}
        elif pretrained and config.hf_hub_id:
            reach_hub(config.hf_hub_id)
        backbone = entry.create(pretrained, **options)
    except (TypeError, AssertionError) as error:
        raise LookalikeError(f"{name} does not fit these settings: {first_line(error)}") from error
    except Exception as error:  # the hub's client and the file readers share no narrower base
        if not pretrained:
            raise
        raise LookalikeError(
            f"cannot load the weights of {name} ({first_line(error)[:200]}): check the connection "
            "to huggingface.co, or give a file with --weights"
        ) from error
    if not settings.pretrained:
        follow_the_papers(backbone, settings)
    return backbone


def _from_file(name: str, file: str, options: dict[str, Any]) -> Any:
    """timm adapts the file's layout, but passes over any weights that are missing or too many."""
    if not Path(file).is_file():
        raise LookalikeError(f"the weights file {file} does not exist")
    problem = f"cannot load {file} into {name}"
    # Told of classes, timm drops their head, even where its published weights have none.
    overlay = {"file": file, "custom_load": False, "num_classes": 1000}
    logging.getLogger("timm").setLevel(logging.ERROR)  # it would list every unexpected key
    try:
        with _load_reports() as reports:
            backbone = look_up(name).create(True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # a wrong file shows as almost any type
        raise LookalikeError(f"{problem}: {' '.join(str(error).split())[:200]}") from error
    missing, unexpected = reports[-1]  # the outermost module's
    if missing:
        raise LookalikeError(f"{problem}: it lacks {len(missing)} weights, {min(missing)} for one")
    # Any head may be left over, but not more layers of the backbone's own parts.
    heads = look_up(name).config.classifier or ()
    heads = (heads,) if isinstance(heads, str) else heads
    parts = {_part(key) for key in backbone.state_dict()} - {*map(_part, heads)}
    if extra := [key for key in unexpected if _part(key) in parts]:
        raise LookalikeError(f"{problem}: it is of a larger network, with {min(extra)} for one")
    return backbone


def _part(key: str) -> str:
    return key.partition(".")[0]


@contextmanager
def _load_reports() -> Iterator[list[Any]]:
    """What `load_state_dict` returns, for each module that is made and loaded meanwhile."""
    reports: list[Any] = []
    with ExitStack() as hooks:

        def watch(parent: Any, *_: object) -> None:
            hook = parent.register_load_state_dict_post_hook(lambda _, keys: reports.append(keys))
            hooks.enter_context(hook)

        hooks.enter_context(register_module_module_registration_hook(watch))
        yield reports


def side_of(view: View, settings: Settings) -> int:
    """A view's side in pixels: for a transformer, a whole number of patches."""
    patch = patch_size(settings.backbone) or 1
    size = settings.size or usual_size(settings.backbone)
    return patch * max(1, round(size * view.scale / patch))


def usual_size(backbone: str) -> int:
    """224 px, unless the architecture is tied to the size that it was made for."""
    config = look_up(backbone).config
    return config.input_size[-1] if config.fixed_input_size and not patch_size(backbone) else 224


@cache
def patch_size(backbone: str) -> int | None:
    if not look_up(backbone).config.fixed_input_size:
        return None
    with torch.device("meta"):
        embedding: Any = getattr(look_up(backbone).create(), "patch_embed", None)
    return int(embedding.patch_size[0]) if hasattr(embedding, "patch_size") else None

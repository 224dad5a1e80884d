"""What can be exported: a run, a stock backbone, or a checkpoint that SwAV's authors published."""

import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from embed.decode import Preprocessing, parse_bands, survey
from embed.errors import LookalikeError
from embed.images.files import find_images
from train.adapt.prototypes import Prototypes
from train.adapt.selection import Result, select_result
from train.adapt.selection.candidates import START
from train.distributed.context import Distributed
from train.engine.run_folder import Run, load_tensors
from train.exporting.graph import Graph
from train.methods.registry import SwavSettings
from train.methods.swav import Head
from train.models.encoder import Encoder, build_encoder
from train.settings import Settings


@dataclass(frozen=True)
class Source:
    graph: Graph
    images: list[Path]  # to check the export with, and to calibrate its int8 file
    preprocessing: Preprocessing
    provenance: dict[str, Any]
    quantise: bool = True


def result_of(run: Run) -> Result:
    if run.result.exists():
        return Result(**load_tensors(run.result))
    return select_result(run, Distributed())


def kept_encoder(run: Run, result: Result, size: int | None) -> Encoder:
    settings = replace(run.settings, size=size or run.settings.size, views=())
    settings = replace(settings, kept_patches=0, read_out=settings.read_out if result.metric else 0)
    encoder = build_encoder(settings, load_weights=False)
    encoder.load_resized(result.weights)
    return encoder


def from_run(run: Run, size: int | None = None, calibrate: Path | None = None) -> Source:
    if calibrate is None and not run.images.is_dir():
        raise LookalikeError(f"the run's images are no longer in {run.images}: give --calibrate")
    result, settings = result_of(run), run.settings
    encoder = kept_encoder(run, result, size)
    whitening = None
    if result.metric:
        whitening = nn.Linear(result.metric["weight"].shape[1], encoder.dim)
        whitening.load_state_dict(result.metric)
    head = None if result.centres is None else Prototypes(result.centres)
    # Without paths: a model is often passed on.
    paths = {"weights": settings.weights and "a local file", "eval": settings.eval and "a folder"}
    paths |= {"labels": settings.labels and "given"}
    provenance = {
        "method": settings.method,
        "backbone": settings.backbone,
        "run": run.name,
        "steps": result.steps,
        "checkpoint": result.kept,
        "settings": asdict(run.settings) | paths,
    }
    images = find_images(calibrate or run.images, report=lambda _: None)
    preprocessing = Preprocessing(encoder.size, run.levels, bands=parse_bands(settings.bands))
    # With no gain to pay for it, rounding would leave a run below the model that it began with.
    changed = result.kept != START or whitening is not None or bool(settings.from_model)
    return Source(Graph(encoder, whitening, head), images, preprocessing, provenance, changed)


def from_stock(settings: Settings, calibrate: Path | None) -> Source:
    provenance = {"method": "stock", "backbone": settings.backbone}
    return _calibrated(Graph(build_encoder(settings)), settings, calibrate, provenance)


def from_published(file: Path, asked: Settings, calibrate: Path | None) -> Source:
    """The architecture is read off the tensors' names and shapes."""
    state = load_tensors(file)
    state = {
        str(key).removeprefix("module."): value
        for key, value in state.get("state_dict", state).items()
    }
    if not {"conv1.weight", "layer3.0.conv3.weight"} <= state.keys():
        raise LookalikeError(f"{file} is not a ResNet in the layout of SwAV's checkpoints")
    blocks = sum(re.fullmatch(r"layer\d\.\d+\.conv1\.weight", key) is not None for key in state)
    backbone, width = f"resnet{3 * blocks + 2}", len(state["conv1.weight"]) // 64
    settings = replace(asked, backbone=backbone, width=width, pretrained=False)
    encoder = build_encoder(settings)
    encoder.std[0] = 0.228  # what these weights were trained with; ImageNet's usual figure is 0.229

    heads = {key: state.pop(key) for key in [*state] if key.startswith(("projection_", "proto"))}
    _load(encoder.backbone, state, f"{file} does not fit a {backbone} of width {width}")
    head = None
    if {"projection_head.0.weight", "prototypes.weight"} <= heads.keys():
        prototypes, dim = heads["prototypes.weight"].shape
        hidden = len(heads["projection_head.0.weight"])
        widths = SwavSettings(hidden_dim=hidden, projection_dim=dim, prototypes=prototypes)
        head = Head(encoder.dim, widths)
        heads = {key.replace("projection_head", "projector"): value for key, value in heads.items()}
        _load(head, heads, f"the projection head in {file} is not SwAV's")
        head.normalise_prototypes()
    provenance = {"method": "swav", "backbone": backbone, "width": width, "checkpoint": file.name}
    return _calibrated(Graph(encoder, cluster_head=head), settings, calibrate, provenance)


def _calibrated(
    graph: Graph, settings: Settings, folder: Path | None, provenance: dict[str, Any]
) -> Source:
    images, bands = find_images(folder) if folder else [], parse_bands(settings.bands)
    levels = survey(images, bands=bands).levels if images else None
    return Source(graph, images, Preprocessing(graph.encoder.size, levels, bands=bands), provenance)


def _load(module: nn.Module, weights: dict[str, Any], problem: str) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:200]
        raise LookalikeError(f"{problem}: {detail}") from error

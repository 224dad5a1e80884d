"""A run's report: one HTML file, with its pictures inside it."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from jinja2 import Template
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import Tensor

from embed.system.atomic import atomically
from train.adapt.features import nearest
from train.adapt.selection import Result
from train.data.cache import ImageCache
from train.engine.run_folder import Run
from train.report.verdict import verdict

_TILE = 144
_QUERIES, _NEIGHBOURS = 6, 3
_MAX_COMPARED = 3000
_MAX_SHEETS, _SHEET_IMAGES = 200, 12
_MAX_POINTS = 150
# What each should do, and the top of its chart if that is fixed.
_CURVES = {
    "loss": ("Should fall, and then level off.", 0),
    "embedding_spread": ("Should stay well above 0, where all images would look the same.", 1),
    "projection_spread": ("The same in the training head: should stay well above 0.", 1),
    "effective_rank": ("The directions in use. May sink as kinds form, but not to 1 or 2.", 0),
    "prototypes_used": ("By one batch. Should stay level or rise, and never fall to 1.", 0),
}


def write_report(run: Run, result: Result) -> None:
    cache = ImageCache(run.cache)
    queries = [
        [_picture(cache, rows) for rows in query]
        for query in most_changed(result.before[:_MAX_COMPARED], result.after[:_MAX_COMPARED])
    ]
    template = Path(__file__).with_name("template.html").read_text("utf-8")
    page = Template(template, autoescape=True).render(
        run=run,
        result=result,
        verdict=verdict(run.settings, result),
        images=len(result.after) if run.settings.kept_patches else len(cache),
        curves=_curves(run),
        queries=queries,
        sheets=[] if result.centres is None else _sheets(cache, result.after, result.centres),
    )
    with atomically(run.report) as draft:
        draft.write_text(page, "utf-8", errors="replace")


def most_changed(before: Tensor, after: Tensor) -> list[tuple[list[int], ...]]:
    """Queries, each with its neighbours before and after. The new ones were once furthest away."""
    old, new = (nearest(embeddings, _NEIGHBOURS) for embeddings in (before, after))
    before = F.normalize(before)
    loss = ((before[old] - before[new]).mean(dim=1) * before).sum(dim=1)
    changed = (n for n in loss.topk(_QUERIES).indices.tolist() if loss[n] > 1e-6)
    return [([n], old[n].tolist(), new[n].tolist()) for n in changed]


def _curves(run: Run) -> list[dict[str, Any]]:
    """Each with its points for an SVG polyline in a 100 × 40 box, whose bottom is 0."""
    board, curves = EventAccumulator(str(run.folder / "metrics")).Reload(), []
    for name in board.Tags()["scalars"]:
        values = np.array([event.value for event in board.Scalars(name)])
        stretches = np.array_split(values, min(len(values), _MAX_POINTS))
        values = np.array([stretch.mean() for stretch in stretches])
        meaning, top = _CURVES[name]
        heights = 39 - 38 * values / (max(top, values.max()) or 1)
        points = zip(np.linspace(0, 100, len(values)), heights, strict=True)
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        curves.append(
            {"name": name.replace("_", " "), "points": line, "means": values, "meaning": meaning}
        )
    return curves


def _sheets(cache: ImageCache, embeddings: Tensor, centres: Tensor) -> list[dict[str, Any]]:
    """Members from the most typical to the least, so that a sheet does not flatter its cluster."""
    scores, clusters = (F.normalize(embeddings) @ centres.T).max(dim=1)
    ranking = scores.argsort(descending=True)
    sheets = []
    for cluster in clusters.unique()[:_MAX_SHEETS].tolist():
        members = ranking[clusters[ranking] == cluster]
        shown = members[spread_over(len(members))]
        picture = _picture(cache, shown.tolist(), columns=_SHEET_IMAGES // 3, lines=3)
        sheets.append({"id": cluster, "share": len(members) / len(clusters), "picture": picture})
    return sheets


def spread_over(count: int) -> list[int]:
    """Even steps, from the first to the last."""
    return [round(n) for n in np.linspace(0, count - 1, min(count, _SHEET_IMAGES))]


def _picture(cache: ImageCache, rows: Sequence[int], columns: int = 0, lines: int = 1) -> str:
    """The images in a grid, as a data URI."""
    columns = columns or len(rows)
    grid = Image.new("RGB", (columns * _TILE, lines * _TILE), "gray")
    for position, pixels in enumerate(cache.read(rows)):
        tile = Image.fromarray(pixels).resize((_TILE - 2, _TILE - 2))
        grid.paste(tile, (position % columns * _TILE + 1, position // columns * _TILE + 1))
    grid.save(file := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()

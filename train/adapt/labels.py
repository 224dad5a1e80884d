"""The labels of `--labels`: which images have them, which are held out, and what they imply."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from embed.errors import LookalikeError
from embed.evaluation.labels import classes_in
from embed.images.files import folder_name
from embed.sheet import read_sheet
from embed.sheet.names import Names
from embed.system.console import say
from train.adapt.features import nearest

_HELD_SHARE = 0.3
_MIN_TO_HOLD_OUT = 4  # of a class: two to find each other, and two to learn from
_USUAL_COLUMNS = {"label", "class", "category"}
_NEIGHBOURS, _DAMPING, _STEPS = 7, 0.8, 10


def read_labels(source: Path, images: Path, names: list[str]) -> dict[Path, str]:
    """From a folder for each class, or from a sheet that names some of the images in `images`."""
    if source.is_dir():
        own = {(images / name).resolve(): images / name for name in names}
        labels = {own.get(path.resolve(), path): name for path, name in classes_in(source).items()}
    else:
        paths = {f"{folder_name(images)}/{name}": images / name for name in names}
        sheet = read_sheet(str(source), source.read_bytes(), Names(paths))
        columns = [*next(iter(sheet.metadata.values()))]
        usual = [name for name in columns if name.lower() in _USUAL_COLUMNS or len(columns) == 1]
        if len(usual) != 1:
            raise LookalikeError(f"{source} has the columns {columns!r:.200}: name one `label`")
        if sheet.unmatched:
            say(f"{len(sheet.unmatched):,} labels name no image, such as {sheet.unmatched[0]!r}")
        found = ((paths[name], row[usual[0]]) for name, row in sheet.metadata.items())
        labels = {path: str(label) for path, label in found if label is not None}
    Labels.split([*labels.values()])  # which refuses too few now, before any work
    return labels


class Labels(NamedTuple):
    """Of the cache's first images."""

    classes: Tensor
    held: Tensor  # which give no gradient, and choose what is kept

    @classmethod
    def split(cls, names: list[str]) -> Self:
        classes = torch.from_numpy(np.unique(names, return_inverse=True)[1])
        held, sizes = torch.zeros(len(classes), dtype=torch.bool), classes.bincount()
        if (sizes >= _MIN_TO_HOLD_OUT).sum() < 2:
            raise LookalikeError(f"--labels needs two classes with {_MIN_TO_HOLD_OUT} images each")
        for label in (sizes >= _MIN_TO_HOLD_OUT).nonzero():
            [members] = (classes == label).nonzero(as_tuple=True)
            held[members[: max(2, round(_HELD_SHARE * len(members)))]] = True
        return cls(classes, held)

    def precisions(self, embeddings: Tensor) -> Tensor:
        """Each held-out image's average precision, in percent, when it queries the others."""
        vectors = F.normalize(embeddings[: len(self.held)][self.held])
        classes = self.classes[self.held]
        ranking = (vectors @ vectors.T).fill_diagonal_(-2).argsort(descending=True)[:, :-1]
        hits = classes[ranking] == classes[:, None]
        precisions = hits.cumsum(dim=1) / torch.arange(1, len(hits))
        return 100 * (precisions * hits).sum(dim=1) / hits.sum(dim=1)

    def spread(self, embeddings: Tensor) -> Tensor:
        """A class for every image, from those not held out and from the neighbourhoods of all."""
        around = centred = _standardised(embeddings)
        neighbours = nearest(embeddings, _NEIGHBOURS)
        for _ in range(_STEPS):
            around = centred.lerp(F.embedding_bag(neighbours, around, mode="mean"), _DAMPING)
        features = torch.cat([centred, _standardised(around)], dim=1)
        [known] = (~self.held).nonzero(as_tuple=True)
        classes = (features @ _ridge(features[known], self.classes[known], 0.5)).argmax(dim=1)
        classes[known] = self.classes[known]
        return classes

    def directions(self, embeddings: Tensor) -> Tensor:
        """Orthonormal columns, along which the classes are told apart."""
        count, dim = embeddings.shape
        weights = _ridge(_standardised(embeddings), self.spread(embeddings), count / dim)
        axes: Tensor = torch.linalg.svd(weights, full_matrices=False).U
        return axes[:, : weights.shape[1] - 1]


def _standardised(vectors: Tensor) -> Tensor:
    centred = F.normalize(vectors) - F.normalize(vectors).mean(dim=0)
    return centred / centred.square().sum(dim=1).mean().sqrt().clamp(min=1e-12)


def _ridge(features: Tensor, classes: Tensor, ridge: float) -> Tensor:
    targets = F.one_hot(classes).float()
    gram = features.T @ features + ridge * torch.eye(features.shape[1])
    weights: Tensor = torch.linalg.solve(gram, features.T @ (targets - targets.mean(dim=0)))
    return weights

"""What kind of images these are to the starting backbone, and what follows for the run."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from train.adapt.features import batch_size_on, resized
from train.config.choices import with_open
from train.config.compose import with_declared_views
from train.data.batches import to_images
from train.data.cache import ImageCache
from train.models.encoder import Encoder
from train.settings import Settings

_IMAGES, _TURNED_IMAGES = 128, 64
_UPRIGHT_DRIFT = 0.05
_READ_OUT = 2  # for wholly foreign images
# DINOv2 spreads the images that it knows over the whole sphere, and crowds others together.
_FAMILIAR_COSINE, _FOREIGN_COSINE = 0.28, 0.5
# With fewer images, too few of the neighbours that it finds are of their kind.
_TOO_FEW, _ENOUGH = 150, 600
_TRUST_IN_FEW = 0.5  # foreign ones, of which the backbone knows little itself
_TRUST_IN_UPRIGHT = 0.7  # objects, whose closest matches the backbone finds well itself


class Domain(NamedTuple):
    upright: bool  # as objects are, unlike tiles and cells
    foreignness: float | None  # from 0 to 1, for a backbone whose cosines we know
    images: int

    @property
    def trust(self) -> float:
        """In what is fitted to these images, against the backbone as it is."""
        if self.foreignness is None:
            return 1.0
        most = _TRUST_IN_UPRIGHT if self.upright else 1
        least = min(_TRUST_IN_FEW, 2 * self.foreignness)
        return max(least, most * _ramp(self.images, _TOO_FEW, _ENOUGH))

    @property
    def adaptation(self) -> float | None:
        """How far to move from the starting weights to the trained ones."""
        if self.foreignness is None:
            return None
        if self.suits_a_small_size:  # at which the start is not worth keeping
            return 1.0
        return round(_ramp(self.images, _TOO_FEW, _ENOUGH) * (1 + self.foreignness) / 2, 2)

    @property
    def suits_a_small_size(self) -> bool:
        """A backbone knows objects at one scale, and textures at any, given some training."""
        return not self.upright and self.foreignness != 0 and self.images >= _ENOUGH


def survey_domain(encoder: Encoder, cache: ImageCache, settings: Settings) -> Domain:
    def features(count: int, turns: int) -> Tensor:
        pixels = torch.from_numpy(cache.read(range(min(count, len(cache))))).rot90(turns, (1, 2))
        batches = (
            to_images(b, encoder.device) for b in pixels.split(batch_size_on(encoder.device))
        )
        found = torch.cat([encoder.infer(resized(images, encoder.size)) for images in batches])
        return F.normalize(found[:, -encoder.dim :])

    plain, turned = features(_IMAGES, 0), features(_TURNED_IMAGES, 1)
    foreignness = _ramp(mean_cosine(plain), _FAMILIAR_COSINE, _FOREIGN_COSINE)
    if settings.from_model:
        foreignness = min(1, (settings.read_out or 0) / _READ_OUT)
    # A turn moves upright images one way. Others merely trade places.
    upright = mean_cosine(turned - plain[: len(turned)]) > _UPRIGHT_DRIFT
    return Domain(upright, foreignness if "dinov2" in settings.backbone else None, len(cache))


def with_domain(settings: Settings, domain: Domain) -> Settings:
    settings = replace(settings, metric=settings.metric and domain.trust > 0)
    read_out = round(_READ_OUT * (domain.foreignness or 0), 2) if settings.kept_patches else 0.0
    if settings.labels and settings.kept_patches:  # so that it is there for them to weigh
        read_out = max(read_out, 0.01)
    settings = with_open(settings, ignore_rotation=not domain.upright, read_out=read_out)
    # The whitening is what brings a read-out down to an embedding's size.
    return with_declared_views(settings if settings.metric else replace(settings, read_out=0.0))


def mean_cosine(vectors: Tensor) -> float:
    """Between all pairs of different rows."""
    return float((F.normalize(vectors) @ F.normalize(vectors).T).triu(1).sum()) / (
        len(vectors) * (len(vectors) - 1) / 2
    )


def _ramp(value: float, zero: float, one: float) -> float:
    return float(np.interp(value, (zero, one), (0, 1)))

"""What an encoder makes of a sample of the training images, plain and augmented."""

import time
from math import inf
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from embed.system.console import progress
from train.data.augment import augment
from train.data.batches import to_images
from train.data.cache import ImageCache
from train.data.draws import Draws, draw
from train.models.encoder import Encoder
from train.settings import Settings

_MIN_IMAGES = 64  # however late it is
BATCH_SIZE = 16


class Features(NamedTuple):
    """A row for each of the cache's first images, which are a random sample."""

    plain: Tensor
    views: Tensor


def extract(
    encoder: Encoder,
    cache: ImageCache,
    settings: Settings,
    count: int,
    deadline: float = inf,
    known: Features | None = None,
) -> Features:
    """The features of `count` images, or of as many as there is time for. It continues `known`."""
    parts, count = [known] if known else [], min(count, len(cache))
    with progress("looking") as update:
        for start in range(len(known.plain) if known else 0, count, BATCH_SIZE):
            if start >= _MIN_IMAGES and time.monotonic() > deadline:
                break
            rows = range(start, min(start + BATCH_SIZE, count))
            images = to_images(torch.from_numpy(cache.read(rows)), encoder.device)
            rng = np.random.default_rng([settings.seed, start])
            draws = draw(settings.views[0], cache.aspects[rows], cache.side, rng)
            on_device = Draws(*(torch.from_numpy(field).to(encoder.device) for field in draws))
            views = augment(images, on_device, settings.views[0], encoder.size)
            plain = F.interpolate(images, encoder.size, mode="bicubic", antialias=True).clamp_(0, 1)
            parts.append(Features(encoder.infer(plain), encoder.infer(views)))
            update(rows.stop, count)
    return Features(*map(torch.cat, zip(*parts, strict=True)))


def centred(features: Features) -> Features:
    """Unit vectors from the sample's mean, since what all images share tells none apart."""
    mean = features.plain.mean(dim=0)
    return Features(*(F.normalize(part - mean) for part in features))


def nearest(vectors: Tensor, k: int) -> Tensor:
    """For each row, the `k` others with the highest cosines."""
    vectors, found = F.normalize(vectors), []
    for start in range(0, len(vectors), 1024):
        cosines = vectors[start : start + 1024] @ vectors.T
        cosines.diagonal(start).fill_(-inf)
        found.append(cosines.topk(k).indices)
    return torch.cat(found)

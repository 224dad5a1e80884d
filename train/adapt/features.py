"""What an encoder makes of a sample of the training images, plain and augmented."""

import time
from math import inf, isqrt
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from embed.system.console import progress
from train.data.augment import augment
from train.data.batches import to_images
from train.data.cache import ImageCache
from train.data.draws import Draws, draw, onto_salient
from train.data.tokens import TokenCache
from train.models.encoder import Encoder
from train.settings import Settings

MIN_IMAGES = 256  # however late it is: fewer give no sound whitening or clusters


class Features(NamedTuple):
    """A row for each of the cache's first images, which are a random sample."""

    plain: Tensor
    views: Tensor

    def last(self, dim: int) -> "Features":
        """The backbone's own features, which end a read-out."""
        return Features(self.plain[:, -dim:], self.views[:, -dim:])


def batch_size_on(device: torch.device) -> int:
    """A CPU is fastest within its caches. A GPU is waited for in every batch."""
    return 16 if device.type == "cpu" else 256


def extract(
    encoder: Encoder,
    cache: ImageCache,
    settings: Settings,
    count: int,
    deadline: float = inf,
    known: Features | None = None,
    tokens: TokenCache | None = None,
) -> Features:
    """The features of `count` images, or of as many as there is time for. It continues `known`."""
    parts, count = [known] if known else [], min(count, len(cache))
    view, device, size = settings.views[0], encoder.device, batch_size_on(encoder.device)
    with progress("looking") as update:
        for start in range(len(known.plain) if known else 0, count, size):
            if start >= MIN_IMAGES and time.monotonic() > deadline:
                break
            rows = range(start, min(start + size, count))
            images = to_images(torch.from_numpy(cache.read(rows)), device)
            plain = _look(encoder, resized(images, encoder.size))

            rng = np.random.default_rng([settings.seed, start])
            draws = draw(view, cache.aspects[rows], cache.side, rng)
            if plain.salience is not None:
                grid = plain.salience.unflatten(1, (isqrt(plain.salience.shape[1]), -1))
                draws = draws._replace(box=onto_salient(draws.box, grid.numpy(), cache.side, rng))
            on_device = Draws(*(torch.from_numpy(field).to(device) for field in draws))
            other = _look(encoder, augment(images, on_device, view, encoder.size))

            parts.append(Features(plain.features, other.features))
            if tokens:
                tokens.write(start, [plain.rows, other.rows], [plain.salience, other.salience])
            update(rows.stop, count)
    return Features(*map(torch.cat, zip(*parts, strict=True)))


def extract_from_tokens(encoder: Encoder, tokens: TokenCache, count: int | None = None) -> Features:
    """The same again, after the upper half has learnt."""
    rows, parts, size = tokens.read()["rows"][:count], [], batch_size_on(encoder.device) // 2
    with progress("looking") as update:
        for start in range(0, len(rows), size):
            pairs = torch.tensor(rows[start : start + size], device=encoder.device)
            parts.append(encoder.infer(pairs.flatten(0, 1).float()).unflatten(0, (-1, 2)))
            update(start + len(pairs), len(rows))
    return Features(*torch.cat(parts).unbind(1))


def resized(images: Tensor, size: int) -> Tensor:
    return F.interpolate(images, size, mode="bicubic", antialias=True).clamp_(0, 1)


class _Seen(NamedTuple):
    features: Tensor
    rows: Any = None  # what a transformer's lower half gave
    salience: Any = None  # of each patch


@torch.no_grad()
def _look(encoder: Encoder, images: Tensor) -> _Seen:
    if not encoder.halves:
        return _Seen(encoder.infer(images))
    with encoder.halves.class_attention() as attention:
        with encoder.autocast():
            rows = encoder.halves.lower(encoder.normalise(images))
        features = encoder.infer(rows.float())
    return _Seen(features, rows.half().cpu(), torch.stack(attention).mean(dim=0).cpu())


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

"""The views for each step. They depend on the seed and the step alone.

So a resumed run sees what an unbroken one would, and several processes together see what one would.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from embed.system.parallel import map_ahead
from train.data.augment import augment
from train.data.cache import ImageCache
from train.data.draws import Draws, draw
from train.data.tokens import TokenCache, token_cache
from train.distributed.context import Distributed
from train.models.backbones import side_of
from train.models.encoder import Encoder
from train.settings import Settings

Rows = NDArray[np.int64]

_ORDER, _VIEWS, _PARTNERS = range(3)  # separate random streams
_AUGMENTED_AT_ONCE = 512  # images, since their floats take several times the memory of the views


def to_images(pixels: Tensor, device: torch.device) -> Tensor:
    """Decoded bytes to RGB planes in [0, 1]."""
    planes = _send(pixels, device).permute(0, 3, 1, 2)
    return planes.to(torch.float32, memory_format=torch.contiguous_format).div_(255)


def _pinned(array: np.ndarray, device: torch.device) -> Tensor:
    """Only page-locked memory is copied to a GPU without waiting."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def _send(tensor: Tensor, device: torch.device) -> Tensor:
    """CUDA alone keeps the source alive until a copy that is not waited for has ended."""
    return tensor.to(device, non_blocking=device.type == "cuda")


class Batches:
    """The second view is of an image's partner: the image itself, or one of its `neighbours`."""

    def __init__(
        self,
        cache: ImageCache,
        settings: Settings,
        distributed: Distributed,
        neighbours: Tensor | None = None,
    ) -> None:
        self.cache, self.settings, self.distributed = cache, settings, distributed
        self.steps_per_epoch = len(cache) // settings.batch_size
        self._neighbours = neighbours if settings.neighbour_share else None
        self._views = [view for view in settings.views for _ in range(view.count)]
        self._sizes = [side_of(view, settings) for view in self._views]
        self._augment = torch.compile(augment, dynamic=False) if settings.compile else augment

    def starting_at(self, first: int) -> Iterator[list[Tensor]]:
        for pixels, all_draws in map_ahead(self._load, count(first), ahead=2, threads=2):
            starts = range(0, len(pixels[0]), _AUGMENTED_AT_ONCE)
            parts = [self._views_of(pixels, all_draws, start) for start in starts]
            yield parts[0] if len(parts) == 1 else [*map(torch.cat, zip(*parts, strict=True))]

    def _views_of(
        self, pixels: list[Tensor], all_draws: list[list[Tensor]], start: int
    ) -> list[Tensor]:
        device, rows = self.distributed.device, slice(start, start + _AUGMENTED_AT_ONCE)
        images, views = [to_images(part[rows], device) for part in pixels], []
        for number, (view, size) in enumerate(zip(self._views, self._sizes, strict=True)):
            draws = Draws(*(_send(field[rows], device) for field in all_draws[number]))
            views.append(self._augment(images[-1 if number == 1 else 0], draws, view, size))
        return views

    def _load(self, step: int) -> tuple[list[Tensor], list[list[Tensor]]]:
        side, device = self.cache.side, self.distributed.device
        mine = self.distributed.local_rows(self.settings.batch_size)
        rows, partners = _pairs(step, len(self.cache), self.settings, self._neighbours)
        parts = [rows] if partners is rows else [rows, partners]
        pixels = [_pinned(self.cache.read(part[mine].tolist()), device) for part in parts]
        rng = np.random.default_rng([self.settings.seed, _VIEWS, step])
        all_draws = []
        for number, view in enumerate(self._views):
            draws = draw(view, self.cache.aspects[partners if number == 1 else rows], side, rng)
            all_draws.append([_pinned(field[mine], device) for field in draws])
        return pixels, all_draws


class TokenBatches:
    """Of each cached view, a few patches: drawn anew at each step, the salient ones more often."""

    def __init__(
        self, tokens: TokenCache, settings: Settings, distributed: Distributed, neighbours: Tensor
    ) -> None:
        self._records, self._neighbours = tokens.read(), neighbours
        self._settings, self._distributed = settings, distributed
        self.steps_per_epoch = max(1, len(neighbours) // settings.batch_size)

    def starting_at(self, first: int) -> Iterator[list[Tensor]]:
        for pair in map_ahead(self._load, count(first), ahead=4):
            yield [*_send(pair, self._distributed.device).float()]

    def _load(self, step: int) -> Tensor:
        settings, records = self._settings, self._records
        images = np.stack(_pairs(step, len(self._neighbours), settings, self._neighbours))
        rng = np.random.default_rng([settings.seed, _VIEWS, step])
        views = rng.permuted(np.indices(images.shape)[0], axis=0)  # one plain and one augmented
        salience = records["salience"][images, views]
        # The largest of these are a sample without replacement (Efraimidis and Spirakis, 2006).
        keys = salience / rng.exponential(size=salience.shape)
        others = records["rows"].shape[2] - salience.shape[2]
        patches = others + np.argsort(-keys)[..., : settings.kept_patches]
        rows = np.concatenate([np.tile(np.arange(others), (*images.shape, 1)), patches], axis=2)
        mine = self._distributed.local_rows(settings.batch_size)
        kept = records["rows"][images[:, mine, None], views[:, mine, None], rows[:, mine]]
        return _pinned(kept, self._distributed.device)


class FeatureBatches:
    """For a backbone that is not trained: its features of each image, and of a partner's view."""

    def __init__(
        self,
        plain: Tensor,
        views: Tensor,
        settings: Settings,
        distributed: Distributed,
        neighbours: Tensor,
    ) -> None:
        self._features = plain.to(distributed.device), views.to(distributed.device)
        self._settings, self._distributed, self._neighbours = settings, distributed, neighbours
        self.steps_per_epoch = max(1, len(plain) // settings.batch_size)

    def starting_at(self, first: int) -> Iterator[list[Tensor]]:
        mine = self._distributed.local_rows(self._settings.batch_size)
        for step in count(first):
            pair = _pairs(step, len(self._neighbours), self._settings, self._neighbours)
            yield [part[rows[mine]] for part, rows in zip(self._features, pair, strict=True)]


def batches_for(
    cache: Path, encoder: Encoder, settings: Settings, distributed: Distributed, neighbours: Tensor
) -> Batches | TokenBatches:
    """For a backbone that learns."""
    if tokens := token_cache(cache, encoder, settings):
        return TokenBatches(tokens, settings, distributed, neighbours)
    return Batches(ImageCache(cache), settings, distributed, neighbours)


def _pairs(step: int, images: int, settings: Settings, neighbours: Tensor | None) -> list[Rows]:
    """A step's images, and their partners."""
    size = settings.batch_size
    epoch, position = divmod(step, max(1, images // size))
    rows = np.resize(_order(images, settings.seed, epoch)[position * size :][:size], size)
    if neighbours is None:
        return [rows, rows]
    rng = np.random.default_rng([settings.seed, _PARTNERS, step])
    paired = rng.random(size) < (settings.neighbour_share or 0)
    # Neighbours are known within a sample, so an image from outside it gives up its place.
    known, k = neighbours.shape
    rows = np.where(paired, rows % known, rows)
    chosen = neighbours.numpy()[rows % known, rng.integers(k, size=size)]
    return [rows, np.where(paired, chosen, rows)]


@lru_cache(maxsize=2)
def _order(images: int, seed: int, epoch: int) -> Rows:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(images)

"""The views for each step. They depend on the seed and the step alone.

So a resumed run sees what an unbroken one would, and several processes together see what one would.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from embed.parallel import map_ahead
from train.augment import augment
from train.backbones import side_of
from train.cache import ImageCache
from train.draws import Draws, draw
from train.settings import Settings
from train.world import World

_ORDER, _VIEWS = range(2)  # separate random streams


class Batches:
    def __init__(self, cache: ImageCache, settings: Settings, world: World) -> None:
        self.cache, self.settings, self.world = cache, settings, world
        self.steps_per_epoch = len(cache) // settings.batch_size
        self._views = [view for view in settings.views for _ in range(view.count)]
        self._sizes = [side_of(view, settings) for view in self._views]
        self._augment = torch.compile(augment, dynamic=False) if settings.compile else augment

    def starting_at(self, step: int) -> Iterator[list[Tensor]]:
        device = self.world.device
        for pixels, all_draws in map_ahead(self._load, count(step), ahead=2, threads=2):
            pixels = pixels.to(device, non_blocking=True).permute(0, 3, 1, 2)
            images = pixels.to(torch.float32, memory_format=torch.contiguous_format).div_(255)
            views = []
            for view, size, draws in zip(self._views, self._sizes, all_draws, strict=True):
                draws = Draws(*(field.to(device, non_blocking=True) for field in draws))
                views.append(self._augment(images, draws, view, size))
            yield views

    def _load(self, step: int) -> tuple[Tensor, list[Draws[Tensor]]]:
        seed, size, side = self.settings.seed, self.settings.batch_size, self.cache.side
        epoch, position = divmod(step, self.steps_per_epoch)
        rows = _order(len(self.cache), seed, epoch)[position * size :][:size]
        mine = self.world.my_rows(size)
        # Only page-locked memory is copied to a GPU without waiting.
        pinned = self.world.device.type == "cuda"
        pixels = torch.empty(len(rows[mine]), side, side, 3, dtype=torch.uint8, pin_memory=pinned)
        self.cache.read_into(pixels.numpy(), rows[mine].tolist())

        rng = np.random.default_rng([seed, _VIEWS, step])
        all_draws = []
        for view in self._views:
            draws = draw(view, self.cache.aspects[rows], side, rng)
            fields = (torch.from_numpy(field[mine]) for field in draws)
            all_draws.append(Draws(*(field.pin_memory() if pinned else field for field in fields)))
        return pixels, all_draws


@lru_cache(maxsize=2)
def _order(images: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(images)

"""The usual input pipeline: Pillow and per-image transforms in a DataLoader's workers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from train.models.backbones import side_of
from train.settings import Settings, View

Transform = Callable[[Image.Image], list[Tensor]]


class _Files(Dataset[list[Tensor]]):
    def __init__(self, paths: Sequence[Path], transform: Transform) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> list[Tensor]:
        with Image.open(self.paths[index]) as image:
            return self.transform(image.convert("RGB"))


def data_loader(
    paths: Sequence[Path], transform: Transform, batch_size: int, workers: int, pin: bool = False
) -> DataLoader[list[Tensor]]:
    return DataLoader(
        _Files(paths, transform),
        batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        pin_memory=pin,
        # A spawned benchmark would spawn its workers too, and charge the peer for their imports.
        multiprocessing_context="fork" if workers else None,
    )


def torchvision_views(settings: Settings) -> Transform:
    steps = [_steps(view, settings) for view in settings.views for _ in range(view.count)]
    return lambda image: [transform(image) for transform in steps]


def _steps(view: View, settings: Settings) -> Any:
    side, resample = side_of(view, settings), transforms.InterpolationMode(view.resample)
    jitter = transforms.ColorJitter(view.brightness, view.contrast, view.saturation, view.hue)
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(side, view.area, interpolation=resample),
            transforms.RandomHorizontalFlip(view.flip),
            transforms.RandomApply([jitter], view.jitter),
            transforms.RandomGrayscale(view.grey),
            transforms.RandomApply([transforms.GaussianBlur(side // 20 * 2 + 1)], view.blur),
            transforms.RandomSolarize(128, view.solarise),
            transforms.ToTensor(),
        ]
    )

"""What a run knows before its first step. It is kept with the run's images, until the run ends."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor

from train.features import Features
from train.judge import Judge
from train.runs import load_tensors, save_tensors


@dataclass(frozen=True)
class Start:
    weights: dict[str, Tensor]  # the encoder's
    features: Features  # under those weights
    neighbours: Tensor  # of each image that has features
    confusion: float
    seconds_per_image: float  # of a pass through the encoder
    judge: Judge | None

    def save(self, folder: Path) -> None:
        plain = {"features": tuple(self.features), "judge": self.judge and tuple(self.judge)}
        save_tensors(folder / "start.pt", vars(self) | plain)

    @classmethod
    def load(cls, folder: Path) -> Self:
        fields = load_tensors(folder / "start.pt")
        features, judge = Features(*fields.pop("features")), fields.pop("judge")
        return cls(**fields, features=features, judge=judge and Judge(*judge))

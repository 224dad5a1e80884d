"""What a run knows before its first step. It is kept with the run's images, until the run ends."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from torch import Tensor

from train.adapt.features import Features
from train.adapt.labels import Labels
from train.adapt.validation import Validation
from train.engine.run_folder import load_tensors, save_tensors


@dataclass(frozen=True)
class Baseline:
    weights: dict[str, Tensor]  # the encoder's
    features: Features  # under those weights
    neighbours: Tensor  # of each image that has features
    seconds_per_image: float  # of a pass through the encoder
    validation: Validation | None
    whitening: dict[str, Tensor] = field(default_factory=dict)  # between the encoder and the heads
    trust: float = 1  # in any whitening, against the backbone's own features
    labels: Labels | None = None

    def save(self, folder: Path) -> None:
        fields = vars(self) | {"features": tuple(self.features)}
        fields["labels"] = self.labels and tuple(self.labels)
        validation = fields.pop("validation")  # which format 1 stores as "judge"
        save_tensors(folder / "start.pt", fields | {"judge": validation and tuple(validation)})

    @classmethod
    def load(cls, folder: Path) -> Self:
        fields = load_tensors(folder / "start.pt")
        fields.pop("confusion", None)  # of format 1
        fields["labels"] = fields.get("labels") and Labels(*fields["labels"])
        features, labelled = Features(*fields.pop("features")), fields.pop("judge")
        return cls(**fields, features=features, validation=labelled and Validation(*labelled))

"""The one table of methods. To add one, write its module, its settings here, and its recipes."""

from dataclasses import dataclass, replace
from typing import Self

from train.settings import Settings, setting


@dataclass(frozen=True)
class SwavSettings(Settings):
    title = "SwAV"
    implementation = "train.methods.swav:SwAV"

    prototypes: int = setting(3000, "Number of prototypes K.", 2, 2**17)
    temperature: float = setting(0.1, "Softmax temperature.", 0.001)
    epsilon: float = setting(0.05, "Smoothness of the codes.", 0.025)
    sinkhorn_iterations: int = setting(3, "Sinkhorn-Knopp iterations.", 1, 1000)
    freeze_epochs: float = setting(
        1.0, "How long the prototypes stay fixed, up to a tenth of the run."
    )
    queue_length: int = setting(0, "Past projections that join in making codes.")
    queue_start_epoch: float = setting(
        15.0, "When the queue starts to fill, 15% into the run at the latest."
    )

    @property
    def max_clusters(self) -> int:
        return self.prototypes

    def fitted_to(self, images: int) -> Self:
        limit = images // 4 if self.recipe == "adapt" else self.prototypes
        prototypes = min(self.prototypes, limit)
        # A queue longer than the data set would hold each image several times.
        queue_length = min(self.queue_length, images - self.batch_size)
        return replace(self, prototypes=prototypes, queue_length=queue_length)


@dataclass(frozen=True)
class ByolSettings(Settings):
    title = "BYOL"
    implementation = "train.methods.byol:BYOL"
    max_views = 2

    tau: float = setting(0.996, "The target's decay at the start.", high=1)


METHODS: dict[str, type[Settings]] = {"swav": SwavSettings, "byol": ByolSettings}
# Which method each of their own settings belongs to.
OWNERS = {name: method for method, kind in METHODS.items() for name in kind.__annotations__}

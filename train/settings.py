"""Every setting of a run. The command line and the checks on settings files are made from these."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

from annotated_types import Interval

Share = Annotated[float, Interval(ge=0.001, le=1)]


def setting(default: Any, help: str, low: float | None = None, high: float | None = None) -> Any:
    """pydantic checks a value against the metadata. No number may be negative."""
    low = 0 if low is None and (high or type(default) in (int, float)) else low
    return field(default=default, metadata={"description": help, "ge": low, "le": high})


@dataclass(frozen=True)
class View:
    """How some of an image's views are drawn. The steps apply in this order."""

    count: int = setting(1, "Views of this kind for each image.", 1, 32)
    scale: float = setting(1.0, "Their side, as a share of `size`.", 0.05, 1)
    area: tuple[Share, Share] = setting((0.08, 1.0), "Range of the area cropped.")
    resample: Literal["bicubic", "bilinear"] = setting("bicubic", "Filter that resizes the crop.")
    flip: float = setting(0.5, "Chance of a mirror image.", high=1)
    turn: bool = setting(False, "Turn by a random number of right angles.")
    jitter: float = setting(0.8, "Chance of colour jitter.", high=1)
    brightness: float = setting(0.0, "Strength of the jitter in brightness.", high=1)
    contrast: float = setting(0.0, "Strength of the jitter in contrast.", high=1)
    saturation: float = setting(0.0, "Strength of the jitter in saturation.", high=1)
    hue: float = setting(0.0, "Strength of the jitter in hue.", high=0.5)
    grey: float = setting(0.0, "Chance of turning grey.", high=1)
    blur: float = setting(0.0, "Chance of a Gaussian blur.", high=1)
    solarise: float = setting(0.0, "Chance of solarisation.", high=1)


@dataclass(frozen=True)
class Settings:
    """A recipe in `recipes/` overrides these defaults. None means "choose for me".

    Each method has a subclass in `methods.registry`, which adds its own.
    """

    title: ClassVar[str]
    implementation: ClassVar[str]  # as module:class, so that settings need no torch
    max_views: ClassVar[int | None] = None

    method: str = setting("swav", "The objective.  [default: swav]")
    recipe: Literal["adapt", "paper"] = setting(
        "adapt", "Adapt a pretrained backbone, or follow the method's paper.  [default: adapt]"
    )
    minutes: float | None = setting(None, "Wall-clock budget of the whole command.", 0.01, 1e6)
    epochs: int = setting(100, "Passes over the images, at most.", 1)
    eval: str | None = setting(None, "A folder for each class, to choose the best checkpoint by.")
    labels: str | None = setting(None, "A sheet or a folder for each class, to learn from.")

    bands: str | None = setting(
        None, "The bands to look at, as in 8,4,3.  [default: the first three]"
    )

    backbone: str = setting("vit_small_patch14_dinov2.lvd142m", "Any timm model.")
    pretrained: bool = setting(True, "Start from the backbone's published weights.")
    weights: str | None = setting(None, "A file of those weights, in place of the download.")
    from_model: str | None = setting(None, "An earlier model, from whose weights to go on.")
    size: int | None = setting(None, "Side of the model's input in pixels.", 8, 2048)
    width: int = setting(1, "Channel multiplier for a bottleneck ResNet.", 1, 5)
    small_stem: bool = setting(False, "A 3x3 stem and no max-pool, for a ResNet on tiny images.")
    trained_share: float | None = setting(None, "Share of the last blocks that learn.", 0.01, 1)
    adaptation: float | None = setting(
        None, "How far to move from the starting weights to the trained ones.", high=1
    )
    neighbour_share: float | None = setting(
        None, "Share of the second views that show a neighbour of the image.", high=1
    )
    kept_patches: int | None = setting(
        None, "Patches that a transformer's trained blocks see of a cached view; 0 for pixels.", 0
    )
    read_out: float | None = setting(
        None, "Weight of a transformer's other tokens, beside its last class token.", high=10
    )
    metric: bool = setting(False, "End the model with a linear layer fitted to the images.")

    ignore_rotation: bool | None = setting(None, "A quarter turn leaves an image the same.")
    ignore_mirroring: bool = setting(True, "An image is the same as its mirror image.")
    ignore_colour: bool = setting(False, "Hue and saturation do not matter.")

    batch_size: int = setting(256, "Images in a step, over all processes.", 2)
    micro_batch_size: int | None = setting(
        None, "Views in a pass through the backbone.  [default: as many as fit in memory]", 2
    )
    optimizer: Literal["adamw", "lars"] = setting("lars", "The optimiser.")
    learning_rate: float | None = setting(None, "Peak rate; with LARS, for each 256 images.", 0)
    head_rate: float | None = setting(None, "Peak rate of the heads, if it differs.", 0)
    final_rate_share: float = setting(0.0, "Where the cosine decay ends.", high=1)
    warmup_epochs: float = setting(10.0, "Linear warm-up, up to a tenth of the run.")
    weight_decay: float = setting(1e-6, "Weight decay.")
    exempt_biases: bool = setting(True, "Spare biases and norms from decay and LARS's scaling.")

    hidden_dim: int = setting(2048, "Width of the heads' hidden layer.", 1, 2**16)
    projection_dim: int = setting(128, "Width of the projection z.", 2, 2**16)

    seed: int = setting(0, "Seed of the weights, the order and the views.", high=2**32)
    device: Literal["auto", "cpu", "cuda", "mps"] = setting("auto", "Where to train.")
    bf16: bool = setting(True, "Run the backbone in bfloat16, or in float16 on a GPU without it.")
    compile: bool | None = setting(None, "Use torch.compile.  [default: in long runs on one GPU]")
    checkpoint_activations: bool = setting(False, "Recompute activations, to save memory.")
    cache_size: int | None = setting(None, "Side of the decoded images in the cache.", 8, 4096)
    checkpoint_seconds: float = setting(120.0, "Time between checkpoints.")

    views: tuple[View, ...] = setting((), "The views of each image, the two full-size ones first.")

    @property
    def max_clusters(self) -> int:
        return 0

    def fitted_to(self, images: int) -> Self:
        """With the method's own settings cut down to a folder of this size."""
        return self

"""The ways in which a picture gets copied."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image
from PIL.Image import Resampling, Transpose

KINDS = ["resized", "recompressed", "mirrored", "turned", "cropped"]
_FILTERS = [Resampling.BILINEAR, Resampling.BICUBIC, Resampling.LANCZOS, Resampling.BOX]


def write_copy(original: Path, kind: str, path: Path, rng: Generator) -> None:
    """Always as a JPEG, so that no copy keeps its original's exact pixels."""
    with Image.open(original) as opened:
        image = opened.convert("RGB")
    size, quality = np.array(image.size), rng.integers(70, 96)
    match kind:
        case "resized":
            width, height = np.rint(size * rng.choice([0.5, 0.75, 0.9, 1.5])).astype(int)
            image = image.resize((int(width), int(height)), _FILTERS[rng.integers(len(_FILTERS))])
        case "recompressed":
            quality = rng.integers(40, 86)
        case "mirrored":
            image = image.transpose(Transpose(int(rng.integers(2))))
        case "turned":
            image = image.rotate(90 * int(rng.integers(1, 4)), expand=True)
        case "cropped":
            kept = np.ceil(size * rng.uniform(0.85, 0.97, 2)).astype(int)
            corner = rng.integers(size - kept + 1)
            image = image.crop(np.hstack([corner, corner + kept]).tolist())
    image.save(path, quality=int(quality))

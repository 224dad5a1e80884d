"""Fashion-MNIST (Zalando Research, MIT licence) as folders of images."""

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_POOL, _EVAL = 10_000, 2_000  # the first of the training images, and of the test images


def write_fashion(source: Path, folder: Path) -> None:
    def read(name: str, header: int) -> NDArray[np.uint8]:
        data = gzip.decompress((source / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    classes = [f"eval/{label}" for label in read("t10k-labels-idx1", 8)[:_EVAL]]
    for split, places in [("train", ["pool"] * _POOL), ("t10k", classes)]:
        images = read(f"{split}-images-idx3", 16).reshape(-1, 28, 28)
        for number, place in enumerate(places):
            (folder / place).mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[number]).save(folder / place / f"{number:05}.png")

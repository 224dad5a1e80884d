"""A model for scripts and notebooks: images in, an array out."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np

from embed.embedder import Device, shared_embedder
from embed.images.files import find_images
from embed.inputs import ImageLike, is_one_image, to_sources
from embed.model import load_model
from embed.outputs import Vectors


class LoadedModel:
    def __init__(self, name: str | None = None, device: Device = "auto") -> None:
        """By default, the newest model."""
        self._embedder = shared_embedder(load_model(name), device)
        self.name, self.dim = self._embedder.model.name, self._embedder.model.dim

    def __repr__(self) -> str:
        return f"<{self._embedder}>"

    def embed(self, images: ImageLike | Iterable[ImageLike]) -> Vectors:
        """A unit vector for one image, or a row for each of several.

        A folder stands for its images, in the order of `find_images`.
        """
        sources = to_sources(images)
        if (first := next(sources, None)) is None:
            return np.empty((0, self.dim), np.float32)
        if not is_one_image(images):
            return self._embedder.embed(chain([first], sources)).embeddings
        if isinstance(first, Path) and first.is_dir():
            return self._embedder.embed(find_images(first)).embeddings
        vector: Vectors = self._embedder.embed([first]).embeddings[0]
        return vector

"""A model ready to embed images."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Generic, Literal, NamedTuple

import numpy as np

from embed.batcher import Batcher
from embed.console import say
from embed.decode import Pixels, Source, Sources, decode, decode_all
from embed.errors import LookalikeError
from embed.files import Report
from embed.model import Model, Precision
from embed.parallel import map_ahead
from embed.session import NoCudaError, Outputs, Session

Device = Literal["auto", "cpu", "cuda"]

# On a CPU, larger batches only overflow the caches.
_BATCH_SIZES = {"cpu": 8, "cuda": 64}


class Batch(NamedTuple, Generic[Sources]):
    sources: list[Sources]
    pixels: Pixels
    outputs: Outputs


class Embedder:
    """Safe to share between threads. `device` and `precision` say what is in use."""

    device: Literal["cpu", "cuda"]
    precision: Precision

    def __init__(self, model: Model, device: Device = "auto") -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise LookalikeError(f"the device must be auto, cpu or cuda, not {device!r}")
        self.model = model
        if device != "cpu":
            try:
                self._load("cuda", "fp32")
                return
            except NoCudaError:
                if device == "cuda":
                    raise
        self._load("cpu", "int8" if "int8" in model.precisions else "fp32")

    def __str__(self) -> str:
        return f"model {self.model.name} ({self.precision}) on {self.device}"

    def embed(self, images: Sequence[Source]) -> Outputs:
        """Embed every image, or raise for the first that is broken."""
        if not images:
            raise LookalikeError("there are no images to embed")
        decode_one = partial(decode, preprocessing=self.model.preprocessing)
        if len(images) == 1:
            return self.run(decode_one(images[0]).pixels[None])
        decoded = map_ahead(decode_one, images, ahead=2 * self.batch_size)
        parts = []
        while batch := list(islice(decoded, self.batch_size)):
            parts.append(self.run(np.stack([image.pixels for image in batch])))
        embeddings, scores = zip(*parts, strict=True)
        return Outputs(
            np.concatenate(embeddings), np.concatenate(scores) if self.model.prototypes else None
        )

    def stream(self, sources: Iterable[Sources], report: Report = say) -> Iterator[Batch[Sources]]:
        """Embed batch by batch while later files are decoded. Broken ones go to `report`."""
        decoded = decode_all(sources, self.model.preprocessing, report)
        while batch := list(islice(decoded, self.batch_size)):
            pixels = np.stack([image.pixels for _, image in batch])
            yield Batch([source for source, _ in batch], pixels, self.run(pixels))

    def run(self, pixels: Pixels) -> Outputs:
        """Embed images that are decoded already."""
        return self._batcher(pixels)

    def _load(self, device: Literal["cpu", "cuda"], precision: Precision) -> None:
        self.batch_size = _BATCH_SIZES[device]
        self._batcher = Batcher(Session(self.model.file(precision), device), self.batch_size)
        self.device, self.precision = device, precision

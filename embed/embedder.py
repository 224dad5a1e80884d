"""A model ready to embed images."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import Generic, Literal, NamedTuple

import numpy as np

from embed.batcher import Batcher
from embed.console import say
from embed.decode import Decoded, Pixels, Source, Sources, decode, decode_all
from embed.errors import LookalikeError
from embed.files import Report
from embed.model import Model, Precision
from embed.parallel import CORES, map_ahead
from embed.session import NoCudaError, Outputs, Session

Device = Literal["auto", "cpu", "cuda"]

# On a CPU, larger batches only overflow the caches.
_CPU_BATCH, _CPU_BATCH_PIXELS = 16, 2**16
_CUDA_BATCH = 64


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
        decoded = map_ahead(decode_one, images, ahead=2 * CORES)
        batches = self._in_batches(zip(images, decoded, strict=True))
        return Outputs.joined(batch.outputs for batch in batches)

    def stream(self, sources: Iterable[Sources], report: Report = say) -> Iterator[Batch[Sources]]:
        """Embed batch by batch while later files are decoded. Broken ones go to `report`."""
        return self._in_batches(decode_all(sources, self.model.preprocessing, report))

    def run(self, pixels: Pixels) -> Outputs:
        """Embed images that are decoded already."""
        return self._batcher(pixels)

    def _in_batches(self, decoded: Iterator[tuple[Sources, Decoded]]) -> Iterator[Batch[Sources]]:
        def embed(batch: list[tuple[Sources, Decoded]]) -> Batch[Sources]:
            pixels = np.stack([image.pixels for _, image in batch])
            return Batch([source for source, _ in batch], pixels, self.run(pixels))

        batches = iter(lambda: list(islice(decoded, self.batch_size)), [])
        return map_ahead(embed, batches, ahead=8 * self._cores, threads=self._cores)

    def _load(self, device: Literal["cpu", "cuda"], precision: Precision) -> None:
        self.device, self.precision = device, precision
        self.batch_size, self._cores = _CUDA_BATCH, 1
        if device == "cpu":
            fitting = _CPU_BATCH_PIXELS // self.model.preprocessing.size**2
            self.batch_size, self._cores = min(max(1, fitting), _CPU_BATCH), CORES
        session = cache(partial(Session, self.model.file(precision), device))
        session(self._cores)  # the one for a single core is loaded when a crowd first needs it
        self._batcher = Batcher(
            lambda pixels, cores: session(cores)(pixels), self.batch_size, self._cores
        )

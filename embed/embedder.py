"""A model ready to embed images."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Generic, Literal, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from embed.decode import Decoded, Pixels, Source, Sources, decode, decode_all
from embed.errors import LookalikeError, SetupError
from embed.images.files import Report
from embed.inputs import ImageLike, to_sources
from embed.model import Model
from embed.outputs import Outputs
from embed.parts import shown
from embed.runtime.batcher import Batcher
from embed.system.console import say
from embed.system.parallel import CORES, in_lists, map_ahead
from embed.system.timing import stage

if TYPE_CHECKING:
    from embed.runtime.cpu import OnCpu
    from embed.runtime.cuda import OnCuda

Device = Literal["auto", "cpu", "cuda"]


class Batch(NamedTuple, Generic[Sources]):
    sources: list[Sources]
    pixels: Pixels
    outputs: Outputs


class Embedder:
    """Safe to share between threads. `device` and `precision` say what is in use."""

    def __init__(self, model: Model, device: Device = "auto") -> None:
        self.model, self._loaded = model, _load(model, device)
        self.device, self.precision = self._loaded.device, self._loaded.precision
        self.batch_size, self._cores = self._loaded.batch_size, self._loaded.cores
        self._batcher = Batcher(self._infer, self.batch_size, self._cores)

    def __str__(self) -> str:
        return f"model {self.model.name} ({self.precision}) on {self._loaded.engine}"

    def embed(self, images: Iterable[ImageLike]) -> Outputs:
        """Embed every image, or raise for the first that is broken."""

        def decoded(source: Source) -> tuple[Source, Decoded]:
            return source, decode(source, self.model.preprocessing)

        first = [*islice(sources := to_sources(images), 2)]
        if not first:
            raise LookalikeError("there are no images to embed")
        if len(first) == 1:
            return self.run(decoded(first[0])[1].pixels[None])
        batches = self._in_batches(map_ahead(decoded, chain(first, sources), ahead=2 * CORES))
        return Outputs.joined(batch.outputs for batch in batches)

    def embed_part(self, source: Source, box: Sequence[float]) -> Outputs:
        size = self.model.preprocessing.size
        part, _ = shown(source, self.model.preprocessing, 2 * size, box)
        return self.run(np.asarray(part.resize((size, size)))[None])

    def stream(self, sources: Iterable[Sources], report: Report = say) -> Iterator[Batch[Sources]]:
        """Embed batch by batch while later files are decoded. Broken ones go to `report`."""
        return self._in_batches(decode_all(sources, self.model.preprocessing, report))

    def run(self, pixels: Pixels) -> Outputs:
        """Embed images that are decoded already."""
        return self._batcher(pixels)

    def warm_up(self) -> None:
        """Do now what would slow the first batches."""
        size = self.model.preprocessing.size
        self._loaded.warm_up(np.zeros((size, size, 3), np.uint8))

    def _in_batches(self, decoded: Iterator[tuple[Sources, Decoded]]) -> Iterator[Batch[Sources]]:
        def embed(batch: list[tuple[Sources, Decoded]]) -> Batch[Sources]:
            pixels = np.stack([image.pixels for _, image in batch])
            return Batch([source for source, _ in batch], pixels, self.run(pixels))

        batches = in_lists(decoded, self.batch_size)
        return map_ahead(embed, batches, ahead=8 * self._cores, threads=self._cores)

    def _infer(self, pixels: Pixels, cores: int) -> Outputs:
        with stage("infer", len(pixels)):
            return self._loaded(pixels, cores)


_in_use: WeakValueDictionary[object, Embedder] = WeakValueDictionary()
_loading = threading.Lock()


def shared_embedder(model: Model, device: Device) -> Embedder:
    """A model is loaded once for all in this process who hold on to it."""
    key = model.file("fp32"), model.created, model.fingerprint, device
    with _loading:
        if (embedder := _in_use.get(key)) is None:
            embedder = _in_use[key] = Embedder(model, device)
        return embedder


def _load(model: Model, device: Device) -> "OnCpu | OnCuda":
    # Here, so that a command which embeds nothing does not wait for ONNX Runtime.
    from embed.runtime.cpu import OnCpu
    from embed.runtime.cuda import NoCudaError, OnCuda
    from embed.runtime.nvidia import has_gpu

    if device not in ("auto", "cpu", "cuda"):
        raise SetupError(f"the device must be auto, cpu or cuda, not {device!r}")
    if device == "cuda" or (device == "auto" and has_gpu()):
        try:
            return OnCuda(model)
        except NoCudaError as error:
            if device == "cuda":
                raise
            say(f"{error}; using the CPU")
    return OnCpu(model)

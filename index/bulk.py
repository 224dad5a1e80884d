"""Many files made ready for a collection: hashed, embedded and sketched."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from embed.embedder import Embedder
from embed.files import Report
from embed.outputs import Outputs
from embed.parallel import in_lists
from index.sketch import sketch

AT_ONCE = 256


class Embedded(NamedTuple):
    images: list[tuple[Path, bytes, bytes]]  # each with its digest and its sketch
    outputs: Outputs


Engine = Callable[[Embedder, Iterable[Path], Report], Iterator[Embedded]]


def embed_files(embedder: Embedder, paths: Iterable[Path], report: Report) -> Iterator[Embedded]:
    digests: dict[Path, bytes] = {}

    def hashed() -> Iterator[Path]:
        """Before decoding, so that an edit meanwhile cannot pass for what was embedded."""
        for path in paths:
            digests[path] = digest_of(path)
            yield path

    batches = (
        Embedded([*zip(done, map(digests.pop, done), sketch(pixels), strict=True)], outputs)
        for done, pixels, outputs in embedder.stream(hashed(), report)
    )
    for several in in_lists(batches, AT_ONCE // embedder.batch_size):
        images = [image for batch in several for image in batch.images]
        yield Embedded(images, Outputs.joined(batch.outputs for batch in several))


def digest_of(path: Path) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            digest = hashlib.sha256()
            while chunk := file.read(2**16):  # `file_digest` would clear 256 KiB for every file
                digest.update(chunk)
            return digest.digest()
    except OSError:
        return b""  # which matches no file

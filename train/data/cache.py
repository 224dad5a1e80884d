"""Training images, decoded once into a file, so that a data set may exceed memory."""

import shutil
import time
from collections.abc import Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import inf, isqrt
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from embed.decode import Pixels, Preprocessing, decode_all
from embed.errors import LookalikeError
from embed.system.atomic import atomically
from embed.system.console import progress, say

MIN_IMAGES = 16
_MIN_DECODED = 1000  # however late it is
_READS = 32  # in flight, since a network disk is slow to answer each
_readers = ThreadPoolExecutor(_READS)


class ImageCache:
    """Square images end to end, and the aspect ratio that each had."""

    def __init__(self, folder: Path) -> None:
        self.aspects: NDArray[np.float32] = np.load(folder / "aspects.npy")
        self.folder, self._file = folder, folder / "pixels.u8"
        size = self._file.stat().st_size
        self.side = isqrt(size // (3 * len(self)))
        if 3 * len(self) * self.side**2 != size:
            raise LookalikeError(f"{self._file} is damaged: start again under another --name")

    def __len__(self) -> int:
        return len(self.aspects)

    def read(self, rows: Sequence[int]) -> Pixels:
        batch = np.empty((len(rows), self.side, self.side, 3), np.uint8)

        def read_every(first: int) -> None:
            # Reads and not a memory map, whose pages would pile up in the process's memory.
            with self._file.open("rb", buffering=0) as file:
                for image, row in zip(batch[first::_READS], rows[first::_READS], strict=True):
                    file.seek(row * image.nbytes)
                    file.readinto(image.data)

        list(_readers.map(read_every, range(min(_READS, len(rows)))))
        return batch


def check_enough(count: int) -> None:
    if count < MIN_IMAGES:
        raise LookalikeError(
            f"too few images: training needs {MIN_IMAGES} readable ones, and there are {count}"
        )


def write_cache(
    folder: Path,
    paths: Sequence[Path],
    preprocessing: Preprocessing,
    deadline: float = inf,
    limit: int | None = None,
    first: Container[Path] = (),
) -> list[Path]:
    """Decode `paths` in a shuffled order, so that stopping at `deadline` leaves a fair sample.

    Those in `first` come before the rest. Returns each row's path.
    """
    if limit and limit < len(paths):
        say(f"learning from a random {limit:,} of {len(paths):,} images")
    shuffled = (paths[row] for row in np.random.default_rng(0).permutation(len(paths)))
    paths = sorted(shuffled, key=lambda path: path not in first)[:limit]
    needed, free = len(paths) * 3 * preprocessing.size**2, shutil.disk_usage(folder.parent).free
    if needed > free and deadline == inf:
        raise LookalikeError(
            f"the decoded images need {needed / 1e9:.1f} GB in {folder.parent}, where "
            f"{free / 1e9:.1f} GB are free: move LOOKALIKE_HOME or lower --cache-size"
        )
    aspects: dict[Path, float] = {}
    with atomically(folder) as draft, progress("decoding") as update:
        draft.mkdir()
        with (draft / "pixels.u8").open("wb") as file:
            for path, image in decode_all(paths, preprocessing):
                file.write(image.pixels.data)
                aspects[path] = image.aspect
                update(len(aspects), len(paths))
                if _MIN_DECODED <= len(aspects) < len(paths) and time.monotonic() > deadline:
                    say(f"the time budget allows for {len(aspects):,} of {len(paths):,} images")
                    break
        check_enough(len(aspects))
        np.save(draft / "aspects.npy", np.array([*aspects.values()], np.float32))
    return [*aspects]

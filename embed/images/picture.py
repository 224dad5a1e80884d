"""What a file's header says of its picture, and the limits on loading it."""

import ctypes
import os
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from PIL import Image

from embed.images.colour import Cicp
from embed.images.raster import Raster, Size
from embed.system.parallel import CORES

MAX_PIXELS = 250_000_000
_MAX_SAMPLE_BYTES = 2**31
_MAX_OVERHEAD = 225_000_000  # of the 300 MB promised; the rest is the process and shrinking
_MAX_BYTES_IN_FLIGHT = 2**30
_SMALL_BYTES = 2**24  # 4 megapixels of colour

# More pictures at once than there are cores would only take more memory.
_small_turns = threading.BoundedSemaphore(CORES)
_released = threading.Condition()
_queue = threading.Lock()
_in_flight: list[float] = []
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@dataclass(frozen=True)
class Picture:
    size: Size  # before `orientation` is applied
    bands: int
    sample_bytes: int
    peak_bytes: float  # what `load` needs
    load: Callable[[], Image.Image | Raster]
    deep: bool = False  # whether its samples may need levels
    orientation: int = 1
    profile: bytes | None = None
    cicp: Cicp | None = None
    left_out: str | None = None  # "frames", "slices" or "pages", if it is the first of several
    loaded_size: Size | None = None  # of a pyramid's level that stands in for it

    @property
    def excess(self) -> str | None:
        """Why it is too large to load, if it is."""
        width, height = self.loaded_size or self.size
        if width * height > MAX_PIXELS:
            return f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels"
        if self.sample_bytes > _MAX_SAMPLE_BYTES:
            return f"its samples are over the limit of {_MAX_SAMPLE_BYTES // 2**30} GiB"
        if self.peak_bytes > (limit := 1.5 * self.sample_bytes + _MAX_OVERHEAD):
            return (
                f"its encoding needs {self.peak_bytes / 1e6:,.0f} MB, over the limit of "
                f"{limit / 1e6:,.0f} MB for {width}×{height}: save it as a tiled TIFF"
            )
        return None


@contextmanager
def reserve_memory(needed: float) -> Iterator[None]:
    """Wait for a turn to load. Small pictures have their own, and never wait for a large one."""
    if needed < _SMALL_BYTES:
        with _small_turns:
            yield
        return

    def fits() -> bool:
        return len(_in_flight) < CORES and sum(_in_flight) + needed <= _MAX_BYTES_IN_FLIGHT

    with _queue, _released:  # one waits at a time, so that smaller ones cannot starve it
        _released.wait_for(lambda: fits() or not _in_flight)
        _in_flight.append(needed)
    try:
        yield
    finally:
        if _GLIBC:
            _GLIBC.malloc_trim(0)  # or each thread's arena keeps its largest picture for ever
        with _released:
            _in_flight.remove(needed)
            _released.notify()


def file_size(file: IO[bytes]) -> int:
    return file.seek(0, os.SEEK_END)


def read_at(file: IO[bytes], offset: int = 0, count: int = -1) -> bytes:
    file.seek(offset)
    return file.read(count)

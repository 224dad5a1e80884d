"""Where the time goes, for whoever listens: the service turns it into metrics."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Each hears a stage's name, its seconds and the number of images that it worked on.
listeners: list[Callable[[str, float, int], None]] = []


@contextmanager
def stage(name: str, images: int = 1) -> Iterator[None]:
    started = time.perf_counter()
    yield
    for listener in listeners:
        listener(name, time.perf_counter() - started, images)

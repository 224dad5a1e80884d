"""Work done ahead on threads, in order and in bounded memory."""

import os
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from embed.errors import SetupError

Item = TypeVar("Item")
Result = TypeVar("Result")

_ALL = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_in(variable: str, default: int) -> int:
    """A container's CPU quota may be a fraction."""
    text = os.environ.get(variable) or str(default)
    if not re.fullmatch(r"\d{0,4}\.?\d{1,4}", text.strip()):
        raise SetupError(f"{variable} must be a number, not {text!r}")
    return max(1, round(float(text)))


CORES = count_in("LOOKALIKE_CORES", _ALL)


def in_lists(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, threads: int = CORES
) -> Generator[Result, None, None]:
    """Like `map`, with up to `ahead` results in the making while the caller uses the last."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)

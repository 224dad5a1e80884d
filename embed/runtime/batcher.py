"""Sharing a model between concurrent callers, without anyone waiting for a batch to fill."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from embed.decode import Pixels
from embed.outputs import Outputs


class Job(NamedTuple):
    pixels: Pixels
    outcome: Future[Outputs]
    crowded: bool  # there was a caller for every core when it came


class Batcher:
    """The first in the queue runs the model, also for those who have queued up behind it.

    A batch gets all the cores, which answers soonest. In a crowd each gets one, which wastes least.
    """

    def __init__(self, run: Callable[[Pixels, int], Outputs], max_batch: int, cores: int) -> None:
        self._run, self._max_batch, self._cores = run, max_batch, cores
        self._queue: deque[Job] = deque()
        self._turn = threading.Condition()
        self._free, self._running = cores, 0

    def __call__(self, pixels: Pixels) -> Outputs:
        with self._turn:
            mine = Job(pixels, Future(), len(self._queue) + self._running + 1 >= self._cores)
            self._queue.append(mine)
            self._turn.notify_all()
            try:
                self._turn.wait_for(lambda: _is_taken(mine) or self._may_start(mine))
            except BaseException:  # such as Ctrl-C; a job left at the front would block the rest
                self._queue = deque(job for job in self._queue if job is not mine)
                self._turn.notify_all()
                raise
            taken = None if _is_taken(mine) else self._take()
        if taken:
            self._serve(*taken)
        return mine.outcome.result()

    def _width(self) -> int:
        return 1 if self._queue[-1].crowded else self._cores

    def _may_start(self, job: Job) -> bool:
        return self._queue[0] is job and self._width() <= self._free

    def _take(self) -> tuple[list[Job], int]:
        cores = self._width()
        fair_share = len(self._queue) * cores / self._free
        batch = [self._queue.popleft()]
        room = self._max_batch - len(batch[0].pixels)
        while len(batch) < fair_share and (room := room - len(self._queue[0].pixels)) >= 0:
            batch.append(self._queue.popleft())
        for job in batch:
            job.outcome.set_running_or_notify_cancel()
        self._free -= cores
        self._running += 1
        self._turn.notify_all()
        return batch, cores

    def _serve(self, batch: list[Job], cores: int) -> None:
        try:
            outputs, start = self._run(np.concatenate([job.pixels for job in batch]), cores), 0
            for job in batch:
                job.outcome.set_result(outputs.part(slice(start, start := start + len(job.pixels))))
        except BaseException as error:
            for job in batch:
                job.outcome.set_exception(error)
            raise
        finally:
            with self._turn:
                self._free += cores
                self._running -= 1
                self._turn.notify_all()


def _is_taken(job: Job) -> bool:
    return job.outcome.running() or job.outcome.done()

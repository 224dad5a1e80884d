"""Letting concurrent callers share a batch, without anyone waiting for one to fill."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from embed.decode import Pixels
from embed.session import Outputs


class Batcher:
    """Whoever gets the model next runs it for all who have queued up meanwhile."""

    def __init__(self, run: Callable[[Pixels], Outputs], most: int) -> None:
        self._run, self._most = run, most
        self._queue: deque[tuple[Pixels, Future[Outputs]]] = deque()
        self._turn = threading.Condition()
        self._busy = False

    def __call__(self, pixels: Pixels) -> Outputs:
        mine: Future[Outputs] = Future()
        self._queue.append((pixels, mine))
        while batch := self._next_batch(mine):
            try:
                outputs, start = self._run(np.concatenate([part for part, _ in batch])), 0
                for part, future in batch:
                    future.set_result(outputs.part(slice(start, start := start + len(part))))
            except BaseException as error:
                for _, future in batch:
                    future.set_exception(error)
                raise
            finally:
                with self._turn:
                    self._busy = False
                    self._turn.notify_all()
        return mine.result()

    def _next_batch(self, mine: Future[Outputs]) -> list[tuple[Pixels, Future[Outputs]]]:
        """Nothing, once the caller's own images are done."""
        with self._turn:
            self._turn.wait_for(lambda: mine.done() or not self._busy)
            if mine.done():
                return []
            batch = [self._queue.popleft()]
            room = self._most - len(batch[0][0])
            while self._queue and (room := room - len(self._queue[0][0])) >= 0:
                batch.append(self._queue.popleft())
            self._busy = True
            return batch

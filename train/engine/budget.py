"""A wall-clock budget for a whole command, turned into a number of steps."""

import time
from math import inf

from embed.system.console import say


class Budget:
    def __init__(self, minutes: float | None, started: float) -> None:
        self.seconds = inf if minutes is None else minutes * 60
        self._minutes, self._started = minutes, started
        self._first: tuple[int, float] | None = None

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    def charge(self, seconds: float) -> None:
        """Count the time that an interrupted command had already used."""
        self._started -= seconds

    def reserve(self, seconds: float) -> None:
        """Hold time back for what follows the training."""
        self.seconds -= seconds

    def report_overrun(self) -> None:
        if self._minutes and (took := self.spent / 60) > self._minutes:
            say(f"the time budget was exceeded: {took:.2f} minutes, for {self._minutes:g} allowed")

    def deadline_from_start(self, share: float) -> float:
        """When, on the monotonic clock, this share of the budget is gone."""
        return self._started + share * self.seconds

    def deadline_from_now(self, share: float) -> float:
        return time.monotonic() + share * self.seconds

    def last_step(self, step: int, planned: int) -> float:
        """The last step that fits, at the pace so far. Call it after each one."""
        left = self.seconds - self.spent
        if self._first is None:  # the first step pays for warming up, and predicts nothing
            self._first = step, self.spent
            return planned if left > 0 else step
        first_step, first_time = self._first
        return step + max(0, left * (step - first_step) / (self.spent - first_time))

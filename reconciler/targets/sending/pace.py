"""Keeps sends `send_interval` apart, tries one again when its fault is a passing one, and stops between two."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from reconciler.concurrency import RetryPolicy

T = TypeVar("T")

_POLL_SECONDS = 0.05


class Pace:
    def __init__(self, retries: int, interval: float, check_stop: Callable[[], None]) -> None:
        self._interval = interval
        self._check_stop = check_stop
        self._due = 0.0
        self._retries = RetryPolicy(attempts=retries + 1, shortest_pause=interval)

    def send(self, call: Callable[..., T], *arguments: Any) -> T:
        self._check_stop()
        if (early := self._due - time.monotonic()) > 0:
            self.pause(early)
        try:
            return self._retries.call(call, *arguments, sleep=self.pause)
        finally:
            self._due = time.monotonic() + self._interval

    def pause(self, seconds: float) -> None:
        """Sleeps, unless the command is stopped meanwhile."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
            self._check_stop()

"""Keeps sends `send_interval` apart, tries one again when its fault is a passing one, and stops between two."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from reconciler.concurrency import backoff, is_passing

T = TypeVar("T")

_POLL_SECONDS = 0.05


class Pace:
    def __init__(self, retries: int, interval: float, check_stop: Callable[[], None]) -> None:
        import tenacity

        self._interval = interval
        self._check_stop = check_stop
        self._due = 0.0
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(is_passing),
            wait=lambda state: max(backoff(state), interval),
            sleep=self._pause,
            stop=tenacity.stop_after_attempt(retries + 1),
            reraise=True,
        )

    def send(self, call: Callable[..., T], *arguments: Any) -> T:
        self._check_stop()
        if (early := self._due - time.monotonic()) > 0:
            self._pause(early)
        try:
            return self._retrying(call, *arguments)
        finally:
            self._due = time.monotonic() + self._interval

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
            self._check_stop()

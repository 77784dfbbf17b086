"""Keeps sends `send_interval` apart, tries one again when its fault is a passing one, and stops between two."""

import random
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from reconciler.errors import TargetError

if TYPE_CHECKING:
    import tenacity

T = TypeVar("T")

_LONGEST_BACKOFF = 30
_LONGEST_ASKED_PAUSE = 120
_POLL_SECONDS = 0.05


class PassingFault(TargetError):
    def __init__(self, message: str, remedy: str = "", retry_after: float = 0) -> None:
        super().__init__(message, remedy)
        self.retry_after = retry_after


class Pace:
    def __init__(self, retries: int, interval: float, check_stop: Callable[[], None]) -> None:
        import tenacity

        self._interval = interval
        self._check_stop = check_stop
        self._due = 0.0
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_passing),
            wait=self._backoff,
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

    def _backoff(self, state: "tenacity.RetryCallState") -> float:
        error = state.outcome.exception() if state.outcome else None
        asked = error.retry_after if isinstance(error, PassingFault) else 0
        backoff = min(2.0**state.attempt_number / 8, _LONGEST_BACKOFF) * random.uniform(1, 1.2)
        return max(asked, backoff, self._interval)


def _is_passing(error: BaseException) -> bool:
    return isinstance(error, PassingFault) and error.retry_after <= _LONGEST_ASKED_PAUSE

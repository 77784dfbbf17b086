"""Lets long work be stopped, tell of its progress, and read the clock."""

import asyncio
import threading
import time
from collections.abc import Awaitable
from datetime import UTC, datetime
from typing import TypeVar

from reconciler.engine.options import Progress
from reconciler.errors import StoppedError

T = TypeVar("T")

POLL_SECONDS = 0.05


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")[:-3] + "Z"


class Control:
    def __init__(self, stop: threading.Event, progress: Progress) -> None:
        self.progress = progress
        self._stop = stop
        self._ended = threading.Event()

    def end(self) -> None:
        """Stops the threads that are still at work when the command is over."""
        self._ended.set()

    def check_stop(self) -> None:
        """Called between blocks of work, also by threads, which cancelling a task does not reach."""
        if self._stop.is_set() or self._ended.is_set():
            raise StoppedError

    async def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.check_stop()
            await asyncio.sleep(min(left, POLL_SECONDS))

    async def unless_stopped(self, work: Awaitable[T], grace: float = 0) -> T:
        """For work that may wait on the network, and can be dropped at any point after `grace` seconds."""
        task = asyncio.ensure_future(work)
        try:
            if grace:
                await asyncio.wait([task], timeout=grace)
            while not (await asyncio.wait([task], timeout=POLL_SECONDS))[0]:
                self.check_stop()
            return task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

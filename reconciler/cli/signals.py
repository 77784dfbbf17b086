"""What Ctrl-C and SIGTERM do."""

import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_LONGEST_STOP = 8
"""Seconds. Docker kills a process ten seconds after its SIGTERM."""
_POLL_SECONDS = 0.25


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Makes Ctrl-C and SIGTERM stop the work cleanly. A second signal, or a stop that drags on, ends it at once."""
    stop, ended, signals = threading.Event(), threading.Event(), itertools.count()

    def on_signal(*_: object) -> None:
        if next(signals):
            os._exit(1)
        stop.set()

    threading.Thread(target=_end_if_stuck, args=(stop, ended), name="stop", daemon=True).start()
    try:
        with handling_signals(on_signal):
            yield stop
    finally:
        ended.set()


def _end_if_stuck(stop: threading.Event, ended: threading.Event) -> None:
    """Nothing frees a thread that is stuck in a library or on a disk. Every target is made to survive a crash."""
    while not (stop.is_set() or ended.wait(_POLL_SECONDS)):
        pass
    if not ended.wait(_LONGEST_STOP):
        with suppress(OSError):
            os.write(2, b"Error: interrupted, without waiting for work that did not stop. What is committed stays.\n")
        os._exit(1)


@contextmanager
def handling_signals(handler: Callable[..., object]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)

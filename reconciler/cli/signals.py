"""What Ctrl-C and SIGTERM do."""

import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Makes Ctrl-C and SIGTERM stop the work cleanly. A second signal ends it at once."""
    stop, signals = threading.Event(), itertools.count()

    def on_signal(*_: object) -> None:
        if next(signals):
            os._exit(1)
        stop.set()

    with handling_signals(on_signal):
        yield stop


@contextmanager
def handling_signals(handler: Callable[..., object]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)

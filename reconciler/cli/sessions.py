"""Runs the engine from a command, and stops it on Ctrl-C or SIGTERM."""

import itertools
import os
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn, TypeVar

import typer

from reconciler.cli.flags import PARALLELISM, duration, stall_seconds
from reconciler.errors import ReconcilerError

if TYPE_CHECKING:
    from reconciler.engine.options import Runtime
    from reconciler.engine.session import Session
    from reconciler.spec.project import Project
    from reconciler.views.progress import ShownProgress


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


T = TypeVar("T")


def in_session(project: "Project", work: Callable[["Session"], Awaitable[T]]) -> T:
    import asyncio

    from reconciler.engine.session import Session

    async def run() -> T:
        async with Session.open(project, None) as session:
            return await work(session)

    try:
        return asyncio.run(run())
    except ReconcilerError as error:
        raise ReconcilerError(project.redact(error.message), project.redact(error.remedy)) from None


@contextmanager
def supervised(
    stall_timeout: str, parallelism: int = PARALLELISM, lock_timeout: str | None = None, cluster: str | None = None
) -> Iterator[tuple["Runtime", "ShownProgress"]]:
    """Shows progress, and stops on a signal."""
    from reconciler.engine.options import Runtime
    from reconciler.views.progress import ShownProgress

    seconds = None if lock_timeout is None else duration("--lock-timeout", lock_timeout)
    stall = stall_seconds(stall_timeout)
    with ShownProgress() as progress, stop_on_signals() as stop:
        yield Runtime(parallelism, seconds, progress, stop, cluster, stall), progress


def exit_with(*, ok: bool, pending: bool = False) -> NoReturn:
    raise typer.Exit(1 if not ok else 2 if pending else 0)

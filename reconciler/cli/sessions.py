"""Running the engine from a command: sessions, signals and questions."""

import itertools
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from reconciler.cli.flags import duration
from reconciler.errors import ReconcilerError, UsageError

if TYPE_CHECKING:
    from reconciler.engine.session import Session
    from reconciler.engine.settings import Runtime
    from reconciler.spec.project import Project
    from reconciler.views.progress import ShownProgress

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
    parallelism: int = 16, lock_timeout: str = "0", cluster: str | None = None
) -> Iterator[tuple["Runtime", "ShownProgress"]]:
    """Shows progress, and stops on a signal."""
    from reconciler.engine.settings import Runtime
    from reconciler.views.progress import ShownProgress

    patience = duration("--lock-timeout", lock_timeout)
    with ShownProgress() as progress, stop_on_signals() as stop:
        yield Runtime(parallelism, patience, progress, stop, cluster), progress


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Makes Ctrl-C and SIGTERM stop the work cleanly. A second signal ends it at once."""
    stop, signals = threading.Event(), itertools.count()

    def on_signal(*_: object) -> None:
        if next(signals):
            os._exit(1)
        stop.set()

    with _handling_signals(on_signal):
        yield stop


@contextmanager
def _handling_signals(handler: Callable[..., object]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def require_terminal(command: str) -> None:
    if not sys.stdin or not sys.stdin.isatty():
        saved = ", or apply a plan saved with `reconciler plan --out FILE`" * (command == "apply")
        raise UsageError(
            f"{command} needs approval, and there is no terminal to ask on.", f"Pass --auto-approve{saved}."
        )


def ask(question: str) -> bool:
    """Ctrl-C and the end of input mean no."""
    sys.stdout.flush()
    sys.stderr.write(f"{question} [y/N] ")
    sys.stderr.flush()
    try:
        with _handling_signals(signal.default_int_handler):
            return sys.stdin.readline().strip().lower() in ("y", "yes")
    except KeyboardInterrupt:
        sys.stderr.write("\n")
        return False

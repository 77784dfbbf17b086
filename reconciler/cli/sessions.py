"""Running the engine from a command."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn, TypeVar

import typer

from reconciler.cli.flags import PARALLELISM, duration, stall_seconds
from reconciler.cli.signals import stop_on_signals
from reconciler.errors import ReconcilerError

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
    stall_timeout: str, parallelism: int = PARALLELISM, lock_timeout: str = "0", cluster: str | None = None
) -> Iterator[tuple["Runtime", "ShownProgress"]]:
    """Shows progress, and stops on a signal."""
    from reconciler.engine.settings import Runtime
    from reconciler.views.progress import ShownProgress

    seconds = duration("--lock-timeout", lock_timeout)
    stall = stall_seconds(stall_timeout)
    with ShownProgress() as progress, stop_on_signals() as stop:
        yield Runtime(parallelism, seconds, progress, stop, cluster, stall), progress


def exit_with(*, ok: bool, pending: bool = False) -> NoReturn:
    raise typer.Exit(1 if not ok else 2 if pending else 0)

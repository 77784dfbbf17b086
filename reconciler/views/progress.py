"""Progress on standard error: a bar on a terminal, a plain line now and then anywhere else."""

import sys
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from reconciler import phrases
from reconciler.engine.options import Progress
from reconciler.views.terminal import say

if TYPE_CHECKING:
    import rich.progress

_BAR_AFTER_SECONDS = 0.3
_LINE_EVERY_SECONDS = 10
_WAITS_APART_SECONDS = 1


@dataclass
class _Activity:
    files: int = 0
    size: int = 0
    files_done: int = 0
    size_done: int = 0

    def __str__(self) -> str:
        sizes = f", {phrases.size(self.size_done)} of {phrases.size(self.size)}" if self.size else ""
        return f"{self.files_done:,} of {phrases.count(self.files, 'file')}{sizes}"


class ShownProgress(Progress):
    """Work that is over in a moment shows nothing. Leaving the context, or `clear`, takes the bar away."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._activities: dict[str, _Activity] = {}
        self._on_terminal = sys.stderr.isatty()
        self._bar: rich.progress.Progress | None = None
        self._tasks: dict[str, rich.progress.TaskID] = {}
        self._next_showing = self._next_waiting = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        with self._lock:
            if self._bar:
                self._bar.stop()
            self._bar, self._tasks, self._activities = None, {}, {}

    def begin(self, activity: str, files: int, size: int) -> None:
        with self._lock:
            if not self._activities:
                self._next_showing = time.monotonic() + (
                    _BAR_AFTER_SECONDS if self._on_terminal else _LINE_EVERY_SECONDS
                )
            state = self._activities.setdefault(activity, _Activity())
            state.files += files
            state.size += size

    def advance(self, activity: str, files: int, size: int) -> None:
        with self._lock:
            if state := self._activities.get(activity):
                state.files_done += files
                state.size_done += size
                if (now := time.monotonic()) >= self._next_showing:
                    self._next_showing = now + (0.1 if self._on_terminal else _LINE_EVERY_SECONDS)
                    self._show(activity, state)

    def waiting(self, reason: str) -> None:
        """Many mappings begin to wait at one moment, and the first speaks for them all."""
        if (now := time.monotonic()) >= self._next_waiting:
            self._next_waiting = now + _WAITS_APART_SECONDS
            say(f"Waiting: {reason}", error=True)

    def _show(self, activity: str, state: _Activity) -> None:
        if not self._on_terminal:
            say(f"{activity}: {state}", error=True)
            return
        bar = self._bar = self._bar or _start_bar()
        if activity not in self._tasks:
            for task in self._tasks.values():
                bar.update(task, visible=False)
            self._tasks[activity] = bar.add_task(activity, counts="", rate="")
        task = self._tasks[activity]
        total, completed = (state.size, state.size_done) if state.size else (state.files, state.files_done)
        speed = next(t.speed for t in bar.tasks if t.id == task)
        rate = f"{phrases.size(int(speed))}/s" if speed and state.size else ""
        bar.update(task, total=total, completed=completed, counts=str(state), rate=rate, visible=True)


def _start_bar() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = (
        "{task.description}",
        BarColumn(24),
        "{task.fields[counts]}",
        "{task.fields[rate]}",
        TimeRemainingColumn(),
    )
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.start()
    return bar

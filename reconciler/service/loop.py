"""The reconcile loop: gives each mapping a turn on its schedule, or when its folder changes."""

import asyncio
import gc
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from reconciler import phrases
from reconciler.engine.control import timestamp
from reconciler.engine.notify import troubles_of
from reconciler.engine.options import PlanOptions, Runtime
from reconciler.engine.report import MappingReport
from reconciler.engine.status import MappingStatus
from reconciler.errors import ReconcilerError, StoppedError
from reconciler.limits import MAPPINGS_AT_ONCE
from reconciler.service.turns import SharedLedgerLock, take_turn
from reconciler.service.watching import Watcher
from reconciler.spec.project import Project
from reconciler.views.logs import LoopLog

T = TypeVar("T")

_TICK_SECONDS = 0.25
_LONGEST_BACK_OFF = 300
_INVALID_SPECS_SECONDS = 2
# Python's own. The command line collects far less often, but each turn leaves objects that refer to each other.
_GC_THRESHOLDS = 700, 10, 10


@dataclass
class Status:
    """How one mapping has fared since the loop started. Times are seconds since the epoch."""

    report: MappingReport | None = None
    """Of its last turn."""
    observation: MappingStatus | None = None
    """The latest that is known of it. It is kept only for the live page, as the next two are."""
    running_since: str | None = None
    due_at: str | None = None
    started_at: float = 0
    finished_at: float = 0
    succeeded_at: float = 0
    errors_in_a_row: int = 0
    totals: Counter[str] = field(default_factory=Counter)
    """Of `turns`, `errors`, `rows`, `rejected_rows` and each kind of action."""
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class Loop:
    def __init__(self, load: Callable[[], Project], options: PlanOptions, runtime: Runtime, log: LoopLog) -> None:
        self.project = load()
        """The last specs that were valid."""
        self.options = options
        self.runtime = runtime
        self.log = log
        self.statuses = {name: Status() for name in options.select(self.project)}
        self.spec_fault: str | None = None
        """Why the specs as they are on disk are not in use."""
        self._load = load
        self._has_readers = False
        self._lock = SharedLedgerLock(self.project.ledger_path)
        self._threads = ThreadPoolExecutor(MAPPINGS_AT_ONCE, "mapping")
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._watcher = Watcher(lambda name: self.statuses[name].wake.set())
        self._reloaded_at = 0.0

    @property
    def is_healthy(self) -> bool:
        return not self.spec_fault and not any(s.report and troubles_of(s.report) for s in self.statuses.values())

    @property
    def reports(self) -> dict[str, MappingReport | None]:
        return {name: status.report for name, status in self.statuses.items()}

    def observation_of(self, name: str) -> MappingStatus | None:
        """None if it was made under other settings, since it may then quote a column that is private by now."""
        found = self.statuses[name].observation
        return found if found and found.project.spec.mappings[name] == self.project.spec.mappings[name] else None

    async def in_thread(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """The work gets an event loop of its own, so that nothing that it does holds the others up."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, lambda: asyncio.run(work()))

    def wake(self, source: str) -> None:
        """Give the mappings of this source a turn now, or right after the one that they are having."""
        for name, status in self.statuses.items():
            if self.project.spec.mappings[name].source == source:
                status.wake.set()

    async def run(self, seconds: float | None, server: AbstractAsyncContextManager[object] | None) -> bool:
        """Returns whether it ended because its time was up. The `server` is open for as long as it runs."""
        gc.set_threshold(*_GC_THRESHOLDS)
        self._has_readers = server is not None
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._stop)
            if server:
                await stack.enter_async_context(server)
            self.log.event("info", "started", f"Running {phrases.count(len(self.statuses), 'mapping')}.")
            end, seen = time.monotonic() + (float("inf") if seconds is None else seconds), None
            self._start_tasks()
            while not self.runtime.stop.is_set() and (left := end - time.monotonic()) > 0:
                await asyncio.sleep(min(left, _TICK_SECONDS))
                for task in self._tasks.values():
                    # A mapping must not stop in silence, so a fault of the loop itself ends it.
                    if task.done():
                        task.result()
                # Invalid specs may be mended in a file that the last good ones did not read.
                is_due = self.spec_fault and time.monotonic() > self._reloaded_at + _INVALID_SPECS_SECONDS
                if seen != (seen := self.project.files.stamps()) or is_due:
                    self._reload()
            ran_its_time = not self.runtime.stop.is_set()
        self.log.event("info", "stopped", "Stopped.")
        return ran_its_time

    async def _stop(self) -> None:
        self.runtime.stop.set()
        await self._watcher.stop()
        await asyncio.gather(*self._tasks.values())
        self._threads.shutdown()

    def _reload(self) -> None:
        try:
            project = self._load()
            names = self.options.select(project)
        except ReconcilerError as error:
            if str(error) != self.spec_fault:
                self.log.event("error", "invalid_specs", f"The last good specs stay in use, since {error}")
            self.spec_fault = str(error)
            return
        finally:
            self._reloaded_at = time.monotonic()
        was_faulty, self.spec_fault = self.spec_fault, None
        # Equality overlooks the order of columns, and the text masks credentials.
        new, old = ((p.spec, repr(p.spec), p.spec_files) for p in (project, self.project))
        if new != old or was_faulty:
            self.project, self.statuses = project, {name: self.statuses.get(name) or Status() for name in names}
            self.log.event(
                "info", "reloaded", f"The specs have changed. Running {phrases.count(len(names), 'mapping')}."
            )
            self._start_tasks()

    def _start_tasks(self) -> None:
        self._watcher.follow(self.project, (name for name in self.statuses if self.project.spec.mappings[name].watch))
        for name in self.statuses:
            if name not in self._tasks or self._tasks[name].done():
                self._tasks[name] = asyncio.create_task(self._work(name))

    async def _work(self, name: str) -> None:
        """Being the mapping's only task, it never overlaps itself."""
        project, due, last = None, datetime.now(UTC), datetime.now(UTC)
        while not self.runtime.stop.is_set() and (status := self.statuses.get(name)):
            mapping, now = self.project.spec.mappings[name], datetime.now(UTC)
            if project is not self.project:
                project, status.errors_in_a_row = self.project, 0
                due = mapping.schedule.next_after(last, mapping.timezone, name) if mapping.schedule.cron else now
                if due > now:
                    self.log.event(
                        "info", "scheduled", f"Next turn at {due.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}.", mapping=name
                    )
            rested = status.finished_at + min(2 ** min(status.errors_in_a_row, 20) - 1, _LONGEST_BACK_OFF)
            status.due_at = (datetime.fromtimestamp(rested, UTC) if status.errors_in_a_row else due).isoformat()
            if now.timestamp() < rested:
                await asyncio.sleep(_TICK_SECONDS)
            elif now < due and not (status.wake.is_set() or status.errors_in_a_row):
                with suppress(TimeoutError):
                    await asyncio.wait_for(status.wake.wait(), min(_TICK_SECONDS, (due - now).total_seconds()))
            else:
                status.wake.clear()
                await self._turn(project, name, status)
                last = datetime.now(UTC)
                due = mapping.schedule.next_after(last if mapping.schedule.cron else now, mapping.timezone, name)

    async def _turn(self, project: Project, name: str, status: Status) -> None:
        before, started, status.running_since = status.report, time.time(), timestamp()
        tell = partial(setattr, status, "observation") if self._has_readers else None
        try:
            report = await self.in_thread(partial(take_turn, project, name, self.runtime, self._lock, before, tell))
        except StoppedError:
            return
        except Exception as error:
            status.observation = MappingStatus.of_failure(project, name, error)
            report = status.observation.report
        finally:
            status.running_since = None
        if report.has_changes or before is None or _faults(report) != _faults(before):
            self.log.outcome(report, time.time() - started)
        status.report, status.started_at, status.finished_at = report, started, time.time()
        status.succeeded_at = status.finished_at if report.ok else status.succeeded_at
        status.errors_in_a_row = status.errors_in_a_row + 1 if report.error else 0
        if report.actions:
            for other, theirs in self.project.spec.mappings.items():
                # Its `after` may have been waiting for this mapping.
                if other != name and other in self.statuses and theirs.after and theirs.watch:
                    self.statuses[other].wake.set()
        status.totals.update(entry.action or "" for entry in report.actions)
        status.totals.update(
            turns=1,
            errors=1 if report.error else 0,
            rows=sum(entry.rows or 0 for entry in report.actions),
            rejected_rows=sum(entry.rejected_rows or 0 for entry in report.actions),
        )


def _faults(report: MappingReport) -> object:
    """A fault that stands is logged once."""
    files = {(entry.path, entry.line) for entry in (*report.failed, *report.held, *report.lost, *report.missing)}
    return report.error, files, troubles_of(report).keys()

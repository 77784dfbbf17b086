"""Keeps what the live page shows fresh between turns. It works only while someone reads, and once for all readers."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

from reconciler.engine.session import Session
from reconciler.engine.status import MappingStatus, TargetContents, look_at, read_target_contents
from reconciler.ledger.browsing import Contents
from reconciler.service.loop import Loop, Status
from reconciler.service.watching import Watcher
from reconciler.spec.project import Project

_RENEWED_SECONDS = 60
_PATIENCE_SECONDS = 0.5
_JOBS_AT_ONCE = 2


@dataclass
class _Job:
    """Work that is repeated when its subject changes, and now and then. The longer it takes, the longer it rests."""

    is_stale: bool = False
    task: asyncio.Task[None] | None = None
    ended_at: float = 0
    took: float = 0

    def is_due(self, fresh_at: float = 0) -> bool:
        rested = time.time() - max(self.ended_at, 0 if self.is_stale else fresh_at)
        wanted = 2 * self.took if self.is_stale else max(_RENEWED_SECONDS, 20 * self.took)
        return (not self.task or self.task.done()) and rested >= wanted


class Inspector:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._project: Project | None = None
        self._watcher = Watcher(self._changed)
        self._looks: dict[str, _Job] = defaultdict(_Job)
        self._audits: dict[str, _Job] = defaultdict(_Job)
        self._seen: dict[str, tuple[float, Contents]] = {}
        self._room: dict[str, asyncio.Semaphore] = defaultdict(partial(asyncio.Semaphore, _JOBS_AT_ONCE))
        """For each source and each target, so that one that hangs holds up no other."""
        self.holdings: dict[str, TargetContents] = {}

    async def prompt(self, contents: Mapping[str, Contents]) -> None:
        """Starts whatever is due for these mappings, and gives it a moment, so that a first page is seldom blank."""
        if self._project is not (project := self._loop.project):
            self._follow(project)
        started = []
        for name in contents.keys() & self._loop.statuses.keys():
            status, look, audit = self._loop.statuses[name], self._looks[name], self._audits[name]
            mapping = project.spec.mappings[name]
            turn_ended_at, before = self._seen.get(name, (0, None))
            self._seen[name] = status.finished_at, contents[name]
            if before and before != contents[name]:
                audit.is_stale = True
                # With no turn in between, it was a command that changed them.
                look.is_stale |= turn_ended_at == status.finished_at and not status.running_since
            if audit.is_due():
                started.append(self._start(audit, f"target {mapping.target}", partial(self._audit, project, name)))
            if self._may_look(project, name, status) and look.is_due(status.finished_at):
                work = partial(self._look, project, name, status)
                started.append(self._start(look, f"source {mapping.source}", work))
        if started:
            await asyncio.wait(started, timeout=_PATIENCE_SECONDS)

    def _follow(self, project: Project) -> None:
        self._project, self.holdings = project, {}
        for name in self._loop.statuses:
            self._audits[name].is_stale = True
            self._looks[name].is_stale = not self._loop.observation_of(name)
        # The loop gives the others a turn when their folder changes.
        self._watcher.follow(project, (name for name in self._loop.statuses if not project.spec.mappings[name].watch))

    def _changed(self, name: str) -> None:
        self._looks[name].is_stale = True

    def _may_look(self, project: Project, name: str, status: Status) -> bool:
        """A server may charge for a listing. It is asked only if nothing is known, and cron's next turn may be far."""
        if status.running_since:
            return False
        if observation := self._loop.observation_of(name):
            is_local = project.spec.sources[project.spec.mappings[name].source].is_local
            return is_local or bool(observation.report.error and not status.report)
        return bool(project.spec.mappings[name].schedule.cron)

    def _start(self, job: _Job, place: str, work: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        async def timed() -> None:
            async with self._room[place]:
                job.is_stale, started_at = False, time.time()
                if not self._loop.runtime.stop.is_set():
                    await work()
                job.ended_at = time.time()
                job.took = job.ended_at - started_at

        job.task = asyncio.create_task(timed())
        return job.task

    async def _look(self, project: Project, name: str, status: Status) -> None:
        async def work() -> MappingStatus:
            async with Session.open(project, self._loop.runtime) as session:
                return await look_at(session, name)

        before = status.observation
        try:
            observation = await self._loop.in_thread(work)
        except Exception as error:
            observation = MappingStatus.of_failure(project, name, error)
        # A turn that came in between knows better.
        if status.observation is before:
            status.observation = observation

    async def _audit(self, project: Project, name: str) -> None:
        async def work() -> TargetContents | None:
            async with Session.open(project, self._loop.runtime) as session:
                return await read_target_contents(session, name)

        try:
            holdings = await self._loop.in_thread(work)
        except Exception as error:
            holdings = TargetContents(error=project.redact(str(error)))
        if holdings and project is self._project:
            self.holdings[name] = holdings
        else:
            self._audits[name].is_stale = True

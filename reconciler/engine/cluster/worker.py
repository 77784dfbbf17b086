"""The tasks. Each reads the project on its own machine, so that no spec and no secret travels with it."""

import asyncio
import copy
import os
import shutil
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import distributed

from reconciler.engine.examining import Answer, Examiner, Question
from reconciler.engine.feed import Feed
from reconciler.engine.loading import Loader, Order
from reconciler.engine.parcels import Failed, Job, Loaded, Outcome, Tally
from reconciler.engine.saved_plans import shareable_variables
from reconciler.engine.session import Session
from reconciler.engine.settings import Runtime
from reconciler.engine.writer import Writer
from reconciler.errors import ClusterError, FileError, ReconcilerError, SourceError
from reconciler.model import Commit, Content, Receipt, Work
from reconciler.spec.item_lists import ItemList
from reconciler.spec.loader import load_project
from reconciler.spec.project import Project
from reconciler.targets import SharedTarget, Transaction
from reconciler.targets.sharing import NeedsSolitude, Overtaken, Share, versions_of
from reconciler.version import __version__

T = TypeVar("T")

_PROJECT_VARIABLE = "RECONCILER_PROJECT"


class Briefing(NamedTuple):
    """What a worker needs in order to see the project as the coordinator does."""

    run: str
    version: str
    folder: str
    specs: str
    variables: dict[str, str]
    now: str
    lists: dict[int, list[str]]
    """Those that were read from somewhere, by their place in the specs."""
    settings: dict[str, str]
    """The settings hash of each mapping that was planned."""
    parallelism: int
    lock_timeout: float


class Mission(NamedTuple):
    mapping: str
    order: Order
    team: str
    is_alone: bool = False


class Examined(NamedTuple):
    answers: dict[str, Answer]
    size: int
    worker: str
    kept: list[str]
    """The hashes of the downloads that it keeps for the load."""


class Done(NamedTuple):
    outcomes: list[Outcome]
    notes: list[str]
    waiting: list[Job]
    """For the table to change shape."""


def _item_lists(project: Project) -> list[ItemList]:
    own = (mapping.items for _, mapping in sorted(project.spec.mappings.items()))
    return [*(items for _, items in sorted(project.spec.lists.items())), *(i for i in own if isinstance(i, ItemList))]


def briefing_for(session: Session, run: str) -> Briefing:
    project, read = session.project, session.item_lists
    specs = Path(os.path.commonpath(project.spec_files))
    return Briefing(
        run,
        __version__,
        str(project.folder),
        str(specs.relative_to(project.folder) if specs.is_relative_to(project.folder) else specs),
        shareable_variables(project),
        session.now,
        {n: read[items] for n, items in enumerate(_item_lists(project)) if items in read and items.values is None},
        {name: feed.settings_hash for name, feed in session.feeds.items() if feed.is_prepared},
        session.runtime.parallelism,
        session.runtime.lock_timeout,
    )


def _scratch(worker: distributed.Worker, run: str) -> Path:
    return Path(worker.local_directory, f"reconciler-{run}")


def forget(run: str, dask_worker: distributed.Worker) -> None:
    shutil.rmtree(_scratch(dask_worker, run), ignore_errors=True)


def _project(briefing: Briefing) -> Project:
    worker = distributed.get_worker()
    if briefing.version != __version__:
        raise ClusterError(f"the worker {worker.address} has reconciler {__version__}, not {briefing.version}.")
    folder, state = os.environ.get(_PROJECT_VARIABLE, briefing.folder), _scratch(worker, briefing.run) / "ledger.db"
    try:
        return load_project(folder, specs=briefing.specs, state=state, variables=briefing.variables)
    except ReconcilerError as error:
        raise ClusterError(
            f"the worker {worker.address} cannot read the project: {error.message}",
            f"{error.remedy}\nA worker needs the project's environment variables, and its folder at the same path "
            f"or named in {_PROJECT_VARIABLE}.",
        ) from None


@asynccontextmanager
async def _feed(project: Project, briefing: Briefing, mapping: str) -> AsyncIterator[tuple[Session, Feed]]:
    async with Session.open(project, Runtime(briefing.parallelism, briefing.lock_timeout)) as session:
        if any(
            name not in session.feeds or session.feeds[name].settings_hash != h for name, h in briefing.settings.items()
        ):
            raise ClusterError(
                f"the worker {distributed.get_worker().address} has other settings than the coordinator.",
                "Give it the same specs and environment. A variable that is part of a credential is not sent to it.",
            )
        lists = _item_lists(project)
        known = [(lists[number], items) for number, items in briefing.lists.items()]
        await session.prepare([session.feeds[name] for name in briefing.settings], briefing.now, known)
        for feed in session.feeds.values():
            feed.error = feed.error if feed.is_prepared else SourceError("it was not planned.")
        yield session, session.feeds[mapping]


def _redacted(error: ReconcilerError, project: Project) -> ReconcilerError:
    """The coordinator may not know this machine's secrets. A copy also lacks the library's error that caused it."""
    safe = copy.copy(error)
    safe.message, safe.remedy, safe.args = (
        project.redact(error.message),
        project.redact(error.remedy),
        (project.redact(str(error)),),
    )
    if isinstance(safe, FileError):
        safe.value = safe.value and project.redact(safe.value)
    return safe


def _run(briefing: Briefing, work: Callable[[Project], Coroutine[Any, Any, T]]) -> T | ReconcilerError:
    """Errors are returned, as Dask would log a raised one with the task's arguments."""
    try:
        project = _project(briefing)
    except ClusterError as error:
        return copy.copy(error)
    try:
        return asyncio.run(work(project))
    except ReconcilerError as error:
        return _redacted(error, project)


def examine(briefing: Briefing, mapping: str, questions: list[Question]) -> Examined | ReconcilerError:
    async def work(project: Project) -> Examined:
        found: dict[str, Answer] = {}
        async with _feed(project, briefing, mapping) as (session, feed):
            await Examiner(session, feed).run(questions, found.update)
            contents = [answer for answer in found.values() if isinstance(answer, Content)]
            kept = [] if feed.source_options.is_local else [content.sha256 for content in contents]
            session.downloads.keep(kept)
        answers = {p: _redacted(a, project) if isinstance(a, ReconcilerError) else a for p, a in found.items()}
        return Examined(answers, sum(content.size for content in contents), distributed.get_worker().address, kept)

    return _run(briefing, work)


def load(briefing: Briefing, mission: Mission, jobs: list[Job]) -> Done | ReconcilerError:
    async def work(project: Project) -> Done:
        outcomes: dict[int, Outcome] = {}
        notes: list[str] = []

        async def conclude(new: Sequence[Outcome], new_notes: Sequence[str]) -> None:
            for outcome in new:
                if isinstance(outcome, Failed):
                    outcome = outcome._replace(error=_redacted(outcome.error, project))
                outcomes[outcome.job.file_id] = outcome
            notes.extend(new_notes)

        async with _feed(project, briefing, mission.mapping) as (session, feed):
            target = feed.target_options.open(project.folder, project.sent_folder)
            assert isinstance(target, SharedTarget)
            async with aclosing(_ShareWriter(target, mission, jobs, briefing.lock_timeout)) as writer:
                with suppress(NeedsSolitude):
                    while left := [job for job in jobs if job.file_id not in outcomes]:
                        await conclude(already_loaded(left, await writer.look()), ())
                        with suppress(Overtaken):
                            unloaded = [job for job in left if job.file_id not in outcomes]
                            await Loader(session, feed, writer, mission.order).load(unloaded, conclude)
        return Done(list(outcomes.values()), notes, [job for job in jobs if job.file_id not in outcomes])

    return _run(briefing, work)


def already_loaded(jobs: Iterable[Job], receipts: Iterable[Receipt]) -> list[Loaded]:
    """Those that another run of their task has committed, as their receipts show."""
    by_id, found = {receipt.file_id: receipt for receipt in receipts}, []
    for job in jobs:
        old, new = job.action.receipt, by_id.get(job.file_id)
        if new and not (old and old.loaded_at == new.loaded_at):
            kept = old if job.action.work is Work.LOAD_TAIL else None
            rows, bad_rows = (kept.row_count, kept.rejected_count) if kept else (0, 0)
            found.append(Loaded(job, Tally(new.row_count - rows, new.rejected_count - bad_rows), whole=kept is None))
    return found


class _ShareWriter(Writer):
    target: SharedTarget

    def __init__(self, target: SharedTarget, mission: Mission, jobs: Sequence[Job], patience: float) -> None:
        super().__init__(target)
        worker = distributed.get_worker()
        turn = partial(distributed.Lock, mission.team, scheduler_rpc=worker.scheduler, loop=worker.loop)
        self._share = Share(mission.team, tuple(job.file_id for job in jobs), {}, mission.is_alone, turn)
        self._patience = patience

    async def look(self) -> list[Receipt]:
        """The task's receipts. Its transactions commit only for as long as nobody else changes them."""
        receipts = await self.call(self.target.receipts, self._share.file_ids)
        self._share = replace(self._share, versions=versions_of(receipts))
        return receipts

    def _begin(self) -> Transaction:
        return self.target.begin_share(self._share, self._patience)

    def _committed(self, commit: Commit) -> None:
        own = (commit.recorded[file_id] for file_id in self._share.file_ids if file_id in commit.recorded)
        self._share = replace(self._share, versions={**self._share.versions, **versions_of(own)})

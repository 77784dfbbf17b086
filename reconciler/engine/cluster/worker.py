"""The tasks. They run the same `Hasher` and `Loader` as one machine does."""

import asyncio
import copy
from collections.abc import Callable, Coroutine, Sequence
from contextlib import aclosing, suppress
from typing import Any, NamedTuple, TypeVar

import distributed

from reconciler.engine.cluster.briefing import Briefing, open_feed, read_project
from reconciler.engine.cluster.share_writer import ShareWriter, already_loaded
from reconciler.engine.loading import Loader, Order
from reconciler.engine.reading.hashing import Answer, Hasher, Question
from reconciler.engine.reading.parcels import Failed, Job, Outcome
from reconciler.errors import ClusterError, FileError, ReconcilerError
from reconciler.model import Content
from reconciler.spec.project import Project
from reconciler.targets import SharedTarget
from reconciler.targets.sharing import NeedsSolitude, Overtaken

T = TypeVar("T")


class Mission(NamedTuple):
    mapping: str
    order: Order
    team: str
    is_alone: bool = False


class Hashed(NamedTuple):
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
        project = read_project(briefing)
    except ClusterError as error:
        return copy.copy(error)
    try:
        return asyncio.run(work(project))
    except ReconcilerError as error:
        return _redacted(error, project)


def hash_files(briefing: Briefing, mapping: str, questions: list[Question]) -> Hashed | ReconcilerError:
    async def work(project: Project) -> Hashed:
        found: dict[str, Answer] = {}
        async with open_feed(project, briefing, mapping) as (session, feed):
            await Hasher(session, feed).run(questions, found.update)
            contents = [answer for answer in found.values() if isinstance(answer, Content)]
            kept = [] if feed.source_options.is_local else [content.sha256 for content in contents]
            session.downloads.keep(kept)
        answers = {p: _redacted(a, project) if isinstance(a, ReconcilerError) else a for p, a in found.items()}
        return Hashed(answers, sum(content.size for content in contents), distributed.get_worker().address, kept)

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

        async with open_feed(project, briefing, mission.mapping) as (session, feed):
            target = feed.target_options.open(project.folder, project.sent_folder)
            assert isinstance(target, SharedTarget)
            async with aclosing(
                ShareWriter(target, mission.team, jobs, briefing.lock_timeout, is_alone=mission.is_alone)
            ) as writer:
                with suppress(NeedsSolitude):
                    while left := [job for job in jobs if job.file_id not in outcomes]:
                        await conclude(already_loaded(left, await writer.look()), ())
                        with suppress(Overtaken):
                            unloaded = [job for job in left if job.file_id not in outcomes]
                            await Loader(session, feed, writer, mission.order).load(unloaded, conclude)
        return Done(list(outcomes.values()), notes, [job for job in jobs if job.file_id not in outcomes])

    return _run(briefing, work)

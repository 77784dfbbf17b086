"""The tasks. They run the same `Hasher` and `Loader` as one machine does."""

import asyncio
import copy
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple, TypeVar

import distributed

from reconciler.engine.cluster.briefing import Briefing, open_feed, read_project
from reconciler.engine.cluster.share_writer import ShareWriter, turn
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.loading import Loader, Order
from reconciler.engine.reading.hashing import Answer, Hasher, Question
from reconciler.engine.reading.parcels import Failed, Job, Outcome
from reconciler.engine.session import Session
from reconciler.errors import ClusterError, FileError, ReconcilerError
from reconciler.model import Content
from reconciler.spec.project import Project
from reconciler.targets.sharing import NeedsSolitude, Overtaken, Share

T = TypeVar("T")

_POLL_SECONDS = 0.05


class Mission(NamedTuple):
    mapping: str
    order: Order
    team: str
    is_alone: bool = False


class Group(NamedTuple):
    number: int
    """It stays the same for any part of the group that is tried again."""
    jobs: list[Job]


class Hashed(NamedTuple):
    answers: dict[str, Answer]
    size: int
    worker: str
    kept: list[str]
    """The hashes of the downloads that it keeps for the load."""


class Done(NamedTuple):
    outcomes: list[Outcome]
    notes: list[str]
    waiting: Group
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


def _run(briefing: Briefing, mapping: str, work: Callable[[Session, Feed], Awaitable[T]]) -> T | ReconcilerError:
    """Errors are returned, as Dask would log a raised one with the task's arguments."""
    try:
        project = read_project(briefing)
    except ClusterError as error:
        return copy.copy(error)

    async def run() -> T:
        async with open_feed(project, briefing, mapping) as (session, feed):
            watch = asyncio.create_task(_stop_once_given_up(session.runtime.stop))
            try:
                return await work(session, feed)
            finally:
                watch.cancel()

    try:
        return asyncio.run(run())
    except ReconcilerError as error:
        return _redacted(error, project)
    except OSError as error:
        return ClusterError(project.redact(f"the worker {distributed.get_worker().address} failed: {error}."))


async def _stop_once_given_up(stop: threading.Event) -> None:
    """Dask lets a task run on after its coordinator has gone, and its commits and locks would foil the next apply."""
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    while task.state != "cancelled":
        await asyncio.sleep(_POLL_SECONDS)
    stop.set()


def hash_files(briefing: Briefing, mapping: str, questions: list[Question]) -> Hashed | ReconcilerError:
    async def work(session: Session, feed: Feed) -> Hashed:
        found: dict[str, Answer] = {}
        await Hasher(session, feed).run(questions, found.update)
        contents = [answer for answer in found.values() if isinstance(answer, Content)]
        kept = [] if feed.source_options.is_local else [content.sha256 for content in contents]
        session.downloads.keep(kept)
        answers = {p: _redacted(a, feed.project) if isinstance(a, ReconcilerError) else a for p, a in found.items()}
        return Hashed(answers, sum(content.size for content in contents), distributed.get_worker().address, kept)

    return _run(briefing, mapping, work)


def load(briefing: Briefing, mission: Mission, group: int, jobs: list[Job]) -> Done | ReconcilerError:
    async def work(session: Session, feed: Feed) -> Done:
        outcomes: dict[int, Outcome] = {}
        notes: list[str] = []

        async def conclude(new: Sequence[Outcome], new_notes: Sequence[str]) -> None:
            for outcome in new:
                if isinstance(outcome, Failed):
                    outcome = outcome._replace(error=_redacted(outcome.error, feed.project))
                outcomes[outcome.job.file_id] = outcome
            notes.extend(new_notes)

        def left() -> list[Job]:
            return [job for job in jobs if job.file_id not in outcomes]

        share = Share(mission.team, group, tuple(job.file_id for job in jobs), {}, mission.is_alone, turn(mission.team))
        async with aclosing(ShareWriter(feed, share, briefing.lock_timeout)) as writer:
            with suppress(NeedsSolitude):
                while left():
                    with suppress(Overtaken):
                        await conclude(await writer.catch_up(left()), ())
                        await Loader(session, feed, writer, mission.order).load(left(), conclude)
        return Done(list(outcomes.values()), notes, Group(group, left()))

    return _run(briefing, mission.mapping, work)

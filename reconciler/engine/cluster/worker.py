"""The tasks. They run the same code as one machine does."""

import asyncio
import copy
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple, TypeVar

import distributed

from reconciler.engine import joint
from reconciler.engine.cluster.briefing import Briefing, open_feed, read_project
from reconciler.engine.cluster.lending import Loan
from reconciler.engine.cluster.redacting import redacted, redacted_by_path, redacted_outcomes
from reconciler.engine.cluster.share_writer import ShareWriter, turn
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.joint import Joint, JointEnd
from reconciler.engine.loading import Loader, Order
from reconciler.engine.read import rehearsing
from reconciler.engine.read.hashing import Answer, Hasher, Question
from reconciler.engine.read.parcels import Job, Outcome
from reconciler.engine.read.rehearsing import Rehearsal
from reconciler.engine.session import Session
from reconciler.errors import ClusterError, ReconcilerError
from reconciler.model import Content
from reconciler.sources import Listing
from reconciler.sources.selection import Selection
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


class Listed(NamedTuple):
    listing: Listing
    contents: dict[str, Content]
    """Of the files that had to be downloaded to be listed."""
    loans: dict[str, Loan]
    """By hash, where it keeps those."""


class Hashed(NamedTuple):
    answers: dict[str, Answer]
    worker: str
    """It keeps the downloads for the load."""


class Done(NamedTuple):
    outcomes: list[Outcome]
    notes: list[str]
    waiting: Group
    """For the table to change shape."""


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
        return redacted(error, project)
    except OSError as error:
        return ClusterError(project.redact(f"the worker {distributed.get_worker().address} failed: {error}."))


async def _stop_once_given_up(stop: threading.Event) -> None:
    """Dask lets a task run on after its coordinator has gone, and its commits and locks would foil the next apply."""
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    while task.state != "cancelled":
        await asyncio.sleep(_POLL_SECONDS)
    stop.set()


def list_files(briefing: Briefing, mapping: str, paths: list[tuple[str, str]]) -> Listed | ReconcilerError:
    """Each path comes with its known token, or with empty text."""

    async def work(session: Session, feed: Feed) -> Listed:
        known = {path: token for path, token in paths if token}
        listing = await feed.listing(known, Selection([path for path, _ in paths], exact=True))
        listing.failed = redacted_by_path(listing.failed, feed.project)
        changed = [
            Question(p, stamp, (), None, False) for p, stamp in listing.files.items() if stamp.token != known.get(p)
        ]
        answers = await _hash_and_keep(session, feed, changed)
        contents = {path: answer for path, answer in answers.items() if isinstance(answer, Content)}
        address, kept = distributed.get_worker().address, session.downloads.kept
        return Listed(listing, contents, {c.sha256: Loan(address, str(kept(c.sha256))) for c in contents.values()})

    return _run(briefing, mapping, work)


async def _hash_and_keep(session: Session, feed: Feed, questions: list[Question]) -> dict[str, Answer]:
    found: dict[str, Answer] = {}
    await Hasher(session, feed).run(questions, found.update)
    session.downloads.keep(answer.sha256 for answer in found.values() if isinstance(answer, Content))
    return redacted_by_path(found, feed.project)


def hash_files(briefing: Briefing, mapping: str, questions: list[Question]) -> Hashed | ReconcilerError:
    async def work(session: Session, feed: Feed) -> Hashed:
        return Hashed(await _hash_and_keep(session, feed, questions), distributed.get_worker().address)

    return _run(briefing, mapping, work)


def rehearse_files(
    briefing: Briefing, mapping: str, allow_destroy: bool, jobs: list[Job]
) -> Rehearsal | ReconcilerError:
    async def work(session: Session, feed: Feed) -> Rehearsal:
        rehearsal = await rehearsing.rehearse_files(session, feed, jobs, allow_destroy=allow_destroy)
        return rehearsal._replace(outcomes=redacted_outcomes(rehearsal.outcomes, feed.project))

    return _run(briefing, mapping, work)


def load(briefing: Briefing, mission: Mission, group: int, jobs: list[Job]) -> Done | ReconcilerError:
    async def work(session: Session, feed: Feed) -> Done:
        outcomes: dict[int, Outcome] = {}
        notes: list[str] = []

        async def conclude(new: Sequence[Outcome], new_notes: Sequence[str]) -> None:
            outcomes.update((outcome.job.file_id, outcome) for outcome in new)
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
        return Done(redacted_outcomes(outcomes.values(), feed.project), notes, Group(group, left()))

    return _run(briefing, mission.mapping, work)


def commit_jointly(briefing: Briefing, mapping: str, team: str, joints: list[Joint]) -> JointEnd | ReconcilerError:
    """If another run of the task has committed, this one has no outcomes."""
    [only] = joints

    async def work(session: Session, feed: Feed) -> JointEnd:
        share = Share(team, 0, (), {}, True, turn(team), is_only=True)
        async with aclosing(ShareWriter(feed, share, briefing.lock_timeout)) as writer:
            with suppress(Overtaken):
                end = await joint.commit_jointly(session, writer, only)
                safe = {name: redacted_outcomes(own, feed.project) for name, own in end.outcomes.items()}
                return end._replace(outcomes=safe)
        return JointEnd(True, {})

    return _run(briefing, mapping, work)

"""Shares files out among a cluster's workers, and takes in what became of them."""

import asyncio
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, nullcontext, suppress
from functools import partial
from typing import TypeVar

from reconciler.engine.cluster import worker
from reconciler.engine.cluster.briefing import Briefing, briefing_for
from reconciler.engine.cluster.connection import Connection, Lost, Task
from reconciler.engine.cluster.lending import Loan, borrow
from reconciler.engine.cluster.scratch import clear_scratch
from reconciler.engine.cluster.share_writer import already_loaded
from reconciler.engine.cluster.worker import Group
from reconciler.engine.executor import Executor
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.joint import Joint, JointEnd
from reconciler.engine.loading import Conclude, Order
from reconciler.engine.options import CHECKING, HASHING, LOADING
from reconciler.engine.read.grouping import TRANSACTION, Room, in_groups
from reconciler.engine.read.hashing import REMOVED, Answer, OnAnswers, Question
from reconciler.engine.read.parcels import Failed, Job, Outcome
from reconciler.engine.read.rehearsing import Rehearsal
from reconciler.engine.session import Session
from reconciler.errors import ClusterError, ReconcilerError, SourceError
from reconciler.model import Content, Stamp
from reconciler.sources import Listing

File = TypeVar("File", Job, Question)

_MOST_FILES_A_TASK = 2000
_TASKS_PER_THREAD = 2
_DEADLY = SourceError("workers kept dying while they read it.", "See their logs. They may need more memory.")
_UNSEEN = SourceError("a worker cannot find it.", "A local source has to be on storage that every worker shares.")


def _content_of(file: Job | Question) -> Content | None:
    return file.content if isinstance(file, Job) else file.known


def _size_of(file: Job | Question) -> int:
    return file.content.size if isinstance(file, Job) else file.stamp.size or 0


class Coordinator(Executor):
    def __init__(self, session: Session, connection: Connection) -> None:
        super().__init__(session)
        self._connection = connection
        self._run = os.urandom(8).hex()
        self._holders: dict[str, str] = {}
        """By hash, the worker that has the download."""
        self._listed: dict[tuple[str, str], tuple[Stamp, Content]] = {}
        """By source and path, what workers downloaded in order to list it."""
        self._loans: dict[str, Loan] = {}
        """By hash, where those downloads are."""
        session.downloads.borrow = partial(borrow, self._loans, connection.run_on, session.downloads.scratch)

    @property
    def _briefing(self) -> Briefing:
        return briefing_for(self._session, self._run)

    def _with_loans(self, briefing: Briefing, contents: Iterable[Content | None]) -> Briefing:
        hashes = (content.sha256 for content in contents if content) if self._loans else ()
        return briefing._replace(loans={sha256: self._loans[sha256] for sha256 in hashes if sha256 in self._loans})

    def _task(
        self, briefing: Briefing, arguments: tuple[object, ...], files: Sequence[Job] | Sequence[Question]
    ) -> Task:
        contents = [_content_of(file) for file in files]
        return Task((self._with_loans(briefing, contents), *arguments), files, self._holder(contents[0]))

    async def close(self) -> None:
        with suppress(ClusterError):
            await asyncio.to_thread(self._connection.on_every_worker, clear_scratch, self._run)

    def _room(self, files: int) -> Room:
        tasks = _TASKS_PER_THREAD * max(1, self._connection.threads())
        return Room(TRANSACTION.size, min(_MOST_FILES_A_TASK, -(-files // tasks)))

    def _share_out(self, files: Sequence[File]) -> Iterator[list[File]]:
        """Groups whose downloads are on one worker. They come in turns, so that every worker has some of the first."""
        by_holder: dict[str | None, list[File]] = defaultdict(list)
        for file in files:
            by_holder[self._holder(_content_of(file))].append(file)
        room = self._room(len(files))
        turns = itertools.zip_longest(*(in_groups(held, _size_of, room) for held in by_holder.values()))
        return (group for turn in turns for group in turn if group)

    def _holder(self, content: Content | None) -> str | None:
        return self._holders.get(content.sha256) if content else None

    async def _list_by_downloading(self, feed: Feed, known: Mapping[str, str]) -> Listing:
        source, selected, briefing = feed.mapping.source, feed.choice.selection.paths, self._briefing
        listing = Listing({path: found[0] for path in selected if (found := self._listed.get((source, path)))})
        paths = [(path, known.get(path, "")) for path in selected if path not in listing.files]
        room = self._room(len(paths)) if feed.source_options.takes_many_clients else Room(0, len(paths))
        tasks = (Task((briefing, feed.name), group) for group in in_groups(paths, lambda _: 0, room))
        async with aclosing(self._connection.run(worker.list_files, tasks)) as results:
            async for result in results:
                if isinstance(result, Lost):
                    listing.failed[result.file[0]] = _DEADLY
                    continue
                listing.files |= result.listing.files
                listing.failed |= result.listing.failed
                self._listed |= {(source, path): (listing.files[path], c) for path, c in result.contents.items()}
                self._loans |= result.loans
                self._holders |= {sha256: loan.worker for sha256, loan in result.loans.items()}
        return listing

    async def hash_files(self, feed: Feed, questions: Iterable[Question], on_answers: OnAnswers) -> None:
        source, listed, briefing = feed.mapping.source, self._listed, self._briefing
        asked = [q._replace(known=found[1]) if (found := listed.get((source, q.path))) else q for q in questions]
        tasks = (self._task(briefing, (feed.name,), group) for group in self._share_out(asked))
        async with aclosing(self._connection.run(worker.hash_files, tasks)) as results:
            async for result in results:
                if isinstance(result, Lost):
                    on_answers({result.file.path: _DEADLY})
                    continue
                contents = [answer for answer in result.answers.values() if isinstance(answer, Content)]
                if not feed.source_options.is_local:
                    self._holders |= dict.fromkeys((content.sha256 for content in contents), result.worker)
                self._session.runtime.progress.advance(HASHING, 0, sum(content.size for content in contents))
                on_answers(result.answers | await self._unseen(feed, result.answers))

    async def _unseen(self, feed: Feed, answers: dict[str, Answer]) -> dict[str, Answer]:
        """A local file that is gone for a worker and there for the coordinator has not been removed."""
        missed = [path for path, answer in answers.items() if answer == REMOVED and feed.source_options.is_local]
        return dict.fromkeys(await feed.source.stamps(missed) if missed else (), _UNSEEN)

    async def rehearse_files(self, feed: Feed, jobs: Sequence[Job], *, allow_destroy: bool) -> Rehearsal:
        rehearsals, briefing = [], self._briefing
        tasks = (self._task(briefing, (feed.name, allow_destroy), group) for group in self._share_out(jobs))
        async with aclosing(self._connection.run(worker.rehearse_files, tasks)) as results:
            async for result in results:
                rehearsals.append(Rehearsal([Failed(result.file, _DEADLY)], {}) if isinstance(result, Lost) else result)
                self._advance(CHECKING, rehearsals[-1].outcomes)
        rehearsals.sort(key=lambda rehearsal: rehearsal.outcomes[0].job.file_id)
        undeclared = dict.fromkeys(name for rehearsal in rehearsals for name in rehearsal.undeclared)
        return Rehearsal([outcome for rehearsal in rehearsals for outcome in rehearsal.outcomes], undeclared)

    def _advance(self, activity: str, outcomes: Sequence[Outcome]) -> None:
        self._session.runtime.progress.advance(activity, len(outcomes), sum(_size_of(o.job) for o in outcomes))

    def _as_own(self, outcomes: Iterable[Outcome], left: dict[int, Job]) -> list[Outcome]:
        """What comes back are copies, and the tracker knows actions by their identity."""
        own = [outcome._replace(job=left.pop(outcome.job.file_id)) for outcome in outcomes]
        self._advance(LOADING, own)
        return own

    async def _close_team(self, feed: Feed, team: str) -> bool:
        # A folder's commit must not be finished from here while a worker is finishing it.
        async with self._connection.turn(team) if feed.capabilities.needs_cluster_lock else nullcontext():
            return await self._session.store(feed.mapping.target).close_team(team)

    async def commit_jointly(self, feed: Feed, joint: Joint) -> JointEnd:
        """One transaction is one task. If it changes only receipts and names, it is not worth one."""
        if not (joint.jobs or joint.reshapes):
            return await super().commit_jointly(feed, joint)
        store = self._session.store(feed.mapping.target)
        team = await store.open_team()
        end, fault = JointEnd(False, {}), None
        try:
            briefing = self._with_loans(self._briefing, (job.content for own in joint.jobs.values() for job in own))
            task = Task((briefing, feed.name, team), [joint])
            [result] = [result async for result in self._connection.run(worker.commit_jointly, [task])]
            if isinstance(result, Lost):
                raise ClusterError(f'workers kept dying while they changed "{feed.table}".', _DEADLY.remedy)
            end = result
        except ReconcilerError as error:
            fault = error
        finally:
            is_committed = await self._close_team(feed, team)
        # A fault that came after the commit takes nothing from it.
        if fault and not is_committed:
            raise fault
        outcomes = {}
        for mapping, jobs in joint.jobs.items():
            left = {job.file_id: job for job in jobs}
            found = end.outcomes.get(mapping) or already_loaded(jobs, store.receipts(file_id=left))
            outcomes[mapping] = self._as_own(found, left)
        return JointEnd(is_committed, outcomes, end.notes)

    async def load(self, feed: Feed, order: Order, jobs: Sequence[Job], conclude: Conclude) -> None:
        store, left = self._session.store(feed.mapping.target), {job.file_id: job for job in jobs}

        async def take_in(outcomes: Sequence[Outcome], notes: Sequence[str]) -> None:
            await conclude(self._as_own(outcomes, left), notes)

        team = await store.open_team()
        try:
            await self._load_in_waves(worker.Mission(feed.name, order, team), jobs, take_in)
        finally:
            await self._close_team(feed, team)
            # Tasks that were given up may have got some way.
            await take_in(already_loaded(list(left.values()), store.receipts(file_id=left)), ())
        await take_in([Failed(job, _DEADLY) for job in left.values()], ())

    async def _load_in_waves(self, mission: worker.Mission, jobs: Sequence[Job], take_in: Conclude) -> None:
        """Of the tasks that have to change the table's shape, one goes alone, and then the rest try again."""
        groups = itertools.starmap(Group, enumerate(self._share_out(jobs)))
        waiting = await self._wave(mission, list(groups), take_in)
        while waiting:
            await self._wave(mission._replace(is_alone=True), waiting[:1], take_in)
            waiting = await self._wave(mission, waiting[1:], take_in)

    async def _wave(self, mission: worker.Mission, groups: list[Group], take_in: Conclude) -> list[Group]:
        """Returns the groups that have to wait for a change of shape."""
        waiting: list[Group] = []
        remaining, briefing = iter(groups), self._briefing

        def tasks() -> Iterator[Task]:
            # Once one has to wait, the others most likely have to as well.
            while not waiting and (group := next(remaining, None)):
                yield self._task(briefing, (mission, group.number), group.jobs)

        async with aclosing(self._connection.run(worker.load, tasks())) as results:
            async for result in results:
                if not isinstance(result, Lost):
                    await take_in(result.outcomes, result.notes)
                    waiting += [result.waiting] if result.waiting.jobs else []
        return [*waiting, *remaining]

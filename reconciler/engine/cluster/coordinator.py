"""Shares files out among a cluster's workers, and takes in what became of them."""

import asyncio
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import aclosing, nullcontext, suppress

from reconciler.engine.cluster import worker
from reconciler.engine.cluster.briefing import Briefing, briefing_for, forget
from reconciler.engine.cluster.connection import Connection, Lost, Task
from reconciler.engine.cluster.share_writer import already_loaded
from reconciler.engine.cluster.worker import Group
from reconciler.engine.executor import Executor
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.loading import Conclude, Order
from reconciler.engine.reading.grouping import TRANSACTION, Room, in_groups
from reconciler.engine.reading.hashing import REMOVED, Answer, OnAnswers, Question
from reconciler.engine.reading.parcels import Failed, Job, Outcome
from reconciler.engine.reading.pipeline import size_of
from reconciler.engine.session import Session
from reconciler.engine.settings import HASHING, LOADING
from reconciler.errors import ClusterError, SourceError

_MOST_FILES_A_TASK = 2000
_TASKS_PER_THREAD = 2
_DEADLY = SourceError("workers kept dying while they read it.", "See their logs. They may need more memory.")
_UNSEEN = SourceError("a worker cannot find it.", "A local source has to be on storage that every worker shares.")


class Coordinator(Executor):
    def __init__(self, session: Session, connection: Connection) -> None:
        super().__init__(session)
        self._connection = connection
        self._run = os.urandom(8).hex()
        self._holders: dict[str, str] = {}
        """By hash, the worker that has the download."""

    @property
    def _briefing(self) -> Briefing:
        return briefing_for(self._session, self._run)

    async def close(self) -> None:
        with suppress(ClusterError):
            await asyncio.to_thread(self._connection.on_every_worker, forget, self._run)

    def _room(self, files: int) -> Room:
        tasks = _TASKS_PER_THREAD * max(1, self._connection.threads())
        return Room(TRANSACTION.size, min(_MOST_FILES_A_TASK, -(-files // tasks)))

    async def hash_files(self, feed: Feed, questions: Iterable[Question], on_answers: OnAnswers) -> None:
        asked = list(questions)
        groups = in_groups(asked, lambda question: question.stamp.size or 0, self._room(len(asked)))
        briefing = self._briefing
        tasks = (Task((briefing, feed.name), group) for group in groups)
        async with aclosing(self._connection.run(worker.hash_files, tasks)) as results:
            async for result in results:
                if isinstance(result, Lost):
                    on_answers({result.file.path: _DEADLY})
                    continue
                self._holders |= dict.fromkeys(result.kept, result.worker)
                self._session.runtime.progress.advance(HASHING, 0, result.size)
                on_answers(result.answers | await self._unseen(feed, result.answers))

    async def _unseen(self, feed: Feed, answers: dict[str, Answer]) -> dict[str, Answer]:
        """A local file that is gone for a worker and there for the coordinator has not been removed."""
        missed = [path for path, answer in answers.items() if answer == REMOVED and feed.source_options.is_local]
        return dict.fromkeys(await feed.source.stamps(missed) if missed else (), _UNSEEN)

    async def load(self, feed: Feed, order: Order, jobs: Sequence[Job], conclude: Conclude) -> None:
        store, left = self._session.store(feed.mapping.target), {job.file_id: job for job in jobs}

        async def take_in(outcomes: Sequence[Outcome], notes: Sequence[str]) -> None:
            # What comes back are copies, and the tracker knows actions by their identity.
            own = [outcome._replace(job=left.pop(outcome.job.file_id)) for outcome in outcomes]
            self._session.runtime.progress.advance(LOADING, len(own), sum(size_of(o.job) for o in own))
            await conclude(own, notes)

        team = await store.open_team()
        try:
            await self._load_in_waves(worker.Mission(feed.name, order, team), jobs, take_in)
        finally:
            # A folder's commit must not be finished from here while a worker is finishing it.
            async with self._connection.turn(team) if feed.target_options.kind == "file" else nullcontext():
                await store.close_team(team)
            # Tasks that were given up may have got some way.
            await take_in(already_loaded(list(left.values()), store.receipts(file_id=left)), ())
        await take_in([Failed(job, _DEADLY) for job in left.values()], ())

    async def _load_in_waves(self, mission: worker.Mission, jobs: Sequence[Job], take_in: Conclude) -> None:
        """Of the tasks that have to change the table's shape, one goes alone, and then the rest try again."""
        waiting = await self._wave(mission, list(self._groups(jobs)), take_in)
        while waiting:
            await self._wave(mission._replace(is_alone=True), waiting[:1], take_in)
            waiting = await self._wave(mission, waiting[1:], take_in)

    def _groups(self, jobs: Sequence[Job]) -> Iterator[Group]:
        by_holder: dict[str | None, list[Job]] = defaultdict(list)
        for job in jobs:
            by_holder[self._holders.get(job.content.sha256)].append(job)
        room = self._room(len(jobs))
        # In turns, so that every worker has some of the first.
        turns = itertools.zip_longest(*(in_groups(held, size_of, room) for held in by_holder.values()))
        return itertools.starmap(Group, enumerate(group for turn in turns for group in turn if group))

    async def _wave(self, mission: worker.Mission, groups: list[Group], take_in: Conclude) -> list[Group]:
        """Returns the groups that have to wait for a change of shape."""
        waiting: list[Group] = []
        remaining, briefing = iter(groups), self._briefing

        def tasks() -> Iterator[Task]:
            # Once one has to wait, the others most likely have to as well.
            while not waiting and (group := next(remaining, None)):
                yield Task(
                    (briefing, mission, group.number), group.jobs, self._holders.get(group.jobs[0].content.sha256)
                )

        async with aclosing(self._connection.run(worker.load, tasks())) as results:
            async for result in results:
                if not isinstance(result, Lost):
                    await take_in(result.outcomes, result.notes)
                    waiting += [result.waiting] if result.waiting.jobs else []
        return [*waiting, *remaining]

"""Where files are read: in this process or, in `cluster`, on a cluster's workers."""

from collections.abc import Iterable, Sequence

from reconciler.engine.feeds.feed import Feed
from reconciler.engine.loading import Conclude, Loader, Order
from reconciler.engine.reading.hashing import Hasher, OnAnswers, Question
from reconciler.engine.reading.parcels import Job
from reconciler.engine.session import Session


class Executor:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def hash_files(self, feed: Feed, questions: Iterable[Question], on_answers: OnAnswers) -> None:
        await Hasher(self._session, feed).run(questions, on_answers)

    async def load(self, feed: Feed, order: Order, jobs: Sequence[Job], conclude: Conclude) -> None:
        await Loader(self._session, feed, self._session.store(feed.mapping.target), order).load(jobs, conclude)

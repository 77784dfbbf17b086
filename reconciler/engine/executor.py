"""Where files are read: in this process or, in `cluster`, on a cluster's workers."""

from collections.abc import Iterable, Sequence

from reconciler.engine.examining import Examiner, OnAnswers, Question
from reconciler.engine.feed import Feed
from reconciler.engine.loading import Conclude, Loader, Order
from reconciler.engine.parcels import Job
from reconciler.engine.session import Session


class Executor:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def examine(self, feed: Feed, questions: Iterable[Question], on_answers: OnAnswers) -> None:
        await Examiner(self._session, feed).run(questions, on_answers)

    async def load(self, feed: Feed, order: Order, jobs: Sequence[Job], conclude: Conclude) -> None:
        await Loader(self._session, feed, self._session.store(feed.mapping.target), order).load(jobs, conclude)

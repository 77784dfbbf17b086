"""Where files are read: in this process or, in `cluster`, on a cluster's workers."""

from collections.abc import Iterable, Mapping, Sequence

from reconciler.engine.feeds.feed import Feed
from reconciler.engine.joint import Joint, JointEnd, commit_jointly
from reconciler.engine.loading import Conclude, Loader, Order
from reconciler.engine.reading.hashing import Hasher, OnAnswers, Question
from reconciler.engine.reading.parcels import Job
from reconciler.engine.reading.pipeline import reader_class
from reconciler.engine.reading.trials import Trial, try_files
from reconciler.engine.session import Session
from reconciler.sources import Listing


class Executor:
    def __init__(self, session: Session, *, will_load: bool = False) -> None:
        self._session = session
        self._will_load = will_load

    async def list_files(self, feed: Feed, known: Mapping[str, str]) -> Listing:
        return await feed.listing(known)

    async def hash_files(self, feed: Feed, questions: Iterable[Question], on_answers: OnAnswers) -> None:
        def import_reader() -> None:
            if self._will_load:
                reader_class(feed.mapping.is_raw)

        await Hasher(self._session, feed).run(questions, on_answers, import_reader)

    async def try_files(self, feed: Feed, jobs: Sequence[Job], *, allow_destroy: bool) -> Trial:
        return await try_files(self._session, feed, jobs, allow_destroy=allow_destroy)

    async def load(self, feed: Feed, order: Order, jobs: Sequence[Job], conclude: Conclude) -> None:
        await Loader(self._session, feed, self._session.store(feed.mapping.target), order).load(jobs, conclude)

    async def commit_jointly(self, feed: Feed, joint: Joint) -> JointEnd:
        """`feed` is any of the table's."""
        return await commit_jointly(self._session, self._session.store(feed.mapping.target), joint)

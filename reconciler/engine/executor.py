"""Where files are read: in this process or, in `cluster`, on a cluster's workers."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence

from reconciler.engine.feeds.feed import Feed
from reconciler.engine.joint import Joint, JointEnd, commit_jointly
from reconciler.engine.loading import Conclude, Loader, Order
from reconciler.engine.read.hashing import Hasher, OnAnswers, Question
from reconciler.engine.read.parcels import Job
from reconciler.engine.read.pipeline import reader_class
from reconciler.engine.read.rehearsing import Rehearsal, rehearse_files
from reconciler.engine.session import Session
from reconciler.sources import Listing, Source


class Executor:
    def __init__(self, session: Session, *, will_load: bool = False) -> None:
        self._session = session
        self._will_load = will_load
        self._listings: dict[asyncio.Event, tuple[Source, set[str]]] = {}
        """Those under way, by the event of their end."""

    async def list_files(self, feed: Feed, known: Mapping[str, str]) -> Listing:
        if feed.error or not feed.source_options.downloads_to_list:
            return await feed.listing(known)
        # Mappings that share files take turns, so that each file is downloaded once and all see one version of it.
        paths, listings = set(feed.choice.selection.paths), self._listings
        earlier = [end for end, (source, theirs) in listings.items() if source is feed.source and paths & theirs]
        listings[own_end := asyncio.Event()] = feed.source, paths
        try:
            for end in earlier:
                await end.wait()
            return await self._list_by_downloading(feed, known)
        finally:
            del listings[own_end]
            own_end.set()

    async def _list_by_downloading(self, feed: Feed, known: Mapping[str, str]) -> Listing:
        return await feed.listing(known)

    async def hash_files(self, feed: Feed, questions: Iterable[Question], on_answers: OnAnswers) -> None:
        def import_reader() -> None:
            if self._will_load:
                reader_class(feed.mapping.is_raw)

        await Hasher(self._session, feed).run(questions, on_answers, import_reader)

    async def rehearse_files(self, feed: Feed, jobs: Sequence[Job], *, allow_destroy: bool) -> Rehearsal:
        return await rehearse_files(self._session, feed, jobs, allow_destroy=allow_destroy)

    async def load(self, feed: Feed, order: Order, jobs: Sequence[Job], conclude: Conclude) -> None:
        await Loader(self._session, feed, self._session.store(feed.mapping.target), order).load(jobs, conclude)

    async def commit_jointly(self, feed: Feed, joint: Joint) -> JointEnd:
        """`feed` is any of the table's."""
        return await commit_jointly(self._session, self._session.store(feed.mapping.target), joint)

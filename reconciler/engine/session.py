"""What one command has open: the ledger, sources, targets and locks."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, closing
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from reconciler.engine.feeds.downloads import Downloads
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.feeds.opening import open_feeds
from reconciler.engine.options import PlanOptions, Runtime
from reconciler.engine.store import Store
from reconciler.errors import LockedError, StoppedError, TargetError
from reconciler.ledger import Ledger, lock_ledger
from reconciler.model import REFUTED, Content
from reconciler.net.stalls import Limits, limited
from reconciler.spec.item_lists import ItemList
from reconciler.spec.project import Project
from reconciler.targets import StoppableTarget

if TYPE_CHECKING:
    from reconciler.engine.executor import Executor

T = TypeVar("T")

_POLL_SECONDS = 0.05


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")[:-3] + "Z"


class Session:
    def __init__(self, project: Project, runtime: Runtime, resources: AsyncExitStack) -> None:
        self.project = project
        self.runtime = runtime
        self.feeds: dict[str, Feed] = {}
        self.downloads = Downloads(project.downloads_folder, runtime.parallelism)
        self.now = ""
        self.item_lists: dict[ItemList, list[str]] = {}
        """These two are what the feeds were last prepared with."""
        self._resources = resources
        self._stores: dict[str, Store] = {}
        self._ended = threading.Event()
        self._lock_deadline = time.monotonic() + runtime.lock_timeout

    @classmethod
    @asynccontextmanager
    async def open(
        cls, project: Project, runtime: Runtime | None, *, exclusive: bool = False
    ) -> AsyncIterator["Session"]:
        async with AsyncExitStack() as resources:
            session = cls(project, runtime or Runtime(), resources)
            resources.enter_context(limited(Limits(session.runtime.stall_timeout, session.runtime.stop.is_set)))
            if exclusive:
                await session.acquire(lambda: lock_ledger(project.ledger_path))
            resources.callback(session.downloads.close)
            session.feeds = open_feeds(project, session.downloads, session.runtime.parallelism, resources)
            try:
                yield session
            finally:
                session._ended.set()

    @cached_property
    def ledger(self) -> Ledger:
        """A cluster's workers have none."""
        return self._resources.enter_context(closing(Ledger(self.project.ledger_path)))

    @cached_property
    def executor(self) -> "Executor":
        from reconciler.engine.executor import Executor

        return Executor(self)

    def select(self, options: PlanOptions) -> list[Feed]:
        return [self.feeds[name] for name in options.select(self.project)]

    async def prepare(self, feeds: Iterable[Feed], now: str, known: Iterable[tuple[ItemList, list[str]]] = ()) -> None:
        """Each item list is read once, unless it is `known`."""
        self.now = now
        self.item_lists = lists = dict(known)

        async def read(items: ItemList) -> list[str]:
            from reconciler.engine.feeds.items import read_items

            if items not in lists:
                lists[items] = await read_items(items, self.project, self.store)
            return lists[items]

        for feed in dict.fromkeys(feeds):
            await self.unless_stopped(feed.prepare(datetime.fromisoformat(now), read))

    async def prepared(self, mapping: str) -> Feed:
        self.project.require_mapping(mapping)
        await self.prepare([feed := self.feeds[mapping]], timestamp())
        if feed.error:
            raise feed.error
        return feed

    async def unless_stopped(self, work: Awaitable[T], grace: float = 0) -> T:
        """For work that may wait on the network, and can be dropped at any point after `grace` seconds."""
        task = asyncio.ensure_future(work)
        try:
            if grace:
                await asyncio.wait([task], timeout=grace)
            while not (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
                self.check_stop()
            return task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def store(self, name: str) -> Store:
        if name not in self._stores:
            target = self.project.spec.targets[name].open(self.project.folder, self.project.sent_folder)
            if isinstance(target, StoppableTarget):
                target.check_stop = self.check_stop
            self._stores[name] = store = Store(name, target, self.ledger, self.runtime.lock_timeout)
            self._resources.push_async_callback(store.aclose)
        return self._stores[name]

    def refute(self, feed: Feed, path: str, content: Content) -> None:
        """The file turned out to hold something else, so the next plan hashes it whatever its stamp says."""
        self.ledger.update_hashes(feed.name, feed.origin, {path: content._replace(stamp=REFUTED)}, ())

    async def lock_targets(self, names: Collection[str]) -> None:
        """In one order for everyone, so that two applies cannot wait for each other."""
        targets = self.project.spec.targets
        for name in sorted(names, key=lambda name: targets[name].address(self.project.folder)):
            store = self.store(name)
            try:
                await self.acquire(store.target.lock)
            except TargetError as error:
                store.error = error

    async def acquire(self, lock: Callable[[], AbstractContextManager[None]]) -> None:
        announced = False
        while True:
            try:
                return self._resources.enter_context(lock())
            except LockedError as error:
                if time.monotonic() >= self._lock_deadline:
                    raise
                if not announced:
                    self.runtime.progress.waiting(error.message)
                    announced = True
            await self.pause(_POLL_SECONDS)

    def check_stop(self) -> None:
        """Called between blocks of work, also by threads, which cancelling a task does not reach."""
        if self.runtime.stop.is_set() or self._ended.is_set():
            raise StoppedError

    async def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.check_stop()
            await asyncio.sleep(min(left, _POLL_SECONDS))

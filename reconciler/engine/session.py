"""What one command has open: the ledger, sources, targets and locks."""

import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from reconciler.engine.control import POLL_SECONDS, Control, timestamp
from reconciler.engine.entries import printable
from reconciler.engine.mappings import Feed, open_feeds
from reconciler.engine.mappings.config import MappingConfig, configure_mappings
from reconciler.engine.mappings.downloads import Downloads
from reconciler.engine.open_target import OpenTarget
from reconciler.engine.options import PlanOptions, Runtime
from reconciler.errors import LockedError, SpecError, TargetError
from reconciler.ledger import Ledger, lock_ledger
from reconciler.model import Content
from reconciler.net.stalls import Limits, limited
from reconciler.spec.item_lists import ItemList
from reconciler.spec.needed_secrets import require_to_list, require_to_plan
from reconciler.spec.project import Project
from reconciler.spec.recipe import digest

_LONGEST_TURN = 3600
"""Seconds. Without a limit, applies that cron starts would pile up in silence behind one that hangs."""


class Session:
    def __init__(self, project: Project, runtime: Runtime, resources: AsyncExitStack) -> None:
        self.project = project
        self.runtime = runtime
        self.control = Control(runtime.stop, runtime.progress)
        are_private = any(mapping.has_private_columns for mapping in project.spec.mappings.values())
        self.downloads = Downloads(project.downloads_folder, runtime.parallelism, are_private=are_private)
        resources.callback(self.downloads.close)
        self.mappings = configure_mappings(project, self.downloads, runtime.parallelism, resources)
        self.feeds: dict[str, Feed] = {}
        """The mappings that have been opened so far."""
        self.now = ""
        self.item_lists: dict[ItemList, list[str]] = {}
        """The feeds were last opened with `now` and these lists."""
        self._resources = resources
        self._open_targets: dict[str, OpenTarget] = {}
        self._locked: set[str] = set()
        self._lock_deadline = time.monotonic() + (runtime.lock_timeout or 0)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, project: Project, runtime: Runtime | None, *, exclusive: bool = False
    ) -> AsyncIterator["Session"]:
        runtime = runtime or Runtime()
        # The ledger's lock is released last, once the sources and the downloads are closed.
        async with AsyncExitStack() as outer, AsyncExitStack() as resources:
            outer.enter_context(limited(Limits(runtime.stall_timeout, runtime.stop.is_set)))
            session = cls(project, runtime, resources)
            try:
                if exclusive:
                    await session.acquire(lambda: lock_ledger(project.ledger_path), outer)
                yield session
            finally:
                session.control.end()

    @cached_property
    def ledger(self) -> Ledger:
        """It is opened on first use, because a cluster's workers have none."""
        return self._resources.enter_context(closing(Ledger(self.project.ledger_path)))

    def select(self, options: PlanOptions) -> list[MappingConfig]:
        names = options.select(self.project)
        require_to_plan(self.project, names)
        return [self.mappings[name] for name in names]

    async def open_feeds(
        self, names: Iterable[str], now: str, known: Iterable[tuple[ItemList, list[str]]] = ()
    ) -> None:
        """Adds these mappings to `feeds`. Each item list is read once, unless it is `known`."""
        self.now = now
        self.item_lists = lists = dict(known)

        async def read(items: ItemList) -> list[str]:
            from reconciler.engine.mappings.items import read_items

            if items not in lists:
                lists[items] = await read_items(items, self.project, self.open_target)
            return lists[items]

        configs = [self.mappings[name] for name in dict.fromkeys(names)]
        require_to_list(self.project, [config.name for config in configs])
        opening = open_feeds(configs, self.downloads, datetime.fromisoformat(now), read)
        for name, feed in (await self.control.unless_stopped(opening)).items():
            self.feeds[name] = replace(feed, parsed=parsed) if (parsed := self.runtime.parsed.get(name)) else feed

    async def open_feed(self, mapping: str) -> Feed:
        """Opens one mapping in order to look at its files. Raises if its paths cannot be worked out."""
        self.project.require_mapping(mapping)
        self.project.require_secrets([("mappings", mapping)])
        await self.open_feeds([mapping], timestamp())
        if error := self.feeds[mapping].files.error:
            raise error
        return self.feeds[mapping]

    def open_target(self, name: str) -> OpenTarget:
        if name not in self._open_targets:
            try:
                self.project.require_secrets([("targets", name)])
            except SpecError as error:
                raise TargetError(f'the target "{name}" lacks a secret.', error.remedy) from None
            options, folder = self.project.spec.targets[name], self.project.folder
            keeper = self.open_target(options.receipts_target) if options.receipts_target else None
            sent = self.project.sent_folder
            target = options.open_in(keeper.target, folder, sent) if keeper else options.open(folder, sent)
            target.stop_with(self.control.check_stop)
            # A project that is moved with its ledger keeps the targets that are inside it.
            address = digest(options.address(folder).replace(os.path.realpath(folder), ""))
            self._open_targets[name] = open_target = OpenTarget(
                name,
                target,
                self.ledger,
                self.runtime.lock_timeout or 0,
                address if options.capabilities.can_take_back else None,
                keeper,
            )
            self._resources.push_async_callback(open_target.aclose)
        return self._open_targets[name]

    def start_run(self, command: str) -> int:
        """Records the run with what tells one environment from another."""
        project = self.project
        variables = {name: printable(project.redact(value)) for name, value in project.plain_variables.items()}
        targets = {name: printable(self._shown_address(name)) for name in sorted(self._open_targets)}
        return self.ledger.start_run(command, timestamp(), variables, targets)

    def _shown_address(self, target: str) -> str:
        """Part of a secret may be in an address, where redacting would miss it. A hash then stands for it."""
        project = self.project
        address = project.spec.targets[target].address(project.folder).replace(f"{project.folder}/", "")
        made_from = [own for key, own in project.made_from.items() if key[:2] == ("targets", target)]
        if any(own.secrets or own.variables.intersection(project.withheld_variables) for own in made_from):
            return f"#{digest(printable(address))[:6]}"
        # A URL's query may hold a token.
        return project.redact(address.partition("?")[0])

    def refute(self, feed: Feed, path: str, content: Content) -> None:
        """The file turned out to hold something else, so the next plan hashes it whatever its stamp says."""
        self.ledger.refute(feed.name, feed.origin, path, content)

    async def lock_targets(self, names: Collection[str]) -> None:
        """In one order for everyone, so that two applies cannot wait for each other.

        A target whose receipts another keeps needs that one's lock first.
        """
        targets = self.project.spec.targets
        keepers = {name: targets[name].receipts_target or name for name in names}
        for keeper in sorted({*keepers.values()}, key=lambda name: targets[name].address(self.project.folder)):
            await self._lock_target(keeper)
        for name, keeper in keepers.items():
            if keeper in self._locked:
                await self._lock_target(name)
            else:
                self.open_target(name).error = self.open_target(keeper).error

    async def _lock_target(self, name: str) -> None:
        open_target = self.open_target(name)
        try:
            if name not in self._locked:
                await self.acquire(open_target.target.lock)
                self._locked.add(name)
        except TargetError as error:
            open_target.error = error

    @property
    def may_wait(self) -> bool:
        """Whether there is time left to wait for other applies."""
        return self.runtime.lock_timeout is None or time.monotonic() < self._lock_deadline

    async def acquire(
        self, lock: Callable[[], AbstractContextManager[None]], until: AsyncExitStack | None = None
    ) -> None:
        """Waits for a lock, and holds it until the session ends, or `until` closes."""
        announced, holder = False, ""
        while True:
            try:
                return (until or self._resources).enter_context(lock())
            except LockedError as error:
                # The message names the holder, so a new one shows that the applies ahead are finishing.
                if self.runtime.lock_timeout is None and error.message != holder:
                    holder, self._lock_deadline = error.message, time.monotonic() + _LONGEST_TURN
                if time.monotonic() >= self._lock_deadline:
                    raise
                if not announced:
                    self.runtime.progress.waiting(error.message)
                    announced = True
            await self.control.pause(POLL_SECONDS)

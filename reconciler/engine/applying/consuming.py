"""Carries out `after`: removes from their source the files that are loaded."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from reconciler.concurrency import retrying
from reconciler.engine import entries
from reconciler.engine.applying.copies import copy_to, folder_for
from reconciler.engine.applying.markers import Markers
from reconciler.engine.applying.tracking import Tracker
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.planning.auditing import Audit, audit_table
from reconciler.engine.planning.takers import Takers
from reconciler.engine.reading.fingerprints import fingerprint
from reconciler.engine.session import Session
from reconciler.errors import ChangedError, SourceError
from reconciler.model import Content, Receipt, Stamp, State

_Loads = list[tuple[Feed, Receipt]]


class Consumer:
    """Removes a file from its source once every mapping that takes it has durably loaded it."""

    def __init__(self, session: Session, trackers: Sequence[Tracker], only: Collection[tuple[str, str]] | None) -> None:
        """`only` are the mappings and paths that a saved plan said would be removed."""
        self._session = session
        self._trackers = [tracker for tracker in trackers if not tracker.report.error]
        self._in_run = {tracker.feed.name for tracker in trackers}
        self._only = only
        self._markers = Markers({tracker.feed.name: tracker.work.scan.stamps for tracker in self._trackers})
        # Through a link, one local file has several paths. Its stamp is the same under all of them.
        self._unloaded = {
            stamp.token
            for tracker in trackers
            for entry in (*tracker.report.failed, *tracker.report.held, *tracker.report.waiting, *tracker.left)
            if (stamp := tracker.work.scan.stamps.get(entry.path)) and tracker.feed.source_options.is_local
        }

    async def run(self) -> None:
        for tracker in self._trackers:
            if tracker.feed.mapping.after:
                await self._consume(tracker)
            elif tracker.feed.may_be_consumed:
                staying = self._sort_out(tracker)[1]
                await self._mark((load for load in staying if load[0] is tracker.feed), "present")

    def _sort_out(self, tracker: Tracker) -> tuple[dict[str, _Loads], _Loads]:
        """The files that are ready to go, and the receipts of those that this run has tried and left."""
        feed, scan, takers = tracker.feed, tracker.work.scan, Takers(self._session)
        ready: dict[str, _Loads] = {}
        staying: _Loads = []
        for path, stamp in sorted(scan.stamps.items()):
            found = takers.of(feed, path, scan.files[path].sha256 if path in scan.files else None)
            lacking = [taker.feed.name for taker in found if not taker.has_it]
            if not lacking and stamp.token not in self._unloaded:
                if self._only is None or (feed.name, path) in self._only:
                    ready[path] = [(taker.feed, taker.receipt) for taker in found if taker.receipt]
                continue
            if lacking and feed.mapping.after and feed.name not in lacking:
                tracker.report.note(f'after waits for "{lacking[0]}", which has not loaded every file that it shares')
            # Other content at such a path is a correction, which must replace the rows rather than add to them.
            known = [r for r in found if r.has_it or r.feed.name in self._in_run]
            staying += [(r.feed, r.receipt) for r in known if r.receipt and r.receipt.state == "consuming"]
        return ready, staying

    async def _consume(self, tracker: Tracker) -> None:
        feed, report = tracker.feed, tracker.report
        ready, staying = self._sort_out(tracker)
        for path in await self._damaged(ready):
            staying += ready.pop(path)
            report.note("after leaves files whose rows or copies others have changed, until apply --repair")
        await self._mark(staying, "present")
        await self._mark((load for loads in ready.values() for load in loads), "consuming")

        removed: _Loads = []
        try:
            stamps = await self._session.unless_stopped(retrying(feed.source.stamps, ready)) if ready else {}
            if stamps:
                await self._session.unless_stopped(self._markers.count(feed))
            for path, stamp in sorted(stamps.items()):
                self._session.check_stop()
                try:
                    if await self._remove(feed, path, stamp, tracker.work.scan.files[path], ready[path]):
                        removed += ready[path]
                        report.consumed.append(entries.of_consumed(feed, path, tracker.work.scan.files[path]))
                except SourceError as error:
                    report.failed.append(entries.of_fault(feed.project, feed.name, path, error))
        except SourceError as error:
            report.error = feed.source_fault(error)
        finally:
            await self._mark(removed, "consumed")

    async def _damaged(self, ready: dict[str, _Loads]) -> set[str]:
        """Of the files that an earlier run loaded, those whose only whole copy may now be the one in the source."""
        audits: dict[tuple[str, str], Audit] = {}
        damaged = set()
        for path, loads in ready.items():
            for feed, receipt in loads:
                store = self._session.store(feed.mapping.target)
                if receipt.file_id not in store.loaded:
                    if (place := (store.name, feed.table)) not in audits:
                        audits[place] = await audit_table(store, feed.table, deep=False)
                    damaged.update([path] * (receipt.file_id in audits[place].damage))
        return damaged

    async def _remove(self, feed: Feed, path: str, stamp: Stamp, content: Content, loads: _Loads) -> bool:
        if stamp.token != content.stamp and not await self._still_holds(feed, path, stamp, content):
            return False
        # Copies come first, in case a crash fell between a load and its copy.
        for taker, receipt in loads:
            if taker.mapping.success_dir:
                await copy_to(self._session, taker, receipt.path, content, taker.mapping.success_dir)
        # Where mappings disagree, moving wins over deleting.
        afters = [(taker, r.path, taker.mapping.after.move_to) for taker, r in loads if taker.mapping.after]
        remover, theirs, move_to = min(afters, key=lambda after: after[2] is None)
        local = remover.source_options.is_local
        folder = folder_for(self._session, remover, theirs, move_to, local=local) if move_to else None
        if not await self._session.unless_stopped(retrying(remover.source.remove, theirs, stamp, folder)):
            return False
        for taker, receipt in loads:
            await self._markers.release(taker, receipt.path)
        return True

    async def _still_holds(self, feed: Feed, path: str, stamp: Stamp, content: Content) -> bool:
        if stamp.size not in (None, content.size):
            return False
        file = await self._session.unless_stopped(retrying(feed.source.fetch, path))
        try:
            now = await asyncio.to_thread(
                fingerprint, file, file.stat().st_size, (), lambda _: self._session.check_stop()
            )
        except (ChangedError, OSError):
            return False
        return now.sha256 == content.sha256

    async def _mark(self, loads: Iterable[tuple[Feed, Receipt]], state: State) -> None:
        by_target: dict[str, list[Receipt]] = defaultdict(list)
        for feed, receipt in loads:
            if receipt.state != state:
                by_target[feed.mapping.target].append(receipt._replace(state=state))
        for target, receipts in by_target.items():
            await self._session.store(target).record(receipts)

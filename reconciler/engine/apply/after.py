"""Carries out `after`: removes the files that are loaded, with their markers and sidecars, from their source.

docs/guarantees.md lists the steps, and what the next apply does after a kill between any two.
"""

import sys
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from reconciler import paged
from reconciler.concurrency import retrying
from reconciler.engine import entries
from reconciler.engine.apply.copies import copy_to
from reconciler.engine.apply.removals import has_loaded_content, put_back_marker, removal_of, settle
from reconciler.engine.apply.tracker import Tracker
from reconciler.engine.mappings import Feed
from reconciler.engine.plan.audit import Audit, audit_table
from reconciler.engine.plan.overlaps import Overlaps, mappings_taking, would_be_lost
from reconciler.engine.plan.scan import Scan
from reconciler.engine.report import Entry
from reconciler.engine.session import Session
from reconciler.errors import SourceError
from reconciler.model import Content, Receipt, Stamp, State
from reconciler.placeholders import PlaceholderError


class Markers:
    """`scans` are of the mappings in this run, by name."""

    def __init__(self, feeds: Mapping[str, Feed], scans: Mapping[str, Scan]) -> None:
        self._feeds = feeds
        self._scans = scans
        self._counted: set[str] = set()
        self._needed_by: dict[str, set[str]] = defaultdict(set)
        """Files by their marker, all as addresses."""

    async def count(self, feed: Feed) -> None:
        """Comes before any of its files is removed."""
        for other in (self._feeds[name] for name in feed.overlapping):
            if other.own_companions and other.name not in self._counted:
                root, scan = other.source.root, self._scans.get(other.name)
                for path in chain(scan.stamps, scan.later) if scan else (await other.files.listing()).files:
                    with suppress(PlaceholderError):
                        for name in other.own_companions:
                            self._needed_by[root + other.files.beside(path, name)].add(root + path)
                self._counted.add(other.name)

    async def release(self, feed: Feed, path: str, folder: str | None) -> None:
        """A sidecar goes to the `folder` with its file, and a marker is deleted."""
        for name in feed.own_companions:
            with suppress(PlaceholderError):
                await self._release(
                    feed, path, feed.files.beside(path, name), folder if name in feed.sidecars else None
                )

    async def _release(self, feed: Feed, path: str, marker: str, folder: str | None) -> None:
        """One that has been written anew since the plan saw it is the next delivery's, and stays."""
        root = feed.source.root
        self._needed_by[root + marker].discard(root + path)
        if self._needed_by[root + marker] or mappings_taking(self._feeds, feed, marker):
            return
        scan = self._scans.get(feed.name)
        stamps = scan.markers if scan else await retrying(feed.source.stamps, [marker])
        if marker in stamps and not await retrying(feed.source.remove, marker, stamps[marker], folder):
            await put_back_marker(feed, marker)


_Loads = list[tuple[Feed, Receipt]]
_WOULD_LOSE = (
    "after deletes no file that came with one that no mapping takes, such as {}. Use after: {{move_to: FOLDER}}"
)


class Consumer:
    """Removes a file from its source once every mapping that takes it has durably loaded it."""

    def __init__(
        self, session: Session, trackers: Sequence[Tracker], only: Mapping[str, Container[str]] | None
    ) -> None:
        """`only` are the paths that a saved plan said would be removed, by mapping."""
        self._session = session
        self._trackers = [tracker for tracker in trackers if not tracker.report.error]
        self._in_run = {tracker.feed.name for tracker in trackers}
        self._only = only
        self._audits: dict[tuple[str, str], Audit] = {}
        self._markers = Markers(session.feeds, {tracker.feed.name: tracker.plan.scan for tracker in self._trackers})
        self._copied = {(tracker.feed.name, path) for tracker in trackers for path in tracker.copied}
        # Through a link, one local file has several paths. Its stamp is the same under all of them.
        self._unloaded = {
            stamp.token
            for tracker in trackers
            for entry in (*tracker.report.failed, *tracker.report.held, *tracker.report.waiting, *tracker.left)
            if (stamp := tracker.plan.scan.stamps.get(entry.path)) and tracker.feed.source_options.is_local
            if entry.path not in tracker.uncopied
        }

    async def run(self) -> None:
        for tracker in self._trackers:
            feed, overlaps = tracker.feed, Overlaps(self._session)
            # The files of one bundle must not be parted.
            files, at_once = tracker.plan.scan.files, sys.maxsize if feed.files.bundles else None
            for some in paged.chunks(paged.sorted_items(files), at_once) if feed.may_be_consumed else ():
                ready, staying = self._sort_out(tracker, overlaps, some)
                if feed.mapping.after:
                    await self._consume(tracker, ready, staying)
                    continue
                # Until the mapping with `after` has begun, all must agree on what other content at the path would be.
                for loads in ready.values():
                    if any(receipt.state == "present" for _, receipt in loads):
                        staying += loads
                await self._set_state((load for load in staying if load[0] is feed), "present")

    def _sort_out(
        self, tracker: Tracker, overlaps: Overlaps, files: Iterable[tuple[str, Content]]
    ) -> tuple[dict[str, _Loads], _Loads]:
        """The files that are ready to go, and the receipts of those that this run has tried and left."""
        feed, scan = tracker.feed, tracker.plan.scan
        ready: dict[str, _Loads] = {}
        staying: _Loads = []
        untaken: list[str] = []
        for path, content in files:
            found = overlaps.of_bundle(feed, path, content.sha256)
            lacking = [overlap.feed.name for overlap in found if not overlap.has_it]
            untaken += (lost := would_be_lost(feed, path, found))
            if not lacking and not lost and scan.stamps[path].token not in self._unloaded:
                if path not in scan.unfinished and (self._only is None or path in self._only.get(feed.name, ())):
                    ready[path] = [(overlap.feed, overlap.receipt) for overlap in found if overlap.receipt]
                continue
            if lacking and feed.mapping.after and feed.name not in lacking:
                tracker.report.note(f'after waits for "{lacking[0]}", which has not loaded every file that it shares')
            # Other content at such a path is a correction, which must replace the rows rather than add to them.
            # That is so only if the file is still the receipt's: another may have come since that one was removed.
            for overlap in found:
                receipt, is_known = overlap.receipt, overlap.has_it or overlap.feed.name in self._in_run
                is_same_file = receipt and receipt.sha256 in (content.sha256, *content.grew_from)
                if receipt and is_known and is_same_file and receipt.state == "consuming":
                    staying.append((overlap.feed, receipt))
        if untaken and feed.mapping.after:
            tracker.report.note(_WOULD_LOSE.format(untaken[0]))
        return ready, staying

    async def _consume(self, tracker: Tracker, ready: dict[str, _Loads], staying: _Loads) -> None:
        feed, report = tracker.feed, tracker.report
        for path in await self._damaged(ready):
            staying += ready.pop(path)
            report.note("after leaves files whose rows or copies others have changed, until apply --repair")
        await self._set_state(staying, "present")
        await self._set_state((load for loads in ready.values() for load in loads), "consuming")
        if report.error:
            return

        removed: _Loads = []
        consumed: list[Entry] = []
        left_with_another: set[str] = set()
        failed = {entry.path for entry in report.failed}
        try:
            stamps = await self._session.control.unless_stopped(retrying(feed.source.stamps, ready)) if ready else {}
            if stamps:
                await self._session.control.unless_stopped(self._markers.count(feed))
            for path in sorted(stamps.keys() - failed):
                self._session.control.check_stop()
                content, loads = tracker.plan.scan.files[path], ready[path]
                try:
                    if path in left_with_another:
                        consumed.append(entries.of_consumed(feed, path, content))
                    elif await self._session.control.unless_stopped(
                        self._remove(feed, path, stamps[path], content, loads)
                    ):
                        removed += [(owner, receipt.with_state("consuming")) for owner, receipt in loads]
                        left_with_another.update(receipt.path for owner, receipt in loads if owner is feed)
                        consumed.append(entries.of_consumed(feed, path, content))
                except SourceError as error:
                    report.failed.append(entries.of_fault(feed.project, feed.name, path, error))
        except SourceError as error:
            report.error = feed.source_fault(error)
        finally:
            tracker.consumed.extend(consumed)
            await self._set_state(removed, "consumed")

    async def _damaged(self, ready: dict[str, _Loads]) -> set[str]:
        """Of the files that an earlier run loaded, those whose only whole copy may now be the one in the source."""
        audits, damaged = self._audits, set()
        for path, loads in ready.items():
            for feed, receipt in loads:
                open_target = self._session.open_target(feed.mapping.target)
                if receipt.file_id in open_target.loaded:
                    continue
                for table in receipt.counts:
                    if (place := (open_target.name, table)) not in audits:
                        audits[place] = await audit_table(open_target, table, deep=False)
                    if receipt.file_id in audits[place].damage:
                        damaged.add(path)
        return damaged

    async def _remove(self, feed: Feed, path: str, stamp: Stamp, content: Content, loads: _Loads) -> bool:
        session, own = self._session, next(receipt for overlap, receipt in loads if overlap is feed)
        if stamp.token != content.stamp and not await has_loaded_content(session, feed, path, stamp, own):
            return False
        fellows = {receipt.path: receipt for _, receipt in loads if receipt.path != path} if feed.files.bundles else {}
        if fellows and not await self._are_as_loaded(feed, fellows):
            return False
        # The ledger, which lists the copies that are owed, may have been lost since the load.
        for overlap, receipt in loads:
            if overlap.mapping.success_dir and (overlap.name, receipt.path) not in self._copied:
                loaded = receipt.content if receipt.path in fellows else content
                await copy_to(session, overlap, receipt.path, loaded, overlap.mapping.success_dir)
        removal = removal_of(session, feed, path)
        assert removal is not None
        remover, theirs, folder = removal
        for fellow in fellows:
            if not folder and (removal := removal_of(session, feed, fellow)):
                folder = removal[2]
        # A marker that outlived its file would let the next file of that name in too soon. A bundle goes whole.
        for overlap, receipt in () if feed.files.bundles else loads:
            await self._markers.release(overlap, receipt.path, folder)
        if await retrying(remover.source.remove, theirs, stamp, folder):
            return True
        return await settle(session, feed, own) == "discarded"

    async def _are_as_loaded(self, feed: Feed, receipts: Mapping[str, Receipt]) -> bool:
        stamps = await retrying(feed.source.stamps, receipts)
        for path, receipt in receipts.items():
            if not (stamp := stamps.get(path)):
                return False
            if stamp.token != receipt.stamp and not await has_loaded_content(self._session, feed, path, stamp, receipt):
                return False
        return True

    async def _set_state(self, loads: Iterable[tuple[Feed, Receipt]], state: State) -> None:
        by_target: dict[str, list[Receipt]] = defaultdict(list)
        for feed, receipt in loads:
            if receipt.state != state:
                by_target[feed.mapping.target].append(receipt.with_state(state))
        for target, receipts in by_target.items():
            await self._session.open_target(target).record(receipts)


async def release_withdrawn(session: Session, tracker: Tracker) -> None:
    """Lets go of the downloads of files that their server withdrew, once every mapping that takes them has them."""
    feed, scan, report = tracker.feed, tracker.plan.scan, tracker.report
    tried = {entry.path for entry in (*report.failed, *report.held, *report.ignored)}
    await session.control.unless_stopped(
        feed.files.keep_if_withdrawn({path: scan.files[path] for path in tried & scan.files.keys()})
    )
    if not (paths := [path for path in feed.files.withdrawn if path in scan.files]):
        return
    await session.open_feeds([name for name in feed.overlapping if name not in session.feeds], session.now)
    overlaps = Overlaps(session)
    for path in paths:
        found = overlaps.of(feed, path, scan.files[path].sha256)
        if all(
            overlap.has_it and overlap.path not in session.ledger.owed_copies(overlap.feed.name) for overlap in found
        ):
            # With `after`, the file stays until its receipts say that it is consumed.
            if not feed.is_consumed(path):
                feed.files.withdrawn.release(path)
            continue
        if path in tried:
            feed.files.withdrawn.mark_unloaded(path)
        report.note(feed.withdrawn_note(path))

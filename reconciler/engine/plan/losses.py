"""Follows each file that did not load, or whose rows the target has lost, until it loads or is `lost`.

Such a file has a receipt without rows. It is `pending` while the source has the file, and `lost` once it does not.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain

from reconciler import paged
from reconciler.engine import entries
from reconciler.engine.mappings import Feed
from reconciler.engine.plan.plans import GroupPlan, MappingPlan
from reconciler.engine.plan.versions import find_versions
from reconciler.engine.read.hashes import EarlierContent, fingerprint
from reconciler.engine.report import Entry, MappingReport
from reconciler.engine.session import Session
from reconciler.errors import ChangedError, SourceError
from reconciler.extensions import without_wrapper_endings
from reconciler.files import LONGEST_PAUSE
from reconciler.model import UNLOADED_STATES, Content, Effect, Expiry, HoldCause, Receipt, Unready
from reconciler.paged import CONTENTS

UNRECORDED = 0
"""The file id of a receipt that the target does not have yet."""

_REPEATS = (HoldCause.REPEAT,)
"""The table has the rows of a file that is held for these, so nothing is lost if it is deleted."""
_LOSSES = ("rows_missing", "copy_removed")
_REASONS = {
    "failed": "it failed to load, and has left the source",
    "held": "it was held, and has left the source",
    "target": "the target lost it, and the source no longer has it",
}


def key_of(receipt: Receipt) -> tuple[str, str]:
    return receipt.path, receipt.sha256


def lost_by_target(receipts: Iterable[Receipt]) -> Iterator[Receipt]:
    """Yields a pending receipt for each of these that had rows."""
    for old in receipts:
        if old.state in UNLOADED_STATES:
            yield old._replace(file_id=UNRECORDED)
        elif old.row_count and old.state != "displaced":
            # A later file of the same name is another delivery, and no correction of this one.
            is_final = old.state in ("consuming", "consumed", "abandoned", "superseded")
            content = Content(old.sha256, old.size, old.head, None)
            receipt = _pending(old.mapping, old.table_name, old.origin, old.path, content, old.arrived_at)
            yield receipt._replace(loaded_at=old.loaded_at, project=old.project).with_details(
                cause="target", rows=old.row_count, is_final=is_final or None
            )


def not_loaded(group: GroupPlan, plan: MappingPlan, report: MappingReport, now: str) -> list[Receipt]:
    """Returns a pending receipt for each failed or held file that has data which the target lacks."""
    feed, scan = plan.feed, plan.scan
    if feed.source_options.tells_of_failures or not (report.failed or report.held):
        return []
    repeats = {action.path for action in plan.held if action.hold and action.hold.cause in _REPEATS}
    repeats |= {entry.path for entry in report.held if entry.duplicate_of}
    causes = {entry.path: "held" for entry in report.held if entry.sha256 and entry.path not in repeats}
    causes |= {entry.path: "failed" for entry in report.failed}
    # A file that cannot be read is known only by its size.
    unreadable = {entries.printable(p): Content("", scan.stamps[p].size or 0, None, None) for p in scan.failed}
    found = [
        _pending(feed.name, feed.table, feed.origin, path, content, now).with_details(cause=cause)
        for path, cause in causes.items()
        if (content := scan.files.get(path) or unreadable.get(path)) and content.size
    ]
    loaded = {receipt.sha256 for receipt in _intact(group, feed, found)}
    return [receipt._replace(project=feed.project.spec.project) for receipt in found if receipt.sha256 not in loaded]


def combined(known: Iterable[Receipt], fresh: Iterable[Receipt]) -> list[Receipt]:
    """Adds the `fresh` receipts, except where a pending one stands for the same file."""
    receipts = {key_of(receipt): receipt for receipt in known}
    pending = {receipt.path for receipt in receipts.values() if receipt.state == "pending"}
    for receipt in fresh:
        old = receipts.get(key_of(receipt))
        if not ((old and old.state == "pending") or (not receipt.sha256 and receipt.path in pending)):
            receipts[key_of(receipt)] = receipt
    return list(receipts.values())


def _pending(mapping: str, table: str, origin: str, path: str, content: Content, at: str) -> Receipt:
    sha256, size, head = content.sha256, content.size, content.head
    return Receipt(
        UNRECORDED, mapping, table, path, "pending", sha256, size, head, None, "", origin, 0, 0, None, None, at, at
    )


def _intact(group: GroupPlan, feed: Feed, wanted: Iterable[Receipt]) -> list[Receipt]:
    """Returns the receipts under which the tables still have any of these contents."""
    receipts = group.open_target.receipts(table_name=feed.tables, sha256={receipt.sha256 for receipt in wanted})
    lacking = {receipt.file_id for receipt in (*group.voided, *group.expired) if receipts}
    lacking -= {receipt.file_id for receipt in group.expired if receipt.expiry is not Expiry.LOST}
    lacking |= {file_id for file_id, damage in group.damage.items() if damage.kind in _LOSSES}
    return [receipt for receipt in receipts if receipt.file_id not in lacking and receipt.expiry is not Expiry.LOST]


async def follow_unloaded(session: Session, group: GroupPlan, plan: MappingPlan, now: str) -> None:
    """Fills in the plan's `unloaded`, and the report's `lost`."""
    feed, report = plan.feed, plan.report
    found = lost_by_target([*(r for r in group.voided if r.mapping in feed.names), *_lost_in_part(group, plan)])
    known = list({key_of(r): r._replace(mapping=feed.name) for r in (*found, *plan.unloaded)}.values())
    if not report.error:
        fresh = not_loaded(group, plan, plan.held_report(), now)
        known = combined(await _LossFinder(session, group, plan, known, now).follow() if known else (), fresh)
    plan.unloaded = known
    report.lost = [
        Entry(r.path, _REASONS[r.detail("cause")], sha256=r.sha256 or None, size=r.size, old_rows=r.detail("rows"))
        for r in sorted(known, key=key_of)
        if r.state == "lost"
    ]


def _lost_in_part(group: GroupPlan, plan: MappingPlan) -> list[Receipt]:
    """Returns the receipts that stay although the target has lost some of their rows, which no load will mend."""
    feed, open_target = plan.feed, group.open_target
    expired = {r.file_id: r for r in group.expired if r.mapping in feed.names and r.tables}
    found = [r for r in open_target.receipts(file_id=expired) if r.row_count > expired[r.file_id].row_count]
    found += open_target.receipts(file_id=open_target.state.undone, mapping=feed.names)
    mended = {a.receipt.file_id for a in plan.with_receipt if a.receipt and a.effect is not Effect.NOTHING}
    for file_id in plan.damaged - mended - expired.keys():
        receipt, kind, _ = group.damage[file_id]
        is_there = receipt.state == "present" and receipt.path in plan.scan.stamps
        if kind in _LOSSES and not is_there and receipt.expiry is not Expiry.LOST:
            found.append(receipt)
            # So it loads again if it returns.
            plan.receipt_updates[file_id] = plan.receipt_updates.get(file_id, receipt).with_expiry(Expiry.LOST)
    return found


class _LossFinder:
    def __init__(
        self, session: Session, group: GroupPlan, plan: MappingPlan, receipts: Sequence[Receipt], now: str
    ) -> None:
        self._receipts = receipts
        self._session = session
        self._group = group
        self._plan = plan
        self._feed = plan.feed
        self._scan = scan = plan.scan
        self._now = now
        self._loading = paged.collect_dict((action.path, True) for action in plan.runnable if action.loads)
        self._unread = {entries.printable(path) for path in (*scan.failed, *(e.path for e in plan.report.waiting))}
        self._unread |= {r.path for r in receipts}.intersection(scan.later)
        self._ignored = {entry.path for entry in plan.report.ignored}
        hashes, names = {r.sha256 for r in receipts}, {without_wrapper_endings(r.path) for r in receipts}
        self._by_content = {content.sha256: path for path, content in scan.files.items() if content.sha256 in hashes}
        listed = chain(map(entries.printable, scan.stamps), scan.files, plan.listed)
        self._by_name = {name: path for path in listed if (name := without_wrapper_endings(path)) in names}
        actions = chain(plan.actions, plan.foreseen_to_fail)
        new = ((a.path, a.content) for a in actions if a.content and a.brings_new_content)
        self._new = paged.collect_dict(new, CONTENTS)

    async def follow(self) -> list[Receipt]:
        """Returns the receipts as they are to be recorded. Those that are settled are left out."""
        receipts = self._receipts
        loaded = {receipt.sha256 for receipt in _intact(self._group, self._feed, receipts)}
        kept = self._still_needed([r for r in receipts if r.state == "accepted"])
        superseded = self._superseded(receipts)
        absent = []
        for receipt in receipts:
            if receipt.state == "accepted" or receipt.sha256 in loaded:
                continue
            if path := self._found_at(receipt):
                kept += self._moved_on(receipt, path)
            elif self._is_missed(receipt) and receipt not in superseded:
                absent.append(receipt)
        completed = await self._completed(absent)
        for receipt in absent:
            path = completed.get(receipt.sha256) or self._renamed(receipt)
            kept += self._moved_on(receipt, path) if path else [self._absent(receipt)]
        return kept

    def _still_needed(self, accepted: Sequence[Receipt]) -> list[Receipt]:
        """An accepted loss is remembered while a receipt of the file would report it again, or a calendar miss it."""
        receipts = self._group.open_target.receipts(table_name=self._feed.tables, path={r.path for r in accepted})
        loaded_at = {key_of(receipt): receipt.loaded_at for receipt in receipts}
        absent = (receipt for receipt in accepted if receipt.sha256 not in self._by_content)
        has_calendar = bool(self._feed.mapping.expect and self._feed.mapping.expect.every)
        return [r for r in absent if (loaded_at[key_of(r)] <= r.loaded_at if key_of(r) in loaded_at else has_calendar)]

    def _superseded(self, unloaded: Sequence[Receipt]) -> set[Receipt]:
        """Returns those of which a later snapshot or version is loaded, or is about to be."""
        feed, group = self._feed, self._group
        if feed.mapping.mode != "snapshot" and not feed.mapping.version_of:
            return set()
        receipts = _intact(group, feed, group.open_target.receipts(table_name=feed.tables, mapping=feed.names))
        loaded = [(path, self._now) for path in self._loading if path in self._new]
        loaded += [(receipt.path, receipt.arrived_at) for receipt in receipts]
        versions = find_versions(feed, [*(path for path, _ in loaded), *(receipt.path for receipt in unloaded)])
        latest = {
            versions.delivery_of(path): (versions.rank_of(path), arrived_at)
            for path, arrived_at in sorted(loaded, key=lambda pair: (versions.rank_of(pair[0]), pair[1]))
            if versions.delivery_of(path) or not feed.mapping.version_of
        }
        return {
            receipt
            for receipt in unloaded
            if (later := latest.get(versions.delivery_of(receipt.path)))
            and later > (versions.rank_of(receipt.path), receipt.arrived_at)
        }

    def _found_at(self, receipt: Receipt) -> str | None:
        if receipt.sha256 in self._by_content or receipt.detail("is_final"):
            own = self._scan.files.get(receipt.path)
            return receipt.path if own and own.sha256 == receipt.sha256 else self._by_content.get(receipt.sha256)
        return self._by_name.get(without_wrapper_endings(receipt.path))

    def _moved_on(self, receipt: Receipt, path: str) -> list[Receipt]:
        """The file is at this path now. If it fails or is held there, it gets a receipt for that."""
        receipt = receipt.with_state("pending").with_details(left_at=None)
        if path in self._unread:
            return [receipt]
        content = self._scan.files.get(path)
        if not content or path in self._ignored or (content.sha256 != receipt.sha256 and path not in self._loading):
            return []
        return [receipt._replace(path=path, sha256=content.sha256, size=content.size, head=content.head)]

    def _is_missed(self, receipt: Receipt) -> bool:
        """Whether the specs want the rows of this file, which is not in the listing."""
        feed, path = self._feed, receipt.path
        if receipt.state == "lost" or receipt.detail("is_final"):
            return True
        if not feed.files.covers(path):
            return receipt.detail("cause") == "target" and feed.files.selected.has_moved_past(path)
        return feed.mapping.on_missing == "keep" or feed.is_consumed(path)

    async def _completed(self, receipts: Sequence[Receipt]) -> Mapping[str, str]:
        """By hash, the new file that starts with a receipt's content: that was caught half-written, and renamed."""
        by_head: dict[int | None, set[EarlierContent]] = defaultdict(set)
        for receipt in receipts:
            # So short a content may be no more than a header. It counts only in the run that finds it gone.
            if receipt.head is not None or (receipt.state == "pending" and receipt.detail("cause") != "target"):
                by_head[receipt.head].add(EarlierContent(receipt.size, receipt.sha256))
        found: dict[str, str] = {}
        for path, content in self._new.items() if by_head else ():
            earlier = {e for head in {None, content.head} for e in by_head.get(head, ()) if e.size < content.size}
            found |= dict.fromkeys(await self._starts_of(path, content, earlier) if earlier else (), path)
        return found

    async def _starts_of(self, path: str, content: Content, earlier: Collection[EarlierContent]) -> Sequence[str]:
        control, size = self._session.control, max(e.size for e in earlier) + 1
        with suppress(OSError, SourceError, ChangedError):
            async with self._feed.files.fetched(path, content.sha256) as file:
                start = await asyncio.to_thread(fingerprint, file, size, earlier, lambda _: control.check_stop())
                return start.grew_from
        return ()

    def _renamed(self, receipt: Receipt) -> str | None:
        """Finds the new file whose temporary form this was, where their contents cannot show that."""
        if receipt.detail("cause") == "target":
            return None
        final_name = receipt.path.rpartition(".")[0]
        if final_name in self._new:
            return final_name
        if not receipt.sha256 and receipt.state == "pending":
            return next((path for path, content in self._new.items() if content.size == receipt.size), None)
        return None

    def _absent(self, receipt: Receipt) -> Receipt:
        """It may have been renamed to a file that cannot be read yet, so it gets as long as a writer does."""
        scan, left_at = self._scan, receipt.detail("left_at") or self._now
        unfinished = (path for path, reason in scan.waiting.items() if reason == Unready.STILL_WRITTEN)
        waited = datetime.fromisoformat(self._now) - datetime.fromisoformat(left_at)
        if (
            receipt.state == "pending"
            and waited.total_seconds() < LONGEST_PAUSE
            and any(scan.greatest_size(path) >= receipt.size for path in unfinished)
        ):
            return receipt.with_details(left_at=left_at)
        return receipt.with_state("lost")

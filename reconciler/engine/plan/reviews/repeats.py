"""Holds the files that would double rows: copies of a loaded file, and revisions that repeat most of one.

Names, hashes and byte sums pick the few pairs of files that may be alike. Only those have their rows compared.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from reconciler import limits, paged
from reconciler.engine.plan.compared_files import ComparedFile, Key, can_read_back
from reconciler.engine.plan.plans import GroupPlan, MappingPlan
from reconciler.engine.plan.reviews import remembered_holds, repeat_holds
from reconciler.engine.plan.verdicts import ChangeAction, ClearGone, PostponeAction, UpdateReceipt, Verdict
from reconciler.engine.session import Session
from reconciler.extensions import without_wrapper_endings
from reconciler.model import BYTE_SUMS, Action, Content, Effect, Hold, HoldCause, Kind, Receipt
from reconciler.order import natural_key, revised_deliveries, revised_names

if TYPE_CHECKING:
    from reconciler.engine.plan.reviews.shared_rows import Comparison, SharedRows


class RepeatFinder:
    """`pending` has, by mapping, the actions that are still to be carried out."""

    def __init__(
        self,
        session: Session,
        group: GroupPlan,
        pending: Mapping[str, Sequence[Action]],
        updated: Mapping[int, Receipt],
        *,
        allow_destroy: bool,
    ) -> None:
        self._session = session
        self._group = group
        self._updated = dict(updated)
        self._allow_destroy = allow_destroy
        self._plans = {name: plan for plan in group.mappings for name in plan.feed.names}
        self._pending = pending
        self._changing = {
            action.receipt.file_id: ComparedFile(plan, action)
            for plan in group.mappings
            for action in (pending.get(plan.feed.name, ()) if plan.with_receipt else ())
            if action.receipt and action.effect is not Effect.NOTHING
        }
        self._gone = {receipt.file_id for plan in group.mappings for receipt in plan.gone}
        self._voided = {receipt.file_id for receipt in group.voided}
        self._has_rows = any(total.rows for total in group.open_target.totals if total.table in group.tables)
        self._to_read: dict[Key, ComparedFile] = {}
        self._earlier: dict[Key, ComparedFile] = {}
        self._may_revise: dict[Key, set[Key]] = defaultdict(set)
        self._copies: dict[Key, list[ComparedFile]] = defaultdict(list)
        self._went: set[Key] = set()
        self._held: set[Key] = set()
        self._verdicts: dict[str, list[Verdict]] = defaultdict(list)

    async def find(self, *, has_loaded: bool = False) -> Mapping[str, list[Verdict]]:
        """With `has_loaded`, the group's other files are loaded, and only the byte sums can tell anything new."""
        self._has_rows |= has_loaded
        has_new = any(self._new_actions())
        if has_new and not has_loaded:
            self._recall()
            self._pair_by_hash()
            self._pair_by_name()
            if self._has_rows:
                self._pair_with_departed()
        if has_new and any(plan.byte_sums for plan in self._group.mappings):
            self._pair_by_sums()
        judged = {key for key, file in self._to_read.items() if _is_new(file)} - self._held
        if new := sorted(
            (file for key, file in self._to_read.items() if key in judged or key in self._copies), key=_rank
        ):
            from reconciler.engine.plan.reviews.shared_rows import RowHasher, compare

            found = await compare(RowHasher(self._session, self._group), new, list(self._earlier.values()))
            for file in new:
                if file.key in found and file.key in judged and file.key not in self._held:
                    self._judge(file, found[file.key])
                for copy in self._copies[file.key] if file.key in found and found[file.key].result.rows else ():
                    self._hold(copy, repeat_holds.of_copy(copy, file, found[file.key].result.rows), file.path)
        return self._verdicts

    # Finding the pairs

    def _new_actions(self, only: MappingPlan | None = None) -> Iterator[tuple[MappingPlan, Action, Content]]:
        """Yields the loads of new content. They may be on disk, so each search keeps only the few that it finds."""
        for plan in [only] if only else self._group.mappings:
            for action in self._pending.get(plan.feed.name, ()) if plan.feed.holds_repeats else ():
                if action.content and (not action.receipt or (action.loads and action.brings_new_content)):
                    yield plan, action, action.content

    def _new(self, only: MappingPlan | None = None) -> Iterator[ComparedFile]:
        return (ComparedFile(plan, action) for plan, action, _ in self._new_actions(only))

    def _receipts(self, **wanted: Collection[str | int]) -> list[Receipt]:
        return self._group.open_target.receipts(table_name=self._group.tables, **wanted) if self._has_rows else []

    def _details(self, key: str) -> Iterable[tuple[Any, int]]:
        return self._group.open_target.details(self._group.tables, key) if self._has_rows else []

    def _rows_of(self, receipt: Receipt, reader: MappingPlan) -> ComparedFile | None:
        """Returns the rows that a loaded file will have once the plan is carried out, if it will have any."""
        if file := self._changing.get(receipt.file_id):
            return file if file.action and file.action.loads else None
        if receipt.file_id in self._voided or not receipt.row_count:
            return None
        return ComparedFile(self._plans.get(receipt.mapping, reader), None, self._updated.get(receipt.file_id, receipt))

    def _pair(self, new: ComparedFile, earlier: ComparedFile | None, *, as_revision: bool = False) -> None:
        if earlier is None or earlier.key == new.key or new.key in self._held or new.plan.feed.mapping.is_raw:
            return
        if earlier.action or can_read_back(self._session, earlier.plan.feed):
            self._to_read[new.key], self._earlier[earlier.key] = new, earlier
            if as_revision:
                self._may_revise[new.key].add(earlier.key)

    def _recall(self) -> None:
        marked = self._receipts(file_id=[file_id for _, file_id in self._details(remembered_holds.DETAIL)])
        if not marked:
            return
        names = {name for receipt in marked for name in receipt.detail(remembered_holds.DETAIL)}
        named = ((remembered_holds.name_of(s.plan.feed, s.action), s) for s in self._new() if s.action)
        by_name = self._by_former_name() | {name: file for name, file in named if name in names}
        for receipt in marked:
            for new in filter(None, map(by_name.get, receipt.detail(remembered_holds.DETAIL))):
                earlier = self._rows_of(receipt, new.plan)
                stored = earlier and earlier.receipt
                if stored and new.action and (hold := remembered_holds.recall(stored, new.plan.feed, new.action)):
                    self._hold(new, hold, stored.path)
                else:
                    self._pair(new, earlier, as_revision=True)

    def _by_former_name(self) -> dict[str, ComparedFile]:
        """A held file that has been renamed or compressed is still a revision of what it repeated."""
        unloaded = [held for plan in self._group.mappings for held in plan.unloaded]
        hashes, stems = {held.sha256 for held in unloaded}, {without_wrapper_endings(held.path) for held in unloaded}
        new = [s for s in self._new() if s.content.sha256 in hashes or without_wrapper_endings(s.path) in stems]
        by_content = {(file.mapping, file.content.sha256): file for file in new}
        by_stem = {(file.mapping, without_wrapper_endings(file.path)): file for file in new}
        return {
            remembered_holds.name_of(plan.feed, held): file
            for plan in self._group.mappings
            for held in plan.unloaded
            if (
                file := by_content.get((plan.feed.name, held.sha256))
                or by_stem.get((plan.feed.name, without_wrapper_endings(held.path)))
            )
        }

    def _pair_by_hash(self) -> None:
        identities = paged.collect(content.identity for _, _, content in self._new_actions())
        contents = (content for _, _, content in self._new_actions()) if self._has_rows else ()
        hashes = paged.collect(sha256 for content in contents for sha256 in {content.sha256, content.identity})
        receipts = [*self._receipts(sha256=hashes), *self._receipts(content_sha256=identities)]
        doubtful = paged.repeated(identities).union(*((receipt.sha256, receipt.identity) for receipt in receipts))
        alike: dict[str, list[ComparedFile]] = defaultdict(list)
        by_bytes: dict[str, str] = {}
        for plan, action, content in self._new_actions() if doubtful else ():
            if content.identity in doubtful or content.sha256 in doubtful:
                alike[content.identity].append(ComparedFile(plan, action))
                by_bytes[content.sha256] = content.identity
        loaded: dict[str, dict[Key, ComparedFile]] = defaultdict(dict)
        for receipt in receipts:
            identity = receipt.identity if receipt.identity in alike else by_bytes.get(receipt.sha256, receipt.sha256)
            earlier = self._rows_of(receipt, alike[identity][0].plan)
            if earlier and not (earlier.action and earlier.action.brings_new_content):
                loaded[identity][earlier.key] = earlier
        for identity, new in alike.items():
            if len(new) > 1 or identity in loaded:
                self._pair_copies(sorted(new, key=_rank), list(loaded[identity].values()))

    def _pair_copies(self, new: Sequence[ComparedFile], loaded: Sequence[ComparedFile]) -> None:
        """These have one content. In one mapping they are copies, unless their names give them other values."""
        first: dict[str, dict[str, ComparedFile]] = defaultdict(dict)
        for file in loaded:
            first[file.mapping].setdefault(file.plan.feed.settings.recipe_of_delivery(file.path), file)
        for file in new:
            original = first[file.mapping].setdefault(file.plan.feed.settings.recipe_of_delivery(file.path), file)
            if original is not file and (original.receipt or file.plan.feed.mapping.is_raw):
                rows = original.receipt.row_count if original.receipt and not file.plan.feed.mapping.is_raw else 0
                if file.content.size and not _is_a_later_reading(file, original):
                    self._hold(file, repeat_holds.of_copy(file, original, rows), original.path)
                continue
            if original is not file:
                # Only a parse can tell whether they have any rows, and one will do for all.
                self._to_read[original.key] = original
                self._copies[original.key].append(file)
                continue
            for mapping, theirs in first.items():
                for other in theirs.values() if mapping != file.mapping else ():
                    self._pair(file, other)

    def _pair_by_name(self) -> None:
        for plan in self._group.mappings:
            paths = paged.collect(action.path for _, action, _ in self._new_actions(plan))
            known = self._group.open_target.paths(plan.feed.names) if paths and self._has_rows else ()
            if plan.feed.source_options.has_delivery_folders:
                self._pair_across_folders(plan, {file.path: file for file in self._new(plan)}, list(known))
                continue
            related = revised_names(paths, known)
            wanted = {path for others in related.values() for path in others}
            asked = paged.collect(chain(wanted, paths)) if plan.feed.may_be_consumed else wanted
            loaded: dict[str, list[Receipt]] = defaultdict(list)
            for receipt in self._receipts(mapping=plan.feed.names, path=asked):
                loaded[receipt.path].append(receipt)
            wanted.update(related, loaded)
            new = {file.path: file for file in self._new(plan) if file.path in wanted} if wanted else {}
            for path, file in new.items():
                consumed = [r for r in loaded.get(path, ()) if r.state in ("consuming", "consumed", "abandoned")]
                for receipt in _latest(consumed):
                    self._pair_as_revision(file, self._rows_of(receipt, plan))
                for other in related.get(path, ()):
                    self._pair_as_revision(file, new.get(other))
                    for receipt in _latest(loaded.get(other, ())) if len(other) <= len(path) else ():
                        self._pair_as_revision(file, self._rows_of(receipt, plan))
                # Any number of names may extend this one.
                longer = (other for other in related.get(path, ()) if len(other) > len(path))
                for receipt in _latest([receipt for other in longer for receipt in loaded.get(other, ())]):
                    self._pair_as_revision(file, self._rows_of(receipt, plan))

    def _pair_across_folders(self, plan: MappingPlan, new: Mapping[str, ComparedFile], known: Collection[str]) -> None:
        """Where each delivery has a folder of its own, a correction is in another folder than its original."""
        related = revised_deliveries(new, known, limits.DELIVERIES_COMPARED)
        loaded: dict[str, list[Receipt]] = defaultdict(list)
        for receipt in self._receipts(mapping=plan.feed.names, path=set().union(*related.values())):
            loaded[receipt.path].append(receipt)
        for path, others in related.items():
            for other in others:
                if other < path:
                    self._pair(new[path], new.get(other), as_revision=True)
            for receipt in _latest([receipt for other in others for receipt in loaded.get(other, ())]):
                self._pair_as_revision(new[path], self._rows_of(receipt, plan))

    def _pair_as_revision(self, new: ComparedFile, earlier: ComparedFile | None) -> None:
        """A file that was loaded is judged again only while it is too short to have repeated half of the other."""
        own = new.action.receipt if new.action else None
        if earlier and own and own.row_count:
            theirs = earlier.receipt
            if not (theirs and 2 * own.row_count <= theirs.row_count and 2 * new.content.size > theirs.size):
                return
        if earlier and not (earlier.action and earlier.action.brings_new_content and _rank(earlier) > _rank(new)):
            self._pair(new, earlier, as_revision=True)

    def _pair_with_departed(self) -> None:
        """A new file may be a revision of one that went in this plan, or that made way for it."""
        went = [file for plan in self._group.mappings for r in plan.went if (file := self._rows_of(r, plan))]
        left = {
            (plan.feed.name, action.moved_from): action.receipt
            for plan in self._group.mappings
            for action in plan.with_receipt
            if action.moved_from
        }
        added = [
            ComparedFile(plan, action)
            for plan, action, _ in self._new_actions()
            if action.kind is Kind.ADD and (went or action.supersedes or (plan.feed.name, action.path) in left)
        ]
        for file in added if went else ():
            self._pair(file, went[0])
        if added and went and can_read_back(self._session, went[0].plan.feed):
            self._earlier |= {file.key: file for file in went}
            self._went = {file.key for file in went}
        for file in added:
            superseded = file.action.supersedes if file.action and file.plan.feed.mapping.mode != "accumulate" else None
            if receipt := superseded or left.get((file.mapping, file.path)):
                self._pair(file, self._rows_of(receipt, file.plan), as_revision=True)

    def _pair_by_sums(self) -> None:
        parsed = (sums for plan in self._group.mappings for sums in plan.byte_sums.values())
        shared = paged.repeated(chain(parsed, (sums for sums, _ in self._details(BYTE_SUMS))))
        alike: dict[int, list[ComparedFile]] = defaultdict(list)
        for file in self._new() if shared else ():
            if (own := file.plan.byte_sums.get(file.path, 0)) in shared:
                alike[own].append(file)
        loaded = [file_id for sums, file_id in self._details(BYTE_SUMS) if sums in alike] if alike else []
        for receipt in self._receipts(file_id=loaded):
            new = alike[receipt.detail(BYTE_SUMS)]
            self._pair(new[0], self._rows_of(receipt, new[0].plan))
        for new in alike.values():
            for file in new if len(new) > 1 else ():
                self._to_read[file.key] = self._earlier[file.key] = file

    # Judging them

    def _judge(self, new: ComparedFile, found: Comparison) -> None:
        repeated = sorted(self._repeated(new, found), key=lambda pair: (not pair[1].is_same, -pair[1].rows))
        if not repeated or new.action is None:
            return
        earlier, shared = repeated[0]
        receipt = earlier.receipt and self._updated.get(earlier.receipt.file_id, earlier.receipt)
        if shared.is_same and receipt and receipt.state == "gone" and self._can_take_over(new, receipt):
            reason = f"was {receipt.path}; reloads its rows"
            moved = new.action._replace(kind=Kind.MOVE, reason=reason, receipt=receipt, moved_from=receipt.path)
            self._verdicts[new.mapping].append(ChangeAction(moved.id, moved._replace(duplicate_of=None)))
            if receipt.file_id in self._gone:
                self._verdicts[earlier.plan.feed.name].append(ClearGone(receipt))
            for action in earlier.plan.held:
                if action.receipt and action.receipt.file_id == receipt.file_id:
                    # Its deletion was held, and is needless now.
                    self._verdicts[earlier.plan.feed.name].append(PostponeAction(action.id))
            # Any further copy repeats this one.
            self._earlier[earlier.key] = new
            return
        hold = repeat_holds.of_rows(new, earlier, shared)
        if self._hold(new, hold, earlier.path) and receipt:
            self._updated[receipt.file_id] = remembered_holds.remember(receipt, new.plan.feed, new.action, hold)
            self._verdicts[earlier.plan.feed.name].append(UpdateReceipt(self._updated[receipt.file_id]))

    def _repeated(self, new: ComparedFile, found: Comparison) -> Iterator[tuple[ComparedFile, SharedRows]]:
        is_added = new.action is not None and new.action.kind is Kind.ADD
        for key, shared in found.shared.items():
            earlier = self._earlier[key]
            comes_later = earlier.action and earlier.action.brings_new_content and _rank(earlier) > _rank(new)
            if key in self._held or comes_later or _is_a_later_reading(new, earlier):
                continue
            may_revise = key in self._may_revise[new.key] or (is_added and key in self._went)
            if shared.is_same or (may_revise and 2 * shared.rows > shared.of):
                yield earlier, shared

    def _can_take_over(self, new: ComparedFile, receipt: Receipt) -> bool:
        action = new.action
        is_plain = action is not None and action.kind is Kind.ADD and not action.supersedes
        return is_plain and tuple(receipt.counts) == new.plan.feed.tables

    def _hold(self, new: ComparedFile, hold: Hold, original: str) -> bool:
        if self._allow_destroy or new.action is None or new.key in self._held:
            return False
        self._held.add(new.key)
        duplicate_of = original if hold.cause is HoldCause.DUPLICATE else None
        self._verdicts[new.mapping].append(
            ChangeAction(new.action.id, new.action._replace(hold=hold, duplicate_of=duplicate_of))
        )
        return True


def _is_new(file: ComparedFile) -> bool:
    action = file.action
    return file.plan.feed.holds_repeats and action is not None and action.loads and action.brings_new_content


def _rank(file: ComparedFile) -> tuple[bool, str, str]:
    """Of two like files the first loads, and one that has rows already comes first."""
    return file.action is not None and file.action.receipt is None, natural_key(file.path), file.mapping


def _is_a_later_reading(new: ComparedFile, earlier: ComparedFile) -> bool:
    """Under `accumulate`, going back to an earlier one is news. So is any with a column of the clock."""
    feed = new.plan.feed
    is_news = bool(feed.clocked_columns) or (earlier.receipt is not None and earlier.receipt.state == "superseded")
    return feed.mapping.mode == "accumulate" and is_news and (new.mapping, new.path) == (earlier.mapping, earlier.path)


def _latest(receipts: Sequence[Receipt]) -> Iterator[Receipt]:
    """Of the deliveries under one name or like names, those that a new one is compared with."""
    rows = 0
    for receipt in sorted(receipts, reverse=True)[: limits.DELIVERIES_COMPARED]:
        yield receipt
        if (rows := rows + receipt.row_count) >= limits.ROWS_COMPARED:
            return

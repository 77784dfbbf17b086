"""Holds the reload that would take in rows which were rejected, mended and dropped in as a file of their own."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

from reconciler.engine.plan.compared_files import ComparedFile, can_read_back
from reconciler.engine.plan.plans import GroupPlan, MappingPlan, ReviewContext
from reconciler.engine.plan.reviews import repeat_holds
from reconciler.engine.plan.verdicts import HoldAction, Verdict
from reconciler.engine.session import Session
from reconciler.model import Action, Effect, Receipt
from reconciler.order import is_reject_file_of


async def hold_mended_rejects(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> list[Verdict]:
    session = context.session
    reloads = [(a, a.receipt) for a in plan.runnable_with_receipt if a.effect is Effect.LOAD_WHOLE and a.receipt]
    reloads = [(action, receipt) for action, receipt in reloads if receipt.rejected_count]
    if not (reloads and plan.feed.holds_repeats and can_read_back(session, plan.feed)):
        return []
    open_target = group.open_target
    dropped = {
        a.receipt.file_id
        for own in group.mappings
        for a in own.runnable_with_receipt
        if a.receipt and a.effect is Effect.DROP
    }
    most = max(receipt.rejected_count for _, receipt in reloads)
    small = [
        r for r in open_target.receipts(table_name=group.tables) if 0 < r.row_count <= most and r.file_id not in dropped
    ]

    def bad_columns(receipt: Receipt) -> frozenset[str]:
        return frozenset(r.column_name.lower() for r in open_target.target.rejects(receipt.file_id) if r.column_name)

    by_columns: dict[frozenset[str], list[tuple[Action, Receipt]]] = defaultdict(list)
    for action, receipt in reloads:
        if any(_may_be_mended(other, receipt) for other in small):
            by_columns[await open_target.call(bad_columns, receipt)].append((action, receipt))
    return [
        verdict
        for columns, own in by_columns.items()
        for verdict in await _compare(session, group, plan, own, small, columns)
    ]


def _may_be_mended(other: Receipt, receipt: Receipt) -> bool:
    return other.file_id > receipt.file_id and other.row_count <= receipt.rejected_count


async def _compare(
    session: Session,
    group: GroupPlan,
    plan: MappingPlan,
    reloads: Sequence[tuple[Action, Receipt]],
    small: Sequence[Receipt],
    bad_columns: frozenset[str],
) -> list[Verdict]:
    """A person may have mended a cell to another value than the spec now reads, so the bad columns are left out."""
    from reconciler.engine.plan.reviews.shared_rows import RowHasher, compare

    columns = {name.lower() for table in group.tables.values() for name in (table.existing or table.wanted).columns}
    left_out = bad_columns if columns - bad_columns - plan.feed.incidental_columns else frozenset()
    hasher, earlier = RowHasher(session, group, left_out), [ComparedFile(plan, None, other) for other in small]
    now = await compare(hasher, [ComparedFile(plan, action) for action, _ in reloads], earlier)
    verdicts: list[Verdict] = []
    for action, receipt in reloads:
        found = now.get(ComparedFile(plan, action).key)
        if found is None or (taken_in := receipt.rejected_count - found.result.bad_rows) <= 0:
            continue
        for file, other in zip(earlier, small, strict=True):
            is_named = is_reject_file_of(posixpath.basename(other.path), posixpath.basename(receipt.path))
            shared = found.shared.get(file.key)
            if _may_be_mended(other, receipt) and (is_named or (shared and 2 * shared.rows > shared.of)):
                hold = repeat_holds.of_mended_rejects(other.path, min(taken_in, other.row_count), other.mapping)
                verdicts.append(HoldAction(action.id, hold))
                break
    return verdicts

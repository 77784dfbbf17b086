"""Holds the replacements that would lose rows for good, though they leave about as many as before."""

from collections.abc import Iterator
from contextlib import suppress

from reconciler import phrases
from reconciler.engine.plan.compared_files import ComparedFile, can_read_back
from reconciler.engine.plan.plans import GroupPlan, MappingPlan, ReviewContext
from reconciler.engine.plan.reviews import remembered_holds
from reconciler.engine.plan.verdicts import HoldAction, Verdict
from reconciler.engine.session import Session
from reconciler.errors import SourceError
from reconciler.files import ends_a_line
from reconciler.model import OPEN_END, Action, Content, Effect, Hold, HoldCause, Receipt

_ASK_AGAIN = "Ask for the file again. If its files may end anywhere, set max_shrink_percent: 100."
_OR_REPLACE = "If it replaces the old, set version_of: ${PATH}."


def recall_overwrites(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> Iterator[Verdict]:
    """Comes before any file is parsed, so that a held one is not read again in every plan."""
    for action in plan.runnable_with_receipt:
        if action.receipt and action.effect is Effect.LOAD_WHOLE:
            receipt = plan.receipt_updates.get(action.receipt.file_id, action.receipt)
            if receipt.detail(remembered_holds.DETAIL) and (
                hold := remembered_holds.recall(receipt, plan.feed, action)
            ):
                yield HoldAction(action.id, hold)


async def hold_overwrites(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> list[Verdict]:
    session, verdicts = context.session, list[Verdict]()
    for action in plan.runnable_with_receipt:
        receipt, content = action.receipt, action.content
        if not (receipt and content and receipt.row_count and action.effect is Effect.LOAD_WHOLE):
            continue
        if receipt.is_of(content) or receipt.is_start_of(content) or not can_read_back(session, plan.feed):
            continue
        receipt = plan.receipt_updates.get(receipt.file_id, receipt)
        hold = None
        if _is_only_copy(plan, action, receipt):
            hold = await _if_unrelated(session, group, plan, action, receipt)
        if not hold and await _may_be_cut(plan, action.path, content, receipt):
            hold = await _if_cut(session, group, plan, action, receipt)
        if hold:
            verdicts.append(HoldAction(action.id, hold, remembered_holds.remember(receipt, plan.feed, action, hold)))
    return verdicts


def _is_only_copy(plan: MappingPlan, action: Action, receipt: Receipt) -> bool:
    """Whether a gone file's rows are about to go, though nothing says that the new file is a later version of it."""
    mapping = plan.feed.mapping
    is_version = mapping.mode == "snapshot" or plan.versions.delivery_of(action.path)
    return receipt.state == "gone" and mapping.on_missing == "keep" and not is_version


async def _if_unrelated(
    session: Session, group: GroupPlan, plan: MappingPlan, action: Action, receipt: Receipt
) -> Hold | None:
    from reconciler.engine.plan.reviews.shared_rows import RowHasher, compare

    new = ComparedFile(plan, action)
    found = (await compare(RowHasher(session, group), [new], [ComparedFile(plan, None, receipt)])).get(new.key)
    if found is None or found.shared:
        return None
    rows = phrases.count(receipt.row_count, "row")
    reason = (
        f"the file that had this name is gone, and this one has few or none of its {rows}, which have no other copy"
    )
    keep = "rename the new file" if plan.feed.mapping.mode == "merge" else "set mode: accumulate"
    return Hold(HoldCause.UNREADABLE, reason, f"If a name that returns is another delivery, {keep}. {_OR_REPLACE}")


async def _may_be_cut(plan: MappingPlan, path: str, content: Content, receipt: Receipt) -> bool:
    """Whether the file has become shorter, starts as it did, and lacks a last line ending."""
    if plan.feed.mapping.max_shrink_percent == 100:
        return False
    starts_alike = content.head is None or content.head == receipt.head
    if not (0 < content.size < receipt.size and starts_alike and plan.feed.settings.can_be_cut(path)):
        return False
    with suppress(OSError, SourceError):
        async with plan.feed.files.fetched(path, content.sha256) as file:
            with file.open("rb") as stream:
                return not ends_a_line(stream, content.size)
    return False


async def _if_cut(
    session: Session, group: GroupPlan, plan: MappingPlan, action: Action, receipt: Receipt
) -> Hold | None:
    from reconciler.engine.plan.reviews.shared_rows import RowHasher, start_of

    files = ComparedFile(plan, action), ComparedFile(plan, None, receipt)
    start = await start_of(RowHasher(session, group), *files)
    if start is None:
        return None
    if start == (1, False):
        # With no whole row to go by, the one row has to begin as the old first row did.
        table = group.tables[plan.feed.table]
        later = [name.lower() for name in table.wanted.columns or (table.existing or table.wanted).columns][1:]
        if await start_of(RowHasher(session, group, later), *files) != (1, True):
            return None
    # An editor may drop the last line ending, and a sender that writes none may take rows off the end.
    if start.is_last_row_whole and (start.rows == receipt.row_count or receipt.detail(OPEN_END)):
        return None
    rows = phrases.count(receipt.row_count, "row")
    reason = f"it is the start of what was loaded, cut within a line, and would leave {start.rows:,} of its {rows}"
    return Hold(
        HoldCause.SHRINK, reason if start.is_last_row_whole else f"{reason}, the last of them changed", _ASK_AGAIN
    )

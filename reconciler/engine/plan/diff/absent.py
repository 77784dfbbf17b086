"""Plans the loaded files that the source no longer has."""

from collections.abc import Sequence

from reconciler import phrases
from reconciler.engine import holds
from reconciler.engine.plan.diff.builder import UNREADABLE, DiffBuilder
from reconciler.model import CURRENT_STATES, Hold, HoldCause, Kind, Receipt

_KEEP_THEM = "If the rows of gone files should stay, set on_missing: keep."
_WENT_WITH_MANY = Hold(HoldCause.ABSENCE, "it went with over half of the mapping's files", _KEEP_THEM)


def plan_absent(diff: DiffBuilder, receipts: Sequence[Receipt]) -> None:
    """Receipts of current paths that no file answers to."""
    deletable, deferred = [], 0
    # Where its rows stay, a revision of half its size would double them.
    largest_successor = max(diff.unread.values(), default=-1) * (2 if diff.mapping.on_missing == "keep" else 1)
    for receipt in receipts:
        if receipt.path in diff.unread or not diff.rules.covers(receipt.path):
            continue
        if receipt.state == "present":
            diff.result.went.append(receipt)
        if receipt.state == "consuming":
            may_be_cut = receipt.row_count and not receipt.resume and diff.rules.can_be_cut(receipt.path)
            diff.set_state(receipt, "abandoned" if may_be_cut else "consumed")
        elif receipt.state == "present" and receipt.size <= largest_successor:
            # It may turn out to have been renamed to the file that cannot be read yet.
            deferred += 1
            diff.result.gone.append(receipt)
        elif diff.mapping.on_missing == "delete":
            deletable.append(receipt)
        else:
            if receipt.origin == diff.rules.origin:
                diff.update(receipt, holds.without_absence(receipt).with_state("gone"))
            diff.result.gone.append(receipt)
    if deletable:
        _delete(diff, deletable, len(deletable) + deferred)


def _delete(diff: DiffBuilder, receipts: Sequence[Receipt], absent: int) -> None:
    total = diff.rules.at_rest + sum(r.state in CURRENT_STATES and diff.rules.covers(r.path) for r in diff.receipts)
    share = f"that makes {absent:,} of the mapping's {phrases.count(total, 'file')}"
    too_many = Hold(HoldCause.ABSENCE, share, _KEEP_THEM)
    hold_by_path = {}
    for receipt in receipts:
        hold = None
        if 2 * absent > total or isinstance(holds.hold_of(receipt), holds.AbsenceHold):
            hold = too_many if 2 * absent > total else _WENT_WITH_MANY
            receipt = diff.update(receipt, holds.with_hold(receipt, holds.AbsenceHold()).with_state("gone"))
        hold_by_path[receipt.path] = diff.drop(Kind.DELETE, receipt, "gone", hold)
    for receipt in diff.receipts:
        receipt = diff.result.receipt_updates.get(receipt.file_id, receipt)
        if receipt.state == "superseded" and receipt.path in hold_by_path:
            diff.drop(Kind.DELETE, receipt, "an earlier version of a gone file", hold_by_path[receipt.path])


def drop_the_rest(diff: DiffBuilder) -> None:
    """A full reload leaves only what today's files give, and is held as a whole."""
    result = diff.result
    covered = {action.receipt.file_id for action in diff.actions if action.receipt}
    for receipt in diff.receipts:
        if receipt.file_id not in covered:
            receipt = result.receipt_updates.get(receipt.file_id, receipt)
            diff.drop(Kind.DELETE, receipt, "not part of the full reload", UNREADABLE if receipt.row_count else None)
    result.gone = []

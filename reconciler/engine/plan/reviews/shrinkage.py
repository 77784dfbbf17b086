"""Judges a mapping's plan as a whole, since many small losses and one large deletion each pass by themselves."""

from collections.abc import Sequence
from itertools import chain

from reconciler import paged, phrases
from reconciler.engine import holds
from reconciler.engine.plan.dry_run import dry_run_actions
from reconciler.engine.plan.plans import GroupPlan, MappingPlan, ReviewContext
from reconciler.engine.plan.verdicts import HoldAction, Verdict
from reconciler.model import Action, Effect, Hold, HoldCause, Kind
from reconciler.paged import ACTIONS

_REMEDY = (
    "If the files are cut short or missing, ask for them again. If the table may shrink so, raise max_shrink_percent."
)


async def hold_shrinkage(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> list[Verdict]:
    """Sizes say little of small files, so they are counted where the plan may lose too much. Most plans cannot."""
    if not any(map(_replaced, plan.runnable_with_receipt)):
        return []
    # The table keeps the rows of a file that goes from this mapping to another.
    arriving = {
        a.content.identity
        for other in group.mappings
        if other is not plan
        for a in other.runnable
        if a.content and a.kind is Kind.ADD
    }
    actions = [a for a in plan.runnable_with_receipt if a.loads or not (a.receipt and a.receipt.identity in arriving)]
    # A larger file that loses too much is held by itself.
    small = [a for a in actions if a.loads and a.path not in plan.counts and 0 < _replaced(a) <= 2 * holds.FEW_ROWS]
    added = paged.collect(
        (a for a in plan.runnable if a.loads and a.path not in plan.counts and not _replaced(a)), ACTIONS
    )
    verdicts: list[Verdict] = []
    for doubtful, at_risk in ((small, sum(map(_replaced, small))), (added, 0)):
        if doubtful and _is_too_much(group, plan, at_risk + _lost_in_all(plan, actions)):
            found = await dry_run_actions(context.session, context.executor, plan, doubtful, context.options)
            verdicts += (verdict for verdict in found if isinstance(verdict, HoldAction))
    if not _is_too_much(group, plan, lost := _lost_in_all(plan, actions)):
        return verdicts
    before = _rows_before(group, plan)
    reason = f"the plan as a whole would leave {before - lost:,} of the mapping's {phrases.count(before, 'row')}"
    hold = Hold(HoldCause.SHRINK, reason, _REMEDY)
    losing = [action for action in actions if _lost(plan, action) > 0]
    # A gone file's versions go together, since a plan finds the earlier ones only through the last.
    gone = {action.path for action in losing if action.effect is Effect.DROP}
    versions = (a for a in plan.runnable_with_receipt if a.effect is Effect.DROP and a.path in gone)
    return [*verdicts, *(HoldAction(action_id, hold) for action_id in sorted({a.id for a in chain(losing, versions)}))]


def _lost_in_all(plan: MappingPlan, actions: Sequence[Action]) -> int:
    """`actions` are those that have a receipt. The rows of new files make up for what they lose."""
    new = (action for action in plan.runnable if not action.receipt) if plan.counts else ()
    return sum(_lost(plan, action) for action in chain(actions, new))


def _replaced(action: Action) -> int:
    removes = action.effect in (Effect.LOAD_WHOLE, Effect.DROP)
    return action.receipt.row_count if action.receipt and removes else 0


def _lost(plan: MappingPlan, action: Action) -> int:
    """It is negative for an action that adds rows, and 0 for a load that has not been counted."""
    if not action.loads:
        return _replaced(action)
    return _replaced(action) - plan.counts[action.path][0] if action.path in plan.counts else 0


def _rows_before(group: GroupPlan, plan: MappingPlan) -> int:
    return sum(total.rows for total in group.open_target.totals if total.mapping in plan.feed.names)


def _is_too_much(group: GroupPlan, plan: MappingPlan, lost: int) -> bool:
    mapping, before = plan.feed.mapping, _rows_before(group, plan)
    # A snapshot is one file, and a raw file counts as one row. The rules about files cover both.
    return (
        not mapping.is_raw
        and mapping.mode != "snapshot"
        and lost > holds.FEW_ROWS
        and lost * 100 > before * mapping.max_shrink_percent
    )

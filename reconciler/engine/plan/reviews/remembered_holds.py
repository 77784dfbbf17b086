"""Keeps the holds that took a parse to find, so that later plans need not parse the same files again.

A hold between two files is kept in the earlier file's receipt. One that rests on a whole plan is kept in the ledger.
"""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Any

from reconciler.engine.mappings import Feed
from reconciler.engine.plan.plans import GroupPlan, MappingPlan, ReviewContext
from reconciler.engine.plan.verdicts import HoldAction, Verdict
from reconciler.model import Action, Hold, HoldCause, Receipt, TableCounts
from reconciler.spec.recipe import digest
from reconciler.version import __version__

DETAIL = "held"


def name_of(feed: Feed, file: Action | Receipt) -> str:
    return f"{feed.name}:{file.path}"


def remember(receipt: Receipt, feed: Feed, action: Action, hold: Hold) -> Receipt:
    held = {name_of(feed, action): [_attempt(receipt, feed, action), hold.cause.name, hold.reason, hold.remedy]}
    return receipt.with_details(**{DETAIL: (receipt.detail(DETAIL) or {}) | held})


def recall(receipt: Receipt, feed: Feed, action: Action) -> Hold | None:
    """Returns the hold, unless either file or the spec has changed since it was found."""
    attempt, cause, reason, remedy = (receipt.detail(DETAIL) or {}).get(name_of(feed, action), ("", "", "", ""))
    return Hold(HoldCause[cause], reason, remedy) if attempt == _attempt(receipt, feed, action) else None


def _attempt(receipt: Receipt, feed: Feed, action: Action) -> str:
    earlier = [receipt.sha256, receipt.recipe, receipt.path, receipt.state]
    return digest([*earlier, action.content and action.content.sha256, action.recipe, feed.settings_hash])


ReadingReview = Callable[[ReviewContext, GroupPlan, MappingPlan], Awaitable[list[Verdict]]]


def remembering(review: ReadingReview) -> ReadingReview:
    """For a review that holds only actions with a receipt, and gives no other verdict."""

    async def review_once(context: ReviewContext, group: GroupPlan, plan: MappingPlan) -> list[Verdict]:
        if not plan.with_receipt:
            return []
        ledger, place = context.session.ledger, (plan.feed.name, review.__name__)
        kept = ledger.found_holds(*place)
        if kept and kept[0] == _attempt_of_plan(context, group):
            return _recalled(plan, *kept[1])
        if verdicts := await review(context, group, plan):
            held = [
                (v.action_id, v.hold.cause.name, *v.hold[1:], v.receipt) for v in verdicts if isinstance(v, HoldAction)
            ]
            ledger.keep_found_holds(
                *place, _attempt_of_plan(context, group), [held, dict(plan.counts.items()), list(plan.undeclared)]
            )
        elif kept:
            ledger.forget_found_holds(*place)
        return verdicts

    return review_once


def _attempt_of_plan(context: ReviewContext, group: GroupPlan) -> str:
    """Differs if the specs, the actions, or the rows that the tables have do."""
    totals = [total for total in group.open_target.totals if total.table in group.tables]
    digest = hashlib.sha256(repr((__version__, context.options, totals)).encode())
    for plan in group.mappings:
        digest.update(plan.feed.settings_hash.encode())
        for a in plan.runnable:
            digest.update(repr((a.id, a.path, a.effect, a.content and a.content.sha256, a.recipe, a.receipt)).encode())
    return digest.hexdigest()


def _recalled(plan: MappingPlan, held: list[Any], counts: dict[str, Any], undeclared: list[Any]) -> list[Verdict]:
    """Also gives the plan what parsing would have, so that its report is the same."""
    for path, (rows, bad_rows, tables) in counts.items():
        plan.counts[path] = rows, bad_rows, tables and {name: TableCounts(*own) for name, own in tables.items()}
    plan.undeclared |= dict.fromkeys(map(tuple, undeclared))
    return [
        HoldAction(action_id, Hold(HoldCause[cause], reason, remedy), receipt and Receipt(*receipt))
        for action_id, cause, reason, remedy, receipt in held
    ]

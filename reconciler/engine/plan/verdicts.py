"""What a review may decide about a mapping's plan, and the one function that carries its decisions out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from reconciler import paged
from reconciler.engine.plan.plans import MappingPlan
from reconciler.engine.report import Entry, MappingReport
from reconciler.model import Action, Hold, Receipt
from reconciler.paged import ACTIONS


class HoldAction(NamedTuple):
    action_id: int
    hold: Hold
    receipt: Receipt | None = None
    """The action's receipt with the hold recorded in it, if the next plan has to remember the hold."""


class ReleaseAction(NamedTuple):
    action_id: int


class ChangeAction(NamedTuple):
    action_id: int
    action: Action


class FailAction(NamedTuple):
    """The file's content would fail to load. If the file has moved, its receipt still follows it."""

    action_id: int
    fault: Entry


class RefuseAction(NamedTuple):
    """The target has no place for the file. If the file has moved, its receipt stays at the old path."""

    action_id: int
    fault: Entry


class PostponeAction(NamedTuple):
    """The action is left for the next plan."""

    action_id: int


class UpdateReceipt(NamedTuple):
    receipt: Receipt


class ClearGone(NamedTuple):
    """A gone file has turned out to be another mapping's now, or to have another name."""

    receipt: Receipt

    def strike_from(self, report: MappingReport) -> None:
        others = [entry for entry in report.gone if entry.path != self.receipt.path]
        if len(others) == len(report.gone):
            report.gone_earlier = max(0, report.gone_earlier - 1)
        report.gone = others


class HoldMapping(NamedTuple):
    """Every action is held, and no receipt changes."""

    hold: Hold
    causes: Sequence[Entry] = ()
    """Further lines for the report's held entries, such as a change of schema."""


class FailMapping(NamedTuple):
    error: str


class Note(NamedTuple):
    text: str


class Overdue(NamedTuple):
    text: str


class Missing(NamedTuple):
    periods: list[Entry]


ActionVerdict = HoldAction | ReleaseAction | ChangeAction | FailAction | RefuseAction | PostponeAction
Verdict = ActionVerdict | UpdateReceipt | ClearGone | HoldMapping | FailMapping | Note | Overdue | Missing
VerdictsByMapping = Mapping[str, Iterable[Verdict]]


def apply_verdicts(plan: MappingPlan, verdicts: Iterable[Verdict]) -> None:
    """Keeps the actions, the receipt updates and the report in step. An action may have one verdict at most."""
    by_action: dict[int, ActionVerdict] = {}
    # A review may still be reading the plan while it yields.
    for verdict in list(verdicts):
        match verdict:
            case Note(text):
                plan.report.note(text)
            case UpdateReceipt(receipt):
                plan.receipt_updates[receipt.file_id] = receipt
            case ClearGone(receipt):
                plan.gone = [other for other in plan.gone if other.file_id != receipt.file_id]
                verdict.strike_from(plan.report)
            case Overdue(text):
                plan.report.overdue = text
            case Missing(periods):
                plan.report.missing = periods
            case FailMapping(error):
                plan.report.error, plan.actions, plan.receipt_updates = error, [], {}
            case HoldMapping(hold, causes):
                plan.actions = [action._replace(hold=action.hold or hold) for action in plan.actions]
                plan.receipt_updates = {}
                plan.report.held += causes
            case _:
                by_action[verdict.action_id] = verdict
    if by_action:
        judged = (_judged(plan, action, by_action.get(action.id)) for action in plan.actions)
        plan.actions = paged.collect(filter(None, judged), ACTIONS)


def _judged(plan: MappingPlan, action: Action, verdict: ActionVerdict | None) -> Action | None:
    """Returns what takes the action's place in the plan, if anything does."""
    match verdict:
        case None:
            return action
        case HoldAction(_, hold, receipt):
            if receipt:
                plan.receipt_updates[receipt.file_id] = receipt
            return action._replace(hold=hold)
        case ReleaseAction():
            return action._replace(hold=None)
        case ChangeAction(_, changed):
            return changed
        case FailAction(_, fault):
            plan.report.failed.append(fault)
            plan.foreseen_to_fail.append(action)
        case RefuseAction(_, fault):
            plan.report.failed.append(fault)
            if action.moved_from and action.receipt:
                plan.receipt_updates.pop(action.receipt.file_id, None)
    return None

"""Fails the actions that have no place in the target: in a folder, a name belongs to one input."""

from collections import defaultdict
from collections.abc import Sequence

from reconciler.engine import entries
from reconciler.engine.mappings import Feed
from reconciler.engine.open_target import OpenTarget
from reconciler.engine.plan.plans import MappingPlan
from reconciler.engine.plan.verdicts import (
    FailMapping,
    RefuseAction,
    Verdict,
    VerdictsByMapping,
)
from reconciler.errors import FileError, ReconcilerError, RefusedError, TargetError
from reconciler.model import CURRENT_STATES, Action, Effect

_Claims = dict[str, list[tuple[MappingPlan, Action]]]
_Fault = tuple[MappingPlan, Action, ReconcilerError]


async def check_destinations(open_target: OpenTarget, plans: Sequence[MappingPlan]) -> VerdictsByMapping:
    claims: _Claims = defaultdict(list)
    faults: list[_Fault] = []
    for plan in (plan for plan in plans if not plan.feed.capabilities.is_database):
        address = plan.feed.target_options.address(plan.feed.project.folder)
        for action in (action for action in plan.runnable if action.content):
            try:
                names = _names_of(open_target, plan.feed, action.path)
                for name in names:
                    _require_unlisted(plan.feed, f"{address}/{name}")
                for name in names:
                    claims[name].append((plan, action))
            except (FileError, RefusedError) as error:
                faults.append((plan, action, error))
    try:
        if claims:
            faults += await _clashes(open_target, plans, claims)
    except TargetError as error:
        return {plan.feed.name: [FailMapping(plan.feed.target_fault(error))] for plan in plans}
    verdicts: dict[str, list[Verdict]] = defaultdict(list)
    # An action whose copies are all in the way fails once.
    for plan, action, fault in {(plan.feed.name, a.id): (plan, a, fault) for plan, a, fault in faults}.values():
        entry = entries.of_fault(plan.feed.project, plan.feed.name, action.path, fault)
        verdicts[plan.feed.name].append(RefuseAction(action.id, entry))
    return verdicts


def _names_of(open_target: OpenTarget, feed: Feed, path: str) -> list[str]:
    settings = (feed.settings.delivery_of(path, table) for table in feed.tables)
    return [name for own in settings if (name := open_target.target.destination(path, own, is_raw=feed.mapping.is_raw))]


def _require_unlisted(feed: Feed, address: str) -> None:
    if address.startswith(feed.source.root) and feed.files.covers(path := address.removeprefix(feed.source.root)):
        raise RefusedError(
            f'its copy "{path}" would be in the source, and be taken for a new file.',
            "Give the target another folder, or leave the copies out with files or exclude.",
        )


async def _clashes(open_target: OpenTarget, plans: Sequence[MappingPlan], claims: _Claims) -> list[_Fault]:
    occupants = await open_target.call(open_target.target.occupants, list(claims))
    owners = {r.file_id: r for r in open_target.receipts(file_id={owner for owner in occupants.values() if owner})}
    for plan in plans:
        owners |= {file_id: update for file_id, update in plan.receipt_updates.items() if file_id in owners}
    actions = (action for plan in plans for action in plan.runnable_with_receipt)
    leaving = {a.receipt.file_id for a in actions if a.receipt and (a.moved_from or a.effect is Effect.DROP)}
    faults: list[_Fault] = []
    for name, claimants in claims.items():
        owner = owners.get(occupants.get(name) or 0)
        # The input that has a name keeps it.
        newcomers = [(plan, a) for plan, a in claimants if not (owner and owner.file_id == _file_id(a))]
        rivals = [f"{plan.feed.name}: {action.path}" for plan, action in claimants]
        stays = owner and owner.state in CURRENT_STATES and owner.file_id not in leaving
        if owner and stays and open_target.has_rows_of(owner) and len(newcomers) == len(claimants):
            rivals.append(f"{owner.mapping}: {owner.path}")
        if occupants.get(name, 0) is None:
            message = f'"{name}" in the target was not written by reconciler, so it is left alone.'
            remedy = "Move that one away, or set another target_path."
        elif len(rivals) > 1:
            message = f'"{name}" in the target would be the copy of more than one file ({"; ".join(rivals[:3])}).'
            remedy = "Tell them apart with target_path, or leave one out with exclude."
        else:
            continue
        faults += [(plan, action, RefusedError(message, remedy)) for plan, action in newcomers]
    return faults


def _file_id(action: Action) -> int | None:
    receipt = action.receipt or action.supersedes
    return receipt.file_id if receipt else None

"""Fails the actions that have no place in the target: in a folder, a name belongs to one input."""

from collections import defaultdict
from collections.abc import Sequence

from reconciler.engine.feeds.feed import Feed
from reconciler.engine.plan.work import MappingWork
from reconciler.engine.store import Store
from reconciler.errors import FileError, ReconcilerError, RefusedError, TargetError
from reconciler.model import CURRENT_STATES, Action, Effect
from reconciler.targets import FileTarget

_Claims = dict[str, list[tuple[MappingWork, Action]]]


async def check_destinations(store: Store, works: Sequence[MappingWork]) -> None:
    target = store.target if isinstance(store.target, FileTarget) else None
    claims: _Claims = defaultdict(list)
    faults: dict[int, ReconcilerError] = {}
    for work in (work for work in works if not work.feed.capabilities.is_database):
        address = work.feed.target_options.address(work.feed.project.folder)
        for action in (action for action in work.runnable if action.content):
            try:
                settings = work.feed.delivery_of(action.path)
                if target and (name := target.destination(action.path, settings, is_raw=work.feed.mapping.is_raw)):
                    _require_unlisted(work.feed, f"{address}/{name}")
                    claims[name].append((work, action))
            except (FileError, RefusedError) as error:
                faults[id(action)] = error
    try:
        if target and claims:
            faults |= await _clashes(store, target, works, claims)
    except TargetError as error:
        for work in works:
            work.report.error = work.feed.target_fault(error)
            work.actions, work.marks = [], {}
    for work in works if faults else ():
        work.refuse(faults)


def _require_unlisted(feed: Feed, address: str) -> None:
    if address.startswith(feed.source.root) and feed.covers(path := address.removeprefix(feed.source.root)):
        raise RefusedError(
            f'its copy "{path}" would be in the source, and be taken for a new file.',
            "Give the target another folder, or leave the copies out with files or exclude.",
        )


async def _clashes(
    store: Store, target: FileTarget, works: Sequence[MappingWork], claims: _Claims
) -> dict[int, ReconcilerError]:
    occupants = await store.call(target.occupants, list(claims))
    owners = {r.file_id: r for r in store.receipts(file_id={owner for owner in occupants.values() if owner})}
    for work in works:
        owners |= {file_id: mark for file_id, mark in work.marks.items() if file_id in owners}
    actions = (action for work in works for action in work.runnable)
    leaving = {a.receipt.file_id for a in actions if a.receipt and (a.moved_from or a.effect is Effect.DROP)}
    faults: dict[int, ReconcilerError] = {}
    for name, claimants in claims.items():
        owner = owners.get(occupants.get(name) or 0)
        # The input that has a name keeps it.
        newcomers = [a for _, a in claimants if not (owner and owner.file_id == _file_id(a))]
        rivals = [f"{work.feed.name}: {action.path}" for work, action in claimants]
        stays = owner and owner.state in CURRENT_STATES and owner.file_id not in leaving
        if owner and stays and store.has_rows_of(owner) and len(newcomers) == len(claimants):
            rivals.append(f"{owner.mapping}: {owner.path}")
        if occupants.get(name, 0) is None:
            message = f'"{name}" in the target was not written by reconciler, so it is left alone.'
            remedy = "Move that one away, or set another target_path."
        elif len(rivals) > 1:
            message = f'"{name}" in the target would be the copy of more than one file ({"; ".join(rivals[:3])}).'
            remedy = "Tell them apart with target_path, or leave one out with exclude."
        else:
            continue
        faults |= dict.fromkeys(map(id, newcomers), RefusedError(message, remedy))
    return faults


def _file_id(action: Action) -> int | None:
    receipt = action.receipt or action.supersedes
    return receipt.file_id if receipt else None

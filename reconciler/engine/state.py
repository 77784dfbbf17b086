"""Answers what is loaded and what was rejected. A broken target stops only the mappings that use it."""

from typing import NamedTuple

from reconciler.engine.open_target import OpenTarget
from reconciler.engine.session import Session
from reconciler.errors import TargetError, UsageError
from reconciler.ledger import Event
from reconciler.model import Receipt, Reject
from reconciler.options import did_you_mean


def targets_used(session: Session, mapping: str | None) -> set[str]:
    """The declared targets that the specs or the ledger tie to a mapping, or to any."""
    spec, totals = session.project.spec, session.ledger.totals
    declared = {own.target for name, own in spec.mappings.items() if mapping in (None, name)}
    return declared | {name for name in spec.targets if any(mapping in (None, t.mapping) for t in totals(name))}


async def open_targets_of(session: Session, mapping: str | None) -> list[OpenTarget]:
    """The targets that may have receipts of a mapping, or of any, with their state freshly read.

    Only those that it is known to use have to answer. The others are asked if the ledger cannot rule them out.
    """
    declared, used = session.project.spec.mappings, targets_used(session, mapping)
    open_targets, errors = [], []
    for name in sorted(session.project.spec.targets):
        if name not in used and mapping in declared and session.ledger.generation(name) is not None:
            continue
        try:
            open_target = session.open_target(name)
            await open_target.refresh()
            open_targets.append(open_target)
        except TargetError as error:
            if name in used:
                raise
            errors.append(error)
    if errors and not targets_used(session, mapping):
        raise errors[0]
    return open_targets


class LoadedFile(NamedTuple):
    target: str
    receipt: Receipt


async def loaded_files(session: Session, mapping: str | None = None, path: str | None = None) -> list[LoadedFile]:
    """The targets' receipts, orphaned ones too, by mapping and path."""
    found = []
    for open_target in await open_targets_of(session, mapping):
        receipts = open_target.receipts(mapping=[mapping]) if mapping else open_target.receipts()
        found += [LoadedFile(open_target.name, receipt) for receipt in receipts]
    if mapping and not found:
        session.project.require_mapping(mapping)
    found = [file for file in found if path in (None, file.receipt.path)]
    return sorted(found, key=lambda file: (file.receipt.mapping, file.receipt.path, file.receipt.file_id))


async def file_history(session: Session, mapping: str, path: str | None) -> tuple[list[LoadedFile], list[Event]]:
    """Without a path, `mapping` may itself be the path of a loaded file."""
    ledger = session.ledger
    names = {*session.mappings, *(total.mapping for target in ledger.targets() for total in ledger.totals(target))}
    if path is None and mapping not in names and (found := await loaded_files(session, None, mapping)):
        owners = sorted({file.receipt.mapping for file in found})
        return found, [event for name in owners for event in ledger.events_of_file(name, mapping)]
    versions = await loaded_files(session, mapping, path)
    events = ledger.events_of_file(mapping, path) if path else []
    if path and not versions and not events:
        paths = [file.receipt.path for file in await loaded_files(session, mapping)]
        raise UsageError(f'"{mapping}" has no record of "{path}".{did_you_mean(path, paths)}')
    return versions, events


async def rejected_rows(
    session: Session, mapping: str | None, path: str | None, most: int | None
) -> list[tuple[Receipt, Reject]]:
    found: list[tuple[Receipt, Reject]] = []
    for target, receipt in await loaded_files(session, mapping, path):
        if receipt.rejected_count and len(found) != most:
            open_target = session.open_target(target)
            rejects: list[Reject] = await open_target.call(list, open_target.target.rejects(receipt.file_id))
            found += [(receipt, reject) for reject in rejects[: most and most - len(found)]]
    return found

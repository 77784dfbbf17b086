"""Read-only answers: what is loaded, and what was set aside."""

from typing import NamedTuple

from reconciler.engine.plan.surveying import stores_of
from reconciler.engine.session import Session
from reconciler.errors import UsageError
from reconciler.ledger import Event
from reconciler.model import Receipt, Reject
from reconciler.options import did_you_mean


class LoadedFile(NamedTuple):
    target: str
    receipt: Receipt


async def loaded_files(session: Session, mapping: str | None = None, path: str | None = None) -> list[LoadedFile]:
    """The targets' receipts, orphaned ones too, by mapping and path."""
    found = []
    for store in await stores_of(session, mapping):
        receipts = store.receipts(mapping=[mapping]) if mapping else store.receipts()
        found += [LoadedFile(store.name, receipt) for receipt in receipts]
    if mapping and not found:
        session.project.require_mapping(mapping)
    found = [file for file in found if path in (None, file.receipt.path)]
    return sorted(found, key=lambda file: (file.receipt.mapping, file.receipt.path, file.receipt.file_id))


async def file_history(session: Session, mapping: str, path: str | None) -> tuple[list[LoadedFile], list[Event]]:
    """Without a path, `mapping` may itself be the path of a loaded file."""
    ledger = session.ledger
    names = {*session.feeds, *(total.mapping for target in ledger.targets() for total in ledger.totals(target))}
    if path is None and mapping not in names and (found := await loaded_files(session, None, mapping)):
        return found, [
            event for name in {r.mapping for _, r in found} for event in session.ledger.events_of_file(name, mapping)
        ]
    versions = await loaded_files(session, mapping, path)
    events = session.ledger.events_of_file(mapping, path) if path else []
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
            store = session.store(target)
            rejects: list[Reject] = await store.call(list, store.target.rejects(receipt.file_id))
            found += [(receipt, reject) for reject in rejects[: most and most - len(found)]]
    return found

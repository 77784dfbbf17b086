"""Removes what a mapping wrote."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from reconciler.engine.plan.surveying import stores_of, targets_used
from reconciler.engine.session import Session, timestamp
from reconciler.engine.store import Store
from reconciler.engine.writer import notes_of
from reconciler.errors import UsageError
from reconciler.ledger import Event
from reconciler.model import CURRENT_STATES, Receipt
from reconciler.options import did_you_mean


@dataclass(frozen=True)
class Removal:
    target: str
    table: str
    files: int
    rows: int
    unrecoverable_rows: int
    """Of files that were no longer in the source at the last apply."""
    is_sent: bool = False
    """The target takes nothing back, so only the record of what it was sent goes."""
    notes: Sequence[str] = ()
    """Once it is done: what the target has to say, as of a copy that it left alone."""


async def destroy(
    session: Session, mapping: str, table: str | None, approve: Callable[[Sequence[Removal]], bool] | None
) -> list[Removal]:
    await session.lock_targets(known := targets_used(session, mapping))
    await stores_of(session, mapping)
    # With a new ledger, the surveys can show rows where the specs no longer send any.
    targets = targets_used(session, mapping) | known
    await session.lock_targets(targets - known)
    doomed: dict[tuple[Store, str], list[Receipt]] = defaultdict(list)
    for store in map(session.store, sorted(targets)):
        if store.error:
            raise store.error
        await store.refresh()
        for receipt in store.receipts(mapping=[mapping]):
            if table in (None, receipt.table_name):
                doomed[store, receipt.table_name].append(receipt)
    if not doomed:
        _explain_nothing(session, mapping, table)
        return []

    removals = [
        _removal(store.name, name, receipts, not session.project.spec.targets[store.name].capabilities.can_take_back)
        for (store, name), receipts in doomed.items()
    ]
    if approve and not approve(removals):
        raise UsageError("the destroy was not approved, and nothing was changed.")
    run, status = session.ledger.start_run("destroy", timestamp()), "failed"
    try:
        for index, ((store, name), receipts) in enumerate(doomed.items()):
            events = [Event(run, mapping, r.path, "delete", "destroyed", r.sha256, None, None) for r in receipts]
            file_ids = [receipt.file_id for receipt in receipts]
            async with store.transaction() as transaction:
                await store.call(transaction.clear, name, file_ids)
                await store.call(transaction.forget, file_ids)
                if all(total.mapping == mapping for total in store.totals if total.table == name):
                    await store.call(transaction.drop_if_empty, name)
            session.ledger.add_events(events)
            removals[index] = replace(removals[index], notes=notes_of(transaction))
        status = "ok"
    finally:
        session.ledger.finish_run(run, timestamp(), status, {"delete": sum(r.files for r in removals)}, [])
    return removals


def _removal(target: str, table: str, receipts: Sequence[Receipt], is_sent: bool) -> Removal:
    unreadable = (r for r in receipts if r.state == "gone" or r.state not in CURRENT_STATES)
    return Removal(
        target, table, len(receipts), sum(r.row_count for r in receipts), sum(r.row_count for r in unreadable), is_sent
    )


def _explain_nothing(session: Session, mapping: str, table: str | None) -> None:
    """Having nothing to remove is fine for a declared mapping. Anything else is a mistake."""
    known = set(session.feeds)
    for target in session.ledger.targets():
        names = {total.mapping for total in session.ledger.totals(target)}
        if mapping in names and target not in session.project.spec.targets:
            raise UsageError(f'"{mapping}" wrote to the target "{target}", which is not declared.', "Declare it again.")
        known |= names
    if mapping not in known:
        raise UsageError(
            f'no mapping "{mapping}" is declared or has written anything.{did_you_mean(mapping, sorted(known))}'
        )
    if table:
        raise UsageError(f'"{mapping}" has written nothing to a table "{table}".')

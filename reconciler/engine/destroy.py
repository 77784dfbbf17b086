"""Removes what a mapping wrote."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from reconciler.engine.control import timestamp
from reconciler.engine.open_target import OpenTarget, notes_of
from reconciler.engine.session import Session
from reconciler.engine.state import open_targets_of, targets_used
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
    """The rows of files that were no longer in the source at the last apply."""
    is_sent: bool = False
    """The target takes nothing back, so only the record of what it was sent goes."""
    notes: Sequence[str] = ()
    """What the target reported about the removal, such as a copy that it left alone."""


async def destroy(
    session: Session, mapping: str, table: str | None, approve: Callable[[Sequence[Removal]], bool] | None
) -> list[Removal]:
    await session.lock_targets(known := targets_used(session, mapping))
    await open_targets_of(session, mapping)
    # With a new ledger, the targets' receipts can show rows where the specs no longer send any.
    targets = targets_used(session, mapping) | known
    await session.lock_targets(targets - known)
    doomed: dict[tuple[OpenTarget, str], list[Receipt]] = defaultdict(list)
    for open_target in map(session.open_target, sorted(targets)):
        if open_target.error:
            raise open_target.error
        await open_target.refresh()
        for receipt in open_target.receipts(mapping=[mapping]):
            if table in (None, receipt.table_name):
                doomed[open_target, receipt.table_name].append(receipt)
    if not doomed:
        _explain_nothing(session, mapping, table)
        return []

    removals = [
        _removal(
            open_target.name,
            name,
            receipts,
            not session.project.spec.targets[open_target.name].capabilities.can_take_back,
        )
        for (open_target, name), receipts in doomed.items()
    ]
    if approve and not approve(removals):
        raise UsageError("the destroy was not approved, and nothing was changed.")
    run, status = session.ledger.start_run("destroy", timestamp()), "failed"
    try:
        for index, ((open_target, name), receipts) in enumerate(doomed.items()):
            events = [Event(run, mapping, r.path, "delete", "destroyed", r.sha256, None, None) for r in receipts]
            file_ids = [receipt.file_id for receipt in receipts]
            async with open_target.transaction() as transaction:
                await open_target.call(transaction.clear, name, file_ids)
                await open_target.call(transaction.forget, file_ids)
                if all(total.mapping == mapping for total in open_target.totals if total.table == name):
                    await open_target.call(transaction.drop_if_empty, name)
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
    known = set(session.mappings)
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

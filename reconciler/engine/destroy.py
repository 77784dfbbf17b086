"""Removes what a mapping wrote."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from reconciler import phrases
from reconciler.engine.control import timestamp
from reconciler.engine.open_target import OpenTarget, notes_of
from reconciler.engine.ownership import require_own
from reconciler.engine.plan.group import connected
from reconciler.engine.session import Session
from reconciler.engine.state import open_targets_of, targets_used
from reconciler.errors import UsageError
from reconciler.ledger import Event
from reconciler.model import CURRENT_STATES, Expiry, Receipt, Reject
from reconciler.options import did_you_mean
from reconciler.sources.selection import named_by
from reconciler.targets import Target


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
    paths: Sequence[str] = ()
    """The files, if only some are taken back."""
    still_selected: int = 0
    """How many of those the next apply loads again, as they were in the source at the last one."""


class _ReceiptsToRemove(NamedTuple):
    """The receipts that go in one transaction."""

    open_target: OpenTarget
    receipts: list[Receipt]
    only: str | None = None
    """A table that the mapping no longer fills. The files leave that one, and stay in their others."""


async def destroy(
    session: Session,
    mapping: str,
    table: str | None,
    files: Sequence[str],
    approve: Callable[[Sequence[Removal]], bool] | None,
) -> list[Removal]:
    await session.lock_targets(known := targets_used(session, mapping))
    await open_targets_of(session, mapping)
    # With a new ledger, the targets' receipts can show rows where the specs no longer send any.
    targets = targets_used(session, mapping) | known
    await session.lock_targets(targets - known)
    doomed: list[_ReceiptsToRemove] = []
    is_named = named_by(files)
    for open_target in map(session.open_target, sorted(targets)):
        if open_target.error:
            raise open_target.error
        await open_target.refresh()
        require_own(session.project, open_target, mapping)
        receipts = [r for r in open_target.receipts(mapping=[mapping]) if table is None or table in r.counts]
        receipts = [receipt for receipt in receipts if not files or is_named(receipt.path)]
        config = session.mappings.get(mapping)
        if config and table and table not in config.tables and (staying := [r for r in receipts if r.tables]):
            doomed.append(_ReceiptsToRemove(open_target, staying, table))
            receipts = [receipt for receipt in receipts if not receipt.tables]
        # A file has one receipt, so it goes from all its mapping's tables or from none.
        doomed += (_ReceiptsToRemove(open_target, own) for own in connected(receipts, lambda receipt: receipt.counts))
    if not doomed:
        _explain_nothing(session, mapping, table)
        if files:
            message = f'"{mapping}" has no loaded file that matches {phrases.listed(files)}.'
            raise UsageError(message, f"`reconciler state list {mapping}` shows their paths.")
        await _forget_unloaded(session, targets, mapping, table)
        return []

    planned = [_removals(session, *group) for group in doomed]
    if files:
        if mapping in session.mappings:
            await session.open_feeds([mapping], timestamp())
        planned = [
            [_with_paths(session, removal, group.receipts) for removal in own]
            for group, own in zip(doomed, planned, strict=True)
        ]
    removals = [removal for own in planned for removal in own]
    if approve and not approve(removals):
        raise UsageError("the destroy was not approved, and nothing was changed.")
    run, status = session.start_run("destroy"), "failed"
    done: list[Removal] = []
    try:
        for group, own in zip(doomed, planned, strict=True):
            notes = await _remove(group, mapping, [removal.table for removal in own], drops=not files)
            reason = f'destroyed in "{group.only}"' if group.only else "destroyed"
            events = [Event(run, mapping, r.path, "delete", reason, r.sha256, None, None) for r in group.receipts]
            session.ledger.add_events(events)
            done += [replace(own[0], notes=notes), *own[1:]]
        if not files:
            await _forget_unloaded(session, targets, mapping, table)
        status = "ok"
    finally:
        session.ledger.finish_run(run, timestamp(), status, {"delete": sum(len(d.receipts) for d in doomed)}, [])
    return done


async def _forget_unloaded(session: Session, targets: Collection[str], mapping: str, table: str | None) -> None:
    for open_target in map(session.open_target, sorted(targets)):
        stored = open_target.unloaded([mapping])
        await open_target.replace_unloaded(stored, [r for r in stored if table not in (None, r.table_name)])
        if table is None:
            session.ledger.forget_undone(open_target.name, [mapping])


def _with_paths(session: Session, removal: Removal, receipts: Sequence[Receipt]) -> Removal:
    own = [receipt for receipt in receipts if removal.table in receipt.counts]
    feed = session.feeds.get(own[0].mapping)
    selected = sum(r.state == "present" and feed.files.covers(r.path) for r in own) if feed else 0
    return replace(removal, paths=sorted({receipt.path for receipt in own}), still_selected=selected)


async def _remove(doomed: _ReceiptsToRemove, mapping: str, tables: list[str], *, drops: bool) -> Sequence[str]:
    """Returns the target's notes. With `drops`, a table that is left empty goes too."""
    open_target, receipts, only = doomed
    file_ids = [receipt.file_id for receipt in receipts]
    # Clearing a file from any table removes all its rejects.
    rejects = await open_target.call(_other_rejects, open_target.target, receipts, only) if only else []
    async with open_target.transaction() as transaction:
        for table in tables:
            await open_target.call(transaction.clear, table, file_ids)
        if only:
            await open_target.call(transaction.reject, rejects)
            await open_target.call(transaction.record, [_without(only, receipt) for receipt in receipts])
        else:
            await open_target.call(transaction.forget, file_ids)
        for table in tables:
            if drops and all(total.mapping == mapping for total in open_target.totals if total.table == table):
                await open_target.call(transaction.drop_if_empty, table)
    return notes_of(transaction)


def _other_rejects(target: Target, receipts: Sequence[Receipt], table: str) -> list[Reject]:
    return [r for own in receipts if own.rejected_count for r in target.rejects(own.file_id) if r.table_name != table]


def _without(table: str, receipt: Receipt) -> Receipt:
    """It expires, so that the file is loaded again even if the table is declared again as it was."""
    counts = {name: own for name, own in receipt.counts.items() if name != table}
    return receipt.with_counts(counts).with_expiry(receipt.expiry or Expiry.CONVERTED)


def _removals(
    session: Session, open_target: OpenTarget, receipts: Sequence[Receipt], only: str | None
) -> list[Removal]:
    is_sent = not session.project.spec.targets[open_target.name].capabilities.can_take_back
    rows: dict[str, list[int]] = defaultdict(list)
    unrecoverable: dict[str, int] = defaultdict(int)
    for receipt in receipts:
        for table, counts in receipt.counts.items():
            rows[table].append(counts.rows)
            if receipt.state == "gone" or receipt.state not in CURRENT_STATES:
                unrecoverable[table] += counts.rows
    return [
        Removal(open_target.name, t, len(own), sum(own), unrecoverable[t], is_sent)
        for t, own in rows.items()
        if only in (None, t)
    ]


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

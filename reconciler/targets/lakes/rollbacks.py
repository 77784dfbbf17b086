"""Finds what someone else's rollback undid: in a table's history, or in its rows once that is gone."""

from collections.abc import Collection, Mapping
from contextlib import suppress

import pyarrow as pa

from reconciler.errors import TargetError
from reconciler.model import Expiry
from reconciler.targets.lakes import merged
from reconciler.targets.lakes.base import Write, stored_name
from reconciler.targets.lakes.digests import digests_of
from reconciler.targets.lakes.head import REJECTS
from reconciler.targets.lakes.snapshot import Snapshot, ids_in, rows_table, schema_for
from reconciler.targets.lakes.transaction import LakeTransaction


def find(snapshot: Snapshot, names: Collection[str]) -> dict[str, set[int]]:
    """For each table that was rolled back, the files that have to be loaded again."""
    found = {name: _undone_in(snapshot, name) for name in names if name in snapshot.head.shapes}
    if names and (mark := snapshot.rolled_back(REJECTS)) is not None:
        found[REJECTS] = {own.file_id for own, number in snapshot.receipts() if number > mark and own.rejected_count}
    return {name: file_ids for name, file_ids in found.items() if file_ids is not None}


def _undone_in(snapshot: Snapshot, name: str) -> set[int] | None:
    stored = rows_table(snapshot.head.shapes[name])
    if (mark := snapshot.rolled_back(stored)) is not None:
        return {own.file_id for own, loaded_by in snapshot.receipts() if loaded_by > mark and name in own.counts}
    return _differing(snapshot, name) if snapshot.has_lost_history(stored) else None


def _differing(snapshot: Snapshot, name: str) -> set[int] | None:
    """None if the rows are those of the receipts. Rows that have no receipt give no file to load."""
    shape = snapshot.head.shapes[name]
    receipts = {own.file_id: own for own, _ in snapshot.receipts() if name in own.counts}
    due = {file_id: own.counts[name].rows for file_id, own in receipts.items() if own.expiry != Expiry.LOST}
    counts = snapshot.count_by_file(rows_table(shape))
    differing = {file_id for file_id, count in due.items() if counts.get(file_id, 0) != count}
    digests = {file_id: own[name] for file_id, own in snapshot.digests(due.keys() - differing).items() if name in own}
    found = digests_of(snapshot.view(rows_table(shape)).read(schema_for(shape), digests))
    differing.update(file_id for file_id, digest in digests.items() if found[file_id] != digest)
    return differing if differing or _deleted(snapshot, name, counts, receipts) else None


def _outdated_rejects(snapshot: Snapshot) -> set[int]:
    """The files whose rejects a rollback has brought back."""
    stored = ids_in(snapshot.view(REJECTS).read(pa.schema({"file_id": pa.int64()})))
    return stored - {own.file_id for own, _ in snapshot.receipts() if own.rejected_count}


def _deleted(snapshot: Snapshot, name: str, stored: Collection[int | None], known: Collection[int]) -> set[int]:
    """The files that have rows and no receipt."""
    unknown = {file_id for file_id in stored if file_id is not None and file_id not in known}
    if snapshot.rolled_back(rows_table(snapshot.head.shapes[name])) is not None:
        return unknown
    # The head was not rolled back, so an id that it never gave out is someone else's.
    return {file_id for file_id in unknown if 0 < file_id < snapshot.head.next_file_id}


def mend(snapshot: Snapshot, rollbacks: Mapping[str, set[int]]) -> None:
    """Has the files that changed since then load again, and removes once more those that were deleted."""
    transaction, receipts = LakeTransaction(snapshot), [receipt for receipt, _ in snapshot.receipts()]
    try:
        for name, undone in rollbacks.items():
            expired = [receipt.with_expiry(Expiry.LOST) for receipt in receipts if receipt.file_id in undone]
            if name == REJECTS:
                transaction.undo_rollback_of_rejects(expired, _outdated_rejects(snapshot))
                continue
            known = {receipt.file_id for receipt in receipts if name in receipt.counts}
            stored = snapshot.count_by_file(rows_table(snapshot.head.shapes[name]))
            transaction.undo_rollback(name, expired, _deleted(snapshot, name, stored, known))
        transaction.commit()
    except BaseException:
        transaction.rollback()
        raise


def restart_histories(snapshot: Snapshot) -> None:
    """Marks the tables that have lost their history, so that their rows need not be read again.

    `find` has to have found nothing in this snapshot, which is used up. The head stays, so saved plans stay good.
    """
    shapes = snapshot.head.shapes
    checked = [rows_table(shape) for shape in shapes.values()]
    for name, shape in shapes.items():
        is_due = shape.merge and snapshot.has_lost_history(stored_name(name)) and snapshot.is_intact(name)
        if is_due and not merged.fault_of(snapshot, name):
            checked.append(stored_name(name))
    for stored in filter(snapshot.has_lost_history, checked):
        if table := snapshot.view(stored).table:
            # If someone has committed since, the next apply checks the rows again.
            with suppress(TargetError):
                nothing = Write(table.schema.empty_table(), "", (), None, table.written, table.mark())
                snapshot.lake.write(stored, table, nothing)

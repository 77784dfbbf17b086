"""A transaction of a lake. It spools what it is given, and does all that could be refused before its commit point."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.errors import RefusedError, TargetError
from reconciler.model import FILE_ID, ROW, Commit, Expiry, Receipt, Reject, Table
from reconciler.targets import Retyped
from reconciler.targets.files.rows import conformed, schema_of
from reconciler.targets.lakes import merged, records
from reconciler.targets.lakes.base import stored_name
from reconciler.targets.lakes.digests import digests_of
from reconciler.targets.lakes.draft import Draft
from reconciler.targets.lakes.head import META, RECEIPTS, REJECTS
from reconciler.targets.lakes.partitions import require_short_values
from reconciler.targets.lakes.snapshot import POSITION, Snapshot, ids_in, rows_columns, rows_table, schema_for
from reconciler.targets.lakes.spools import Spool
from reconciler.targets.lakes.staged import Staged
from reconciler.targets.purges import Purge
from reconciler.targets.renames import Renames, renamed, with_renamed_columns, with_renamed_keys
from reconciler.targets.shapes import changed_types, foreign_column, foreign_table, keeping_columns

_COMPACT_EVERY = 100
"""At each multiple of this commit number the receipts are written as one file, so that reading them stays quick."""


def cannot_purge(table: str) -> TargetError:
    return TargetError(
        f'the values cannot be purged from "{table}", as its earlier versions and its statistics would keep them.',
        "Remove the table with `reconciler destroy MAPPING`, and apply again to load its files without them.",
    )


class LakeTransaction:
    def __init__(self, before: Snapshot) -> None:
        self._before = before
        self._draft = Draft(before)
        self._commit = Commit(before.head.generation, self._draft.generation)
        self._shaped: dict[str, Table] = {}
        self._spools: dict[str, Spool] = defaultdict(lambda: Spool(FILE_ID))
        self._rejects = Spool("file_id")
        self._cleared: dict[str, set[int]] = defaultdict(set)
        self._outdated_rejects: set[int] = set()
        self._lossy: set[str] = set()
        self._restoring: set[str] = set()
        self._refilled: set[str] = set()
        self._dropped: set[str] = set()
        self._undone = set(before.head.undone)

    def restore_types(self, table: str) -> None:
        self._restoring.add(table)

    def merge_again(self, table: str) -> None:
        self._refilled.add(table)

    def undo_rollback(self, table: str, expired: Sequence[Receipt], unknown: Collection[int]) -> None:
        """Removes the `unknown` files' rows, which came back, and takes the table as it is from now on."""
        self.record(expired)
        self._undone.update(receipt.file_id for receipt in expired)
        self._draft.mended.add(rows_table(self._before.head.shapes[table]))
        self._cleared[table].update(unknown)
        self._refilled.add(table)

    def undo_rollback_of_rejects(self, expired: Sequence[Receipt], outdated: Collection[int]) -> None:
        """Removes the `outdated` files' rejects, and takes the table as it is from now on."""
        self.record(expired)
        self._undone.update(receipt.file_id for receipt in expired)
        self._draft.mended.add(REJECTS)
        self._draft.clear(REJECTS, outdated)
        self._outdated_rejects.update(outdated)

    def purge(self, purge: Purge) -> None:
        raise cannot_purge(purge.shape.name)

    def rename_columns(self, table: str, renames: Renames) -> None:
        self._restoring.add(table)
        self._shaped[table] = shape = with_renamed_columns(self._first_shape(table), renames)
        self._draft.renames |= dict.fromkeys((stored_name(table), rows_table(shape)), renames)
        self.shape(shape)

    def shape(self, table: Table, *, lossy: bool = False) -> None:
        name, before = table.name, self._before
        base = self._shaped.get(name) or self._first_shape(name)
        new = keeping_columns(base, table)
        new = replace(new, partition_by=tuple(new.find(key) or key for key in table.partition_by))
        before.lake.check_names(new)
        if made := before.head.shapes.get(name):
            for stored in {stored_name(name), rows_table(made)}:
                theirs = {column.lower() for column in before.view(stored).types if column not in made.columns}
                for column in (column for column in new.columns if column.lower() in theirs):
                    raise foreign_column(name, column)
                before.lake.check_shape(before.view(stored).table, made, new)
        self._shaped[name] = new
        if lossy:
            self._lossy.add(name)

    def _first_shape(self, name: str) -> Table:
        before = self._before
        if before.is_foreign(name) or name in (META, RECEIPTS, REJECTS):
            raise foreign_table(name, before.lake.name)
        if (found := before.find(name)) is None:
            return Table(name)
        if name not in self._restoring and (retyped := before.retyped(found)):
            raise RefusedError(f"{retyped[0].describe(name)}.", Retyped.REMEDY)
        made = before.head.shapes[name].columns
        return replace(found, columns={column: made[column] for column in found.columns})

    def drop_if_empty(self, table: str) -> None:
        self._dropped.add(table)

    def clear(self, table: str, file_ids: Collection[int]) -> None:
        if file_ids:
            self._cleared[table].update(self._known(file_ids))
            self._spools[table].discard(file_ids)
            self._rejects.discard(file_ids)

    def _known(self, file_ids: Collection[int]) -> set[int]:
        """Leaves out the ids that no commit has used, so that a new file only appends."""
        return {file_id for file_id in file_ids if file_id < self._before.head.next_file_id}

    def write(self, table: str, rows: pa.RecordBatch) -> None:
        if len(rows):
            shape = self._shaped[table]
            rows = self._conformed(rows, {}, shape)
            self._check(shape, rows)
            self._spools[table].add(rows, rows_columns(shape), partial(self._draft.writer, rows_table(shape)))

    def _check(self, shape: Table, rows: pa.RecordBatch) -> None:
        require_short_values(shape, rows)
        self._before.lake.check_rows(shape, rows)

    def _conformed(self, rows: pa.RecordBatch, types: Mapping[str, str], shape: Table) -> pa.RecordBatch:
        if shape.merge and POSITION not in rows.schema.names:
            rows = rows.append_column(POSITION, self._draft.positions(len(rows)))
        return conformed(rows, types, rows_columns(shape), lossy=shape.name in self._lossy)

    def reject(self, rejects: Sequence[Reject]) -> None:
        if rejects:
            self._rejects.add(records.reject_rows(rejects), {}, partial(self._draft.writer, REJECTS))

    def record(self, receipts: Sequence[Receipt]) -> None:
        self._commit.record(receipts)

    def forget(self, file_ids: Collection[int]) -> None:
        self._commit.forget(file_ids)

    def commit(self) -> Commit:
        draft, commit = self._draft, self._commit
        for name in dict.fromkeys((*self._shaped, *self._cleared)):
            if name in self._shaped:
                self._stage(self._shaped[name])
            elif (found := self._before.find(name)) and (self._cleared[name] or rows_table(found) in draft.mended):
                draft.clear(rows_table(found), self._cleared[name])
            if (shape := draft.shapes.get(name)) and ROW in shape.columns and not shape.merge:
                draft.withdraw(rows_table(shape), self._cleared[name])
        merged.update_merged(draft, commit, self._shaped, self._refilled, self._cleared)
        for name in self._dropped & draft.shapes.keys():
            self._drop(draft.shapes[name])
        self._stage_rejects()
        self._stage_receipts()
        settled = commit.forgotten | {
            own.file_id for own in commit.recorded.values() if own.recipe != Expiry.LOST.value
        }
        next_file_id = max(self._before.head.next_file_id, max(commit.recorded, default=0) + 1)
        draft.commit(next_file_id, self._undone - settled)
        draft.close()
        return commit

    def _stage(self, new: Table) -> None:
        name, draft, before = new.name, self._draft, self._before
        old, made, stored, spool = before.find(name), before.head.shapes.get(name), rows_table(new), self._spools[name]
        draft.shapes[name] = new
        if not (old and made and old.columns == made.columns and old.merge == new.merge):
            self._refilled.add(name)
        if old is None or made is None:
            carried = () if new.merge or made is None else merged.foreign_rows(draft, new)
            draft.write(stored, self._staged(new, carried), None, new.partition_by)
        elif stored in draft.renames or _stores_otherwise(old, new):
            self._rewrite(old, made, new)
        elif cleared := self._cleared[name]:
            # Delta Lake takes only rows that match what it is told to remove, so extended files are written again.
            extended = self._known(spool.ids - cleared)
            staged = self._staged(new, self._stored_rows(old, new, extended) if extended else ())
            draft.write(stored, staged, cleared | spool.ids)
        elif spool.ids or old.columns != new.columns:
            draft.write(stored, self._staged(new, ()), ())

    def _rewrite(self, old: Table, made: Table, new: Table) -> None:
        draft, before, stored = self._draft, self._before, rows_table(new)
        self._refilled.add(new.name)
        merged.require_no_foreign_columns(before, rows_table(old), made)
        rows = self._stored_rows(old, new, None)
        if not new.merge:
            merged.require_no_foreign_columns(before, stored, made)
            rows = itertools.chain(rows, merged.foreign_rows(draft, new))
        is_same = old.partition_by == new.partition_by and before.view(stored).exists
        draft.write(stored, self._staged(new, rows), None, None if is_same else new.partition_by)
        if old.merge and not new.merge:
            draft.drop(rows_table(old))

    def _stored_rows(self, old: Table, new: Table, file_ids: Collection[int] | None) -> Iterator[pa.RecordBatch]:
        """The rows of files that stay, in the new shape. A column that someone has retyped is converted from text."""
        made = self._before.head.shapes[old.name].columns
        types = {name: kind if kind == made.get(name, kind) else "text" for name, kind in rows_columns(old).items()}
        renames = self._draft.renames.get(rows_table(old), {})
        gone = pa.array([None, *self._cleared[old.name]], pa.int64())
        for rows in self._before.view(rows_table(old)).read(schema_of(types), file_ids):
            rows = rows.rename_columns(renamed(rows.schema.names, renames))
            rows = self._conformed(
                rows.filter(pc.invert(pc.is_in(rows[FILE_ID], gone))), with_renamed_keys(types, renames), new
            )
            self._check(new, rows)
            yield rows

    def _staged(self, shape: Table, carried: Iterator[pa.RecordBatch] | tuple[()]) -> Staged:
        spool = self._spools[shape.name]
        if not carried and (staged := spool.as_staged(rows_columns(shape))):
            return staged
        spooled = (self._conformed(rows, types, shape) for rows, types in spool.batches())
        return self._draft.save(rows_table(shape), schema_for(shape), itertools.chain(carried, spooled))

    def _drop(self, shape: Table) -> None:
        draft = self._draft
        tables = {rows_table(shape)} | (set() if self._before.is_foreign(shape.name) else {stored_name(shape.name)})
        if (shape.merge or not self._before.is_foreign(shape.name)) and all(draft.view(t).is_empty() for t in tables):
            for stored in sorted(tables):
                draft.drop(stored)

    def _stage_rejects(self) -> None:
        spool, cleared = self._rejects, self._outdated_rejects.union(*self._cleared.values())
        view = self._before.view(REJECTS) if cleared else None
        ids = pa.schema({"file_id": pa.int64()})
        gone = ids_in(view.read(ids, cleared)) if view else ()
        if gone or spool.ids:
            kept = view.read(records.REJECT_SCHEMA, self._known(spool.ids - cleared)) if view and gone else ()
            staged = self._draft.save(
                REJECTS, records.REJECT_SCHEMA, itertools.chain(kept, (rows for rows, _ in spool.batches()))
            )
            self._draft.write(REJECTS, staged, spool.ids.union(gone) if gone else ())

    def _stage_receipts(self) -> None:
        draft, commit = self._draft, self._commit
        rewritten = {name for name, shape in self._shaped.items() if draft.view(rows_table(shape)).kept is None}
        is_whole = draft.number % _COMPACT_EVERY == 0 or not rewritten.isdisjoint(self._before.head.shapes)
        changed = commit.recorded.keys() | commit.forgotten
        wanted = None if is_whole else self._known(changed)
        stored = list(self._before.receipts(wanted))
        same = {
            old.file_id for old, _ in stored if (new := commit.recorded.get(old.file_id)) and new.sha256 == old.sha256
        }
        draft.replaced = set[int]().union(*self._cleared.values()) - same
        loaded = set[int]().union(*self._cleared.values(), *(spool.ids for spool in self._spools.values()))
        loaded_by = {receipt.file_id: number for receipt, number in stored} | dict.fromkeys(loaded, draft.number)
        receipts = [*(receipt for receipt, _ in stored if receipt.file_id not in changed), *commit.recorded.values()]
        rows = records.receipt_rows(receipts, loaded_by, self._digests(wanted, rewritten))
        draft.loaded_by_total += (pc.sum(rows[records.LOADED_BY]).as_py() or 0) - sum(number for _, number in stored)
        staged = draft.save(RECEIPTS, records.RECEIPT_SCHEMA, [rows])
        draft.write(RECEIPTS, staged, None if is_whole else changed if stored else ())

    def _digests(self, file_ids: Collection[int] | None, rewritten: Collection[str]) -> dict[int, dict[str, int]]:
        """These files' digests, as the commit leaves them."""
        digests = self._before.digests(file_ids)
        for name, cleared in self._cleared.items():
            for file_id in cleared & digests.keys():
                digests[file_id].pop(name, None)
        for name, shape in self._shaped.items():
            view, written = self._draft.view(rows_table(shape)), self._spools[name].ids
            kept = {file_id for file_id, own in digests.items() if name in own}
            replaced = self._cleared[name] & self._commit.recorded.keys()
            due = (kept if name in rewritten else kept & written) | replaced
            found = digests_of(replace(view, table=None).read(schema_for(shape), due))
            # A step that removes nothing has only the new rows of a file that was extended.
            is_added = name not in rewritten and not view.step.cleared
            for file_id in due:
                own = digests.setdefault(file_id, {})
                own[name] = found[file_id] + (own.get(name, 0) if is_added else 0)
        return digests

    def rollback(self) -> None:
        for spool in (*self._spools.values(), self._rejects):
            spool.abandon()
        self._draft.close()


def _stores_otherwise(old: Table, new: Table) -> bool:
    return bool(changed_types(old, new)) or rows_table(old) != rows_table(new) or old.partition_by != new.partition_by

"""Keeps each merged table equal to the winners among its loaded rows, and finds out when it is not."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.errors import TargetError
from reconciler.model import FILE_ID, LINE, ROW, Commit, Table
from reconciler.targets import MergeFault
from reconciler.targets.files.rows import conformed, schema_of
from reconciler.targets.lakes.base import stored_name
from reconciler.targets.lakes.draft import Draft
from reconciler.targets.lakes.snapshot import POSITION, Snapshot, rows_table
from reconciler.targets.lakes.winners import Winners
from reconciler.targets.merging import parent_of
from reconciler.targets.renames import renamed, with_renamed_keys


def lineage(shapes: Mapping[str, Table], name: str) -> list[str] | None:
    """The table and those whose winners it follows. None if one of those is not there to follow."""
    shape = shapes.get(name)
    if shape is None or shape.merge is None:
        return None
    if (parent := parent_of(shape)) is None:
        return [name]
    above = lineage(shapes, parent)
    return [*above, name] if above and ROW in shapes[parent].columns else None


def _paths(snapshot: Snapshot) -> dict[int, str]:
    return {receipt.file_id: receipt.path for receipt, _ in snapshot.receipts()}


def foreign_rows(draft: Draft, new: Table) -> Iterator[pa.RecordBatch]:
    """The rows that others have put in the table, for when it is written afresh."""
    snapshot, renames = draft.before, draft.renames.get(stored_name(new.name), {})
    view, made = snapshot.view(stored_name(new.name)), snapshot.head.shapes.get(new.name)
    if made and view.exists and None in snapshot.count_by_file(stored_name(new.name)):
        for rows in view.read(schema_of(made.columns)):
            theirs = rows.filter(rows[FILE_ID].is_null()).rename_columns(renamed(rows.schema.names, renames))
            yield conformed(theirs, with_renamed_keys(made.columns, renames), new.columns, lossy=True)


def require_no_foreign_columns(snapshot: Snapshot, stored: str, made: Table) -> None:
    """A table that is written afresh gets only the columns that reconciler made."""
    for column in sorted(snapshot.view(stored).types.keys() - {*made.columns, FILE_ID, LINE, POSITION}):
        if snapshot.count_by_file(stored, [column]):
            raise TargetError(
                f'"{stored}" has a column "{column}" that reconciler did not make, and would lose its values.',
                "Save them and empty the column, apply, and put them back.",
            )


def update_merged(
    draft: Draft, commit: Commit, shaped: Collection[str], refilled: Collection[str], cleared: Mapping[str, set[int]]
) -> None:
    """Adds the steps for the merged tables. In those that are `refilled`, no earlier winner counts."""
    before, shapes = draft.before, draft.shapes
    merged = [name for name, shape in shapes.items() if shape.merge]
    touched = {name for name in merged if name in refilled or draft.changes(rows_table(shapes[name]))}
    touched.update(name for name in merged if cleared.get(name))
    if not merged or not (touched or any(own.counts.keys() & merged for own in commit.recorded.values())):
        return
    paths = _paths(before)
    for receipt in commit.recorded.values():
        if paths.get(receipt.file_id, receipt.path) != receipt.path:
            touched.update(receipt.counts)
    old = Winners(before.head.shapes, before.view, paths)
    new = Winners(shapes, draft.view, paths | {file_id: own.path for file_id, own in commit.recorded.items()})
    for name in merged:
        shape, stored, line = shapes[name], stored_name(name), lineage(shapes, name)
        if touched.isdisjoint(line or [name]) or before.is_foreign(name):
            continue
        schema, made = schema_of(shape.columns), before.head.shapes.get(name)
        if not (line and all(own in shaped or before.is_intact(own) for own in line)):
            # Its winners cannot be told until the loaded rows are mended, so it only loses rows.
            if files := cleared.get(name, set()):
                draft.clear(stored, files)
        elif (
            not made or set(refilled) & set(line) or lineage(before.head.shapes, name) != line or fault_of(before, name)
        ):
            if made:
                require_no_foreign_columns(before, stored, made)
            rows = draft.save(stored, schema, itertools.chain(new.rows(name, None), foreign_rows(draft, shape)))
            is_same = made and before.view(stored).exists and made.partition_by == shape.partition_by
            draft.write(stored, rows, None, None if is_same else shape.partition_by)
            files = set(paths)
        elif (files := new.changed_files(name, old)) or made.columns != shape.columns:
            is_new = all(file_id >= before.head.next_file_id for file_id in files)
            draft.write(stored, draft.save(stored, schema, new.rows(name, files)), () if is_new else files)
        if ROW in shape.columns:
            draft.withdraw(stored, files & paths.keys())


def fault_of(snapshot: Snapshot, name: str) -> MergeFault | None:
    """What can be seen without reading a row, unless the table has lost its history."""
    shape, stored = snapshot.head.shapes[name], stored_name(name)
    if not (shape.merge and snapshot.is_intact(name)):
        return None
    if not snapshot.view(stored).exists:
        return MergeFault("missing_table", "the merged table was dropped")
    if (columns := snapshot.columns_in(stored, shape)) != shape.columns:
        if columns.keys() != shape.columns.keys():
            return MergeFault("missing_column", "the merged table has lost a column")
        return MergeFault("column_retyped", "a column of the merged table was given another type")
    if snapshot.rolled_back(stored) is not None:
        return MergeFault("values_changed", "the merged table was rolled back")
    if not parent_of(shape) and snapshot.view(stored).is_empty() and not snapshot.view(rows_table(shape)).is_empty():
        return MergeFault("rows_missing", "the merged table was emptied")
    if snapshot.has_lost_history(stored):
        return compare(snapshot, name, snapshot.count_by_file(stored), deep=True)
    return None


def compare(snapshot: Snapshot, name: str, shown: Mapping[int | None, int], *, deep: bool) -> MergeFault | None:
    """Compares the table with its winners: by each file's count, or with `deep` by their values."""
    shapes = snapshot.head.shapes
    if not ((line := lineage(shapes, name)) and all(map(snapshot.is_intact, line))):
        return None
    winners = Winners(shapes, snapshot.view, _paths(snapshot))
    due = Counter({own["values"]: own["counts"] for own in pc.value_counts(winners.of(name)[FILE_ID]).to_pylist()})
    found = Counter({file_id: count for file_id, count in shown.items() if file_id is not None})
    if due - found:
        return MergeFault("rows_missing", "the merged table lacks rows that win")
    if found - due:
        return MergeFault("rows_added", "the merged table has rows that do not win")
    if deep:
        schema = schema_of(shapes[name].columns)
        rows = (own.filter(own[FILE_ID].is_valid()) for own in snapshot.view(stored_name(name)).read(schema))
        if not _in_order(schema, rows).equals(_in_order(schema, winners.rows(name, None))):
            return MergeFault("values_changed", "the merged table's values differ from those of the rows that win")
    return None


def _in_order(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> pa.Table:
    names = [str(number) for number in range(len(schema))]
    return pa.Table.from_batches(batches, schema).rename_columns(names).sort_by([(name, "ascending") for name in names])

"""Keeps what others have written to a table, when a step writes some of its rows again."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.model import FILE_ID, LINE, MEMBER, PARENT_ROW, ROW, SHEET
from reconciler.targets.files.rows import conformed, schema_of
from reconciler.targets.lakes.base import LakeTable, stored_name
from reconciler.targets.lakes.digests import row_texts
from reconciler.targets.lakes.head import Head, Step
from reconciler.targets.lakes.snapshot import fitted
from reconciler.targets.lakes.staged import Staged
from reconciler.targets.merging import key_of
from reconciler.targets.renames import renamed, with_renamed_keys


def with_foreign_values(head: Head, step: Step, table: LakeTable, staged: Staged) -> Staged | pa.Table:
    """A row that stays keeps its values in others' columns. Those of a file with other content are new rows."""
    if step.old_columns is None:
        return staged
    old = step.old_columns
    theirs = [own.with_nullable(True) for own in table.schema if own.name not in (*old, *staged.schema.names)]
    if step.cleared is None:
        # Others' rows were staged with ours, and no column of theirs had a value.
        ids, is_due = None, step.version != str(table.version)
    else:
        ids = set(step.cleared).difference(head.replaced)
        is_due = bool(theirs and ids) and _has_values(table, theirs, ids)
    if not is_due:
        return staged
    [shape] = (shape for name, shape in head.shapes.items() if stored_name(name) == step.table)
    expected, schema, batches = schema_of(old), pa.schema([*staged.schema, *theirs]), []
    for rows in table.scan(table.schema.names, FILE_ID, ids):
        rows = rows if theirs else rows.filter(rows[FILE_ID].is_null())
        ours = fitted(rows, expected)
        # A column that someone has retyped may have come as text.
        types = {name: kind if ours[name].type == expected.field(name).type else "text" for name, kind in old.items()}
        ours = conformed(
            ours.rename_columns(renamed(ours.schema.names, step.renames)),
            with_renamed_keys(types, step.renames),
            shape.columns,
            lossy=True,
        )
        batches.append(pa.record_batch([*ours.columns, *(rows[own.name] for own in theirs)], schema=schema))
    found, new = pa.Table.from_batches(batches, schema), pa.Table.from_batches(staged.to_batches(), staged.schema)
    new = new.filter(new[FILE_ID].is_valid())
    if theirs:
        staying = found.filter(pc.invert(pc.is_in(found[FILE_ID], pa.array([None, *head.replaced], pa.int64()))))
        identity = {FILE_ID, LINE, MEMBER, SHEET, ROW, PARENT_ROW, *(key_of(shape) if shape.merge else ())}
        places = _places(new, staying.select(new.schema.names), identity)
        for column in theirs:
            new = new.append_column(column, staying[column.name].take(places))
    return pa.concat_tables([new, found.filter(found[FILE_ID].is_null())])


def _has_values(table: LakeTable, columns: Sequence[pa.Field], ids: Collection[int]) -> bool:
    batches = table.scan([FILE_ID, *(own.name for own in columns)], FILE_ID, ids)
    return any(values.null_count < len(values) for rows in batches for values in rows.columns[1:])


def _places(new: pa.Table, old: pa.Table, identity: Collection[str]) -> pa.Array:
    """For each new row, the number of the old row that it is."""
    names = [name for name in new.schema.names if name in identity]
    return pc.index_in(_labels(new, names), _labels(old, names))


def _labels(rows: pa.Table, identity: Sequence[str]) -> pa.Array:
    """One line can give several rows. Those are numbered in the order of their values, from both ends."""
    text = pa.large_string()
    keys, values = (
        pa.chunked_array([row_texts(batch).cast(text) for batch in own.to_batches()], text).combine_chunks()
        for own in (rows.select(identity), rows)
    )
    order = pc.sort_indices(pa.table({"key": keys, "row": values}), [("key", "ascending"), ("row", "ascending")])
    keys, numbers = keys.take(order), pa.arange(0, len(rows))
    from_first = pc.subtract(numbers, pc.index_in(keys, keys))
    from_last = pc.subtract(numbers[::-1], pc.index_in(keys, keys[::-1]))
    labels = pc.binary_join_element_wise(keys, from_first.cast(text), from_last.cast(text), pa.scalar(" ", text))
    return labels.take(pc.sort_indices(order))

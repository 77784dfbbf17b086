"""Tells each child row whose it is. The numbers that link the two shift with every added row, so they cannot."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.engine.compare.hashes import HASH, mixed
from reconciler.engine.compare.spools import ACTION, HASH_COLUMN, POSITION, HashBuckets, RowPositions, Spool
from reconciler.engine.compare.values import typed_column
from reconciler.model import FILE_ID, PARENT_ROW, ROW


def with_parents(
    children: Spool, parents: Spool, taken: Mapping[str, tuple[str, str]], *, follows_parents: bool
) -> Iterator[pa.RecordBatch]:
    """Gives the children columns of their parents. `taken` has, by the new name, the parent's column and its type.

    With `follows_parents`, only the children of these parents are yielded, each under its parent's action.
    """
    taken = {**taken, ACTION: (ACTION, "integer")} if follows_parents else taken

    def of_parents(rows: pa.RecordBatch) -> pa.RecordBatch:
        columns = {name: typed_column(rows, own, kind) for name, (own, kind) in taken.items()}
        return pa.record_batch({HASH_COLUMN: _links(rows, ROW), **columns})

    most, no_parents = max(children.rows, parents.rows), of_parents(pa.record_batch({}))
    with HashBuckets(most) as above, HashBuckets(most) as below, RowPositions() as marks:
        above.fill(map(of_parents, parents))
        below.fill(
            pa.record_batch({HASH_COLUMN: _links(rows, PARENT_ROW), POSITION: positions})
            for rows, positions in children.with_positions()
        )
        for bucket, own in below.buckets():
            theirs = above.get(bucket) or no_parents
            found = pc.index_in(own[HASH_COLUMN], theirs[HASH_COLUMN])
            joined = theirs.take(found).append_column(POSITION, own[POSITION]).drop_columns(HASH_COLUMN)
            marks.add(joined.filter(found.is_valid()) if follows_parents else joined)
        yield from children.marked(marks)


def _links(rows: pa.RecordBatch, name: str) -> pa.Array:
    file_ids, numbers = (typed_column(rows, column, "integer").fill_null(0).view(HASH) for column in (FILE_ID, name))
    return mixed(pc.add(mixed(file_ids), numbers))

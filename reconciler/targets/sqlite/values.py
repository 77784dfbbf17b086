"""Typed rows as the values that SQLite stores."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# Arrow writes a decimal with more zeros after the point than this in scientific notation.
_PLAIN_PLACES = 6


def as_stored(rows: pa.RecordBatch) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([_stored(column) for column in rows.columns], rows.schema.names)


def _stored(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_timestamp(kind):
        # As SQLite's own datetime() writes them, so that the two compare and sort as text.
        moments = column.view(pa.timestamp("us"))
        with suppress(pa.ArrowInvalid):
            return moments.cast(pa.timestamp("s")).cast(pa.string())
        return pc.replace_substring(moments.cast(pa.string()), ".000000", "")
    if pa.types.is_boolean(kind):
        return column.cast(pa.int8())
    if not (pa.types.is_date(kind) or pa.types.is_decimal(kind)):
        return column
    text = column.cast(pa.string())
    if pa.types.is_decimal(kind) and kind.scale > _PLAIN_PLACES and pc.match_substring(text, "E").true_count:
        return pa.array([None if number is None else f"{number:f}" for number in column.to_pylist()])
    return text


def runs_of_values(batches: Sequence[pa.RecordBatch], counts: Sequence[int]) -> Iterator[tuple[int, list[list[Any]]]]:
    """For statements of these numbers of rows, the largest first: a number, and the values of some such statements."""
    rows, start = pa.Table.from_batches(batches), 0
    for count in counts:
        while statements := min(counts[0], len(rows) - start) // count:
            values, step = _flatten(rows.slice(start, statements * count)), count * rows.num_columns
            yield count, [values] if statements == 1 else [values[i : i + step] for i in range(0, len(values), step)]
            start += statements * count


def _flatten(rows: pa.Table) -> list[Any]:
    """Row after row in one list."""
    values: list[Any] = [None] * (rows.num_rows * rows.num_columns)
    for index, column in enumerate(rows.columns):
        values[index :: rows.num_columns] = column.to_pylist()
    return values

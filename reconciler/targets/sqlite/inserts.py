"""Batches as INSERT statements of many rows. Making and binding Python objects is half of the time that they take."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa

from reconciler.model import FILE_ID, LINE

_VALUES_PER_INSERT = 30_000
"""SQLite leaves the interpreter to the parser for as long as a statement runs."""
_SIZES = 6
"""Each is an eighth of the one before, so the last is always one row."""


def statements(
    into: Callable[[Sequence[str]], str], columns: Sequence[str], batches: Sequence[pa.RecordBatch], most_values: int
) -> Iterator[tuple[str, list[Any]]]:
    """`into` spells the table with a list of columns."""
    rows, start = pa.Table.from_batches(batches).rename_columns(columns), 0
    if first := _start_of_run(rows):
        rows = rows.drop_columns([FILE_ID, LINE])
        columns = [FILE_ID, LINE, *rows.column_names]
    target, width = into(columns), rows.num_columns
    most = max(1, min(_VALUES_PER_INSERT, most_values - 2) // width)
    # Few sizes, since a long statement is slow to prepare, and few statements, since each waits for the interpreter.
    for count in (max(1, most // 8**step) for step in range(_SIZES)):
        while len(rows) - start >= count:
            leading = [first[0], first[1] + start] if first else []
            yield _statement(target, width, count, bool(first)), _flatten(leading, rows.slice(start, count))
            start += count


def _start_of_run(rows: pa.Table) -> tuple[int, int] | None:
    """The file and the first line, if the rows are one file's consecutive lines. Those two then need no binding."""
    if not len(rows) or rows.num_columns == 2:
        return None
    file_id, line = rows[FILE_ID][0].as_py(), rows[LINE][0].as_py()
    expected = pa.table({FILE_ID: pa.repeat(file_id, len(rows)), LINE: pa.arange(line, line + len(rows))})
    return (file_id, line) if rows.select([FILE_ID, LINE]).equals(expected) else None


@lru_cache(maxsize=64)
def _statement(target: str, width: int, count: int, is_run: bool) -> str:
    marks = ",".join("?" * width)
    if not is_run:
        return f"INSERT INTO {target} VALUES {','.join([f'({marks})'] * count)}"
    # Numbered marks would be simpler, but early releases of Python 3.12 warn about them.
    own = ",".join(f"column{number}" for number in range(2, width + 2))
    rows = ",".join(f"({number},{marks})" for number in range(count))
    return f"INSERT INTO {target} SELECT ?, ? + column1, {own} FROM (VALUES {rows})"


def _flatten(leading: list[int], rows: pa.Table) -> list[Any]:
    """The leading values, and then row after row, in one list."""
    values: list[Any] = [None] * (len(leading) + rows.num_rows * rows.num_columns)
    values[: len(leading)] = leading
    for index, column in enumerate(rows.columns, len(leading)):
        values[index :: rows.num_columns] = column.to_pylist()
    return values

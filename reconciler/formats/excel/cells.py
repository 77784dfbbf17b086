"""A sheet's rows as a batch."""

import csv
import io
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CellError

from reconciler.formats.narrowing import Shown
from reconciler.formats.typed_cells import as_text, text_of
from reconciler.model import Batch

_ARROW_TYPES = {float: pa.float64(), bool: pa.bool_(), date: pa.date32(), datetime: pa.timestamp("us")}


def cell_text(value: Any) -> str | None:
    if isinstance(value, CellError):
        return value.value
    return value.strip(" \t") or None if isinstance(value, str) else text_of(value)


def as_csv(rows: Sequence[Sequence[Any]]) -> str:
    """How rejected rows are written down."""
    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows([cell_text(value) for value in row] for row in rows)
    return written.getvalue()


def narrow_row(raw: str, shown: Shown) -> str | None:
    try:
        return as_csv([shown.cells(row) for row in csv.reader(io.StringIO(raw, newline=""))]).removesuffix("\n")
    except csv.Error:
        return None


def batch_of_rows(names: tuple[str, ...], rows: Sequence[list[Any]], lines: pa.Array, *, trim: bool) -> Batch:
    """Blank rows are left out."""
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True)) or [()] * len(names)
    kinds = [set(map(type, column)) - {type(None)} for column in columns]
    cells = [_as_cells(column, kind, trim) for column, kind in zip(columns, kinds, strict=True)]
    if rows and all(column.null_count for column in cells):
        filled = pc.is_valid(pc.coalesce(*cells))
        if filled.false_count:
            kept = [row for row, keep in zip(rows, filled.to_pylist(), strict=True) if keep]
            return batch_of_rows(names, kept, lines.filter(filled), trim=trim)
    return Batch(
        names,
        cells,
        lines,
        lambda index: as_csv([rows[index]]).removesuffix("\n"),
        native=lambda position: pa.array([not isinstance(value, str) for value in columns[position]], pa.bool_()),
        errors={
            position: [index for index, value in enumerate(columns[position]) if isinstance(value, CellError)]
            for position, kind in enumerate(kinds)
            if CellError in kind
        },
        counts="row",
    )


def _as_cells(values: Sequence[Any], kinds: set[type], trim: bool) -> pa.Array:
    if len(kinds) > 1:
        # Times of day have a few among them that fall on midnight, and those come as dates.
        each = ([value if type(value) is kind else None for value in values] for kind in kinds)
        return pc.coalesce(*(_as_cells(own, {kind}, trim) for own, kind in zip(each, kinds, strict=True)))
    if kinds <= {str}:
        text = pa.array(values, pa.string())
        text = pc.ascii_trim(text, " \t") if trim else text
        return pc.if_else(pc.equal(text, ""), None, text)
    if (arrow_type := _ARROW_TYPES.get(next(iter(kinds)))) is None:
        return pa.array([cell_text(value) for value in values], pa.string())
    text = as_text(pa.array(values, arrow_type))
    return pc.replace_substring(text, ".000000", "") if datetime in kinds else text

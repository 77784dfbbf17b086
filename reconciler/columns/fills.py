"""Carries values down a table: into blank cells, and from a group's heading into the rows under it."""

import bisect
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import phrases
from reconciler.columns.casts import BadValue
from reconciler.columns.options import Column
from reconciler.columns.shaper import CellFault, Typed
from reconciler.columns.types import EMPTY, cast_column
from reconciler.errors import FileError
from reconciler.model import HEADINGS, Batch

_UNKNOWN = BadValue("is blank, and the row that it may take its value from cannot be read.", "Mend that row.")


class _Above(NamedTuple):
    """What a blank cell at the top of the next batch takes."""

    value: pa.Array
    fault: CellFault | None


class Fills:
    """Follows one table through one file, or through one member of an archive."""

    def __init__(
        self, columns: Mapping[str, Column], label_columns: int, cells_of: Callable[[str, Batch], pa.Array]
    ) -> None:
        self._columns = {name: column for name, column in columns.items() if column.is_carried}
        self._label_columns = label_columns
        self._cells_of = cells_of
        self._part: str | None = None
        self._above: dict[str, _Above] = {}
        self._headings: dict[str, list[str]] = {}
        """For each column of outer headings, those since the last record."""

    def apply(self, batch: Batch, typed: Typed) -> pa.Array | None:
        """Fills the columns. Returns which rows are records rather than headings, or None for all."""
        if batch.part != self._part:
            self._part, self._above, self._headings = batch.part, {}, {}
        records = self._records(batch) if self._label_columns else None
        for name, column in self._columns.items():
            if column.cell in HEADINGS:
                labels = [_filled(cells) for cells in reversed(batch.cells[: self._label_columns])]
                cells = pc.if_else(records, None, pc.coalesce(*labels))
                if above := HEADINGS.index(column.cell):
                    cells = self._outer_headings(name, above, cells, records)
                typed.columns[name], faults = cast_column(cells, column)
                _take_faults(typed, name)
                own = {
                    i: CellFault(name, cells[i].as_py() or "", fault, column.required) for i, fault in faults.items()
                }
            else:
                cells, own = _filled(self._cells_of(name, batch)), _take_faults(typed, name)
            self._fill(name, batch, typed, pc.is_valid(cells), own)
        return records

    def _outer_headings(self, name: str, above: int, headings: pa.Array, records: pa.Array) -> pa.Array:
        """For the first record of each group, the heading that stands so many above the group's own."""
        run, cells = self._headings.setdefault(name, []), []
        for heading, is_record in zip(headings.to_pylist(), records.to_pylist(), strict=True):
            cells.append(run[-1 - above] if is_record and len(run) > above else None)
            run[:] = [] if is_record else [*run[-above:], heading] if heading else run
        return pa.array(cells, pa.string())

    def _records(self, batch: Batch) -> pa.Array:
        values = batch.cells[self._label_columns : len(batch.names)]
        if not values:
            message = f"the table has {phrases.count(len(batch.names), 'column')}, so all of them would be labels."
            raise FileError(message, "Check label_columns and delimiter.", setting=("format", "label_columns"))
        return reduce(pc.or_, (pc.is_valid(_filled(cells)) for cells in values))

    def _fill(self, name: str, batch: Batch, typed: Typed, has_own: pa.Array, own: dict[int, CellFault]) -> None:
        """Position 0 stands for the value from above the batch, and a row's position is its index plus 1."""
        column, values, count = self._columns[name], typed.columns[name], len(batch.lines)
        nothing = _Above(pa.nulls(1, values.type), CellFault(name, "", EMPTY, True) if column.required else None)
        above = self._above.get(name, nothing)
        faults = {0: above.fault} | {index + 1: fault for index, fault in own.items() if has_own[index].as_py()}
        # One more blank row at the end takes what the next batch starts with.
        starts = pa.concat_arrays([has_own, pa.array([False])])
        if batch.broken and column.fill:
            lines = batch.lines.to_pylist()
            unknown = {i for row in batch.broken if not starts[i := bisect.bisect(lines, row.line)].as_py()}
            faults |= {index + 1: CellFault(name, "", _UNKNOWN, column.required) for index in unknown}
            starts = pc.or_(starts, pc.is_in(pa.arange(0, count + 1), pa.array(unknown, pa.int64())))
        sources = pc.fill_null(pc.fill_null_forward(pc.if_else(starts, pa.arange(1, count + 2), None)), 0)
        filled = pa.concat_arrays([above.value, values, nothing.value]).take(sources)
        typed.columns[name], self._above[name] = filled[:count], _Above(filled[count:], faults.get(sources[-1].as_py()))
        if any(faults.values()):
            for index, source in enumerate(sources[:count].to_pylist()):
                if fault := faults.get(source):
                    typed.faults.setdefault(index, []).append(fault)


def _filled(cells: pa.Array) -> pa.Array:
    """The cells, with NULL for those that are quoted but blank."""
    return pc.if_else(pc.equal(pc.utf8_trim_whitespace(cells), ""), None, cells)


def _take_faults(typed: Typed, name: str) -> dict[int, CellFault]:
    own = {index: fault for index, faults in typed.faults.items() for fault in faults if fault.column == name}
    others = ((index, [fault for fault in faults if fault.column != name]) for index, faults in typed.faults.items())
    typed.faults = {index: faults for index, faults in others if faults}
    return own

"""Turns a table's undeclared columns into rows, each with a column's name and one of its cells."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import phrases
from reconciler.columns.names import Match, unused
from reconciler.columns.options import Column, Unpivot
from reconciler.columns.shaper import CellFault, Typed, Unpivoted
from reconciler.columns.types import cast_cells, cast_column, in_standard_spelling
from reconciler.errors import FileError
from reconciler.model import TOTAL_WORDS, Batch

TOTAL_NAME = re.compile(rf"(?:{'|'.join(TOTAL_WORDS)}|.*\b(?:sub-?)?totals?):?", re.IGNORECASE | re.DOTALL)
_MAY_BE_TOTAL = re.compile(r"\b(?:sub-?)?totals?\b", re.IGNORECASE)
_SETTING = ("unpivot",)


class LongRows(NamedTuple):
    """The rows that came of a batch's records."""

    typed: Typed
    records: pa.Array
    """For each row, the index of its record."""

    def for_rows(self, passing: pa.Array | None) -> pa.Array | None:
        """Which rows are of the records that pass some test. None stands for all."""
        return None if passing is None else passing.take(self.records)

    def by_record(self, wanted: pa.Array | None, count: int) -> tuple[Typed, pa.Array]:
        """The faults of each record, and whether any of its rows is wanted. A record is set aside whole."""
        faults: dict[int, dict[CellFault, None]] = {}
        for index in sorted(self.typed.faults):
            faults.setdefault(self.records[index].as_py(), {}).update(dict.fromkeys(self.typed.faults[index]))
        kept = self.records if wanted is None else self.records.filter(wanted)
        typed = replace(self.typed, faults={record: list(own) for record, own in faults.items()})
        return typed, pc.is_in(pa.arange(0, count), kept)


class Unpivoter:
    """`columns` are the declared ones that it fills, and `total_rows` is the format's."""

    def __init__(self, unpivot: Unpivot, columns: Mapping[str, Column], total_rows: str) -> None:
        self._unpivot = unpivot
        self._columns = columns
        self._names = columns[unpivot.names_to]
        self._total_rows = total_rows
        self._value_of = lru_cache(maxsize=4096)(self._cast_name)

    def cast(self, batch: Batch, match: Match, typed: Typed) -> Match:
        """Casts the columns that are to become rows, side by side as totals need them. Returns the others."""
        rest, flags = {}, self._unpivot.flags_in(batch.names, match.undeclared.values())
        for name, position in match.undeclared.items():
            written = " ".join(batch.names[position].split())
            if position in flags:
                continue
            if not self._unpivot.takes(written):
                rest[name] = position
                self._refuse_nameless(batch, position)
            elif not self._is_total(written):
                values, faults = self._cast(batch, [position], self._unpivot.values_to, written)
                own_flags = None
                if column := self._unpivot.flags_to:
                    own_flags, others = self._cast(batch, [*flags & {position + 1}], column, written)
                    faults = others | faults
                # No other column has a space at the end of its name, nor do these get it in a table.
                typed.columns[key := unused(f"{written} ", typed.columns)] = values
                typed.unpivoted[key] = Unpivoted(self._value_of(written), faults, own_flags)
        if not (typed.unpivoted or batch.sparse):
            remedy = f"It has {phrases.listed(batch.names)}.\nCheck the header's settings, and columns in unpivot."
            raise FileError("the file has no column to unpivot.", remedy, setting=_SETTING)
        return replace(match, undeclared=rest)

    def _cast(
        self, batch: Batch, positions: Sequence[int], name: str, written: str
    ) -> tuple[pa.Array, dict[int, CellFault]]:
        column = self._columns[name]
        cells, (values, faults) = cast_cells(batch, positions, column)
        if pa.types.is_string(values.type):
            values = pc.if_else(pc.equal(values, ""), None, values)
        return values, {
            i: CellFault(name, cells[i].as_py() or "", fault, column.required, written) for i, fault in faults.items()
        }

    def _refuse_nameless(self, batch: Batch, position: int) -> None:
        if not self._unpivot.columns and pc.not_equal(batch.cells[position], "").true_count:
            raise FileError(
                f"column {position + 1} has values, but no name to unpivot.",
                f"Declare it with from: column_{position + 1}, or say which columns to unpivot with columns.",
                setting=_SETTING,
            )

    def _is_total(self, written: str) -> bool:
        if self._unpivot.columns or self._total_rows == "load":
            return False
        is_total = bool(TOTAL_NAME.fullmatch(written))
        if is_total and self._total_rows == "skip":
            return True
        if is_total or _MAY_BE_TOTAL.search(written):
            skip = "set total_rows: skip in the format" if is_total else "set columns in unpivot to the others"
            raise FileError(
                "this looks like a column of totals, so unpivoting it would double the sums.",
                f"Declare it, or {skip}. If it is data, set total_rows: load.",
                column=written,
                setting=_SETTING,
            )
        return False

    def _cast_name(self, written: str) -> pa.Array:
        text = pa.array([written], pa.string())
        value, faults = cast_column(text, self._names)
        # A date in a spreadsheet's header has the standard spelling, whatever the cell shows.
        if faults and re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", written):
            value, faults = cast_column(text, in_standard_spelling(self._names))
        for fault in faults.values():
            raise FileError(
                f'its name, for the column "{self._unpivot.names_to}", {fault.reason}',
                f"{fault.remedy}\nIf it is not to be unpivoted, declare it, or set columns in unpivot.".lstrip(),
                column=written,
                setting=_SETTING,
            )
        return value

    def _joined(self, name: str, parts: Sequence[pa.Array]) -> pa.Array:
        return pa.concat_arrays([pa.nulls(0, self._columns[name].column_type.arrow_type), *parts])

    def lengthen(self, typed: Typed, count: int) -> LongRows:
        """A record gives a row for each of its cells that has a value or a fault, from left to right."""
        wide, width = typed.unpivoted, len(typed.unpivoted)
        names = self._joined(self._unpivot.names_to, [own.name for own in wide.values()])
        values = self._joined(self._unpivot.values_to, [typed.columns[key] for key in wide])
        bad = {i * width + at: fault for at, own in enumerate(wide.values()) for i, fault in own.faults.items()}

        cells = pa.arange(0, count * width)
        records = pc.divide(cells, max(width, 1))
        places = pc.subtract(cells, pc.multiply(records, width))
        values = values.take(order := pc.add(pc.multiply(places, count), records))
        kept = pc.or_(pc.is_valid(values), pc.is_in(cells, pa.array(bad.keys(), pa.int64())))
        cells, records = cells.filter(kept), records.filter(kept)

        columns = {name: own.take(records) for name, own in typed.columns.items() if name not in wide}
        columns[self._unpivot.names_to] = names.take(places.filter(kept))
        columns[self._unpivot.values_to] = values.filter(kept)
        if name := self._unpivot.flags_to:
            columns[name] = self._joined(name, [own.flags for own in wide.values()]).take(order.filter(kept))
        faults = {}
        if typed.faults or bad:
            for index, cell in enumerate(cells.to_pylist()):
                if own := [*typed.faults.get(cell // width, ()), *([bad[cell]] if cell in bad else ())]:
                    faults[index] = own
        return LongRows(replace(typed, columns=columns, faults=faults, unpivoted={}), records)

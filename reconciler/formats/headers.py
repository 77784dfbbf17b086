"""What CSV files and sheets share about their headers: finding one, the cells above it, and its repeats."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.errors import FileError
from reconciler.formats import Row, WantedColumns
from reconciler.formats.charsets import BOM
from reconciler.formats.options import TableOptions, column_index
from reconciler.model import HEADINGS, SECTION, BadRow, Batch

LEADING_ROWS = 200
"""How far down a header may be."""


def names_in(cells: Sequence[str | None]) -> tuple[str, ...]:
    return tuple((cell or "").strip() for cell in cells)


def looks_like_title(cells: Sequence[str | None]) -> bool:
    """Spreadsheets pad a title with empty cells to the width of the table below it."""
    return len(cells) > 1 and cells[-1] is None and 2 * sum(map(bool, cells)) <= len(cells)


def refuse_title(rows: Sequence[Row]) -> None:
    """Raises if the first row looks like a title and no declared column can settle it."""
    first = rows[0]
    for row in rows[1:]:
        if len(row.cells) == len(first.cells) and all(row.cells) and (len(row.cells) > 2 or row.line > first.line + 1):
            raise FileError(
                "the first row names few of the columns, so it may be a title.",
                f"Declare the columns, or set skip_rows: {row.line - 1} if line {row.line} is the header, "
                f"or skip_rows: {first.line - 1} if this one is.",
                line=first.line,
                setting=("format",),
            )


def refuse_table_above(above: Sequence[Row], header: Row, wanted: WantedColumns) -> None:
    """Titles and export details may be passed over, but not rows that look like the table's own."""
    width = len(header.filled)
    headed = any(2 <= wanted.found_in(names_in(row.cells))[1] == len(row.filled) for row in above[:-1])
    alike = [row.line for row in above[-2:] if width > 2 and len(row.filled) >= width] == [
        header.line - 2,
        header.line - 1,
    ]
    if headed or alike:
        raise FileError(
            "the declared columns are named here, but the rows above look like a table too.",
            f"If those are not data, set skip_rows: {header.line - 1}. If they are another table, set section.",
            line=header.line,
            setting=("format",),
        )


def position_of(cell: str) -> tuple[int, int]:
    """The row from 1 and the column from 0 of a reference such as B1."""
    letters, row = re.split(r"(\d+)", cell.upper())[:2]
    return int(row), column_index(letters)


def placed_cells(wanted: WantedColumns) -> dict[str, str]:
    """The columns whose `cell` is a place such as B1."""
    return {name: cell for name, cell in wanted.cells.items() if cell not in (SECTION, *HEADINGS)}


CellAt = Callable[[int, int], tuple[str | None, bool]]
"""A cell's text, and whether the file typed it."""


def values_above(
    options: TableOptions, wanted: WantedColumns, table_starts: int, cell_at: CellAt
) -> dict[str, tuple[str | None, bool]]:
    """A title or a heading has no value yet."""
    placed = placed_cells(wanted)
    for name, cell in wanted.cells.items():
        try:
            options.check_cell(cell)
        except ValueError as error:
            raise FileError(str(error), column=name, setting=("columns", name)) from None
        if name in placed and position_of(cell)[0] >= table_starts:
            raise FileError(
                f"the cell {cell} is not above the table, which starts on line {table_starts:,}.",
                "If a file may lack what is above its table, leave it out or give it a mapping of its own.",
                column=name,
                setting=("columns", name),
            )
    return {name: cell_at(*position_of(placed[name])) if name in placed else (None, False) for name in wanted.cells}


def with_values(batch: Batch, values: Mapping[str, tuple[str | None, bool]]) -> Batch:
    if not values:
        return batch
    count, own, typed = len(batch.lines), len(batch.cells), [is_typed for _, is_typed in values.values()]

    def native(position: int) -> pa.Array:
        if position < own and batch.native:
            return batch.native(position)
        return pa.repeat(position >= own and typed[position - own], count)

    return replace(
        batch,
        cells=[*batch.cells, *(pa.repeat(pa.scalar(text, pa.string()), count) for text, _ in values.values())],
        picked={name: position for position, name in enumerate(values, own)},
        native=native,
    )


LONE_NAME = (
    "this row repeats the name of the only column, so it may be a second header.",
    "In the format, set repeated_header: skip. If it is a value, set repeated_header: load.",
)


class RepeatedHeaders:
    """`rows` are those of the header and those that are skipped under it, with cells as a batch would have them."""

    def __init__(self, rows: Sequence[Sequence[str | None]], options: TableOptions, wanted: WantedColumns) -> None:
        header, *lower = rows
        self._lower = [names for row in lower if (names := self._names(row))]
        self._awaited: list[list[str]] = []
        """The rest of a repeat that has begun."""
        self._is_section = bool(options.section)
        self._wanted = wanted
        self._policy = options.repeated_header
        self._header = [name for name in names_in(header) if name]
        self._is_sought = options.header and self._policy != "load" and bool(self._header)
        self._first = next((index for index, name in enumerate(names_in(header)) if name), 0)
        # A sheet that was made from joined files has their byte order marks in its cells.
        self._spellings = pa.array([mark + cell for cell in header if cell for mark in ("", BOM)], pa.string())

    def found_in(self, batch: Batch) -> dict[int, list[str]]:
        """The names in each row that has just the header's, in any order, by its index."""
        if not self._is_sought:
            return {}
        suspects = pc.is_in(batch.cells[self._first], self._spellings)
        if not suspects.true_count:
            return {}
        indexes = pc.indices_nonzero(suspects)
        columns = (column.take(indexes).to_pylist() for column in batch.cells)
        rows = zip(indexes.to_pylist(), map(self._names, zip(*columns, strict=True)), strict=True)
        return {index: names for index, names in rows if sorted(names) == sorted(self._header)}

    def _names(self, cells: Sequence[str | None]) -> list[str]:
        first = (cells[0] or "").removeprefix(BOM) if cells else None
        return [name for name in names_in([first, *cells[1:]]) if name]

    def removed_from(self, batch: Batch) -> Batch:
        found = self.found_in(batch)
        if not (found or self._awaited):
            return batch
        for index, names in found.items():
            if self._is_section and not self._policy:
                raise FileError(
                    "the header comes again here, so another table may have started.",
                    "Widen section or ignore_sections to match its title. If it is the same table, "
                    "set repeated_header: skip.",
                    line=batch.lines[index].as_py(),
                    setting=("format", "section"),
                )
            if names != self._header:
                raise FileError(
                    "the header comes again here, with its columns in another order.",
                    "If another table starts here, set section. If this row is data, set repeated_header: load.",
                    line=batch.lines[index].as_py(),
                    setting=("format",),
                )
        if self._lower:
            return without_records(batch, self._with_lower_rows(batch, found))
        broken = list(batch.broken)
        if len(self._header) == 1 and not self._policy and self._wanted.fits(self._header, self._header):
            broken += [BadRow(batch.lines[index].as_py(), batch.raw(index), *LONE_NAME) for index in found]
        return replace(without_records(batch, found), broken=sorted(broken, key=lambda row: row.line))

    def _with_lower_rows(self, batch: Batch, tops: Collection[int]) -> set[int]:
        repeats = set()
        for index in range(len(batch.lines)):
            if self._awaited:
                if self._names([column[index].as_py() for column in batch.cells]) != self._awaited.pop(0):
                    raise FileError(
                        "the header's first row comes again above this one, but the rest of the header does not.",
                        "If another table starts there, set section. If that row is data, set repeated_header: load.",
                        line=batch.lines[index].as_py(),
                        setting=("format",),
                    )
                repeats.add(index)
            elif index in tops:
                self._awaited = list(self._lower)
                repeats.add(index)
        return repeats


def without_records(batch: Batch, indexes: Collection[int]) -> Batch:
    kept = [index for index in range(len(batch.lines)) if index not in indexes]
    taken, native = pa.array(kept, pa.int64()), batch.native
    moved = {old: new for new, old in enumerate(kept)} if batch.errors else {}
    return replace(
        batch,
        cells=[column.take(taken) for column in batch.cells],
        lines=batch.lines.take(taken),
        rows=None if batch.rows is None else batch.rows.take(taken),
        parent_rows=None if batch.parent_rows is None else batch.parent_rows.take(taken),
        raw=lambda index: batch.raw(kept[index]),
        native=(lambda position: native(position).take(taken)) if native else None,
        errors={at: [moved[index] for index in errors if index in moved] for at, errors in batch.errors.items()},
    )

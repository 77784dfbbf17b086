"""What CSV files and sheets share about their headers, and the cells above them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from reconciler.errors import FileError
from reconciler.formats import Wanted
from reconciler.model import Batch

LEADING_ROWS = 200
"""How far down a header may be."""


class Row(NamedTuple):
    line: int
    cells: Sequence[str | None]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def names_in(cells: Sequence[str | None]) -> tuple[str, ...]:
    return tuple((cell or "").strip() for cell in cells)


def looks_like_title(cells: Sequence[str | None]) -> bool:
    """Spreadsheets pad a title with empty cells to the width of the table below it."""
    return len(cells) > 1 and cells[-1] is None and 2 * sum(map(bool, cells)) <= len(cells)


def refuse_title(rows: Sequence[Row]) -> None:
    """For a first row that looks like a title, where no declared column can tell."""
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


def refuse_table_above(above: Sequence[Row], header: Row, wanted: Wanted) -> None:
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
            f"If those are not data, set skip_rows: {header.line - 1}. Two tables in one file have to be split.",
            line=header.line,
            setting=("format",),
        )


def position_of(cell: str) -> tuple[int, int]:
    """The row from 1 and the column from 0 of a reference such as B1."""
    letters, row = re.split(r"(\d+)", cell.upper())[:2]
    column = 0
    for letter in letters:
        column = column * 26 + ord(letter) - ord("A") + 1
    return int(row), column - 1


CellAt = Callable[[int, int], tuple[str | None, bool]]
"""A cell's text, and whether the file typed it."""


def values_above(cells: Mapping[str, str], table_starts: int, cell_at: CellAt) -> dict[str, tuple[str | None, bool]]:
    for name, cell in cells.items():
        if position_of(cell)[0] >= table_starts:
            raise FileError(
                f"the cell {cell} is not above the table, which starts on line {table_starts:,}.",
                "If a file may lack what is above its table, leave it out or give it a mapping of its own.",
                column=name,
                setting=("columns", name),
            )
    return {name: cell_at(*position_of(cell)) for name, cell in cells.items()}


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

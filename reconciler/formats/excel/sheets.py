"""A sheet's rows, put together from its pieces, with the dates and times that are below zero."""

import io
import itertools
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import time, timedelta
from functools import cached_property
from typing import Any, NamedTuple
from zipfile import ZipFile

from python_calamine import CalamineSheet, CalamineWorkbook, MergedCellsNotLoaded, MergedCellsNotSupported

from reconciler.formats.header_rows import Merged

Place = tuple[int, int]
"""A row and a column, from 0."""


def as_negative_time(days: float) -> timedelta | float:
    """From a day on it is the number itself, as programs disagree about which date that would be."""
    return timedelta(milliseconds=round(days * 86_400_000)) if days > -1 else days


def negatives_among(rows: Iterable[Sequence[Any]], first_column: int = 0) -> dict[Place, float]:
    return {
        (index, column): value
        for index, row in enumerate(rows)
        for column, value in enumerate(row, first_column)
        if isinstance(value, float | int) and value < 0
    }


def negatives_in_xls(data: bytes, sheet: str) -> dict[Place, float]:
    with xls_sheet(data, sheet) as cells:
        return negatives_among(map(cells.row_values, range(cells.nrows)))


@contextmanager
def xls_sheet(data: bytes, sheet: str, *, formatting_info: bool = False) -> Iterator[Any]:
    import xlrd

    try:
        options = {"on_demand": True, "ragged_rows": True, "ignore_workbook_corruption": True}
        with xlrd.open_workbook(
            file_contents=data, logfile=io.StringIO(), formatting_info=formatting_info, **options
        ) as workbook:
            yield workbook.sheet_by_name(sheet)
    except Exception as error:
        # It has no one class for a damaged file.
        raise ValueError(str(error)) from error


def negatives_in_xlsb(data: bytes, sheet: str) -> dict[Place, float]:
    return negatives_among(xlsb_rows(data, sheet, None))


def xlsb_rows(data: bytes, sheet: str, restyle: Callable[[bytes], bytes] | None) -> list[list[Any]]:
    """Reads a sheet with other styles, or with none."""
    with ZipFile(io.BytesIO(data)) as archive, ZipFile(restyled := io.BytesIO(), "w") as into:
        if not (styles := {name for name in archive.namelist() if name.lower().endswith("styles.bin")}):
            # An ods file spells its times out, and an xlsb file without styles has none.
            return []
        for name in set(archive.namelist()) - styles:
            with archive.open(name) as part, into.open(name, "w", force_zip64=True) as output:
                shutil.copyfileobj(part, output)
        if restyle:
            for name in styles:
                into.writestr(name, restyle(archive.read(name)))
    restyled.seek(0)
    cells = CalamineWorkbook.from_filelike(restyled).get_sheet_by_name(sheet, load_merged_cells=False)
    return list(cells.to_python(skip_empty_area=False))


class Piece(NamedTuple):
    """A run of rows that are not all empty. Rows and columns count from 0."""

    cells: CalamineSheet
    rows: range
    columns: range


@dataclass
class Sheet:
    name: str
    pieces: Callable[[], Iterator[Piece]]
    """The pieces come from the top down, and each may have to be waited for."""
    fills_merged: bool
    negatives: Callable[[], Mapping[Place, float]] | None = None
    """Finds the cells that are below zero. It is None if no time can have lost its sign."""

    @cached_property
    def first_column(self) -> int:
        """The first column that has anything in it."""
        if any(piece.columns.start == 0 for piece in self.pieces()):
            return 0
        return min(piece.columns.start for piece in self.pieces())

    @property
    def width(self) -> int:
        return max(piece.columns.stop for piece in self.pieces()) - self.first_column

    @cached_property
    def merged(self) -> Sequence[Merged]:
        """The merged ranges, if they were loaded."""
        try:
            ranges = [own for piece in self.pieces() for own in piece.cells.merged_cell_ranges]
        except (MergedCellsNotLoaded, MergedCellsNotSupported):
            return ()
        return [Merged(range(top + 1, bottom + 2), range(left, right + 1)) for (top, left), (bottom, right) in ranges]

    def rows(self) -> Iterator[list[Any]]:
        """Rows start at the sheet's top and at `first_column`. An empty cell is None. Later rows may be longer."""
        rows = itertools.chain.from_iterable(self._runs())
        signed = self._signed(rows, self.negatives) if self.negatives else rows
        return self._filled(signed) if self.fills_merged else signed

    def _runs(self) -> Iterator[Iterable[list[Any]]]:
        top = right = 0
        for cells, own, columns in self.pieces():
            right = max(right, columns.stop)
            rows: Iterable[list[Any]]
            if top:
                yield itertools.repeat([None] * (right - self.first_column), own.start - top)
                rows = cells.to_python(preserve_errors=True, empty_as_none=True)
            else:
                rows = cells.iter_rows(preserve_errors=True, empty_as_none=True)
            before, after = [None] * (columns.start - self.first_column), [None] * (right - columns.stop)
            yield (before + row + after for row in rows) if before or after else rows
            top = own.stop

    def _signed(self, rows: Iterator[list[Any]], negatives: Callable[[], Mapping[Place, float]]) -> Iterator[list[Any]]:
        for index, row in enumerate(rows):
            if time in map(type, row):
                for column, value in enumerate(row):
                    if type(value) is time and (number := negatives().get((index, self.first_column + column))):
                        row[column] = as_negative_time(number)
            yield row

    def _filled(self, rows: Iterator[list[Any]]) -> Iterator[list[Any]]:
        [whole] = self.pieces()
        pending = sorted(whole.cells.merged_cell_ranges, reverse=True)
        active: list[tuple[int, range, Any]] = []
        for index, row in enumerate(rows):
            while pending and pending[-1][0][0] <= index:
                (_, left), (bottom, right) = pending.pop()
                columns = range(left - self.first_column, min(len(row), right + 1 - self.first_column))
                if columns and columns.start >= 0:
                    active.append((bottom, columns, row[columns.start]))
            active = [merged for merged in active if merged[0] >= index]
            for _, columns, value in active:
                row[columns.start : columns.stop] = [value] * len(columns)
            yield row

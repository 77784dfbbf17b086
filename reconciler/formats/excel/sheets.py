"""A sheet's rows, put together from its pieces."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import time
from functools import cached_property
from typing import Any, NamedTuple

from python_calamine import CalamineSheet

from reconciler.formats.excel.negatives import Place, as_negative_time


class Piece(NamedTuple):
    """Some rows that have anything in them. Places count from 0."""

    cells: CalamineSheet
    rows: range
    columns: range


@dataclass
class Sheet:
    name: str
    pieces: Callable[[], Iterator[Piece]]
    """From the top down. Each may have to be waited for."""
    fills_merged: bool
    negatives: Callable[[], Mapping[Place, float]] | None = None
    """Its cells that are below zero, unless it is known that no time can have lost its sign."""

    @cached_property
    def first_column(self) -> int:
        """The first that has anything."""
        if any(piece.columns.start == 0 for piece in self.pieces()):
            return 0
        return min(piece.columns.start for piece in self.pieces())

    @property
    def height(self) -> int:
        return max(piece.rows.stop for piece in self.pieces())

    @property
    def width(self) -> int:
        return max(piece.columns.stop for piece in self.pieces()) - self.first_column

    def rows(self) -> Iterator[list[Any]]:
        """From the sheet's first row and `first_column`. An empty cell is None. Later rows may be longer."""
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
            for column, value in enumerate(row) if time in map(type, row) else ():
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

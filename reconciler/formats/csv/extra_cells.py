"""Tells a row with a trailing delimiter, `4,5,6,`, from one that a delimiter in a value shifted, `2,Smith, John,`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from reconciler.formats.csv.tokenizer import Cells, Record

_NUMBER_START = re.compile(r"\W*\d")
_THOUSANDS = re.compile(r"\D?\d{1,3},\d{3}(?:\.\d+)?")


class Habits(NamedTuple):
    """What the leading rows that have no extra cell look like."""

    is_spaced: bool
    """Whether a space follows a delimiter between cells."""
    kinds: tuple[tuple[str, ...], ...]
    """Of each column's values. Empty unless a row leaves the last column empty, as a shifted row must have."""


def habits_of(rows: Sequence[Record], width: int, delimiter: str) -> Habits:
    is_spaced = any(_is_spaced(row.cells, row.raw, delimiter) for row in rows)
    if all(any(row.cells[width - 1 :]) for row in rows):
        return Habits(is_spaced, ())
    kinds = ({_kind(row.cells, at, delimiter) for row in rows if any(row.cells[at : at + 1])} for at in range(width))
    return Habits(is_spaced, tuple(tuple(sorted(found)) for found in kinds))


def looks_shifted(cells: Cells, raw: str, delimiter: str, habits: Habits) -> bool:
    """For a row whose extra cells are empty."""
    if not habits.is_spaced and _is_spaced(cells, raw, delimiter):
        return True
    return any(cells[at] and _kind(cells, at, delimiter) not in usual for at, usual in enumerate(habits.kinds))


def _is_spaced(cells: Cells, raw: str, delimiter: str) -> bool:
    mark = f"{delimiter} "
    return mark in raw and raw.rstrip().count(mark) > sum(cell.count(mark) for cell in cells if cell)


def _kind(cells: Cells, at: int, delimiter: str) -> str:
    if at and _THOUSANDS.fullmatch(f"{cells[at - 1]}{delimiter}{cells[at]}"):
        return "thousands"
    return "number" if _NUMBER_START.match(cells[at] or "") else "text"

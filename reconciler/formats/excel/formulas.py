"""Formulas in an xlsx file: finding those with no saved value, and working them out."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from reconciler.errors import FileError

_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c\b([^>]*)>\s*<(?:\w+:)?f\b[^>]*?(?:/>|>[^<]*</(?:\w+:)?f>)\s*(?:<(?:\w+:)?v\b[^>/]*>([^<]*))?"
)
_XLSXWRITER = "124519"
"""The `calcId` of a library that saves a 0 for any formula whose value it was not given."""


class FormulaSearch:
    """Looks for a formula that the program which wrote the file never worked out.

    The reader takes these for empty cells or, where the program saved a 0 for each, for zeros.
    `calculation` has the attributes of the workbook's `calcPr`.
    """

    def __init__(self, calculation: Mapping[Any, Any]) -> None:
        self._only_zeros = calculation.get("fullCalcOnLoad") in ("1", "true")
        self._zero_is_none = self._only_zeros and calculation.get("calcId") == _XLSXWRITER
        self._first: str | None = None
        self._empty: str | None = None

    def look(self, rows: bytes) -> bytes:
        """Takes the XML of whole rows, and passes it on."""
        has_formulas = b"f" in rows and (b"<f" in rows or b":f" in rows)
        for attributes, value in _FORMULA_CELL.findall(rows) if has_formulas and not self._empty else ():
            self._first = self._first or _place(attributes)
            if (not value or (value == b"0" and self._zero_is_none)) and b't="str"' not in attributes:
                self._empty = _place(attributes)
                break
            self._only_zeros &= value == b"0"
        return rows

    @property
    def unsaved(self) -> str | None:
        """The first one's cell."""
        return self._empty or (self._first if self._only_zeros else None)


def _place(attributes: bytes) -> str:
    found = re.search(rb'\br="(\w+)"', attributes)
    return found[1].decode() if found else "a cell"


def recalculated(data: bytes) -> bytes:
    import formualizer

    try:
        result: bytes = formualizer.recalculate_xlsx_bytes(data, deterministic_timestamp_utc=datetime.now(UTC))["bytes"]
    except Exception as error:
        raise FileError(
            f"its formulas cannot be recalculated: {error}.", "Open it in a spreadsheet and save it."
        ) from error
    return result

"""Dates and times below zero, such as the minus hours of a timesheet.

The library gives each as a time of day, so -1:30 would be 22:30. The sheet is read again as bare numbers to find them.
"""

import io
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from zipfile import ZipFile

from python_calamine import CalamineWorkbook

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
    with ZipFile(io.BytesIO(data)) as archive, ZipFile(unstyled := io.BytesIO(), "w") as into:
        if not (styles := {name for name in archive.namelist() if name.lower().endswith("styles.bin")}):
            # An ods file, which spells its times out.
            return {}
        for name in set(archive.namelist()) - styles:
            with archive.open(name) as part, into.open(name, "w", force_zip64=True) as output:
                shutil.copyfileobj(part, output)
    unstyled.seek(0)
    cells = CalamineWorkbook.from_filelike(unstyled).get_sheet_by_name(sheet, load_merged_cells=False)
    return negatives_among(cells.to_python(skip_empty_area=False))

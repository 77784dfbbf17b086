"""Opens a workbook and gives its sheets' rows."""

import io
import itertools
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import python_calamine as calamine
from lxml import etree

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.formats.excel import ExcelOptions, formulas
from reconciler.options import did_you_mean


@dataclass
class Sheet:
    name: str
    cells: calamine.CalamineSheet
    fills_merged: bool

    @property
    def first_column(self) -> int:
        return (self.cells.start or (0, 0))[1]

    def rows(self) -> Iterator[list[Any]]:
        """From the sheet's first row, and from the first column that has anything. An empty cell is None."""
        rows: Iterator[list[Any]] = self.cells.iter_rows(preserve_errors=True, empty_as_none=True)
        return self._filled(rows) if self.fills_merged else rows

    def _filled(self, rows: Iterator[list[Any]]) -> Iterator[list[Any]]:
        pending = sorted(self.cells.merged_cell_ranges, reverse=True)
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


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except calamine.PasswordError:
        raise FileError("the workbook has a password.", "Ask for a copy without one.") from None
    except calamine.MergedCellsNotSupported:
        raise FileError("merged cells cannot be filled in an ods file.", setting=("format", "merged_cells")) from None
    except BaseException as error:
        if "Cell limit exceeded" in str(error):
            remedy = "Empty cells count too, so look for a stray value far below or to the right of the table."
            raise FileError("a sheet has more than the limit of 100 million cells.", remedy) from None
        damage = (calamine.CalamineError, zipfile.BadZipFile, zlib.error, etree.LxmlError, LookupError, EOFError)
        # A panic in the Rust library is no Exception.
        if isinstance(error, damage) or type(error).__name__ == "PanicException":
            remedy = "If it is cut short, ask for it again. If it is text or HTML under this name, set format."
            raise FileError(f"it cannot be read as a workbook: {error}.", remedy) from None
        raise


def open_sheets(stream: BinaryIO, options: ExcelOptions, *, all_filled: bool = False) -> Iterator[Sheet]:
    """Those that the options name, one at a time. Hidden sheets count only when named."""
    data = limits.read_document(stream)
    if not data:
        return
    with _translated():
        _check_unpacked_size(data, options)
        if options.formulas == "recalculate":
            data = formulas.recalculated(data)
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    grids = [sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    visible = [sheet.name for sheet in grids if sheet.visible == calamine.SheetVisibleEnum.Visible]
    named = options.sheet and options.sheet != ("*",)
    names = [_spelling(name, [sheet.name for sheet in grids]) for name in options.sheet] if named else visible
    sheets = (sheet for name in names if (sheet := _load(workbook, data, name, options)).cells.start is not None)
    if options.sheet or all_filled:
        yield from sheets
        return
    filled = list(itertools.islice(sheets, 2))
    if len(filled) > 1:
        raise FileError(
            f"the workbook has several sheets: {phrases.listed(visible)}.",
            'Set sheet to the one that is meant, or to "*" for all.',
            setting=("format",),
        )
    yield from filled


def _check_unpacked_size(data: bytes, options: ExcelOptions) -> None:
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as package:
            size = sum(info.file_size for info in package.infolist())
        limits.check_decompressed_size(size, limits.most_decompressed(len(data), options.max_decompressed_size))


def _spelling(name: str, sheets: Sequence[str]) -> str:
    """Spreadsheets do not tell sheets apart by letter case."""
    for sheet in sorted(sheets, key=lambda sheet: sheet != name):
        if sheet.strip().casefold() == name.strip().casefold():
            return sheet
    remedy = f"It has {phrases.listed(sheets)}.{did_you_mean(name, list(sheets))}"
    raise FileError(f'the workbook has no sheet "{name}".', remedy, setting=("format", "sheet"))


def _load(workbook: calamine.CalamineWorkbook, data: bytes, name: str, options: ExcelOptions) -> Sheet:
    fills = options.merged_cells == "fill"
    with _translated(), ThreadPoolExecutor(1) as beside:
        to_check = options.formulas == "cached" and formulas.is_xlsx(data)
        search = beside.submit(formulas.unsaved_formula, data, name) if to_check else None
        cells = workbook.get_sheet_by_name(name, load_merged_cells=fills)
        if search and (cell := search.result()):
            raise FileError(
                f'the formula in {cell} of the sheet "{name}" has no saved value.',
                "Open the workbook in a spreadsheet and save it, or set formulas: recalculate.",
                setting=("format",),
            )
    limits.check_columns(cells.width)
    return Sheet(name, cells, fills)

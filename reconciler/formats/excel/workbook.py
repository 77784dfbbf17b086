"""Opens a workbook, and parses the sheets that are asked for."""

import io
import itertools
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, partial
from typing import Any, BinaryIO, NamedTuple

import python_calamine as calamine
from lxml import etree

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.formats.excel import ExcelOptions, durations, sheets
from reconciler.formats.excel.sheets import Piece, Sheet
from reconciler.formats.excel.xlsx import Package, Repacked, Styles, recalculated, repack
from reconciler.formats.wrappers.base import is_damage
from reconciler.formats.wrappers.keys import wrong_password
from reconciler.formats.wrappers.passwords import is_encrypted_xlsx
from reconciler.options import did_you_mean

# The last two are zipfile's, for an offset or a method that makes no sense.
_DAMAGE = (calamine.CalamineError, etree.LxmlError, LookupError, struct.error, ValueError, RuntimeError)
_MOST_CELLS = 100_000_000
"""The library's own limit, which it holds each piece to."""


def _too_many_cells() -> FileError:
    remedy = "Empty cells count too, so look for a stray value far below or to the right of the table."
    return FileError("a sheet has more than the limit of 100 million cells.", remedy)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except calamine.PasswordError:
        raise wrong_password("the workbook", None) from None
    except calamine.MergedCellsNotSupported:
        raise FileError(
            "merged cells cannot be filled in an ods file.", "Save it as xlsx.", setting=("format", "merged_cells")
        ) from None
    except BaseException as error:
        if "Cell limit exceeded" in str(error):
            raise _too_many_cells() from None
        # A panic in the Rust library is no Exception.
        if isinstance(error, _DAMAGE) or is_damage(error) or type(error).__name__ == "PanicException":
            remedy = "If it is cut short, ask for it again. If it is text or HTML under this name, set format."
            raise FileError(f"it cannot be read as a workbook: {error}.", remedy) from None
        raise


def open_sheets(
    stream: BinaryIO,
    options: ExcelOptions,
    *,
    all_filled: bool = False,
    other_than: Sequence[str] = (),
    hidden: list[str] | None = None,
) -> Iterator[Sheet]:
    """Yields the sheets that the options name, one at a time. Hidden ones count only when named, and go in `hidden`."""
    named = () if options.sheet == ("*",) else options.sheet
    if not (data := limits.read_document(stream)):
        return
    with _translated():
        data = _prepared(data, options)
        workbook, repacked = _open(data, options, named)
    added = {piece for later in repacked.later_pieces.values() for piece in later}
    grids = [s for s in workbook.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet and s.name not in added]
    visible = [sheet.name for sheet in grids if sheet.visible == calamine.SheetVisibleEnum.Visible]
    if hidden is not None:
        hidden += (sheet.name for sheet in grids if sheet.name not in visible)
    names = dict.fromkeys(_spelling(name, [sheet.name for sheet in grids]) for name in named) or visible
    if passed_over := {_spelling(name, [sheet.name for sheet in grids]) for name in other_than}:
        names = [name for name in names if name not in passed_over]
    parsing = ThreadPoolExecutor(1, "sheets")
    try:
        started = (_start(workbook, repacked, name, options, parsing, data) for name in names)
        sheets = (sheet for sheet in started if any(sheet.pieces()))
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
    finally:
        # The garbage collector may be the one that ends this, and joining a thread from there can deadlock.
        parsing.shutdown(wait=False, cancel_futures=True)


def _prepared(data: bytes, options: ExcelOptions) -> bytes:
    """Checks a workbook against the limits, and recalculates it if the options ask for that."""
    if is_encrypted_xlsx(data):
        raise wrong_password("the workbook", None)
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(info.file_size for info in archive.infolist())
        limits.check_decompressed_size(size, limits.most_decompressed(len(data), options.max_decompressed_size))
    if options.formulas == "cached":
        return data
    if not _xlsx_part(data):
        raise FileError("only the formulas of an xlsx file can be recalculated.", setting=("format", "formulas"))
    return recalculated(data)


def _xlsx_part(data: bytes) -> str | None:
    if not data.startswith(b"PK"):
        return None
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return Package(archive).workbook


def _open(
    data: bytes, options: ExcelOptions, named: Sequence[str], *, styles: Styles = "own"
) -> tuple[calamine.CalamineWorkbook, Repacked]:
    if not (main := _xlsx_part(data)):
        return calamine.CalamineWorkbook.from_filelike(io.BytesIO(data)), Repacked()

    def is_wanted(name: str, is_visible: bool) -> bool:
        return any(_is_same(name, other) for other in named) if named else is_visible

    # Merged ranges come after the last row, and columns are counted by position only once all are known.
    may_cut = options.merged_cells != "fill" and options.header and options.header_rows == 1
    # A file with no name cannot be left behind. Given a stream instead of a path, the library would copy it to memory.
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(file, "w") as into:
            repacked = repack(Package(archive), main, into, is_wanted, may_cut=may_cut, styles=styles)
        return calamine.CalamineWorkbook.from_path(f"/dev/fd/{file.fileno()}"), repacked


def _is_same(name: str, other: str) -> bool:
    """Spreadsheets do not tell sheets apart by letter case."""
    return name.strip().casefold() == other.strip().casefold()


def _spelling(name: str, sheets: Sequence[str]) -> str:
    for sheet in sorted(sheets, key=lambda sheet: sheet != name):
        if _is_same(sheet, name):
            return sheet
    remedy = f"It has {phrases.listed(sheets)}.{did_you_mean(name, list(sheets))}"
    raise FileError(f'the workbook has no sheet "{name}".', remedy, setting=("format", "sheet"))


def _start(
    workbook: calamine.CalamineWorkbook,
    repacked: Repacked,
    name: str,
    options: ExcelOptions,
    on: ThreadPoolExecutor,
    data: bytes,
) -> Sheet:
    if options.formulas == "cached" and (cell := repacked.unsaved_formulas.get(name)):
        raise FileError(
            f'the formula in {cell} of the sheet "{name}" has no saved value.',
            "Open the workbook in a spreadsheet and save it, or set formulas: recalculate.",
            setting=("format",),
        )
    fills, names = options.merged_cells == "fill", repacked.pieces_of(name)
    # The library cannot tell the merged cells of an ods file, so a header's blank cells have to.
    parsed = _parse(workbook, names, fills or (options.header_rows > 1 and not _is_ods(data)))
    pieces = partial(_as_they_come, [on.submit(next, parsed, None) for _ in names])
    may_be_negative = name not in repacked.never_negative
    below_zero = cache(partial(_search, _NEGATIVES, data, options, name)) if may_be_negative else None
    with _translated():
        if spelled := _ods_durations(data):
            correct = durations.by_spelling(spelled)
        elif spelled is None and (repacked.has_times or not _xlsx_part(data)):
            found = cache(partial(_search, _DURATIONS, data, options, name))
            correct = durations.by_place(found, may_be_negative=may_be_negative)
        else:
            return Sheet(name, pieces, fills, below_zero)
    return durations.SheetWithDurations(name, pieces, fills, below_zero, correct=correct)


def _is_ods(data: bytes) -> bool:
    if not data.startswith(b"PK"):
        return False
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return "content.xml" in archive.namelist()


def _ods_durations(data: bytes) -> dict[str, timedelta] | None:
    """Returns None unless the workbook is an ods file."""
    if not _is_ods(data):
        return None
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return durations.durations_in_ods(archive.read("content.xml"))


class _Search(NamedTuple):
    """Finds the cells whose values the library loses. An xlsx sheet is read again for them, with other styles."""

    in_xls: Callable[[bytes, str], dict[sheets.Place, Any]]
    in_xlsb: Callable[[bytes, str], dict[sheets.Place, Any]]
    styles: Styles
    among: Callable[[Iterable[Sequence[Any]], int], dict[sheets.Place, Any]]


_DURATIONS = _Search(durations.durations_in_xls, durations.durations_in_xlsb, "elapsed", durations.durations_among)
_NEGATIVES = _Search(sheets.negatives_in_xls, sheets.negatives_in_xlsb, "none", sheets.negatives_among)


def _search(search: _Search, data: bytes, options: ExcelOptions, name: str) -> dict[sheets.Place, Any]:
    with _translated():
        if not data.startswith(b"PK"):
            return search.in_xls(data, name)
        if not _xlsx_part(data):
            return search.in_xlsb(data, name)
        workbook, repacked = _open(data, options, [name], styles=search.styles)
    sheet = Sheet(name, list(_parse(workbook, repacked.pieces_of(name), False)).__iter__, False)
    return search.among(sheet.rows(), sheet.first_column)


def _as_they_come(pieces: Sequence[Future[Piece | None]]) -> Iterator[Piece]:
    return filter(None, (piece.result() for piece in pieces))


def _parse(workbook: calamine.CalamineWorkbook, names: Sequence[str], with_merged: bool) -> Iterator[Piece]:
    pieces: list[Piece] = []
    for name in names:
        with _translated():
            cells = workbook.get_sheet_by_name(name, load_merged_cells=with_merged)
        if cells.start is None or cells.end is None:
            continue
        rows, columns = (range(first, last + 1) for first, last in zip(cells.start, cells.end, strict=True))
        if pieces and rows.start < pieces[-1].rows.stop:
            raise FileError("the rows of a sheet are out of order.", "Open the workbook in a spreadsheet and save it.")
        pieces.append(Piece(cells, rows, columns))
        width = max(piece.columns.stop for piece in pieces) - min(piece.columns.start for piece in pieces)
        if width * (rows.stop - pieces[0].rows.start) > _MOST_CELLS:
            raise _too_many_cells()
        limits.check_columns(width)
        yield pieces[-1]

"""Reads a workbook's sheets as batches."""

import csv
import io
import itertools
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CellError

from reconciler.errors import FileError
from reconciler.formats import (
    Ending,
    Format,
    NumberedLines,
    RejectFrame,
    Resume,
    Row,
    TableGuess,
    WantedColumns,
    WantedTable,
    footers,
    header_rows,
    headers,
    sections,
)
from reconciler.formats.excel import ExcelOptions, areas
from reconciler.formats.excel.areas import Area
from reconciler.formats.excel.grid import grids_in
from reconciler.formats.excel.sheets import Sheet
from reconciler.formats.excel.workbook import open_sheets
from reconciler.formats.grid import Grid
from reconciler.formats.headers import RepeatedHeaders
from reconciler.formats.reject_text import Shown
from reconciler.formats.typed_cells import as_text, text_of
from reconciler.model import Batch, part_name

_ARROW_TYPES = {float: pa.float64(), bool: pa.bool_(), date: pa.date32(), datetime: pa.timestamp("us")}


def cell_text(value: Any) -> str | None:
    if isinstance(value, CellError):
        return value.value
    return value.strip(" \t") or None if isinstance(value, str) else text_of(value)


def as_csv(rows: Sequence[Sequence[Any]]) -> str:
    """Writes a rejected row as a line of CSV."""
    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows([cell_text(value) for value in row] for row in rows)
    return written.getvalue()


def narrow_row(raw: str, shown: Shown) -> str | None:
    try:
        return as_csv([shown.cells(row) for row in csv.reader(io.StringIO(raw, newline=""))]).removesuffix("\n")
    except csv.Error:
        return None


def batch_of_rows(names: tuple[str, ...], rows: Sequence[list[Any]], lines: pa.Array, *, trim: bool) -> Batch:
    """Blank rows are left out."""
    columns: list[Sequence[Any]] = list(zip(*rows, strict=True)) or [()] * len(names)
    kinds = [set(map(type, column)) - {type(None)} for column in columns]
    cells = [_as_cells(column, kind, trim) for column, kind in zip(columns, kinds, strict=True)]
    if rows and all(column.null_count for column in cells):
        filled = pc.is_valid(pc.coalesce(*cells))
        if filled.false_count:
            kept = [row for row, keep in zip(rows, filled.to_pylist(), strict=True) if keep]
            return batch_of_rows(names, kept, lines.filter(filled), trim=trim)
    return Batch(
        names,
        cells,
        lines,
        lambda index: as_csv([rows[index]]).removesuffix("\n"),
        native=lambda position: pa.array([not isinstance(value, str) for value in columns[position]], pa.bool_()),
        errors={
            position: [index for index, value in enumerate(columns[position]) if isinstance(value, CellError)]
            for position, kind in enumerate(kinds)
            if CellError in kind
        },
        counts="row",
    )


def _as_cells(values: Sequence[Any], kinds: set[type], trim: bool) -> pa.Array:
    if len(kinds) > 1:
        # Times of day have a few among them that fall on midnight, and those come as dates.
        each = ([value if type(value) is kind else None for value in values] for kind in kinds)
        return pc.coalesce(*(_as_cells(own, {kind}, trim) for own, kind in zip(each, kinds, strict=True)))
    if kinds <= {str}:
        text = pa.array(values, pa.string())
        text = pc.ascii_trim(text, " \t") if trim else text
        return pc.if_else(pc.equal(text, ""), None, text)
    if (arrow_type := _ARROW_TYPES.get(next(iter(kinds)))) is None:
        return pa.array([cell_text(value) for value in values], pa.string())
    text = as_text(pa.array(values, arrow_type))
    return pc.replace_substring(text, ".000000", "") if datetime in kinds else text


_BATCH_CELLS = 60_000


class Excel(Format):
    def __init__(self, options: ExcelOptions) -> None:
        self._options = options

    def read(
        self, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None = None
    ) -> Iterator[Batch]:
        several = self._has_several_sheets
        for sheet in open_sheets(stream, self._options):
            name = sheet.name if several else None
            try:
                for batch in _read_sections(sheet, name, self._options, wanted, ending):
                    yield replace(batch, sheet=name) if several else batch
            except FileError as error:
                error.part, error.counts = part_name(name, error.part), "row"
                raise

    def read_tables(
        self, stream: BinaryIO, tables: Sequence[WantedTable], ending: Ending, resume: Resume | None = None
    ) -> Iterator[Sequence[Batch]]:
        yield from super().read_tables(stream, tables, ending, resume)
        named = [table.options.sheet for table in tables if isinstance(table.options, ExcelOptions)]
        if all(named) and ("*",) not in named:
            stream.seek(0)
            options = self._options.model_copy(update={"sheet": (), "formulas": "cached"})
            others = open_sheets(stream, options, all_filled=True, other_than=[name for own in named for name in own])
            ending.notes += [f'no table takes the sheet "{sheet.name}"' for sheet in others]

    @property
    def _has_several_sheets(self) -> bool:
        return len(self._options.sheet) > 1 or self._options.sheet == ("*",)

    def numbered_lines(self, stream: BinaryIO) -> Iterator[NumberedLines]:
        """A row is its cells with commas between."""
        for sheet in open_sheets(stream, self._options):
            texts, first = (",".join(cell_text(value) or "" for value in row) for row in sheet.rows()), 1
            while some := list(itertools.islice(texts, 10_000)):
                yield NumberedLines(sheet.name if self._has_several_sheets else None, first, some)
                first += len(some)

    def grids(self, stream: BinaryIO, most_cells: int) -> Iterator[Grid]:
        return grids_in(stream, self._options, most_cells)

    def guess_tables(self, stream: BinaryIO) -> list[TableGuess]:
        """Only tells whether there is anything. Its names are those of the first row that has any."""
        if self._options.is_laid_out:
            return super().guess_tables(stream)
        tops = (
            top for sheet in open_sheets(stream, self._options, all_filled=True) for top in _filled(sheet.rows(), 1)
        )
        return [TableGuess(names=tuple(cell or "" for top in itertools.islice(tops, 1) for cell in top.cells))]


def _read_sections(
    sheet: Sheet, name: str | None, options: ExcelOptions, wanted: WantedColumns, ending: Ending
) -> Iterator[Batch]:
    if not options.is_stacked:
        yield from _read_sheet(sheet, options, wanted, ending.for_part(name))
        return
    taken = options.columns_taken

    def readings(row: list[Any]) -> list[sections.Reading]:
        filled = [text for text in headers.names_in(list(map(cell_text, areas.cells_in(row, sheet, taken)))) if text]
        # A merged title may be in each of its cells.
        filled = filled[:1] if len(set(filled)) == 1 else filled
        return [sections.Reading(",".join(filled), filled)] if filled else []

    for section in sections.split(
        sheet.rows(), readings, options, wanted, partial(ending.note_table_above, sheet.name)
    ):
        own, own_ending = (
            options.model_copy(update={"skip_rows": section.skip_rows}),
            ending.for_part(name, section.name),
        )
        yield from section.placed(_read_sheet(areas.of_section(sheet, section), own, wanted, own_ending), wanted)


def _filled(rows: Iterable[list[Any]], first_line: int) -> Iterator[Row]:
    texts = (Row(line, [cell_text(value) for value in row]) for line, row in enumerate(rows, first_line))
    return (row for row in texts if any(row.cells))


def _leading(sheet: Area, options: ExcelOptions) -> list[Row]:
    """These rows are only as wide as their own values, so that nothing further down affects the header."""
    skipped = options.skip_rows or 0
    rows = _filled(itertools.islice(sheet.rows(), skipped, None), skipped + 1)
    leading = list(itertools.islice(rows, headers.LEADING_ROWS))
    width = max((number for row in leading for number, cell in enumerate(row.cells, 1) if cell), default=0)
    return [Row(row.line, _padded(row.cells[:width], width)) for row in leading]


def _padded(row: Sequence[Any], width: int) -> list[Any]:
    return [*row, *[None] * (width - len(row))]


def _header_of(sheet: Area, leading: Sequence[Row], options: ExcelOptions, wanted: WantedColumns) -> Row:
    """The header's first line, and the names that all its rows give."""
    height = options.header_rows
    if height == 1:
        return _find_header(leading, options, wanted)
    start, end = sheet.first_column, leading[-1].line
    merged = [
        own._replace(columns=range(own.columns.start - start, own.columns.stop - start))
        for own in sheet.merged
        if own.lines.start <= end
    ]

    def joined(index: int) -> Row:
        line = leading[index].line
        rows = [row for row in leading[index : index + height] if row.line < line + height]
        return Row(line, header_rows.joined_names(rows, merged))

    possible = list(map(joined, range(len(leading))))
    header = _find_header(possible, options, wanted)
    if options.skip_rows is None:
        index = possible.index(header)
        headers.refuse_table_above(leading[:index], header, wanted)
        following = next((row for row in possible[index + 1 :] if row.line < header.line + height), None)
        header_rows.refuse_doubtful_start(leading[index], following, wanted)
    return header


def _find_header(leading: Sequence[Row], options: ExcelOptions, wanted: WantedColumns) -> Row:
    """The first row that holds all the required columns or, for the error's sake, the nearest."""
    judges_above = options.skip_rows is None and options.header_rows == 1
    if not wanted.declared:
        if judges_above and headers.looks_like_title(leading[0].cells):
            headers.refuse_title(leading)
        return leading[0]
    scores: list[int] = []
    for row in leading:
        required, declared = wanted.found_in(headers.names_in(row.cells))
        if required == wanted.required and declared:
            if judges_above:
                headers.refuse_table_above(leading[: len(scores)], row, wanted)
            return row
        scores.append(declared)
    return leading[scores.index(max(scores))]


def _read_sheet(whole: Area, options: ExcelOptions, wanted: WantedColumns, ending: Ending) -> Iterator[Batch]:
    sheet, ending.narrow = areas.in_columns(whole, options.columns_taken), narrow_row
    leading = _leading(sheet, options)
    if not leading:
        return
    top = _header_of(sheet, leading, options, wanted) if options.header else leading[0]
    names = headers.names_in(top.cells) if options.header else ("",) * len(top.cells)
    rows = sheet.rows()
    names += ("",) * (len(next(sheet.rows())) - len(names))
    if wanted.found_in(names)[1] < wanted.declared:
        # A nameless column may have its first value far down.
        names += ("",) * (sheet.width - len(names))
    height = options.header_rows + options.skip_after_header if options.header else 0
    head = list(itertools.islice(rows, top.line - 1 + height))
    skipped = (row for row in leading if top.line + options.header_rows <= row.line <= len(head))
    header_rows.refuse_skipped_record(skipped, names, wanted)

    def cell_at(line: int, column: int) -> tuple[str | None, bool]:
        row, index = next(itertools.islice(whole.rows(), line - 1, None)), column - whole.first_column
        value = row[index] if 0 <= index < len(row) else None
        return cell_text(value), not isinstance(value, str)

    above = headers.values_above(options, wanted, top.line, cell_at)
    line, (end, setting) = len(head) + 1, _end_of_table(sheet, options, len(head), names)
    own = [_padded(row, len(names))[: len(names)] for row in head[top.line - 1 :]]
    as_rows = batch_of_rows(names, own, pa.arange(0, len(own)), trim=options.trim)
    repeats = RepeatedHeaders(list(zip(*(c.to_pylist() for c in as_rows.cells), strict=True)) or [()], options, wanted)
    last: Sequence[Any] = ()
    while True:
        some = list(itertools.islice(rows, min(_BATCH_CELLS // len(names) + 1, max(0, end - line))))
        names += ("",) * (len(some[-1]) - len(names) if some else 0)
        if some and len(some[0]) < len(names):
            some = [_padded(row, len(names)) for row in some]
        if some or line == len(head) + 1:
            batch = batch_of_rows(names, some, pa.arange(line, line + len(some)), trim=options.trim)
            yield headers.with_values(repeats.removed_from(batch), above)
        if not some:
            break
        line += len(some)
        last = next((row for row in reversed(some) if any(map(cell_text, row))), last)
    ending.frame = RejectFrame(as_csv([_padded(row, len(names)) for row in head]), extension=".csv")
    left_out = ((number, row) for number, row in enumerate(rows, line) if any(map(cell_text, row)))
    if footer := list(itertools.islice(left_out, footers.ROWS_JUDGED)):
        _check_footer(footer, setting, names, last, options, wanted)


def _check_footer(
    footer: list[tuple[int, list[Any]]],
    setting: str,
    names: Sequence[str],
    last: Sequence[Any],
    options: ExcelOptions,
    wanted: WantedColumns,
) -> None:
    """`last` is the table's last row."""
    line, start = footer[0]
    label = next(filter(None, map(cell_text, start)))
    if footers.is_as_declared(options.footer_pattern, label, line):
        return
    if setting == "stop_at" and _label(start, names):
        # The setting itself names this row as the end.
        del footer[0]
    for line, row in footer:
        values = _padded(row[: len(names)], len(names))
        cells = [cell_text(value) for value in values]
        # The sheet's own numbers and dates are not spelled as a column's settings say, so their types have to tell.
        kinds = list(map(type, values))
        typed_alike = kinds == list(map(type, last)) and not set(kinds) <= {str, type(None)}
        if footers.looks_like_row(names, cells, wanted, label) or (
            typed_alike and not footers.is_labelled_total(cells)
        ):
            raise footers.record_left_out(setting, line)


def _label(row: Sequence[Any], names: Sequence[str]) -> str:
    """The table's first column need not be the sheet's, and notes below it may start further left."""
    first = next((index for index, name in enumerate(names) if name), 0)
    return next(filter(None, map(cell_text, row[: first + 1])), "")


def _end_of_table(sheet: Area, options: ExcelOptions, above: int, names: Sequence[str]) -> tuple[int, str]:
    """The number of the first row that is not part of it, and the setting that says so, if there is such a row."""
    end = sys.maxsize
    if options.skip_footer:
        rows = enumerate(itertools.islice(sheet.rows(), above, None), above + 1)
        last = deque((line for line, row in rows if any(map(cell_text, row))), options.skip_footer)
        end = last[0] if last else end
    if options.stop_at:
        stop_at = re.compile(options.stop_at)
        for line, row in enumerate(itertools.islice(sheet.rows(), above, end - 1), above + 1):
            if stop_at.search(_label(row, names)) and any(map(cell_text, row)):
                return line, "stop_at"
    return end, "skip_footer"

"""Times of a day or more, such as a week's hours in a cell formatted `h:mm`.

The library gives such a cell as a date in 1900, or as a time of day if it is below zero, and does not tell its
format. So a sheet with such values is read again, with each format that shows only a time changed to `[h]:mm:ss`.
"""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

from lxml import etree

from reconciler.formats.excel.sheets import Place, Sheet, xls_sheet, xlsb_rows

_TIMES = {18, 19, 20, 21, 45, 47}
"""The built-in formats that show only a time."""
_ELAPSED = 46
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|am/pm|a/p')
_LAST_YEAR = 1909
"""A later value is a moment whose date the format hides."""
_SHORTEST = timedelta(days=-365)
_XLSB_FORMAT, _XLSB_STYLE = 44, 47
_ODS_TIME = re.compile(rb"""time-value=["']([^"']*)""")
_ISO_DURATION = re.compile(r"(-?)P(?:(\d{1,6})D)?(?:T(?:(\d{1,8})H)?(?:(\d{1,8})M)?(?:(\d{1,10}(?:\.\d+)?)S)?)?")


@dataclass
class SheetWithDurations(Sheet):
    correct: Callable[[list[Any], int, int], None] | None = None
    """Changes a row in place, given its index and that of its first column."""

    def _runs(self) -> Iterator[Iterable[list[Any]]]:
        if self.correct is None:
            return super()._runs()
        return iter([self._corrected(super()._runs(), self.correct)])

    def _corrected(
        self, runs: Iterator[Iterable[list[Any]]], correct: Callable[[list[Any], int, int], None]
    ) -> Iterator[list[Any]]:
        for index, row in enumerate(row for run in runs for row in run):
            correct(row, index, self.first_column)
            yield row


def by_place(
    durations: Callable[[], Mapping[Place, timedelta]], *, may_be_negative: bool
) -> Callable[[list[Any], int, int], None]:
    kinds = {date, datetime, time} if may_be_negative else {date, datetime}

    def correct(row: list[Any], index: int, first_column: int) -> None:
        if kinds.isdisjoint(map(type, row)):
            return
        for column, value in enumerate(row):
            if type(value) in kinds and (type(value) is time or value.year <= _LAST_YEAR):
                row[column] = durations().get((index, first_column + column), value)

    return correct


def by_spelling(durations: Mapping[str, timedelta]) -> Callable[[list[Any], int, int], None]:
    def correct(row: list[Any], index: int, first_column: int) -> None:
        row[:] = [durations.get(value, value) if type(value) is str else value for value in row]

    return correct


def durations_among(rows: Iterable[Sequence[Any]], first_column: int = 0) -> dict[Place, timedelta]:
    return {
        (index, column): value
        for index, row in enumerate(rows)
        for column, value in enumerate(row, first_column)
        if isinstance(value, timedelta) and value.days and value > _SHORTEST
    }


def _time_formats(own: Mapping[int, str]) -> set[int]:
    """The numbers of the formats that show only a time, given those that a workbook defines."""
    codes = {number: _LITERALS.sub("", code.lower()) for number, code in own.items()}
    times = {number for number, code in codes.items() if re.search("[hs]", code) and not re.search("[dye]|mmm", code)}
    return (_TIMES - own.keys()) | times


def elapsed_xlsx_styles(styles: bytes) -> bytes | None:
    """Returns None if no cell can have the format of an elapsed time."""
    top = etree.fromstring(styles, etree.XMLParser(resolve_entities=False, no_network=True))
    own = {int(each.get("numFmtId", 0)): each.get("formatCode", "") for each in top.iterfind("{*}numFmts/{*}numFmt")}
    times = set(map(str, _time_formats(own)))
    changed = [style for style in top.iterfind("{*}cellXfs/{*}xf") if style.get("numFmtId") in times]
    for style in changed:
        style.set("numFmtId", str(_ELAPSED))
    return etree.tostring(top, encoding="utf-8") if changed else None


def _xlsb_records(data: bytes) -> Iterator[tuple[int, int]]:
    """The type of each record, and where its body starts. Type and size have seven bits to a byte."""
    position = 0
    while position < len(data):
        numbers = []
        for _ in range(2):
            number = shift = 0
            while True:
                byte, position = data[position], position + 1
                number, shift = number | (byte & 0x7F) << shift, shift + 7
                if byte < 0x80 or shift > 21:
                    break
            numbers.append(number)
        yield numbers[0], position
        position += numbers[1]


def _elapsed_xlsb_styles(styles: bytes) -> bytes:
    records, own, changed = list(_xlsb_records(styles)), {}, bytearray(styles)
    for kind, start in records:
        if kind == _XLSB_FORMAT:
            number, length = struct.unpack_from("<HI", styles, start)
            own[number] = styles[start + 6 : start + 6 + 2 * length].decode("utf-16-le")
    times = _time_formats(own)
    for kind, start in records:
        if kind == _XLSB_STYLE and struct.unpack_from("<H", styles, start + 2)[0] in times:
            struct.pack_into("<H", changed, start + 2, _ELAPSED)
    return bytes(changed)


def durations_in_xlsb(data: bytes, sheet: str) -> dict[Place, timedelta]:
    return durations_among(xlsb_rows(data, sheet, _elapsed_xlsb_styles))


def durations_in_xls(data: bytes, sheet: str) -> dict[Place, timedelta]:
    with xls_sheet(data, sheet, formatting_info=True) as cells:
        formats, styles = cells.book.format_map, cells.book.xf_list
        times = _time_formats({number: each.format_str for number, each in formats.items() if each.format_str})

        def duration(cell: Any) -> timedelta | None:
            is_time = isinstance(cell.value, float) and styles[cell.xf_index].format_key in times
            return timedelta(milliseconds=round(cell.value * 86_400_000)) if is_time and abs(cell.value) < 1e6 else None

        return durations_among([duration(cell) for cell in row] for row in cells.get_rows())


def durations_in_ods(content: bytes) -> dict[str, timedelta]:
    """By their spelling, which the library passes on as text unless it is a time of day written in full."""
    found = {}
    for spelling in set(_ODS_TIME.findall(content)):
        if match := _ISO_DURATION.fullmatch(spelling.decode()):
            days, hours, minutes, seconds = (float(part or 0) for part in match.groups()[1:])
            length = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
            found[match[0]] = -length if match[1] else length
    return found

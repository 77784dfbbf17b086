"""Two quotes that are ordinary text can pair up across lines, and so hide whole rows in one value."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.formats.csv.layout import Layout
from reconciler.formats.csv.plain import PlainRows
from reconciler.formats.csv.tokenizer import WHITESPACE

PAIRED = (
    "a quote opens here and closes on a later line, but each of those lines looks like a row of its own.",
    "If quotes are ordinary text in this file, set quote: null. If it is one value, set multiline: trust.",
)
_LINE_END = re.compile(r"\r\n?|\n")


def _is_checked(layout: Layout) -> bool:
    """Any prose looks like rows of one cell, or like rows that spaces divide."""
    dialect = layout.dialect
    return dialect.options.multiline == "check" and layout.usual > 1 and dialect.delimiter not in (" ", WHITESPACE)


def _prose_mark(layout: Layout) -> str | None:
    """A delimiter and a space, as in an address, unless the file's own cells are set apart that way."""
    mark = f"{layout.dialect.delimiter} "
    return None if mark == "\t " or mark in "".join(layout.head[-1:]) else mark


def hides_rows(cells: Sequence[str | None], layout: Layout) -> bool:
    """Whether a record's lines, with the quotes around one value taken as text, would each be a row."""
    spanning = [(at, cell) for at, cell in enumerate(cells) if cell and ("\n" in cell or "\r" in cell)]
    if not (spanning and _is_checked(layout)):
        return False
    delimiter, mark = layout.dialect.delimiter, _prose_mark(layout)
    for at, value in spanning:
        if mark and value.count(mark) == value.count(delimiter):
            continue
        top, *middle, bottom = (line.split(delimiter) for line in _LINE_END.split(value))
        first, last = [*cells[:at], *top], [*bottom, *cells[at + 1 :]]
        whole = [len(row) == layout.usual for row in middle if any(row)]
        if len(first) == len(last) == layout.usual and 2 * sum(whole) + 2 > len(whole):
            row = [(cell or "").strip() or None for cell in [*last, *[None] * len(layout.names)][: len(layout.names)]]
            # A row that starts with a number is not followed by one that starts with a word.
            unlike = at > 0 and (first[0] or "").isdecimal() and (row[0] or "").isalpha()
            if not unlike and layout.wanted.fits(layout.names, row):
                return True
    return False


def any_hides_rows(rows: PlainRows, layout: Layout) -> bool:
    """Only records with enough delimiters inside a value are looked at one by one."""
    if rows.last_lines is rows.lines or not _is_checked(layout):
        return False
    delimiter, mark = layout.dialect.delimiter, _prose_mark(layout)
    spanning = pc.not_equal(rows.lines, rows.last_lines)
    columns = [column.filter(spanning) for column in rows.columns]
    suspects = pa.repeat(False, spanning.true_count)
    for column in columns:
        if delimiter.encode() in column.buffers()[2].to_pybytes():
            count = pc.count_substring(column, delimiter)
            enough = pc.greater_equal(count, layout.usual - 1)
            if mark and enough.true_count:
                enough = pc.and_(enough, pc.not_equal(count, pc.count_substring(column, mark)))
            suspects = pc.or_kleene(suspects, enough)
    records = zip(*(column.filter(suspects).to_pylist() for column in columns), strict=True)
    return any(hides_rows(cells, layout) for cells in records)

"""Fits parsed rows to the header's width, finds those that stray quotes hide, and makes a batch of them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import limits, phrases
from reconciler.formats.csv.layout import CsvLayout, may_be_shifted
from reconciler.formats.csv.plain import PlainRows
from reconciler.formats.csv.tokenizer import LINE_END, WHITESPACE, Cells, Dialect, Record, Tokenizer
from reconciler.formats.reject_text import Shown
from reconciler.model import TOTAL_LABEL, BadRow, Batch

BATCH_RECORDS = 50_000
"""The most of the tokenizer's records that make one batch."""
PAIRED = (
    "a quote opens here and closes on a later line, but each of those lines looks like a row of its own.",
    "If quotes are ordinary text in this file, set quote: null. If it is one value, set multiline: trust.",
)


def _is_checked(layout: CsvLayout) -> bool:
    """Any prose looks like rows of one cell."""
    return layout.dialect.options.multiline == "check" and layout.usual > 1


def _prose_mark(layout: CsvLayout) -> str | None:
    """A delimiter and a space, as in an address, unless the file's own cells are set apart that way."""
    mark = f"{layout.dialect.delimiter} "
    return None if layout.dialect.delimiter in ("\t", " ", WHITESPACE) or mark in "".join(layout.head[-1:]) else mark


def hides_rows(cells: Sequence[str | None], layout: CsvLayout) -> bool:
    """Whether a record's lines, with the quotes around one value taken as text, would each be a row."""
    spanning = [(at, cell) for at, cell in enumerate(cells) if cell and ("\n" in cell or "\r" in cell)]
    if not (spanning and _is_checked(layout)):
        return False
    delimiter, mark = layout.dialect.delimiter, _prose_mark(layout)
    for at, value in spanning:
        if mark and value.count(mark) == value.count(delimiter):
            continue
        separator = None if delimiter == WHITESPACE else delimiter
        top, *middle, bottom = (line.split(separator) for line in LINE_END.split(value))
        first, last = [*cells[:at], *top], [*bottom, *cells[at + 1 :]]
        whole = [len(row) == layout.usual for row in middle if any(row)]
        if len(first) == len(last) == layout.usual and 2 * sum(whole) + 2 > len(whole):
            row = [(cell or "").strip() or None for cell in [*last, *[None] * len(layout.names)][: len(layout.names)]]
            # A row that starts with a number is not followed by one that starts with a word.
            unlike = at > 0 and (first[0] or "").isdecimal() and (row[0] or "").isalpha()
            if delimiter in (" ", WHITESPACE):
                # Prose may happen to have as many words as a row, but hardly a number in the same place as well.
                unlike |= _places_of_numbers(first).isdisjoint(_places_of_numbers(last))
            if not unlike and layout.wanted.fits(layout.names, row):
                return True
    return False


def _places_of_numbers(cells: Sequence[str | None]) -> set[int]:
    return {at for at, cell in enumerate(cells) if cell and cell[0].isdecimal()}


def any_hides_rows(rows: PlainRows, layout: CsvLayout) -> bool:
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


_SHORT = (
    "If the file is cut short, ask for it again. If the table ends above this row, set stop_at or skip_footer.\n"
    "If the sender leaves out the empty cells at the end of a row, set short_rows: pad."
)
_LONG = (
    "A value that holds the delimiter needs quotes, or the cells after it are in the wrong columns: ask the sender.\n"
    "Only if each cell is in its column and the extra ones are not wanted, set long_rows: cut."
)
_OVERHANG = (
    "A value that holds the delimiter needs quotes, or the cells after it are in the wrong columns: ask the sender.\n"
    "If each cell is in its column, and the row only ends in a delimiter, set long_rows: trim."
)
_ESCAPED = "If the backslash makes the delimiter after it part of a value, set escape: '\\'."
_CONTINUED = "If a backslash ends this line or the one above, the value goes on in the next: set escape: '\\'."


def batch_of_plain(rows: PlainRows, layout: CsvLayout) -> Batch | None:
    """Returns None if an extra cell has a value or quotes hide rows. The tokenizer then reports the fault."""
    count, width = len(rows.lines), len(layout.names)
    if any(column.null_count < count for column in rows.columns[width:]) or any_hides_rows(rows, layout):
        return None
    absent = [pa.nulls(count, pa.string())] * (width - len(rows.columns))
    batch = Batch(layout.names, rows.columns[:width] + absent, rows.lines, rows.raw)
    if not rows.ragged:
        return batch
    tokenizer = Tokenizer(layout.dialect)
    records = (record for line, text in rows.ragged.items() for record in tokenizer.records(text, line, final=True))
    return _in_file_order(batch, batch_of_records(records, layout))


def _in_file_order(plain: Batch, ragged: Batch) -> Batch:
    if not len(ragged.lines):
        return replace(plain, broken=ragged.broken)
    order, count = pc.sort_indices(pa.concat_arrays([plain.lines, ragged.lines])), len(plain.lines)
    pairs = zip([*plain.cells, plain.lines], [*ragged.cells, ragged.lines], strict=True)
    *cells, lines = (pa.concat_arrays(pair).take(order) for pair in pairs)

    def raw(index: int) -> str:
        position = order[index].as_py()
        return plain.raw(position) if position < count else ragged.raw(position - count)

    return Batch(plain.names, cells, lines, raw, ragged.broken)


def batch_of_records(records: Iterable[Record], layout: CsvLayout) -> Batch:
    width = len(layout.names)
    rows: list[Cells] = []
    lines, texts, broken = [], [], []
    for line, raw, cells, fault in records:
        if not fault and ("\n" in raw or "\r" in raw) and hides_rows(cells, layout):
            fault = PAIRED
        if not fault and len(cells) != width:
            fault = _misfit(cells, raw, layout)
            cells = [*cells[:width], *[None] * (width - len(cells))]
        if fault:
            broken.append(BadRow(line, raw, *fault))
        else:
            rows.append(cells)
            lines.append(line)
            texts.append(raw)
    columns = [pa.array(column, pa.string()) for column in (zip(*rows, strict=True) if rows else [()] * width)]
    return Batch(layout.names, columns, pa.array(lines, pa.int64()), texts.__getitem__, broken)


def _misfit(cells: Cells, raw: str, layout: CsvLayout) -> tuple[str, str] | None:
    options, width = layout.dialect.options, len(layout.names)
    if len(cells) < width:
        fits = len(cells) >= layout.fewest or options.short_rows == "pad" or len(cells) <= options.label_columns
        remedy = _SHORT
        if not options.escape:
            remedy = _CONTINUED if raw.endswith("\\") else f"{_SHORT}\n{_CONTINUED}"
    else:
        if len(cells) <= layout.most and not any(cells[width:]):
            return None
        is_empty = not any(cells[layout.fewest :])
        fits = options.long_rows == "cut" or (
            is_empty and (options.long_rows == "trim" or not may_be_shifted(cells, raw, layout))
        )
        remedy = _OVERHANG if is_empty else _LONG
        remedy = _ESCAPED if not options.escape and f"\\{layout.dialect.delimiter}" in raw else remedy
    if fits:
        return None
    if (label := TOTAL_LABEL.fullmatch((cells[0] or "").removesuffix(":"))) and (width == 1 or len(cells) < width):
        remedy = f"If this is a row of totals that ends the table, set stop_at: ^{label[0]}."
    others = "the header has" if options.header else "the others have"
    count = phrases.count(len(cells), "cell") if len(cells) <= limits.COLUMNS else f"over {limits.COLUMNS:,} cells"
    return f"the row has {count}, but {others} {width:,}.", remedy


def narrow(layout: CsvLayout, raw: str, shown: Shown) -> str | None:
    records = list(Tokenizer(layout.dialect).records(raw, 1, final=True))
    batch = batch_of_records(records, layout)
    if len(records) != 1 or batch.broken:
        return None
    cells = shown.cells([column[0].as_py() for column in batch.cells])
    delimiter = " " if layout.dialect.delimiter == WHITESPACE else layout.dialect.delimiter
    if taken := layout.dialect.options.columns_taken:
        cells[:0] = [None] * taken.start
    return delimiter.join(_written(cell, layout.dialect, delimiter) for cell in cells)


def _written(cell: str | None, dialect: Dialect, delimiter: str) -> str:
    """A cell as the tokenizer would read it back."""
    quote, escape = dialect.options.quote, dialect.escape
    if cell is None:
        return "-" if dialect.delimiter == WHITESPACE else ""
    marks = filter(None, (*delimiter, quote, escape, dialect.options.comment, "\r", "\n"))
    if cell and cell == cell.strip() and not any(mark in cell for mark in marks):
        return cell
    if escape:
        cell = cell.replace(escape, escape * 2)
    if quote:
        return quote + cell.replace(quote, quote * 2) + quote
    return cell.replace(delimiter, escape + delimiter) if escape else cell

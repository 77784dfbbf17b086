"""Fits parsed rows to the header's width, and makes a batch of them."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import limits, phrases
from reconciler.formats.csv.extra_cells import looks_shifted
from reconciler.formats.csv.layout import Layout
from reconciler.formats.csv.paired_quotes import PAIRED, any_hides_rows, hides_rows
from reconciler.formats.csv.plain import PlainRows
from reconciler.formats.csv.tokenizer import Cells, Record, Tokenizer
from reconciler.model import TOTAL_LABEL, BadRow, Batch

_SHORT = (
    "If the file is cut short, ask for it again. If the table ends above this row, set stop_at or skip_footer.\n"
    "If the sender leaves out the empty cells at the end of a row, set short_rows: pad."
)
_LONG = (
    "A value that holds the delimiter needs quotes, or the cells after it are in the wrong columns: ask the sender.\n"
    "Only if each cell is in its column and the extra ones are not wanted, set long_rows: cut."
)
_ESCAPED = "If the backslash makes the delimiter after it part of a value, set escape: '\\'."
_CONTINUED = "If a backslash ends this line or the one above, the value goes on in the next: set escape: '\\'."


def batch_of_plain(rows: PlainRows, layout: Layout) -> Batch | None:
    """None if a cell beyond the header has a value or quotes hide rows, which is for the tokenizer to report."""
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


def batch_of_records(records: Iterable[Record], layout: Layout) -> Batch:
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


def _misfit(cells: Cells, raw: str, layout: Layout) -> tuple[str, str] | None:
    options, width = layout.dialect.options, len(layout.names)
    if len(cells) < width:
        fits = len(cells) >= layout.fewest or options.short_rows == "pad"
        remedy = _SHORT
        if not options.escape:
            remedy = _CONTINUED if raw.endswith("\\") else f"{_SHORT}\n{_CONTINUED}"
    else:
        if len(cells) <= layout.most and not any(cells[width:]):
            return None
        overhangs = not (
            any(cells[layout.fewest :]) or looks_shifted(cells, raw, layout.dialect.delimiter, layout.habits)
        )
        fits = overhangs or options.long_rows == "cut"
        remedy = _ESCAPED if not options.escape and f"\\{layout.dialect.delimiter}" in raw else _LONG
    if fits:
        return None
    if (label := TOTAL_LABEL.fullmatch((cells[0] or "").removesuffix(":"))) and (width == 1 or len(cells) < width):
        remedy = f"If this is a row of totals that ends the table, set stop_at: ^{label[0]}."
    others = "the header has" if options.header else "the others have"
    count = phrases.count(len(cells), "cell") if len(cells) <= limits.COLUMNS else f"over {limits.COLUMNS:,} cells"
    return f"the row has {count}, but {others} {width:,}.", remedy

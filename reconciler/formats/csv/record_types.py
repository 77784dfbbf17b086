"""Reads a CSV file that has several types of record. It has no header, and each type has a width of its own."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO, cast

import pyarrow as pa

from reconciler.errors import FileError
from reconciler.formats import RejectFrame, WantedTable, headers, text
from reconciler.formats.csv import CsvOptions
from reconciler.formats.csv.layout import DELIMITERS, CsvLayout, dialect_of, find_layout, stated_start
from reconciler.formats.csv.rows import BATCH_RECORDS, PAIRED, batch_of_records, narrow
from reconciler.formats.csv.tokenizer import Dialect, Record, Tokenizer
from reconciler.formats.record_types import RecordTypes, search_for
from reconciler.formats.reject_text import Shown
from reconciler.formats.text import Block, Lines
from reconciler.model import BadRow, Batch

_SAMPLED_RECORDS = 21
_FIRST_DELIMITER = re.compile(rf'(?:"[^"]*"|[^"])*?([{"".join(DELIMITERS)}])')


def read_record_types(stream: BinaryIO, options: CsvOptions, tables: Sequence[WantedTable]) -> Iterator[list[Batch]]:
    lines = Lines(stream, options.encoding)
    blocks: Iterator[Block] = iter(lines)
    lead, unsplit = text.leading_lines(blocks, (options.skip_rows or 0) + headers.LEADING_ROWS)
    delimiter, skipped = stated_start(texts := [line.decode() for line in lead], options)
    blocks, footer = itertools.chain([Block(b"".join(lead[skipped:]) + unsplit, skipped + 1)], blocks), list[bytes]()
    if options.skip_footer:
        blocks = text.without_footer(blocks, options.skip_footer, b" \t", footer)

    by_line: dict[int, Record] = {}
    parsers = [_TableParser(table, by_line) for table in tables]
    types = RecordTypes(tables, [parser.batches for parser in parsers], quote=options.quote)
    dialect = dialect_of(
        options, delimiter or _delimiter_of([line for line in texts[skipped:] if types.is_named(line)])
    )
    for parser in parsers:
        parser.dialect = dialect

    def take(records: Sequence[Record]) -> tuple[list[str], list[int]]:
        by_line.clear()
        by_line.update((record.line, _checked(record, dialect, types)) for record in records)
        return [record.raw for record in records], list(by_line)

    records = _records(blocks, Tokenizer(dialect))
    while some := list(itertools.islice(records, BATCH_RECORDS)):
        raws, numbers = take(some)
        group = types.group(pa.array(raws, pa.string()), pa.array(numbers, pa.int64()))
        yield _with_hidden_records(group, [record for record in by_line.values() if record.fault is PAIRED])
    data = b"".join(footer)
    if footer:
        last = lines.last_block(data)
        types.check_footer(*take(list(_records(iter([last]), Tokenizer(dialect)))), options.footer_pattern)
    for table in tables:
        table.ending.frame = RejectFrame("".join(texts[:skipped]), "\n", "\n" + data.decode(), lines.encoding)


def _delimiter_of(records: Sequence[str]) -> str:
    """The widths differ, so they cannot tell. It is the one that ends the first cell of every record."""
    found = {first[1] for first in map(_FIRST_DELIMITER.match, records) if first}
    if len(found) > 1:
        raise FileError(
            "its records leave the delimiter in doubt.", "Set delimiter in the format.", setting=("format",)
        )
    return next(iter(found), DELIMITERS[0])


def _records(blocks: Iterator[Block], tokenizer: Tokenizer) -> Iterator[Record]:
    for block in blocks:
        line = tokenizer.rest_line if tokenizer.rest else block.line
        yield from tokenizer.records(tokenizer.rest + block.data.decode(), line, final=False)
    yield from tokenizer.records(tokenizer.rest, tokenizer.rest_line, final=True)


def _checked(record: Record, dialect: Dialect, types: RecordTypes) -> Record:
    """Two stray quotes would make one value of the records between them."""
    if dialect.options.multiline == "check" and ("\n" in record.raw or "\r" in record.raw):
        later = record.raw.splitlines()[1:]
        if any(dialect.delimiter in line and types.is_named(line) for line in later):
            return record._replace(fault=PAIRED)
    return record


def _with_hidden_records(group: list[Batch], hiding: Sequence[Record]) -> list[Batch]:
    """A record that hides others is bad even if it is of a type that is ignored."""
    reported = {row.line for batch in group for row in batch.broken}
    more = [BadRow(record.line, record.raw, *PAIRED) for record in hiding if record.line not in reported]
    return [replace(group[0], broken=sorted([*group[0].broken, *more], key=lambda row: row.line)), *group[1:]]


class _TableParser:
    dialect: Dialect

    def __init__(self, table: WantedTable, by_line: dict[int, Record]) -> None:
        self._table = table
        self._by_line = by_line
        self._layout: CsvLayout | None = None
        table.ending.narrow = self._narrow

    def batches(self, texts: pa.Array, lines: pa.Array) -> Iterator[Batch]:
        records = [self._by_line[line] for line in lines.to_pylist()]
        self._layout = self._layout or self._layout_of([record for record in records if not record.fault])
        if self._layout:
            yield batch_of_records(records, self._layout)
        else:
            width, broken = self._table.wanted.declared, [BadRow(r.line, r.raw, *r.fault) for r in records if r.fault]
            yield Batch(("",) * width, [texts[:0]] * width, lines[:0], str, broken)

    def _layout_of(self, records: Sequence[Record]) -> CsvLayout | None:
        """The table's records are laid out as a file without a header would be that had only them."""
        sample, wanted = records[:_SAMPLED_RECORDS], self._table.wanted
        settled = {"header": False, "skip_rows": 0, "delimiter": self.dialect.delimiter}
        options = self.dialect.options.model_copy(update=settled)
        if (layout := find_layout([f"{record.raw}\n" for record in sample], options, wanted)) is None:
            return None
        # A spreadsheet pads every type of record with empty cells, to the width of the widest.
        filled = max((at for record in records for at, cell in enumerate(record.cells, 1) if cell), default=0)
        return replace(layout, names=layout.names[: max(filled, wanted.declared) if wanted.declared else None])

    def _narrow(self, raw: str, shown: Shown) -> str | None:
        options = cast(CsvOptions, self._table.options)
        is_own = (search := search_for(options.records, options.quote)) is None or search(raw)
        return narrow(self._layout, raw, shown) if self._layout and is_own else None

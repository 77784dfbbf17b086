"""Reads a CSV file block by block: through Arrow where a block is plain, else through the tokenizer."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from reconciler.errors import FileError
from reconciler.formats import (
    CannotResume,
    Ending,
    Format,
    Joined,
    NumberedLines,
    RejectFrame,
    Resume,
    TableGuess,
    WantedColumns,
    WantedTable,
    footers,
    headers,
    text,
)
from reconciler.formats.charsets import can_start_at_any_line
from reconciler.formats.csv import CsvOptions
from reconciler.formats.csv.grid import grid_of
from reconciler.formats.csv.layout import CsvLayout, find_layout
from reconciler.formats.csv.plain import end_of_records, parse_plain
from reconciler.formats.csv.record_types import read_record_types
from reconciler.formats.csv.rows import BATCH_RECORDS, batch_of_plain, batch_of_records, narrow
from reconciler.formats.csv.small_files import join_files
from reconciler.formats.csv.stacked import read_sections
from reconciler.formats.csv.tokenizer import Record, Tokenizer
from reconciler.formats.grid import Grid
from reconciler.formats.record_types import has_record_types, search_for
from reconciler.formats.text import Block, Lines
from reconciler.model import Batch


class CsvFormat(Format):
    def __init__(self, options: CsvOptions) -> None:
        self._options = options

    def read(
        self, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None = None
    ) -> Iterator[Batch]:
        if self._options.records:
            return self.read_as_one_table(stream, WantedTable("", self._options, wanted, None, ending), resume)
        if self._options.is_stacked:
            return read_sections(self._options, stream, wanted, ending, _FileReader)
        return iter(_FileReader(self._options, stream, wanted, ending, resume))

    def read_tables(
        self, stream: BinaryIO, tables: Sequence[WantedTable], ending: Ending, resume: Resume | None = None
    ) -> Iterator[Sequence[Batch]]:
        if has_record_types(tables):
            return read_record_types(stream, self._options, tables)
        return super().read_tables(stream, tables, ending, resume)

    def join(self, contents: Sequence[bytes], wanted: WantedColumns) -> Iterator[Joined]:
        if self._options.records or self._options.ignore_records:
            return iter(())
        return join_files(contents, self._options, wanted)

    def grids(self, stream: BinaryIO, most_cells: int) -> Iterator[Grid]:
        yield grid_of(stream, self._options, most_cells)

    def guess_tables(self, stream: BinaryIO) -> list[TableGuess]:
        from reconciler.formats.csv.guess import guess_csv

        options = self._options
        if options.records or options.is_laid_out:
            return super().guess_tables(stream)
        return [guess_csv(stream, self._options)]

    def numbered_lines(self, stream: BinaryIO) -> Iterator[NumberedLines]:
        return text.numbered(Lines(stream, self._options.encoding))

    def complete_size(self, stream: BinaryIO) -> int:
        options = self._options
        if options.skip_footer or options.is_stacked or not can_start_at_any_line(options.encoding):
            return 0
        encoding = options.encoding if isinstance(options.encoding, str) else options.encoding[0]
        quote = (options.quote or "").encode(encoding, "replace")
        complete, rest = 0, b""
        while len(rest) <= 4 * text.BLOCK_SIZE and (data := stream.read(text.BLOCK_SIZE)):
            end = end_of_records(data := rest + data, quote)
            complete, rest = complete + end, data[end:]
        return complete


class _FileReader:
    def __init__(
        self, options: CsvOptions, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None = None
    ) -> None:
        self._options = options
        self._stream = stream
        self._wanted = wanted
        self._resume_from = resume
        self._stop_at = re.compile(options.stop_at) if options.stop_at else None
        self._ignored = search_for(options.ignore_records, options.quote)
        self._stopped = 0
        """The line at which `stop_at` ended the table."""
        self._ending = ending

    def __iter__(self) -> Iterator[Batch]:
        options = self._options
        lines = Lines(self._stream, options.encoding)
        blocks: Iterator[Block] = iter(lines)
        lead, unsplit = text.leading_lines(blocks, (options.skip_rows or 0) + headers.LEADING_ROWS)
        layout = find_layout([line.decode() for line in lead], options, self._wanted)
        if self._resume_from:
            place, _, signature = self._resume_from.note.partition(":")
            if layout is None or signature != layout.signature:
                raise CannotResume
            self._stream.seek(self._resume_from.offset)
            lines = Lines(self._stream, options.encoding, place)
            blocks = iter(lines)
        elif layout is None:
            return
        elif body := b"".join(lead[len(layout.head) :]) + unsplit:
            blocks = itertools.chain([Block(body, len(layout.head) + 1)], blocks)

        footer: list[bytes] = []
        if options.skip_footer:
            blank = f" \t{layout.dialect.delimiter if len(layout.dialect.delimiter) == 1 else ''}"
            blocks = text.without_footer(blocks, options.skip_footer, blank.encode(), footer)
        tokenizer = Tokenizer(layout.dialect)
        self._ending.narrow = partial(narrow, layout)
        batches = self._batches(blocks, layout, tokenizer)
        for batch in itertools.chain([next(batches, None) or batch_of_records([], layout)], batches):
            yield headers.with_values(layout.repeats.removed_from(batch), layout.above)

        line_end, last_lines = "\r\n" if lead[0].endswith(b"\r\n") else "\n", b"".join(footer).decode()
        self._ending.frame = RejectFrame("".join(layout.head), line_end, line_end + last_lines, lines.encoding)
        if footer and not self._stopped:
            first = lines.last_block(b"".join(footer)).line
            self._check_footer(last_lines, first, layout, "skip_footer")
        final = self._stopped or options.skip_footer or tokenizer.gave_up_on_quote
        if lines.place and not final:
            self._ending.resume = f"{lines.place}:{layout.signature}"

    def _batches(self, blocks: Iterator[Block], layout: CsvLayout, tokenizer: Tokenizer) -> Iterator[Batch]:
        quote = (self._options.quote or "").encode()
        rest = Block(b"", 0)
        for block in blocks:
            # A quote that stays open is searched to the end at each try, so the text doubles between two.
            while len(block.data) < len(rest.data) and (more := next(blocks, None)):
                block = Block(block.data + more.data, block.line)
            if rest.data:
                block = Block(rest.data + block.data, rest.line)
            end = end_of_records(block.data, quote)
            # The row at which a table stops is often ragged, and what follows it is not to be judged.
            whole, ragged = Block(block.data[:end], block.line), self._stop_at is None
            rows = parse_plain(whole, layout.dialect, layout.usual, ragged) if end and not self._ignored else None
            if rows and (batch := batch_of_plain(rows, layout)):
                tail = block.data[end:]
                rest = Block(tail, block.line + block.data.count(b"\n", 0, end) if tail else 0)
                yield self._cut_at_stop(batch)
            else:
                yield from self._tokenized(block, layout, tokenizer, final=False)
                rest = Block(tokenizer.rest.encode(), tokenizer.rest_line)
            if self._stopped:
                self._check_stop(itertools.chain([block], blocks), layout)
                return
        if rest.data:
            yield from self._tokenized(rest, layout, tokenizer, final=True)
            if self._stopped:
                self._check_stop(iter([rest]), layout)

    def _check_stop(self, blocks: Iterator[Block], layout: CsvLayout) -> None:
        """`blocks` start with the one that has the row at which the table stopped."""
        block = next(blocks)
        after = block.data.splitlines(keepends=True)[self._stopped - block.line :][: footers.ROWS_JUDGED]
        # What follows the table need not even be text.
        with suppress(FileError):
            after += text.leading_lines(blocks, footers.ROWS_JUDGED - len(after))[0]
        self._check_footer(b"".join(after).decode(), self._stopped, layout, "stop_at")

    def _check_footer(self, lines: str, first: int, layout: CsvLayout, setting: str) -> None:
        records = list(Tokenizer(layout.dialect).records(lines, first, final=True))
        if not records:
            return
        start = records[0]
        label = next(filter(None, start.cells), start.raw)
        if footers.is_as_declared(self._options.footer_pattern, label, start.line):
            return
        if setting == "stop_at" and any(start.cells[:1]):
            # The setting itself names this row as the end.
            del records[0]
        batch = batch_of_records(records[: footers.ROWS_JUDGED], layout)
        for line, *cells in zip(*(array.to_pylist() for array in (batch.lines, *batch.cells)), strict=True):
            if footers.looks_like_row(layout.names, cells, self._wanted, label):
                raise footers.record_left_out(setting, line)

    def _tokenized(self, block: Block, layout: CsvLayout, tokenizer: Tokenizer, *, final: bool) -> Iterator[Batch]:
        records = tokenizer.records(block.data.decode(), block.line, final=final)
        if self._stop_at:
            records = itertools.takewhile(self._is_before_stop, records)
        if ignored := self._ignored:
            # One that runs over several lines may hide rows behind a stray quote.
            records = (record for record in records if record.last_line > record.line or not ignored(record.raw))
        # After a quote that never closes, a block is as long as the longest record may be.
        while some := list(itertools.islice(records, BATCH_RECORDS)):
            yield batch_of_records(some, layout)

    def _is_before_stop(self, record: Record) -> bool:
        assert self._stop_at is not None
        first = record.cells[0] if record.cells else record.raw.lstrip(self._options.quote)
        self._stopped = record.line if self._stop_at.search(first or "") else 0
        return not self._stopped

    def _cut_at_stop(self, batch: Batch) -> Batch:
        if self._stop_at:
            for index, first in enumerate(batch.cells[0].to_pylist()):
                if self._stop_at.search(first or ""):
                    self._stopped = batch.lines[index].as_py()
                    return replace(batch, cells=[c[:index] for c in batch.cells], lines=batch.lines[:index])
        return batch

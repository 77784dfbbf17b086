"""Reads plain lines, which a pattern may split into columns, and LTSV."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO, cast

import pyarrow as pa

from reconciler import limits
from reconciler.formats import (
    Ending,
    Resume,
    WantedColumns,
    WantedTable,
    footers,
)
from reconciler.formats.flatten import Flattener
from reconciler.formats.line_records import BadLine, RecordPerLine
from reconciler.formats.lines import LinesOptions
from reconciler.formats.record_types import Parser, groups_of_lines, has_record_types
from reconciler.formats.records import from_pairs
from reconciler.formats.reject_text import Shown
from reconciler.formats.text import Lines
from reconciler.model import Batch


class PlainLines(RecordPerLine):
    def __init__(self, options: LinesOptions) -> None:
        super().__init__(options)
        self._options = options
        self._pattern = re.compile(options.pattern) if options.pattern else None

    def read(
        self, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None = None
    ) -> Iterator[Batch]:
        if not (self._options.records or self._options.ignore_records):
            return super().read(stream, wanted, ending, resume)
        return self.read_as_one_table(stream, WantedTable("", self._options, wanted, None, ending), resume)

    def read_tables(
        self, stream: BinaryIO, tables: Sequence[WantedTable], ending: Ending, resume: Resume | None = None
    ) -> Iterator[Sequence[Batch]]:
        if not (has_record_types(tables) or self._options.ignore_records):
            yield from super().read_tables(stream, tables, ending, resume)
            return
        if resume:
            stream.seek(resume.offset)
        lines = Lines(stream, self._options.encoding, resume.note if resume else "1")
        parsers = [PlainLines(cast(LinesOptions, table.options))._parser_for(table) for table in tables]
        yield from groups_of_lines(lines, self._options, tables, parsers)
        ending.resume = None if self._options.skip_footer else lines.place

    def _parser_for(self, table: WantedTable) -> Parser:
        flattener = Flattener(self._flattening, table.wanted, iter(()))
        table.ending.narrow = partial(self.narrow, table.wanted)

        def batches(texts: pa.Array, numbers: pa.Array) -> Iterator[Batch]:
            found = self.parse_all(texts.to_pylist(), numbers.to_pylist(), table.wanted)
            return flattener.batches(found.records, pa.array(found.lines, pa.int64()), found.raw, broken=found.broken)

        return batches

    def has_shape_of_record(self, names: Sequence[str], seen: Sequence[str], wanted: WantedColumns, first: str) -> bool:
        return self._pattern is not None or not footers.says_it_is_footer(first)

    def parse(self, line: str) -> Any:
        if self._pattern is None:
            return {"line": line}
        match = self._pattern.search(line)
        if match is None:
            raise BadLine("the line does not match the pattern.", "Widen the pattern, or skip such lines with comment.")
        return match.groupdict() or {"line": line}

    def narrow(self, wanted: WantedColumns, raw: str, shown: Shown) -> str | None:
        """Letters become x and digits 0, so that the line is likely to match the pattern still."""
        match = self._pattern.search(raw) if self._pattern else None
        if match is None or not match.groupdict() or not re.search(self._options.records or "", raw):
            return None
        places: dict[bool, set[int]] = {True: set(), False: set()}
        for name in match.groupdict():
            places[shown.has(name)].update(range(*match.span(name)))
        hidden = (places[False] | {*range(match.start()), *range(match.end(), len(raw))}) - places[True]
        return "".join(_masked(character) if at in hidden else character for at, character in enumerate(raw))


def _masked(character: str) -> str:
    if character.isdigit():
        return "0"
    if character.isascii() and not character.isalpha():
        return character
    return "X" if character.isupper() else "x"


class Ltsv(RecordPerLine):
    def parse(self, line: str) -> Any:
        texts = [field for field in line.split("\t") if field.strip()]
        limits.check_columns(len(texts))
        fields = [field.partition(":") for field in texts]
        if not all(label.strip() and colon for label, colon, _ in fields):
            raise BadLine("a field is not of the form label:value.", "Fields are separated by tabs.")
        return from_pairs([(label.strip(), value or None) for label, _, value in fields])

    def narrow(self, wanted: WantedColumns, raw: str, shown: Shown) -> str | None:
        try:
            record = self.parse(raw)
        except BadLine:
            return None
        return "\t".join(f"{label}:{value or ''}" for label, value in record.items() if shown.has(label))

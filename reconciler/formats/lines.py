"""The formats with a record on each line: what they share, and the `lines` and `ltsv` formats."""

import itertools
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, cast

import pyarrow as pa

from reconciler import limits
from reconciler.formats import (
    CannotResume,
    Ending,
    Format,
    NumberedLines,
    RejectFrame,
    Resume,
    WantedColumns,
    WantedTable,
    footers,
    text,
)
from reconciler.formats.charsets import can_start_at_any_line
from reconciler.formats.flatten import Flattener
from reconciler.formats.options import Flattening, LineOptions, LinesOptions
from reconciler.formats.record_types import Parser, groups_of_lines, has_record_types
from reconciler.formats.records import Key, from_pairs
from reconciler.formats.reject_text import Shown
from reconciler.formats.text import Block, Lines
from reconciler.model import BadRow, Batch


class BadLine(Exception):
    """A line cannot be parsed. The arguments are the reason and the remedy."""


@dataclass
class LineRecords:
    records: list[Any] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    texts: list[Any] = field(default_factory=list)
    """Each record's raw text, or a function that makes it."""
    picked: dict[str, list[Any]] = field(default_factory=dict)
    broken: list[BadRow] = field(default_factory=list)

    def raw(self, index: int) -> str:
        found = self.texts[index]
        return found if isinstance(found, str) else str(found())


@contextmanager
def rewound(stream: BinaryIO) -> Iterator[None]:
    """Rewinds for a second reading in the middle of the first. If the second fails, so does the first."""
    position = stream.tell()
    stream.seek(0)
    yield
    stream.seek(position)


class LineFormat(Format):
    def __init__(self, options: LineOptions, flattening: Flattening | None = None) -> None:
        self._line_options = options
        self._flattening = flattening or Flattening()

    @abstractmethod
    def parse_all(self, texts: list[str], numbers: Sequence[int], wanted: WantedColumns) -> LineRecords: ...

    @abstractmethod
    def narrow(self, wanted: WantedColumns, raw: str, shown: Shown) -> str | None:
        """Rewrites a rejected line with only the cells that may be shown."""

    def picked_keys(self, wanted: WantedColumns) -> Sequence[Key]:
        return ()

    def read(
        self, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None = None
    ) -> Iterator[Batch]:
        options = self._line_options
        first, _, note = resume.note.partition(":") if resume else ("1", "", "[]")
        if resume:
            if options.skip_footer:
                raise CannotResume
            stream.seek(resume.offset)

        def all_records() -> Iterator[Any]:
            with rewound(stream):
                for block in self._blocks(Lines(stream, options.encoding), []):
                    yield from self.parse_all(*self._meaningful(block), wanted).records

        ending.narrow = partial(self.narrow, wanted)
        lines, footer = Lines(stream, options.encoding, first), list[bytes]()
        flattener = Flattener(self._flattening, wanted, all_records(), self.picked_keys(wanted), note)
        for block in self._blocks(lines, footer):
            quick = self.shortcut(block, flattener, wanted)
            yield from [quick] if quick else self.batches_of(block, flattener, wanted)

        if footer:
            data = b"".join(footer)
            self._check_footer(Block(data, lines.next_line - text.count_line_ends(data)), flattener, wanted)
        ending.frame = RejectFrame("\n" * options.skip_rows, "\n", "\n" + b"".join(footer).decode(), lines.encoding)
        if lines.place and not options.skip_footer and (keys := flattener.note):
            ending.resume = f"{lines.place}:{keys}"

    def _check_footer(self, footer: Block, flattener: Flattener, wanted: WantedColumns) -> None:
        first = footer.data.splitlines()[0].decode()
        if footers.is_as_declared(self._line_options.footer_pattern, first, footer.line):
            return
        for number, line in enumerate(footer.data.splitlines()[: footers.ROWS_JUDGED], footer.line):
            own = Flattener(self._flattening, wanted, iter(()), self.picked_keys(wanted))
            for batch in self.batches_of(Block(line, number), own, wanted):
                if not len(batch.lines):
                    continue
                names, cells = batch.names, [column[0].as_py() for column in batch.cells[: len(batch.names)]]
                alike = self.has_shape_of_record(names, flattener.names, wanted, first)
                if wanted.fits(names, cells) and (alike or footers.has_typed_value(names, cells, wanted)):
                    raise footers.record_left_out("skip_footer", number)

    def has_shape_of_record(self, names: Sequence[str], seen: Sequence[str], wanted: WantedColumns, first: str) -> bool:
        """Of a line that parses into these `names` and fits the columns.

        `seen` are those of the file's records, and `first` is the footer's first line.
        """
        return wanted.required > 0 or 2 * len(set(names) & set(seen)) > len(names)

    def _blocks(self, lines: Lines, footer: list[bytes]) -> Iterator[Block]:
        count = self._line_options.skip_footer
        return text.without_footer(iter(lines), count, b" \t", footer) if count else iter(lines)

    def shortcut(self, block: Block, flattener: Flattener, wanted: WantedColumns) -> Batch | None:
        """Returns what `batches_of` would give, if there is a quicker way to get it."""
        return None

    def batches_of(self, block: Block, flattener: Flattener, wanted: WantedColumns) -> Iterator[Batch]:
        found = self.parse_all(*self._meaningful(block), wanted)
        lines = pa.array(found.lines, pa.int64())
        return flattener.batches(found.records, lines, found.raw, found.picked, found.broken)

    def _meaningful(self, block: Block) -> tuple[list[str], Sequence[int]]:
        """The lines that are not skipped, blank or comments, and their numbers."""
        options, whole = self._line_options, block.data.decode()
        texts = (re.sub(r"\r\n?", "\n", whole) if "\r" in whole else whole).removesuffix("\n").split("\n")
        skipped = max(0, options.skip_rows - block.line + 1)
        texts, numbers = texts[skipped:], range(block.line + skipped, block.line + len(texts))
        if not options.comment and all(texts) and not any(map(str.isspace, texts)):
            return texts, numbers
        kept = [bool(line.strip()) and not (options.comment and line.startswith(options.comment)) for line in texts]
        return list(itertools.compress(texts, kept)), list(itertools.compress(numbers, kept))

    @property
    def _can_read_in_parts(self) -> bool:
        return not self._line_options.skip_footer and can_start_at_any_line(self._line_options.encoding)

    def numbered_lines(self, stream: BinaryIO) -> Iterator[NumberedLines]:
        return text.numbered(Lines(stream, self._line_options.encoding))

    def complete_size(self, stream: BinaryIO) -> int:
        return text.size_of_whole_lines(stream) if self._can_read_in_parts else 0


class RecordPerLine(LineFormat):
    @abstractmethod
    def parse(self, line: str) -> Any:
        """Parses one line into a record, or raises `BadLine`."""

    def parse_all(self, texts: list[str], numbers: Sequence[int], wanted: WantedColumns) -> LineRecords:
        found = LineRecords()
        for number, line in zip(numbers, texts, strict=True):
            try:
                found.records.append(self.parse(line))
            except BadLine as fault:
                found.broken.append(BadRow(number, line, *fault.args))
            else:
                found.lines.append(number)
                found.texts.append(line)
        return found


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

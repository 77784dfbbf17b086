"""What the formats with a record on each line share."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa

from reconciler.formats import (
    CannotResume,
    Ending,
    Format,
    NumberedLines,
    RejectFrame,
    Resume,
    WantedColumns,
    footers,
    text,
)
from reconciler.formats.charsets import can_start_at_any_line
from reconciler.formats.flatten import Flattener
from reconciler.formats.options import Flattening, LineOptions
from reconciler.formats.records import Key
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
            self._check_footer(lines.last_block(data), flattener, wanted)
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
        options, texts = self._line_options, text.texts_of(block)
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

"""Reads the first rows of a file that has been sent, before it is stored."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import BinaryIO, NamedTuple, cast

from reconciler.engine.mappings import Feed
from reconciler.formats import FormatOptions
from reconciler.formats.csv import CsvOptions
from reconciler.formats.grid import GridFormat, GridRow
from reconciler.formats.wrappers.chain import Part, open_parts
from reconciler.sources.selection import Selection
from reconciler.uploads.overrides import MISSING_WORDS, format_of, members_of
from reconciler.uploads.settings import UploadSettings

_ROWS_ABOVE, _ROWS_BELOW = 50, 100
"""How many rows are looked at on either side of the header."""
_MOST_CELLS = 10_000
_TIME = re.compile(r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4}|\d{8,}(\.\d+)?$")
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


class FirstRows(NamedTuple):
    """Those of a CSV file or of one sheet, without the blank ones."""

    rows: list[GridRow]
    member: str | None
    sheet: str | None


class DataFile(NamedTuple):
    name: str
    content: BinaryIO
    feed: Feed
    """The mapping whose format it is read with."""

    @contextmanager
    def parts(self, settings: UploadSettings) -> Iterator[Iterator[Part]]:
        mapping = self.feed.mapping
        options, takes = format_of(mapping, settings), Selection(members_of(mapping, settings)).covers
        try:
            with closing(open_parts(self.content, self.name, options, takes, self.feed.keys)) as parts:
                yield parts
        finally:
            self.content.seek(0)

    def first_rows(self, settings: UploadSettings) -> list[FirstRows]:
        """Has an entry for each member and each sheet. Raises `FileError`."""
        skipped = max(0, settings.skip_rows - _ROWS_ABOVE)
        options = format_of(self.feed.mapping, settings).model_copy(update={"skip_rows": skipped})
        last = settings.skip_rows + settings.header_row + _ROWS_BELOW
        with self.parts(settings) as parts:
            return [found for part in parts for found in _first_rows(part, options, last)]


def _first_rows(part: Part, options: FormatOptions, last: int) -> Iterator[FirstRows]:
    stream = part.stream
    if isinstance(options, CsvOptions):
        stream, options = _start_of_text(stream, options, last)
    for grid in cast(GridFormat, options.open()).grids(stream, _MOST_CELLS):
        if not grid.is_hidden:
            end = min(last + 1, grid.unseen.start) if grid.unseen else last + 1
            yield FirstRows([row for row in grid.rows if row.line < end], part.member, grid.sheet)


def _start_of_text(stream: BinaryIO, options: CsvOptions, count: int) -> tuple[BinaryIO, CsvOptions]:
    """The first lines, and the options that they can be read with."""
    from reconciler.formats.csv.guess import best_delimiter
    from reconciler.formats.text import Lines, leading_lines

    lines, _ = leading_lines(iter(Lines(stream, options.encoding)), count)
    delimiter, _ = best_delimiter([line.decode() for line in lines], options)
    return io.BytesIO(b"".join(lines)), options.model_copy(update={"delimiter": delimiter, "encoding": "utf-8"})


def cell_of(row: GridRow, position: int) -> str:
    return (row.cells[position] or "").strip() if position < len(row.cells) else ""


def width_of(row: GridRow) -> int:
    """Empty cells at the end do not count."""
    return max((position + 1 for position in range(len(row.cells)) if cell_of(row, position)), default=0)


def has_time(row: GridRow, position: int | None) -> bool:
    """Goes by its look, since a header is no likelier to have a time that cannot be read than one that can."""
    return position is not None and bool(_TIME.match(cell_of(row, position)))


def has_number(row: GridRow, other_than: int | None = None) -> bool:
    return any(_NUMBER.fullmatch(cell_of(row, at)) for at in range(len(row.cells)) if at != other_than)


def is_data(rows: Sequence[GridRow], time: int | None) -> bool:
    """Whether the first of these rows is. A header may start with a date too, but it has only words above numbers."""
    first, *below = rows
    if not has_time(first, time) or has_number(first, time) or not below:
        return has_time(first, time)
    numeric = (at for at in range(len(first.cells)) if at != time and _NUMBER.fullmatch(cell_of(below[0], at)))
    return all(cell_of(first, at) in ("", *MISSING_WORDS) for at in numeric)

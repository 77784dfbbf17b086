"""Finds a file's delimiter, header and usual row width from its leading lines, and fails if they leave a doubt."""

import heapq
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.formats import Row, WantedColumns, header_rows, headers
from reconciler.formats.csv import CsvOptions
from reconciler.formats.csv.tokenizer import Cells, Dialect, Record, Tokenizer
from reconciler.formats.headers import RepeatedHeaders, names_in

_NUMBER_START = re.compile(r"\W*\d")
_THOUSANDS = re.compile(r"\D?\d{1,3},\d{3}(?:\.\d+)?")


class Habits(NamedTuple):
    """What the leading rows that have no extra cell look like."""

    is_spaced: bool
    """Whether a space follows a delimiter between cells."""
    ends_in_number: bool
    """Whether each has a number in the last column, which a shifted row would have left empty."""


def habits_of(rows: Sequence[Record], width: int, delimiter: str) -> Habits:
    is_spaced = any(_is_spaced(row.cells, row.raw, delimiter) for row in rows)
    return Habits(is_spaced, bool(rows) and all(_has_number_at(row.cells, width - 1) for row in rows))


def may_be_shifted(cells: Cells, raw: str, layout: "CsvLayout") -> bool:
    """Whether a row whose extra cells are empty could be one like `2,Smith,John,`, with a delimiter in a value."""
    delimiter, habits = layout.dialect.delimiter, layout.habits
    if not habits.is_spaced and _is_spaced(cells, raw, delimiter):
        return True
    joined = [f"{left}{delimiter}{right}" for left, right in itertools.pairwise(cells) if left and right]
    # A writer that has put one such value in quotes would have done so with another.
    if not joined or any(delimiter in cell for cell in cells if cell):
        return False
    is_aligned = habits.ends_in_number and _has_number_at(cells, layout.fewest - 1)
    return not is_aligned or any(map(_THOUSANDS.fullmatch, joined))


def _is_spaced(cells: Cells, raw: str, delimiter: str) -> bool:
    mark = f"{delimiter} "
    return mark in raw and raw.rstrip().count(mark) > sum(cell.count(mark) for cell in cells if cell)


def _has_number_at(cells: Cells, at: int) -> bool:
    return at < len(cells) and bool(_NUMBER_START.match(cells[at] or ""))


DELIMITERS = (",", ";", "\t", "|")
_SAMPLED_ROWS = 20
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t|]*\s*', re.IGNORECASE)


@dataclass(frozen=True)
class CsvLayout:
    dialect: Dialect
    names: tuple[str, ...]
    head: tuple[str, ...]
    """The physical lines before the first record."""
    usual: int
    """How many cells the leading records have."""
    evident: bool
    """Whether `head` alone settles all this, so that it holds for every file that starts alike."""
    above: Mapping[str, tuple[str | None, bool]]
    """The values of the columns that are a `cell`."""
    wanted: WantedColumns
    repeats: RepeatedHeaders
    habits: Habits
    has_overhang: bool
    """Whether a leading row has more cells than the others, so that `habits` have had a say."""

    @cached_property
    def fewest(self) -> int:
        """Nameless columns at the end need no cell."""
        return _named_width(self.names)

    @property
    def most(self) -> int:
        """Up to this many cells, the empty ones beyond the header are the file's habit."""
        return max(self.usual, len(self.names))

    @cached_property
    def signature(self) -> str:
        facts = (self.dialect.delimiter, self.names, len(self.head), self.most)
        return f"{zlib.crc32(ascii((*facts, self.habits) if self.has_overhang else facts).encode()):x}"


@cache
def dialect_of(options: CsvOptions, delimiter: str) -> Dialect:
    return Dialect(options, delimiter)


def stated_start(lines: Sequence[str], options: CsvOptions) -> tuple[str | None, int]:
    """The delimiter, and how many lines to skip, as far as the options or a `sep=` line say."""
    skipped = options.skip_rows or 0
    if lines and (announced := _SEP_LINE.fullmatch(lines[0])):
        return options.delimiter or announced[1], max(skipped, 1)
    return options.delimiter, skipped


def find_layout(lines: Sequence[str], options: CsvOptions, wanted: WantedColumns) -> CsvLayout | None:
    """Returns None for a file with nothing in it. `lines` keep their line ends."""
    stated, skipped = stated_start(lines, options)
    delimiters: Sequence[str] = (stated,) if stated else DELIMITERS
    text = "".join(lines[skipped:])

    readings = {d: Tokenizer(dialect_of(options, d)).records(text, skipped + 1, final=True) for d in delimiters}

    def rows(delimiter: str) -> Iterator[Record]:
        """Yields rows from the top of the file, without tokenizing any row twice."""
        readings[delimiter], again = itertools.tee(readings[delimiter])
        return again

    def possible_headers(delimiter: str) -> Iterator[Record]:
        return rows(delimiter) if options.header_rows == 1 else _joined(rows(delimiter), options.header_rows)

    if options.column_range:
        # A delimiter that is not the file's leaves nothing in the later columns.
        delimiters = [delimiter for delimiter in delimiters if any(rows(delimiter))] or delimiters
    if not all(any(rows(delimiter)) for delimiter in delimiters):
        return None
    if options.header and wanted.declared:
        delimiter, header = _row_with_columns({d: possible_headers(d) for d in delimiters}, wanted)
        evident = True
        if options.skip_rows is None and header.line > skipped + 1:
            above = as_rows(itertools.takewhile(lambda row: row.line < header.line, rows(delimiter)))
            headers.refuse_table_above(above, Row(header.line, header.cells), wanted)
    else:
        samples = {d: list(itertools.islice(rows(d), _SAMPLED_ROWS)) for d in delimiters}
        delimiter, evident = _delimiter_by_shape(samples, options, wanted)
        header = next(possible_headers(delimiter))
        may_be_title = options.header and options.header_rows == 1 and options.skip_rows is None
        if may_be_title and headers.looks_like_title(header.cells):
            evident = False
            headers.refuse_title(as_rows(samples[delimiter]))

    if options.header and not header.fault:
        limits.check_columns(len(header.cells), header.line)
    own, end = [header], header.last_line
    below = list(itertools.islice((row for row in rows(delimiter) if row.line > end), _SAMPLED_ROWS))
    if options.header_rows > 1 or options.skip_after_header:
        from_top = _with_blanks(row for row in rows(delimiter) if row.line >= header.line)
        own = list(itertools.islice(from_top, options.header_rows + options.skip_after_header))
        end = own[-1].last_line
        below = list(itertools.islice((row for row in rows(delimiter) if row.line > end), _SAMPLED_ROWS))
        header_rows.refuse_skipped_record(as_rows(own[options.header_rows :]), names_in(header.cells), wanted)
        evident = evident and bool(below)
    if options.header_rows > 1 and options.skip_rows is None:
        after = next((row for row in possible_headers(delimiter) if row.line > header.line), None)
        following = Row(after.line, after.cells) if after and after.line <= header.last_line else None
        header_rows.refuse_doubtful_start(as_rows(own)[0], following, wanted)
        evident = False
    if not options.header:
        width = usual_width([header, *below])
        if options.short_rows == "pad":
            width = max(wanted.declared, *(len(row.cells) for row in (header, *below)))
        limits.check_columns(width, header.line)
        names, head, usual = ("",) * width, lines[:skipped], width
    elif header.fault:
        raise FileError(*header.fault, line=header.line, setting=("format",))
    else:
        names, head = names_in(header.cells), lines[:end]
        usual = _usual_below(names, below)
    dialect = dialect_of(options, delimiter)

    def cell_at(line: int, column: int) -> tuple[str | None, bool]:
        records = Tokenizer(dialect).whole_records(lines[line - 1], line, final=True)
        cells = [cell for row in records for cell in row.cells]
        return cells[column] if column < len(cells) else None, False

    leading = [row for row in (below if options.header else [header, *below]) if not row.fault]
    most = max(usual, len(names))
    has_overhang = any(len(row.cells) > most for row in leading)
    return CsvLayout(
        dialect,
        names,
        tuple(head),
        usual,
        evident and not has_overhang,
        headers.values_above(options, wanted, header.line, cell_at),
        wanted,
        RepeatedHeaders([row.cells for row in own], options, wanted),
        habits=habits_of([row for row in leading if len(row.cells) <= most], _named_width(names), delimiter),
        has_overhang=has_overhang,
    )


def _with_blanks(records: Iterable[Record]) -> Iterator[Record]:
    """A blank line counts as one of a header's rows, as it does in a sheet."""
    last = None
    for record in records:
        yield from (Record(line, "", []) for line in range(last.last_line + 1 if last else record.line, record.line))
        yield (last := record)


def _joined(records: Iterable[Record], height: int) -> Iterator[Record]:
    """For each record, the header that would start with it."""
    rows = list(_with_blanks(records))
    for start, top in enumerate(rows):
        if top.raw:
            own = rows[start : start + height]
            fault = next((row.fault for row in own if row.fault), None)
            yield Record(top.line, "\n".join(row.raw for row in own), header_rows.joined_names(as_rows(own)), fault)


def _named_width(names: Sequence[str]) -> int:
    return max((number for number, name in enumerate(names, 1) if name), default=len(names))


def as_rows(records: Iterable[Record]) -> list[Row]:
    return [Row(record.line, record.cells) for record in records]


def _row_with_columns(rows: dict[str, Iterator[Record]], wanted: WantedColumns) -> tuple[str, Record]:
    """The first row that holds all the required columns or, for the error's sake, the one that comes nearest."""
    tagged = (zip(itertools.repeat(delimiter), records, strict=False) for delimiter, records in rows.items())
    in_order = heapq.merge(*tagged, key=lambda pair: pair[1].line)
    nearest: tuple[tuple[int, int, int], str, Record] | None = None
    for line, readings in itertools.groupby(in_order, key=lambda pair: pair[1].line):
        holding: dict[tuple[str, ...], tuple[int, str, Record]] = {}
        for delimiter, row in readings:
            required, declared = wanted.found_in(names := names_in(row.cells))
            if required == wanted.required and declared and not row.fault:
                holding.setdefault(names, (declared, delimiter, row))
            score = (declared, -line, len(names))
            if nearest is None or score > nearest[0]:
                nearest = (score, delimiter, row)
        if holding:
            most = max(declared for declared, _, _ in holding.values())
            best = [(delimiter, row) for declared, delimiter, row in holding.values() if declared == most]
            # A lone column matches the same with a trailing delimiter as with that delimiter split off.
            best = [pair for pair in best if len(pair[1].cells) > 1] or best
            if len(best) > 1:
                raise _doubtful_delimiter([delimiter for delimiter, _ in best], line)
            return best[0]
    assert nearest is not None
    return nearest[1], nearest[2]


def _delimiter_by_shape(
    samples: dict[str, list[Record]], options: CsvOptions, wanted: WantedColumns
) -> tuple[str, bool]:
    """With no names to go by, picks the delimiter that splits the first row and the next ones alike."""
    if len(samples) == 1:
        return next(iter(samples)), options.short_rows != "pad" or options.header
    splitting = [d for d, rows in samples.items() if len(rows[0].cells) > 1 and not rows[0].fault]
    if len(splitting) == 1:
        return splitting[0], options.header
    if not splitting:
        for delimiter, rows in samples.items():
            if options.skip_rows is None and wanted.declared != 1 and (width := usual_width(rows[1:])) > 1:
                header = max((row for row in rows if len(row.cells) == width), key=_is_mostly_filled)
                raise FileError(
                    f"the first row has one cell, but the rows below it are split by {_shown(delimiter)}.",
                    f"If it is a title, declare the columns, or set skip_rows: {header.line - 1} if line "
                    f"{header.line} is the header. Otherwise set delimiter.",
                    line=rows[0].line,
                    setting=("format",),
                )
        return DELIMITERS[0], False
    regular = [d for d in splitting if len({len(row.cells) for row in samples[d]}) == 1]
    if len(regular) > 1 and wanted.declared:
        regular = [d for d in regular if len(samples[d][0].cells) == wanted.declared]
    if len(regular) != 1:
        raise _doubtful_delimiter(regular or splitting, samples[splitting[0]][0].line)
    return regular[0], False


def _is_mostly_filled(row: Record) -> bool:
    return not headers.looks_like_title(row.cells)


def usual_width(rows: Iterable[Record]) -> int:
    widths = Counter(len(row.cells) for row in rows if not row.fault)
    return widths.most_common(1)[0][0] if widths else 1


def _usual_below(names: tuple[str, ...], rows: Sequence[Record]) -> int:
    # One row of the header's own width suggests that the longer ones are shifted, not just padded.
    if not rows or any(len(row.cells) == len(names) for row in rows):
        return len(names)
    usual = usual_width(rows)
    spill = any(any(row.cells[len(names) :]) for row in rows)
    return len(names) if spill or any(names[usual:]) or not any(names) else usual


def _shown(delimiter: str) -> str:
    return "tabs" if delimiter == "\t" else phrases.quoted(delimiter)


def _doubtful_delimiter(delimiters: Sequence[str], line: int) -> FileError:
    return FileError(
        f"the columns could be separated by {' or by '.join(map(_shown, delimiters))}.",
        "Set delimiter in the mapping's format.",
        line=line,
        setting=("format",),
    )

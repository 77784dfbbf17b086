"""Guesses a CSV file's settings, for `init`."""

import itertools
import re
from collections import deque
from collections.abc import Iterator
from typing import Any, BinaryIO

from reconciler import phrases
from reconciler.formats import Ending, NoColumns, Row, TableGuess, table_shape, text
from reconciler.formats.csv import CsvOptions
from reconciler.formats.csv.layout import DELIMITERS, dialect_of, stated_start, usual_width
from reconciler.formats.csv.rows import PAIRED
from reconciler.formats.csv.tokenizer import STRAY, Record, Tokenizer
from reconciler.formats.headers import LEADING_ROWS, LONE_NAME
from reconciler.formats.table_shape import LAST_ROWS
from reconciler.model import BadRow


def guess_csv(stream: BinaryIO, given: CsvOptions) -> TableGuess:
    lead, _ = text.leading_lines(iter(text.Lines(stream, given.encoding)), (given.skip_rows or 0) + LEADING_ROWS)
    lines, chosen, guess = [line.decode() for line in lead], given.model_dump(exclude_unset=True), TableGuess()
    delimiter, records = _best_delimiter(lines, given)
    if not records:
        return guess
    if not given.delimiter and _is_one_column(records) and (unused := set(DELIMITERS) - set("".join(lines))):
        delimiter, records = _best_delimiter(lines, given.model_copy(update={"delimiter": max(unused)}))
        guess.settings["delimiter"], guess.reasons["delimiter"] = delimiter, "one column, whose values have commas"
    guess.found["delimiter"] = delimiter
    table_shape.guess_top(guess, [Row(r.line, r.cells) for r in records], usual_width(records), chosen)

    def attempt(change: dict[str, Any]) -> _Pass:
        return _Pass(stream, given.model_copy(update=guess.found | guess.settings | change))

    def adopt(change: dict[str, Any], reason: str) -> None:
        guess.settings |= change
        guess.reasons |= dict.fromkeys(change, reason)

    whole = attempt({})
    if whole.first_broken and whole.first_broken.reason == LONE_NAME[0]:
        table_shape.skip_repeated_header(guess, whole.first_broken.line)
        whole = attempt({})
    for change, reason in _habits(whole, "".join(lines), delimiter):
        other = attempt(change)
        # A setting that explains the file loses none of its rows.
        fewest = whole.rows if "comment" in change else whole.rows + whole.broken
        if (
            not change.keys() & chosen.keys()
            and other.rows + other.broken >= fewest
            and other.broken < (whole.broken or 1)
        ):
            adopt(change, reason)
            if whole.first_broken and whole.first_broken.reason == PAIRED[0]:
                line = whole.first_broken.line
                guess.doubts["quote"] = f"the quotes from line {line:,} on can be read two ways; check that {reason}"
            whole = other
            break
    if not (given.skip_footer or given.stop_at):
        table_shape.guess_footer(guess, whole.last_rows, len(whole.names), lambda way: whole.size - attempt(way).size)
        whole = attempt({}) if guess.settings.keys() & {"stop_at", "skip_footer"} else whole
    # One short row may be a file cut off; many are a habit.
    if whole.broken > 1 and not (padded := attempt({"short_rows": "pad"})).broken:
        adopt({"short_rows": "pad"}, f"{phrases.count(whole.broken, 'row')} leave out their last cells")
        whole = padded
    guess.names, guess.rows, guess.broken = whole.names, whole.rows, whole.first_broken
    return guess


def _habits(whole: "_Pass", lead: str, delimiter: str) -> Iterator[tuple[dict[str, Any], str]]:
    """The settings for which the file gives some evidence."""
    edge = re.escape(delimiter)
    if re.search(rf"(^|{edge})'[^\r\n]+'({edge}|\r?$)", lead, re.MULTILINE):
        yield {"quote": "'"}, "values are in single quotes"
        for escape in (mark for mark in '\\"' if f"{mark}'" in lead):
            yield {"quote": "'", "escape": escape}, f"values are in single quotes, which {escape} escapes"
    broken = whole.first_broken
    if broken and '\\"' in broken.raw:
        yield {"escape": "\\"}, "quotes inside values are written with a backslash"
    if broken and f"\\{delimiter}" in broken.raw:
        yield {"escape": "\\"}, "delimiters inside values are written with a backslash"
    if broken and broken.reason == STRAY[0]:
        yield {"stray_quotes": True}, "quotes inside values are not doubled"
    has_quoted_cell = re.search(rf'(^|{edge})"[^"\r\n]*"({edge}|\r?$)', lead, re.MULTILINE)
    if broken and broken.reason in (STRAY[0], PAIRED[0]) and not has_quoted_cell:
        yield {"quote": None}, "quotes are ordinary text"
    if broken and broken.reason == PAIRED[0]:
        yield {"multiline": "trust"}, "quoted values have several lines"
    if broken and broken.raw.startswith("#"):
        yield {"comment": "#"}, "lines that start with # are not rows"


def _is_one_column(records: list[Record]) -> bool:
    """A single word right above rows of two cells is more likely their header than a title."""
    first, *rest = records
    lone_word = len(first.cells) == 1 and len(first.raw.split()) == 1 and bool(rest) and rest[0].line == first.line + 1
    return lone_word and all(len(record.cells) <= 2 and ";" not in record.raw for record in rest) and "," in rest[0].raw


def _best_delimiter(lines: list[str], options: CsvOptions) -> tuple[str, list[Record]]:
    """The one that splits most rows into the same number of cells."""
    stated, skipped = stated_start(lines, options)
    sample = "".join(lines[skipped:])

    def rows(delimiter: str) -> list[Record]:
        return list(Tokenizer(dialect_of(options, delimiter)).records(sample, skipped + 1, final=True))

    def merit(delimiter: str) -> tuple[int, int]:
        records = rows(delimiter) if delimiter in sample else []
        width = usual_width(record for record in records if len(record.cells) > 1)
        return sum(len(record.cells) == width for record in records) if width > 1 else 0, width

    best = stated or max(DELIMITERS, key=merit)
    records = rows(best)
    if any(len(record.cells) > 1 for record in records):
        # Notes may outnumber the rows of a small table.
        records = list(itertools.dropwhile(lambda record: len(record.cells) < 2, records[::-1]))[::-1]
    return best, records


class _Pass:
    """The whole file, read with certain settings."""

    def __init__(self, stream: BinaryIO, options: CsvOptions) -> None:
        self.names: tuple[str, ...] = ()
        self.rows = self.broken = 0
        self.first_broken: BadRow | None = None
        last: deque[Row] = deque(maxlen=LAST_ROWS)
        tokenizer = Tokenizer(dialect_of(options, options.delimiter or ","))
        stream.seek(0)
        for batch in options.open().read(stream, NoColumns(), Ending()):
            self.names = batch.names
            self.rows += len(batch.lines)
            self.broken += len(batch.broken)
            self.first_broken = self.first_broken or next(iter(batch.broken), None)
            lines, *columns = (array[-LAST_ROWS:].to_pylist() for array in (batch.lines, *batch.cells))
            rows = list(map(Row, lines, zip(*columns, strict=True)))
            for bad in batch.broken[-LAST_ROWS:]:
                rows += [Row(bad.line, r.cells or [bad.raw]) for r in tokenizer.records(bad.raw, 0, final=True)]
            last.extend(sorted(rows, key=lambda row: row.line))
        self.last_rows = list(last)
        self.size = self.rows + self.broken

"""Guesses how a CSV file spells its cells, for `init`."""

import io
import itertools
import re
from collections import deque
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from reconciler.formats import Ending, NoColumns, TableGuess, text
from reconciler.formats.csv import CsvOptions
from reconciler.formats.csv.layout import DELIMITERS, dialect_of, stated_start, usual_width
from reconciler.formats.csv.plain import end_of_records
from reconciler.formats.csv.rows import PAIRED
from reconciler.formats.csv.tokenizer import STRAY, Record, Tokenizer
from reconciler.formats.headers import LEADING_ROWS
from reconciler.model import BadRow


class _Reading(NamedTuple):
    names: tuple[str, ...]
    rows: int
    broken: list[BadRow]

    @property
    def size(self) -> int:
        return self.rows + len(self.broken)


def guess_csv(stream: BinaryIO, given: CsvOptions) -> TableGuess:
    """Goes by the file's first block. Its names are those of the first row that has the usual number of cells."""
    blocks = iter(text.Lines(stream, given.encoding))
    data = next(blocks, text.Block(b"", 1)).data
    # The rest is decoded too, as any of it may show that the encoding is another.
    if deque(blocks, 1):
        data = data[: end_of_records(data, (given.quote or "").encode()) or len(data)]
    lead, _ = text.leading_lines(iter([text.Block(data, 1)]), (given.skip_rows or 0) + LEADING_ROWS)
    lines, guess = [line.decode() for line in lead], TableGuess()
    delimiter, records = best_delimiter(lines, given)
    if not records:
        return guess
    if not given.delimiter and _is_one_column(records) and (unused := set(DELIMITERS) - set("".join(lines))):
        delimiter, records = best_delimiter(lines, given.model_copy(update={"delimiter": max(unused)}))
        guess.settings["delimiter"], guess.reasons["delimiter"] = delimiter, "one column, whose values have commas"
    width = usual_width(records)
    top = next((record for record in records if len(record.cells) >= width and not record.fault), records[0])
    guess.found = {"delimiter": delimiter, "skip_rows": top.line - 1 if given.skip_rows is None else given.skip_rows}

    def attempt(change: dict[str, Any]) -> _Reading:
        lenient = {"encoding": "utf-8", "repeated_header": "load", "stop_at": None, "skip_footer": 0}
        options = given.model_copy(update=guess.found | lenient | change)
        batches = list(options.open().read(io.BytesIO(data), NoColumns(), Ending()))
        broken = [row for batch in batches for row in batch.broken]
        return _Reading(batches[-1].names if batches else (), sum(len(batch.lines) for batch in batches), broken)

    whole = attempt({})
    first = next(iter(whole.broken), None)
    for change, reason in _habits(first, "".join(lines), delimiter):
        other = attempt(change)
        # A setting that explains the file loses none of its rows.
        is_whole = other.size >= (whole.rows if "comment" in change else whole.size)
        if not change.keys() & given.model_fields_set and is_whole and len(other.broken) < (len(whole.broken) or 1):
            guess.settings |= change
            guess.reasons |= dict.fromkeys(change, reason)
            if first and first.reason == PAIRED[0]:
                guess.doubts["quote"] = (
                    f"the quotes from line {first.line:,} on can be read two ways; check that {reason}"
                )
            whole = other
            break
    guess.names, guess.rows, guess.broken = whole.names, whole.rows, next(iter(whole.broken), None)
    return guess


def _habits(broken: BadRow | None, lead: str, delimiter: str) -> Iterator[tuple[dict[str, Any], str]]:
    """The settings for which the file gives some evidence."""
    edge = re.escape(delimiter)
    if re.search(rf"(^|{edge})'[^\r\n]+'({edge}|\r?$)", lead, re.MULTILINE):
        yield {"quote": "'"}, "values are in single quotes"
        for escape in (mark for mark in '\\"' if f"{mark}'" in lead):
            yield {"quote": "'", "escape": escape}, f"values are in single quotes, which {escape} escapes"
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
    """A single word right above rows of two cells is more likely their header than a title, unless they have one."""
    first, *rest = records
    lone_word = len(first.cells) == 1 and len(first.raw.split()) == 1 and bool(rest) and rest[0].line == first.line + 1
    has_digits = [any(map(str.isdigit, "".join(filter(None, record.cells)))) for record in rest[:2]]
    if has_digits == [False, True]:
        return False
    return lone_word and all(len(record.cells) <= 2 and ";" not in record.raw for record in rest) and "," in rest[0].raw


def best_delimiter(lines: list[str], options: CsvOptions) -> tuple[str, list[Record]]:
    """The one that splits most rows into the same number of cells. Values often hold commas, and hardly ever tabs."""
    stated, skipped = stated_start(lines, options)
    sample = "".join(lines[skipped:])

    def rows(delimiter: str) -> list[Record]:
        return list(Tokenizer(dialect_of(options, delimiter)).records(sample, skipped + 1, final=True))

    def merit(delimiter: str) -> tuple[int, bool, int]:
        records = rows(delimiter) if delimiter in sample else []
        width = usual_width(record for record in records if len(record.cells) > 1)
        is_tab = delimiter == "\t" and bool(re.search(r"[^\s,;|] *\t *[^\s,;|]", sample))
        return sum(len(record.cells) == width for record in records) if width > 1 else 0, is_tab, width

    best = stated or max(DELIMITERS, key=merit)
    records = rows(best)
    if any(len(record.cells) > 1 for record in records):
        # Notes may outnumber the rows of a small table.
        records = list(itertools.dropwhile(lambda record: len(record.cells) < 2, records[::-1]))[::-1]
    return best, records

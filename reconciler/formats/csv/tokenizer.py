"""The exact CSV tokenizer. It defines what a file means; the Arrow path only ever agrees with it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from reconciler import limits
from reconciler.formats.charsets import BOM
from reconciler.formats.csv import CsvOptions

WHITESPACE = "whitespace"
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
LINE_END = re.compile(r"\r\n?|\n")

_SPACES = re.compile("[ \t]+")

Cells = list[str | None]


class Record(NamedTuple):
    line: int
    raw: str
    cells: Cells
    """An unquoted empty cell is None. Of a faulty record, the cells before the fault.

    All those past the limit on columns are one, which has a value if any of them has.
    """
    fault: tuple[str, str] | None = None
    """The reason and the remedy."""

    @property
    def last_line(self) -> int:
        return self.line + len(LINE_END.findall(self.raw))


_UNCLOSED = (
    "a quote opens here and never closes.",
    "Mend the quote. If quotes are ordinary text in this file, set quote: null.",
)
STRAY = (
    "a quoted value has text after its closing quote.",
    "A quote inside a value must be doubled. For other habits, set escape: '\\' or stray_quotes: true.",
)
_ENDLESS = ("an escape ends this line and each of the next, past the limit on a record's size.", "Check escape.")
_OVERLONG = ("a quoted value is longer than max_quoted_size.", "Look for a missing quote, or raise the limit.")


@dataclass(frozen=True)
class Dialect:
    options: CsvOptions
    delimiter: str

    @cached_property
    def padding(self) -> str:
        """The characters that are trimmed."""
        return "".join(space for space in " \t" if space not in self.delimiter)

    @cached_property
    def escape(self) -> str | None:
        escape = self.options.escape
        return None if escape in (self.options.quote, self.delimiter) else escape

    @cached_property
    def escapable(self) -> str:
        """A regular expression for what the escape makes literal outside quotes."""
        marks = [re.escape(mark) for mark in (self.escape, self.options.quote) if mark]
        return "|".join([*marks, "[ \t]" if self.delimiter == WHITESPACE else self.separator, LINE_END.pattern])

    @cached_property
    def separator(self) -> str:
        return "[ \t]+" if self.delimiter == WHITESPACE else re.escape(self.delimiter)


class Tokenizer:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        options, separator = dialect.options, dialect.separator
        self._runs = dialect.delimiter == WHITESPACE
        self._trimmed = dialect.padding if options.trim else ""
        spaces = f"[{dialect.padding}]*" if dialect.padding else ""
        quote, escape = re.escape(options.quote or '"'), re.escape(dialect.escape or "")
        ending = rf"(?:{spaces}(?=[\r\n]|\Z)|{'' if self._runs else spaces}({separator}))"
        escaped = rf"|{escape}[{quote}{escape}\r\n]" if escape else ""
        lone = rf"|{escape}(?![{quote}{escape}\r\n])" if escape else ""
        plain = f"[^{quote}{escape}]*+"
        body = f"({plain}(?:(?:{quote}{quote}{escaped}{lone}){plain})*){quote}(?!{quote})"
        # Within one line only, or a quote that never closes would swallow rows up to the next one that does.
        stray = rf"((?:[^{escape}\r\n]{escaped}{lone})*?){quote}(?={ending})"
        self._stray_body = re.compile(stray) if options.stray_quotes else None
        padding = spaces if options.trim or self._runs else ""
        self._opening = re.compile(f"{padding}{quote}" if options.quote else "(?!)")
        self._body = re.compile(body, re.DOTALL)
        self._ending = re.compile(ending)
        self._pair = re.compile(f"{quote}{quote}{escaped}")
        self._bare_pair = re.compile(f"{escape}({dialect.escapable})") if escape else None

        def bare_character(excluded: str) -> str:
            other = rf"[^{excluded}\r\n]"
            return f"(?>{escape}(?:{dialect.escapable})|{other})" if escape else other

        word, anything = bare_character(" \t"), bare_character("")
        if self._runs:
            self._unquoted = re.compile(rf"[ \t]*({word}*+){ending}")
        elif len(dialect.delimiter) == 1:
            self._unquoted = re.compile(rf"({bare_character(separator)}*+)({separator})?")
        else:
            self._unquoted = re.compile(rf"({anything}*?)(?:({separator})|(?=[\r\n]|\Z))")
        goes_on = rf"(?!{spaces}(?:[\r\n]|\Z)){'' if self._runs else spaces}{separator}"
        opening = self._opening.pattern
        quoted = f"{opening}(?>{f'{stray}|' if options.stray_quotes else ''}{body}){goes_on}"
        bare = rf"[ \t]*+{word}*+{goes_on}" if self._runs else f"{anything}*?{separator}"
        blank = "(?!)" if self._runs else f"{spaces if options.trim else ''}{separator}"
        # Each takes whole cells with the separator after them. The engine keeps state for each, hence the bound.
        self._any_cells = f"(?:{quoted}|(?!{opening})(?>{bare})){{0,1000}}"
        self._empty_cells = f"(?:{opening}{quote}(?!{quote}){goes_on}|(?!{opening}){blank}){{0,1000}}"
        self.rest = ""
        """After `records` has run, this is the text of a record that needs more input."""
        self.rest_line = 0
        self.gave_up_on_quote = False
        """Whether a record lacked its closing quote or its next line, which more text could bring."""

    def records(self, text: str, line: int, *, final: bool) -> Iterator[Record]:
        """The records of whole lines of text, leaving out blank rows, comments and what is beside the table."""
        records, taken = self.whole_records(text, line, final=final), self._dialect.options.columns_taken
        if taken is None:
            return records
        cut = (record._replace(cells=record.cells[taken.start : taken.stop]) for record in records)
        return (record for record in cut if record.fault or any(record.cells))

    def whole_records(self, text: str, line: int, *, final: bool) -> Iterator[Record]:
        options, delimiter, trimmed = self._dialect.options, self._dialect.delimiter, self._trimmed
        quote, comment, most = options.quote, options.comment, limits.COLUMNS
        escaped, position = self._bare_pair, 0
        while position < len(text):
            # Files that were joined end to end each bring their byte order mark.
            if text[position] == BOM:
                position += 1
            physical = _LINE.match(text, position)
            assert physical is not None
            raw, end, lines = physical[1], physical.end(), 1
            if comment and raw.startswith(comment):
                pass
            elif (quote and quote in raw) or (escaped and escaped.search(physical[0])):
                found = self._quoted_record(text, position, line, raw, final)
                if found is None:
                    break
                yield found
                if len(found.raw) > len(raw):
                    lines += found.last_line - line
                    after = LINE_END.match(text, position + len(found.raw))
                    end = after.end() if after else len(text)
            else:
                pieces = _SPACES.split(raw.strip(" \t"), most) if self._runs else raw.split(delimiter, most)
                if len(pieces) > most and not self._runs:
                    pieces[-1] = pieces[-1].replace(delimiter, "")
                cells: Cells = [piece.strip(trimmed) or None for piece in pieces]
                if any(cells) and (len(cells) > 1 or raw.strip(" \t")):
                    yield Record(line, raw, cells)
            position, line = end, line + lines
        self.rest, self.rest_line = text[position:], line

    def _quoted_record(self, text: str, start: int, line: int, first: str, final: bool) -> Record | None:
        """A record with broken quoting is its first line alone, so no later row is swallowed with it."""
        cells: Cells = []
        position, fault = start, None
        horizon = start + limits.RECORD_SIZE
        longest = self._dialect.options.max_quoted_size
        while True:
            if opening := self._opening.match(text, position):
                body = self._stray_body and self._stray_body.match(text, opening.end())
                body = body or self._body.match(text, opening.end(), horizon)
                if body is None:
                    if not final and len(text) < horizon:
                        return None
                    self.gave_up_on_quote = True
                    return Record(line, first, cells, _UNCLOSED)
                ending = self._ending.match(text, body.end())
                if ending is None:
                    return Record(line, first, cells, _UNCLOSED if LINE_END.search(body[1]) else STRAY)
                value = self._pair.sub(_last_character, body[1])
                if longest and len(value) > longest:
                    fault = _OVERLONG
                cells.append(value)
                position, more = ending.end(), ending[1]
            else:
                unquoted = self._unquoted.match(text, position)
                assert unquoted is not None
                if unquoted.end() == len(text) and unquoted[1].endswith(("\n", "\r")):
                    if not final:
                        return None if len(text) < horizon else Record(line, first, cells, _ENDLESS)
                    self.gave_up_on_quote = True
                value = self._bare_pair.sub(r"\1", unquoted[1]) if self._bare_pair else unquoted[1]
                cells.append(value.strip(self._trimmed) or None)
                position, more = unquoted.end(), unquoted[2]
            if len(cells) > limits.COLUMNS + 1:
                cells[-2:] = [cells[-2] or cells[-1]]
            if not more:
                return Record(line, text[start:position], cells, fault)
            if len(cells) > limits.COLUMNS:
                # Of the rest, all that matters is where it ends and whether it has a value, so it is passed in bulk.
                alike = re.compile(self._any_cells if cells[-1] else self._empty_cells)
                passed = alike.match(text, position, min(horizon, position + longest) if longest else horizon)
                position = passed.end() if passed else position


def _last_character(pair: re.Match[str]) -> str:
    return pair[0][-1]

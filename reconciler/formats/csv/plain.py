"""The fast path: Arrow parses a block once it is proven to mean to Arrow what it means to the tokenizer."""

import codecs
import re
from dataclasses import dataclass
from functools import cache, cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from reconciler import limits
from reconciler.formats.csv.tokenizer import Dialect
from reconciler.formats.text import Block, as_pattern, count_line_ends

_MOST_REPEATS = 1000
"""RE2's limit."""


@dataclass
class PlainRows:
    block: Block
    columns: list[pa.Array]
    lines: pa.Array
    last_lines: pa.Array
    ragged: dict[int, str]
    """The rows that were left out for having another number of cells, by line."""

    def raw(self, index: int) -> str:
        first, last = self.lines[index].as_py() - self.block.line, self.last_lines[index].as_py() - self.block.line
        return b"\n".join(self._physical[first : last + 1].to_pylist()).decode().rstrip("\r")

    @cached_property
    def _physical(self) -> pa.Array:
        return _split_lines(self.block.data)


def _split_lines(data: bytes) -> pa.Array:
    return pc.split_pattern(pa.array([data], pa.binary()), "\n").values


def end_of_records(data: bytes, quote: bytes) -> int:
    """Where the last line that leaves no quote open ends, if quotes come in pairs."""
    end = data.rfind(b"\n") + 1
    inside = data.count(quote, 0, end) % 2 if quote and quote in data else 0
    while inside and end:
        start = data.rfind(b"\n", 0, data.rfind(quote, 0, end)) + 1
        inside ^= data.count(quote, start, end) % 2
        end = start
    return end


def parse_plain(block: Block, dialect: Dialect, width: int, ragged: bool = False) -> PlainRows | None:
    """The non-blank rows of a block that ends in a line feed. Without `ragged`, all have to have `width` cells."""
    data, options = block.data, dialect.options
    quoted = options.quote is not None and options.quote.encode() in data
    if options.column_range or not _is_simple(data, dialect, width, quoted):
        return None
    trim = options.trim and any(space.encode() in data for space in dialect.padding)
    if quoted:
        whole = pa.array([data], pa.binary())
        for padded_quoted in (True, False) if trim else (True,):
            grammar = _grammar(dialect, padded_quoted=padded_quoted, padded_bare=not (trim and padded_quoted))
            if pc.match_substring_regex(whole, grammar)[0].as_py():
                trim = trim and not padded_quoted
                break
        else:
            return None
    table, set_aside = _read(data, dialect, width, quoted), dict[int, str]()
    if table is None and ragged and (found := _without_ragged(block, dialect, width, quoted)):
        data, set_aside = found
        table = _read(data, dialect, width, quoted)
    if table is None:
        return None

    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    longest = options.max_quoted_size
    if quoted and longest and any((pc.max(pc.utf8_length(c)).as_py() or 0) > longest for c in columns):
        return None
    lines = last_lines = pa.arange(block.line, block.line + table.num_rows)
    if quoted and table.num_rows != count_line_ends(data):
        breaks = pa.repeat(0, table.num_rows)
        for column in columns:
            breaks = pc.add(breaks, pc.fill_null(pc.count_substring(column, "\n"), 0))
        last_lines = pc.add(lines, pc.cumulative_sum(breaks))
        lines = pc.subtract(last_lines, breaks)
    if trim:
        columns = [_trimmed(column, dialect.padding) for column in columns]
    if all(column.null_count for column in columns):
        filled = pc.is_valid(pc.coalesce(*columns))
        *columns, lines, last_lines = (array.filter(filled) for array in (*columns, lines, last_lines))
    return PlainRows(block, columns, lines, last_lines, set_aside)


def _read(data: bytes, dialect: Dialect, width: int, quoted: bool) -> pa.Table | None:
    try:
        return pyarrow.csv.read_csv(pa.py_buffer(data), *_arrow_options(dialect, width, quoted, len(data)))
    except pa.ArrowInvalid:
        return None


def _without_ragged(block: Block, dialect: Dialect, width: int, quoted: bool) -> tuple[bytes, dict[int, str]] | None:
    """The block with a blank line for each such row, and those rows. None if a record has several lines.

    Arrow could hand them to a callback, but each call would wait for the interpreter.
    """
    if width > _MOST_REPEATS:
        return None
    delimiter, quote = as_pattern(dialect.delimiter), as_pattern(dialect.options.quote or "")
    cell = f"(?:(?:{quote}[^{quote}]*{quote})+|[^{delimiter}{quote}]*)" if quoted else f"[^{delimiter}]*"
    lines = _split_lines(block.data)
    fits = pc.match_substring_regex(lines, rf"\A(?:(?:{cell}{delimiter}){{{width - 1}}}{cell})?\r?\z")
    numbers = pc.indices_nonzero(pc.invert(fits))
    rows = {
        block.line + n: row.decode()
        for n, row in zip(numbers.to_pylist(), lines.take(numbers).to_pylist(), strict=True)
    }
    if quoted and any(row.count(dialect.options.quote or "") % 2 for row in rows.values()):
        return None
    kept = pa.ListArray.from_arrays([0, len(lines)], pc.if_else(fits, lines, b""))
    return pc.binary_join(kept, b"\n")[0].as_py(), rows


def _is_simple(data: bytes, dialect: Dialect, width: int, quoted: bool) -> bool:
    options = dialect.options
    comment = (options.comment or "").encode()
    return not (
        len(dialect.delimiter.encode()) != 1
        or "\0" in (dialect.delimiter, options.quote)
        or len(data) > limits.RECORD_SIZE
        or (codecs.BOM_UTF8[:1] in data and codecs.BOM_UTF8 in data)
        or (b"\r" in data and data.count(b"\r") != data.count(b"\r\n"))
        or (comment and (data.startswith(comment) or b"\n" + comment in data))
        or (quoted and (options.stray_quotes or not (options.quote or "").isascii()))
        or (quoted and dialect.escape is not None and dialect.escape.encode() in data)
        or (
            dialect.escape is not None
            and re.search(f"{re.escape(dialect.escape)}(?:{dialect.escapable})".encode(), data)
        )
        or (width == 1 and not options.trim)
    )


@cache
def _grammar(dialect: Dialect, *, padded_quoted: bool, padded_bare: bool) -> str:
    """Well-formed records, for RE2.

    Arrow does not say which cells were quoted, and only bare ones are trimmed. So one of the two kinds
    has to be free of padding: then either no cell needs trimming or all can be trimmed.
    """
    delimiter, quote, spaces = map(as_pattern, (dialect.delimiter, dialect.options.quote or "", dialect.padding))

    def run(excluded: str, also: str, padded: bool) -> str:
        anything, edge = f"(?:[^{excluded}]{also})", f"(?:[^{excluded}{spaces}]{also})"
        return f"{anything}*" if padded else f"(?:{edge}(?:{anything}*{edge})?)?"

    bare = run(rf"{delimiter}{quote}\r\n", "", padded_bare)
    inside = run(quote, f"|{quote}{quote}", padded_quoted)
    return rf"\A(?:(?:{quote}{inside}{quote}|{bare})(?:{delimiter}|\r?\n))*\z"


def _arrow_options(dialect: Dialect, width: int, quoted: bool, size: int) -> tuple[object, ...]:
    names = [str(index) for index in range(width)]
    return (
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=size + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.options.quote if quoted else False,
            newlines_in_values=quoted,
            ignore_empty_lines=False,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=False,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )


def _trimmed(column: pa.Array, padding: str) -> pa.Array:
    text = column.buffers()[2].to_pybytes()
    spaces = (space for space in padding if space.encode() in text)
    if not any(pc.starts_with(column, space).true_count or pc.ends_with(column, space).true_count for space in spaces):
        return column
    trimmed = pc.ascii_trim(column, padding)
    emptied = pc.and_(pc.equal(trimmed, ""), pc.not_equal(column, ""))
    return pc.if_else(emptied, None, trimmed)

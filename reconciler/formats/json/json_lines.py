"""Reads JSON Lines, through Arrow where a block has no arrays and no new keys. An array on a line gives many rows."""

import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, BinaryIO

import orjson
import pyarrow as pa

from reconciler import limits
from reconciler.formats import Ending, NoColumns, RejectFrame, Resume, TableGuess, WantedColumns, WantedTable
from reconciler.formats.flatten import Flattener
from reconciler.formats.json import JsonLinesOptions
from reconciler.formats.json.outline import outline_of_lines
from reconciler.formats.json.paths import Found, find_records
from reconciler.formats.json.plain import parse_plain
from reconciler.formats.json.quick import batch_of, plain_layout
from reconciler.formats.json.table_lines import exact_group, narrow_line, quick_group
from reconciler.formats.json.tables import JsonTable, all_of, top_tables
from reconciler.formats.json.values import bad_line, decoder_for, lacks_root, narrow_json, picks_for
from reconciler.formats.line_records import LineFormat, LineRecords
from reconciler.formats.records import Key, as_raw_json, as_record
from reconciler.formats.reject_text import Shown
from reconciler.formats.text import Block, Lines, count_line_ends
from reconciler.model import Batch

_FIRST_LOOK = 1 << 16
"""How many bytes are read exactly to learn the keys, before Arrow is tried on the rest."""


class JsonLines(LineFormat):
    def __init__(self, options: JsonLinesOptions) -> None:
        super().__init__(options, options)
        self._options = options

    def picked_keys(self, wanted: WantedColumns) -> Sequence[Key]:
        return [pick.key for pick in picks_for(self._options, wanted).values()]

    def narrow(self, wanted: WantedColumns, raw: str, shown: Shown) -> str | None:
        try:
            value = decoder_for(self._options, wanted).decode(raw)
        except json.JSONDecodeError:
            return None
        # Of a line with several records, the raw text is just the one record.
        records = find_records(value, self._options.root) or []
        return narrow_json(value, records[0] if len(records) == 1 else Found(value), self._options, wanted, shown)

    def shortcut(self, block: Block, flattener: Flattener, wanted: WantedColumns) -> Batch | None:
        options = self._options
        if options.root or options.comment or wanted.paths or block.line <= options.skip_rows:
            return None
        layout, count = plain_layout(flattener, options), count_line_ends(block.data)
        if not (found := layout and flattener.has_room_for(count) and parse_plain(block.data, layout, count)):
            return None
        texts, lines = cache(block.data.splitlines), pa.arange(block.line, block.line + count)
        return batch_of(flattener, found[0], lines, lambda index: texts()[index].decode(), {})

    def parse_all(self, texts: list[str], numbers: Sequence[int], wanted: WantedColumns) -> LineRecords:
        decoder, root, picks = decoder_for(self._options, wanted), self._options.root, picks_for(self._options, wanted)
        if not root and not picks and (objects := _all_objects(decoder, texts)):
            return LineRecords(objects, list(numbers), texts)

        found = LineRecords(picked={name: [] for name in picks})
        for number, line in zip(numbers, texts, strict=True):
            try:
                value = decoder.decode(line)
            except json.JSONDecodeError as error:
                found.broken.append(bad_line(number, line, error))
                continue
            except RecursionError:
                raise limits.too_deep() from None
            records = find_records(value, root)
            if records is None and not self._options.may_be_empty:
                found.broken.append(lacks_root(number, line, [root or "$"]))
            for record in records or ():
                found.records.append(as_record(record.value))
                found.lines.append(number)
                found.texts.append(line if len(records or ()) == 1 else partial(as_raw_json, record.value))
                for name, pick in picks.items():
                    found.picked[name].append(pick(record))
        return found

    def guess_tables(self, stream: BinaryIO) -> list[TableGuess]:
        [guess] = super().guess_tables(stream)
        if guess.names and not self._options.has_layout:
            stream.seek(0)
            guess.outline = outline_of_lines(self._values(stream))
        return [guess]

    def _values(self, stream: BinaryIO) -> Iterator[Any]:
        decoder = decoder_for(self._options, NoColumns())
        for block in self._blocks(Lines(stream, self._options.encoding), []):
            for line in self._meaningful(block)[0]:
                with suppress(json.JSONDecodeError):
                    yield decoder.decode(line)

    def read_tables(
        self, stream: BinaryIO, tables: Sequence[WantedTable], ending: Ending, resume: Resume | None = None
    ) -> Iterator[Sequence[Batch]]:
        options = self._options
        place, notes = orjson.loads(resume.note) if resume else ("1", {})
        stream.seek(resume.offset if resume else 0)
        tops = top_tables(tables, notes)
        for table in all_of(tops):
            table.ending.narrow = partial(narrow_line, table, is_top=table in tops)
            table.search.is_found |= resume is not None
        lines, footer = Lines(stream, options.encoding, place), list[bytes]()
        for number, block in enumerate(self._blocks(lines, footer)):
            for piece in [block] if number else _with_short_start(block):
                yield self._quick_group(tops, piece) or exact_group(tops, *self._meaningful(piece))

        data = b"".join(footer)
        for top in tops:
            if footer:
                own = JsonLines(options.model_copy(update={"root": top.options.root}))
                own._check_footer(lines.last_block(data), top.flattener, top.wanted)
            top.ending.frame = RejectFrame("\n" * options.skip_rows, "\n", "\n" + data.decode(), lines.encoding)
        ending.notes += [note for table in all_of(tops) for note in table.search.conclude()]
        notes = {table.name: table.flattener.note for table in all_of(tops)}
        has_all_roots = all(table.search.is_found for table in all_of(tops))
        if lines.place and not options.skip_footer and has_all_roots and all(notes.values()):
            ending.resume = orjson.dumps([lines.place, notes]).decode()

    def _quick_group(self, tops: Sequence[JsonTable], block: Block) -> list[Batch] | None:
        if len(tops) > 1 or self._options.comment or block.line <= self._options.skip_rows:
            return None
        return quick_group(tops[0], block)


def _with_short_start(block: Block) -> list[Block]:
    end = block.data.find(b"\n", _FIRST_LOOK) + 1
    if not 0 < end < len(block.data):
        return [block]
    return [
        Block(block.data[:end], block.line),
        Block(block.data[end:], block.line + count_line_ends(block.data[:end])),
    ]


def _all_objects(decoder: json.JSONDecoder, texts: list[str]) -> list[Any] | None:
    """The usual case, with no Python between one line and the next: each line is exactly one object."""
    with suppress(ValueError, RecursionError):
        # The scanner signals a line that starts no value with StopIteration, which cuts the list short.
        scanned = list(map(decoder.scan_once, texts, itertools.repeat(0)))  # type: ignore[attr-defined]
        values, ends = zip(*scanned, strict=True)
        if list(ends) == list(map(len, texts)) and set(map(type, values)) == {dict}:
            return list(values)
    return None

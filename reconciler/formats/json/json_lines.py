"""Reads JSON Lines, through Arrow where a block has no arrays and no new keys. An array on a line gives many rows."""

import itertools
import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from reconciler import limits
from reconciler.formats import WantedColumns
from reconciler.formats.fields import fields_of
from reconciler.formats.flatten import Flattener
from reconciler.formats.json import JsonLinesOptions
from reconciler.formats.json.documents import decoder_for, describe, narrow_json, picks_for
from reconciler.formats.json.paths import Found, find_records
from reconciler.formats.lines import LineFormat, LineRecords
from reconciler.formats.records import Key, as_raw_json, as_record
from reconciler.formats.reject_text import Shown
from reconciler.formats.text import Block, count_line_ends
from reconciler.model import BadRow, Batch

_DEEPEST = 4
# No string starts with a colon or has one after an escaped quote, so `":` is always the end of a key.
_RUN = r'(?:(?:[^"\\:\r\n]|\\[^"\n])(?:[^"\\\r\n]|\\[^"\n])*)?'
_STRING = rf'"{_RUN}(?:\\"{_RUN})*"'
_BARE = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false"


@cache
def _grammar(depth: int) -> str:
    record = ""
    for _ in range(depth):
        field = rf"{_STRING}: ?(?:{_STRING}|{_BARE}|null{record and '|' + record})"
        record = rf"\{{ ?(?:{field}(?:, ?{field})*)? ?\}}"
    return rf"\A(?:{record}\r?\n)+\z"


def _fields(keys: Collection[Key]) -> list[Any]:
    """A key that has held both values and objects is taken for an object. Arrow refuses a value there."""
    rests: dict[str, list[Key]] = {}
    for name, *rest in keys:
        inner = rests.setdefault(name, [])
        if rest:
            inner.append(tuple(rest))
    return [(name, pa.struct(_fields(inner)) if inner else pa.string()) for name, inner in rests.items()]


def parse_plain(data: bytes, keys: Collection[Key]) -> list[pa.Array] | None:
    """A column for each key, with a row for each line. None unless the block is proven to be that simple."""
    depth = max(map(len, keys), default=0)
    whole = pa.array([data], pa.binary())
    if not 0 < depth <= _DEEPEST or not pc.match_substring_regex(whole, _grammar(depth))[0].as_py():
        return None
    quoted = pc.replace_substring_regex(whole, r'": ?([-0-9tf][-+.0-9A-Za-z]*)', r'":"\1"')[0].as_buffer()
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(quoted),
            pyarrow.json.ReadOptions(use_threads=False, block_size=quoted.size + 1),
            pyarrow.json.ParseOptions(pa.schema(_fields(keys)), unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    outer = {name: table.column(name).combine_chunks() for name in table.column_names}
    columns = [pc.struct_field(outer[name], rest) if rest else outer[name] for name, *rest in keys]
    return [pa.nulls(len(column), pa.string()) if pa.types.is_struct(column.type) else column for column in columns]


_REMEDY = "Each line must be one JSON value. For a document that spans lines, set format: json."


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
        options, keys = self._options, tuple(flattener.keys)
        if options.root or options.comment or wanted.paths or block.line <= options.skip_rows:
            return None
        if not flattener.is_settled or not flattener.has_room_for(count_line_ends(block.data)):
            return None
        # Such a key is read for what is within it, and Arrow would keep a value that stood in its place.
        if not all(map(fields_of(options).takes_value, keys)):
            return None
        cells = parse_plain(block.data, keys)
        if cells is None:
            return None
        # `native` is called in another thread, while the file's own flattener reads on.
        own = flattener.as_it_stands()
        exact = cache(lambda: list(self.batches_of(block, own, wanted)))
        texts = cache(block.data.splitlines)

        def native(position: int) -> pa.Array:
            return pa.concat_arrays([batch.native(position) for batch in exact() if batch.native])

        lines = pa.arange(block.line, block.line + len(cells[0]))
        return Batch(flattener.names, cells, lines, lambda index: texts()[index].decode(), native=native, sparse=True)

    def parse_all(self, texts: list[str], numbers: Sequence[int], wanted: WantedColumns) -> LineRecords:
        decoder, root, picks = decoder_for(self._options, wanted), self._options.root, picks_for(self._options, wanted)
        if not root and not picks and (objects := _all_objects(decoder, texts)):
            return LineRecords(objects, list(numbers), texts)

        found = LineRecords(picked={name: [] for name in picks})
        for number, line in zip(numbers, texts, strict=True):
            try:
                value = decoder.decode(line)
            except json.JSONDecodeError as error:
                found.broken.append(BadRow(number, line, describe(error), _REMEDY))
                continue
            except RecursionError:
                raise limits.too_deep() from None
            records = find_records(value, root)
            if records is None:
                found.broken.append(BadRow(number, line, f'the root "{root}" is not in the line.', "Check root."))
            for record in records or ():
                found.records.append(as_record(record.value))
                found.lines.append(number)
                found.texts.append(line if len(records or ()) == 1 else partial(as_raw_json, record.value))
                for name, pick in picks.items():
                    found.picked[name].append(pick(record))
        return found


def _all_objects(decoder: json.JSONDecoder, texts: list[str]) -> list[Any] | None:
    """The usual case, with no Python between one line and the next: each line is exactly one object."""
    with suppress(ValueError, RecursionError):
        # The scanner signals a line that starts no value with StopIteration, which cuts the list short.
        scanned = list(map(decoder.scan_once, texts, itertools.repeat(0)))  # type: ignore[attr-defined]
        values, ends = zip(*scanned, strict=True)
        if list(ends) == list(map(len, texts)) and set(map(type, values)) == {dict}:
            return list(values)
    return None

"""JSON Lines. An array on a line gives a row for each element."""

import itertools
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import pyarrow as pa

from reconciler import limits
from reconciler.formats import Wanted
from reconciler.formats.fields import fields_of
from reconciler.formats.flatten import Tabulator
from reconciler.formats.json import JsonLinesOptions
from reconciler.formats.json.documents import decoder_for, describe, narrow_json, picks_for
from reconciler.formats.json.paths import Found, find_records
from reconciler.formats.json.plain import parse_plain
from reconciler.formats.lines import LineFormat, LineRecords
from reconciler.formats.records import Key, as_raw_json, as_record
from reconciler.formats.reject_text import Shown
from reconciler.formats.text import Block, count_line_ends
from reconciler.model import BadRow, Batch

_REMEDY = "Each line must be one JSON value. For a document that spans lines, set format: json."


class JsonLines(LineFormat):
    def __init__(self, options: JsonLinesOptions) -> None:
        super().__init__(options, options)
        self._options = options

    def picked_keys(self, wanted: Wanted) -> Sequence[Key]:
        return [pick.key for pick in picks_for(self._options, wanted).values()]

    def narrow(self, wanted: Wanted, raw: str, shown: Shown) -> str | None:
        try:
            value = decoder_for(self._options, wanted).decode(raw)
        except json.JSONDecodeError:
            return None
        # Of a line with several records, the raw text is just the one record.
        records = find_records(value, self._options.root) or []
        return narrow_json(value, records[0] if len(records) == 1 else Found(value), self._options, wanted, shown)

    def shortcut(self, block: Block, tabulator: Tabulator, wanted: Wanted) -> Batch | None:
        options, keys = self._options, tuple(tabulator.keys)
        if options.root or options.comment or wanted.paths or block.line <= options.skip_rows:
            return None
        if not tabulator.is_settled or not tabulator.has_room_for(count_line_ends(block.data)):
            return None
        # Such a key is read for what is within it, and Arrow would keep a value that stood in its place.
        if not all(map(fields_of(options).takes_value, keys)):
            return None
        cells = parse_plain(block.data, keys)
        if cells is None:
            return None
        # `native` is called in another thread, while the file's own tabulator reads on.
        own = tabulator.as_it_stands()
        exact = cache(lambda: list(self.batches_of(block, own, wanted)))
        texts = cache(block.data.splitlines)

        def native(position: int) -> pa.Array:
            return pa.concat_arrays([batch.native(position) for batch in exact() if batch.native])

        lines = pa.arange(block.line, block.line + len(cells[0]))
        return Batch(tabulator.names, cells, lines, lambda index: texts()[index].decode(), native=native, sparse=True)

    def parse_all(self, texts: list[str], numbers: Sequence[int], wanted: Wanted) -> LineRecords:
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

"""Parses JSON documents, keeping each number's digits as written."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.formats import Ending, Format, NoColumns, RejectFrame, Resume, TableGuess, WantedColumns, text
from reconciler.formats.fields import Fields, exclusions_at_any_level, exclusions_of, fields_of
from reconciler.formats.flatten import Flattener
from reconciler.formats.json import JsonOptions, JsonRecords
from reconciler.formats.json.paths import Found, Pick, compile_path, find_records, names_of
from reconciler.formats.records import Number, as_json, as_raw_json, as_record, from_pairs
from reconciler.formats.reject_text import Location, Shown, keys_in, only
from reconciler.model import Batch


def decoder_for(options: JsonRecords, wanted: WantedColumns) -> json.JSONDecoder:
    """NaN and Infinity, which are not JSON but common, come out as text."""
    number = Number.read if options.root or wanted.paths else str.encode
    hook = partial(_object, exclusions_at_any_level(options)) if options.exclude_fields else from_pairs
    return json.JSONDecoder(
        object_pairs_hook=hook, parse_float=number, parse_int=number, parse_constant=str, strict=False
    )


def _object(exclusions: Fields, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key gets another name, by which `exclude_fields` would miss it, so it is pruned here."""
    if len(record := dict(pairs)) == len(pairs):
        return record
    kept, seen = [], set()
    for name, value in pairs:
        if name not in seen:
            kept.append((name, value))
        elif exclusions.takes((name,)):
            kept.append((name, exclusions.pruned(value, (name,))))
        seen.add(name)
    return from_pairs(kept)


def picks_for(options: JsonRecords, wanted: WantedColumns) -> dict[str, Pick]:
    return {name: Pick(path, options) for name, path in wanted.paths.items()}


def describe(error: json.JSONDecodeError) -> str:
    before, after = (
        error.doc[max(0, error.pos - 200) : error.pos + 1].rstrip("]}").rstrip(),
        error.doc[error.pos : error.pos + 2],
    )
    if after in ("//", "/*"):
        return "this is not JSON, which has no comments."
    if before.endswith(",") and after[:1] in ("]", "}"):
        return "this is not JSON: a comma stands before a closing bracket."
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    return f"this is not JSON: {problem[0].lower()}{problem[1:]} at character {error.colno:,}."


def narrow_json(document: Any, record: Found, options: JsonRecords, wanted: WantedColumns, shown: Shown) -> str:
    """`record` is `document` or within it. What the columns' paths need stays, so that the text loads alike."""
    fields, exclusions, start = fields_of(options), exclusions_of(options), record.location
    picks = picks_for(options, wanted).values()
    picked = {location for pick in picks for location in pick.locations(record)}
    holders = {location[:length] for location in picked for length in range(len(location))}
    tested = {name for pick in picks for name in pick.tested_names}

    def key_of(location: Location) -> tuple[str, ...]:
        inner = location[len(start) :]
        if isinstance(record.value, dict):
            return keys_in(inner)
        return (f"column_{int(inner[0]) + 1}", *keys_in(inner)) if inner else ("value",)

    def keeps(location: Location, value: Any) -> bool:
        is_needed = any(location[:length] in picked for length in range(len(location) + 1)) or (
            location[:-1] in holders and not tested.isdisjoint(location[-1:])
        )
        if location[: len(start)] != start:
            return is_needed
        key = key_of(location)
        if is_needed:
            return location in picked or exclusions.takes(key)
        # A null object stands for the declared columns within it.
        return fields.takes(key) and (value is None or (fields.takes_value(key) and shown.has_key(key)))

    return as_raw_json(only(document, keeps))


_BATCH_ROWS = 10_000
_SPACE = re.compile(r"\s*")


class JsonDocuments(Format):
    def __init__(self, options: JsonOptions) -> None:
        self._options = options

    def read(
        self, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None = None
    ) -> Iterator[Batch]:
        source, encoding = text.read_text(stream, self._options.encoding)
        documents = list(self._documents(source, wanted))
        del source
        records = [record for document in documents for record in self._records(document, wanted)]
        ending.narrow = partial(self._narrow, wanted)
        picks = picks_for(self._options, wanted)
        all_records = (as_record(record.value) for record in records)
        flattener = Flattener(self._options, wanted, all_records, [pick.key for pick in picks.values()])
        for start in range(0, len(records), _BATCH_ROWS):
            some = records[start : start + _BATCH_ROWS]
            picked = {name: list(map(pick, some)) for name, pick in picks.items()}
            numbers = pa.arange(start + 1, start + 1 + len(some))
            rows = [as_record(record.value) for record in some]
            for batch in flattener.batches(rows, numbers, _raw_of(some), picked):
                yield replace(batch, counts="record")
        names = names_of(compile_path(self._options.root or "$"))
        opening = "".join(f"{{{as_json(name)}: " for name in names)
        ending.frame = RejectFrame(f"{opening}[\n", ",\n", f"\n]{'}' * len(names)}\n", encoding)

    def _narrow(self, wanted: WantedColumns, raw: str, shown: Shown) -> str:
        value = decoder_for(self._options, wanted).decode(raw)
        return narrow_json(value, Found(value), self._options, wanted, shown)

    def _documents(self, source: str, wanted: WantedColumns) -> Iterator[Any]:
        decoder, position = decoder_for(self._options, wanted), 0
        try:
            while (position := _end_of_space(source, position)) < len(source):
                document, position = decoder.raw_decode(source, position)
                yield document
        except json.JSONDecodeError as error:
            cut_short = error.pos >= len(source.rstrip()) or error.msg.startswith("Unterminated")
            line_start = source.rfind("\n", 0, error.pos) + 1
            near = source[max(line_start, error.pos - 20) : error.pos + 30].partition("\n")[0].strip()
            remedy = "It ends in the middle; ask for it again." if cut_short else f"Look near {phrases.quoted(near)}."
            raise FileError(describe(error), remedy, line=error.lineno, excerpts=[phrases.quoted(near)]) from None
        except RecursionError:
            raise limits.too_deep() from None

    def _records(self, document: Any, wanted: WantedColumns) -> list[Found]:
        root = self._options.root
        records = find_records(document, root)
        lacking = not root and isinstance(document, dict) and wanted.declared and not wanted.found_in(list(document))[1]
        likely = likely_root(document) if records is None or lacking else None
        if records is None or (
            likely and any(wanted.found_in(list(r.value))[1] for r in find_records(document, likely) or ())
        ):
            fault = f'the root "{root}" is not in the file.' if root else "the columns are not at the top of the file."
            raise FileError(fault, f"Set root{f', perhaps to {likely}' if likely else ''}.", setting=("format", "root"))
        return records

    def guess_tables(self, stream: BinaryIO) -> list[TableGuess]:
        guess = TableGuess()
        if self._options.root is None:
            source, _ = text.read_text(stream, self._options.encoding)
            documents = list(self._documents(source, NoColumns()))
            if len(documents) == 1 and isinstance(documents[0], dict) and (root := likely_root(documents[0])):
                guess.settings["root"], guess.reasons["root"] = root, "the longest array of objects"
                guess.roots = [path for _, path in _arrays(documents[0])]
            stream.seek(0)
        return [guess.count(self._options.model_copy(update=guess.settings).open().read(stream, NoColumns(), Ending()))]


def _end_of_space(source: str, position: int) -> int:
    space = _SPACE.match(source, position)
    return space.end() if space else position


def _raw_of(records: list[Found]) -> Callable[[int], str]:
    return lambda index: as_raw_json(records[index].value)


def likely_root(document: Any) -> str | None:
    """The path of the longest array of objects that is reached through objects alone."""
    return max(_arrays(document), key=lambda found: found[0], default=(0, None))[1]


def _arrays(value: Any, path: str = "$", levels: int = 8) -> Iterator[tuple[int, str]]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        yield len(value), f"{path}[*]"
    if not isinstance(value, dict) or not levels:
        return
    for name, item in value.items():
        step = f".{name}" if name.isascii() and name.isidentifier() else f"[{as_json(name)}]"
        yield from _arrays(item, path + step, levels - 1)

"""Decodes JSON with each number's digits as written, and writes a rejected record without what is kept out."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from reconciler import phrases
from reconciler.formats import WantedColumns
from reconciler.formats.fields import Fields, exclusions_at_any_level, exclusions_of, fields_of
from reconciler.formats.json import JsonRecords
from reconciler.formats.json.paths import Found, Pick
from reconciler.formats.records import Number, as_raw_json, as_record, from_pairs
from reconciler.formats.reject_text import Location, Shown, keys_in, only
from reconciler.model import BadRow

Keeps = Callable[[Location, Any], bool]


def decoder_for(options: JsonRecords, wanted: WantedColumns) -> json.JSONDecoder:
    """NaN and Infinity, which are not JSON but common, come out as text."""
    # Only a filter compares numbers.
    number = Number.read if "?" in "".join((options.root or "", *wanted.paths.values())) else str.encode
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


def raw_record(value: Any, record: Found, picks: Mapping[str, Pick]) -> str:
    """Adds what the paths pick around the record, so that it loads alike when it is sent again."""
    around = {pick.text: pick(record) for pick in picks.values() if pick.looks_outside}
    return as_raw_json({**as_record(value), **around} if around else value)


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


def bad_line(number: int, line: str, error: json.JSONDecodeError) -> BadRow:
    remedy = "Each line must be one JSON value. For a document that spans lines, set format: json."
    return BadRow(number, line, describe(error), remedy)


def lacks_root(number: int, line: str, roots: Sequence[str]) -> BadRow:
    return BadRow(
        number, line, f"the root {' or '.join(map(phrases.quoted, roots))} is not in the line.", "Check root."
    )


def narrow_json(document: Any, record: Found, options: JsonRecords, wanted: WantedColumns, shown: Shown) -> str:
    """`record` is `document` or within it. What the columns' paths need stays, so that the text loads alike."""
    return as_raw_json(only(document, keeper(record, options, wanted, shown)))


def keeper(record: Found, options: JsonRecords, wanted: WantedColumns, shown: Shown) -> Keeps:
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

    return keeps

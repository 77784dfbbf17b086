"""Parses JSON and keeps each number's digits as written."""

import json
from functools import partial
from typing import Any

from reconciler.formats import Wanted
from reconciler.formats.fields import Fields, exclusions_at_any_level
from reconciler.formats.json import JsonRecords
from reconciler.formats.json.paths import Pick
from reconciler.formats.records import Number, from_pairs


def decoder_for(options: JsonRecords, wanted: Wanted) -> json.JSONDecoder:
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


def picks_for(options: JsonRecords, wanted: Wanted) -> dict[str, Pick]:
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

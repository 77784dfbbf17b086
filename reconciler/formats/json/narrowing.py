"""A rejected JSON record, with only the fields that may be shown."""

from typing import Any

from reconciler.formats import Wanted
from reconciler.formats.fields import exclusions_of, fields_of
from reconciler.formats.json import JsonRecords
from reconciler.formats.json.decoding import picks_for
from reconciler.formats.json.paths import Found
from reconciler.formats.narrowing import Location, Shown, keys_in, only
from reconciler.formats.records import as_raw_json


def narrow_json(document: Any, record: Found, options: JsonRecords, wanted: Wanted, shown: Shown) -> str:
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

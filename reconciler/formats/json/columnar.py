"""Turns an object whose members are a table's columns into the table's records."""

from collections.abc import Mapping
from typing import Any

from reconciler import phrases
from reconciler.errors import FileError
from reconciler.formats.json.cubes import rows_of_cube
from reconciler.formats.json.paths import Found
from reconciler.formats.records import from_pairs


def rows_of(found: Found) -> list[Found]:
    """An object without columns is one record, as it is in a file of rejects."""
    value = found.value
    if not isinstance(value, dict) or not value:
        return [found]
    if (unfolded := rows_of_cube(value)) is not None:
        return [Found(row, at, found) for at, row in enumerate(unfolded)]
    if lengths := {name: len(column) for name, column in value.items() if isinstance(column, list)}:
        rows = range(_one_length(lengths))
        return [Found({n: own[at] if n in lengths else own for n, own in value.items()}, at, found) for at in rows]
    if all(isinstance(column, dict) for column in value.values()):
        keys = dict.fromkeys(key for column in value.values() for key in column)
        return [Found(_keyed_row(value, key), key, found) for key in keys]
    return [found]


def _keyed_row(columns: Mapping[str, Mapping[str, Any]], key: str) -> dict[str, Any]:
    return from_pairs([("key", key), *((name, column.get(key)) for name, column in columns.items())])


def _one_length(lengths: Mapping[str, int]) -> int:
    (first, length), *others = lengths.items()
    for name, own in others:
        if own != length:
            raise FileError(
                f"the array {phrases.quoted(first)} has {phrases.count(length, 'value')} and {phrases.quoted(name)} "
                f"has {own:,}, so they do not make rows.",
                "Check root, or ask for the file again.",
                setting=("format", "columnar"),
            )
    return length

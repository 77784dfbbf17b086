"""Fails a file in which a private field would load as part of another column, such as an array kept as JSON."""

import re
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.columns.shaper import Typed
from reconciler.errors import FileError
from reconciler.names import loosely
from reconciler.spec.models import DeclaredColumn
from reconciler.spec.private_fields import Field, PrivateFields, place_of_name, places_of

_KEY = re.compile(r'"(?:[\w-]+:)?([^"]*)"\s*:')


def refuse_nested_private_fields(typed: Typed, columns: Mapping[str, DeclaredColumn], private: PrivateFields) -> None:
    for name, values in typed.columns.items():
        for field in _nested_fields(name, values, typed, columns, private):
            declared = f"declare it as {name}: {{type: json, load: false}}"
            raise FileError(
                f'it would load what the column "{field.name}" keeps out.',
                f"To leave all of it out, {declared}. To load the rest of it, name the field in exclude_fields.",
                column=name,
                setting=("columns",),
            )


def _nested_fields(
    name: str, values: pa.Array, typed: Typed, columns: Mapping[str, DeclaredColumn], private: PrivateFields
) -> Iterator[Field]:
    if not pa.types.is_string(values.type) or values.null_count == len(values):
        return
    if name in typed.undeclared:
        [written] = typed.undeclared[name] or [name]
        yield from filter(None, [private.picked_from(written)])
        places = [place_of_name(written)]
    elif name in columns and not columns[name].is_private:
        places = places_of(name, columns[name])
    else:
        return
    if fields := [field for place in places for field in private.within(place)]:
        nested = values.filter(pc.match_substring_regex(values, r"^\s*[\[{]")).unique().to_pylist()
        keys = set(map(loosely, {key for text in nested for key in _KEY.findall(text)}))
        yield from (field for field in fields if not keys.isdisjoint(field.place.last_names))

"""Where in a table's records the values of the private columns are: those that are masked or not loaded.

A file can have such a value twice, as under a repeated name or within an array. The second must not load either.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from reconciler.names import loosely, normalise, signs_in
from reconciler.spec.models import DeclaredColumn, Mapping, Output

_QUOTED_NAME = re.compile(r"""\[(?:'([^']*)'|"([^"]*)")\]""")
_CONDITION = re.compile(r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]")
_NAME = re.compile(r"(?:[\w-]+:)?([\w -]+)(?![\w -]*[(:])")
_PICKERS = ("records", "section", "sheet")


class Place(NamedTuple):
    """What a name or a path says about where a field is."""

    steps: tuple[str, ...]
    """The names that lead to it."""
    is_whole: bool = True
    """False if a condition or an index picks only some of what has those names."""
    is_anywhere: bool = False
    """Whether any names may lead to its last."""
    is_outside: bool = False
    """Whether it starts from above the record."""

    @property
    def form(self) -> str:
        return loosely("_".join(self.steps))

    @property
    def last_names(self) -> set[str]:
        """In loose form, what the field itself may be called. `user_ssn` may be the `ssn` of a `user`."""
        words = normalise(self.steps[-1]).split("_")
        return {loosely("_".join(words[start:])) for start in range(len(words))}

    def covers(self, steps: tuple[str, ...]) -> bool:
        """Whether these lead to the field, or into it."""
        if self.is_anywhere:
            return loosely(self.steps[-1]) in map(loosely, steps)
        starts = (".".join(steps[:count]) for count in range(1, len(steps) + 1))
        return any(loosely(own) == self.form and signs_in(own) == signs_in(".".join(self.steps)) for own in starts)


def place_of_name(written: str) -> Place:
    return Place(tuple(re.sub(r"(?<![^.])[\w-]+:(?=\w)|(?<![^.])@", "", written).split(".")))


def place_of_path(path: str) -> Place:
    """Reads a JSONPath or an XPath only as far as its names go."""
    path = _QUOTED_NAME.sub(lambda found: f".{found[1] or found[2]}", path).replace("[*]", "")
    bare = _CONDITION.sub("", path).removesuffix("/text()")
    inner = re.sub(r"^(\^+|(\.\./)+)", "", bare)
    is_anywhere = bool(re.search(r"\.\.|//|\*|\(|::", inner))
    steps = tuple(name.strip() for name in _NAME.findall(inner) if name.strip())
    return Place(steps, bare == path.removesuffix("/text()"), is_anywhere, inner != bare)


def places_of(name: str, column: DeclaredColumn) -> list[Place]:
    if column.path:
        return [place_of_path(column.path)]
    return [place_of_name(alias) for alias in (*column.from_, name)]


class Field(NamedTuple):
    name: str
    """Its column's name, which starts with its table's if that is another."""
    column: DeclaredColumn
    place: Place


class PrivateFields:
    """Those of one table, with those of the mapping's other tables that lie within its records."""

    def __init__(self, mapping: Mapping, output: Output) -> None:
        # What an override calls a private column is private in the other files too.
        others = (*mapping.outputs, *(mapping.outputs_of_variants if mapping.overrides else ()))
        self.fields = [field for other in others for field in _fields_within(mapping, output, other)]
        self._all = [field for other in others for field in _fields_of(other, other.table == output.table)]

    def __bool__(self) -> bool:
        return bool(self._all)

    def copied_by(self, written: str) -> Field | None:
        """Returns the field that an undeclared column of this name has the values of, and no others."""
        steps = place_of_name(written).steps if self.fields else ()
        return next((field for field in self.fields if field.place.is_whole and field.place.covers(steps)), None)

    def picked_from(self, written: str) -> Field | None:
        """Returns a field that is some of what an undeclared column of this name has."""
        steps = place_of_name(written).steps
        return next((field for field in self.fields if not field.place.is_whole and field.place.covers(steps)), None)

    def within(self, place: Place) -> list[Field]:
        """Returns the fields that a JSON value from this place may hold."""
        if place.is_outside or place.is_anywhere:
            return self._all
        return [
            field
            for field in self.fields
            if field.place.is_anywhere or (field.place.form.startswith(place.form) and field.place.form != place.form)
        ]

    def is_shared_by(self, name: str, column: DeclaredColumn) -> bool:
        """Whether a declared column is read from the text of a private one, as the last digits of a card are."""
        if own := column.place:
            others = filter(None, (field.column.place for field in self.fields))
            return any(own.start < (o.stop or own.start + 1) and o.start < (own.stop or o.start + 1) for o in others)
        return column.is_read and any(
            field.place.covers(place.steps)
            for place in places_of(name, column)
            for field in (self._all if place.is_outside else self.fields)
            if place.is_whole
        )


def _fields_of(output: Output, is_own: bool) -> Iterator[Field]:
    for name, column in output.private_columns.items():
        places = places_of(name, column) if column.is_read and not column.cell else []
        for place in (*places, *map(place_of_name, column.renamed_from)):
            if place.steps:
                yield Field(name if is_own else f"{output.table}.{name}", column, place)


def _fields_within(mapping: Mapping, output: Output, other: Output) -> Iterator[Field]:
    """Yields the other's private fields as they are named from this table's records."""
    is_own = other.table == output.table
    if not (is_own or _may_share_records(output, other)):
        return
    start, others_start = _root_of(mapping, output), _root_of(mapping, other)
    for field in _fields_of(other, is_own):
        place, steps = field.place, (*others_start, *field.place.steps)
        if place.is_outside:
            if len(start) < len(others_start):
                yield field
        elif len(steps) > len(start) and list(map(loosely, steps[: len(start)])) == list(map(loosely, start)):
            yield field._replace(place=place._replace(steps=steps[len(start) :]))


def _may_share_records(one: Output, other: Output) -> bool:
    if one.members and other.members and set(one.members).isdisjoint(other.members):
        return False
    return all(one.format.get(key) == other.format.get(key) for key in _PICKERS)


def _root_of(mapping: Mapping, output: Output) -> tuple[str, ...]:
    """The names that lead from the top of a document to a table's records."""
    if not (mapping.tables and output.table):
        return ()
    tables = [mapping.tables[name] for name in (*reversed(mapping.ancestors_of(output.table)), output.table)]
    roots = (table.root or getattr(mapping.format, "root", None) or "" for table in tables)
    return tuple(step for root in roots for step in place_of_path(root).steps)

"""Matches a file's header to declared columns, ignoring case, spacing and punctuation."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from reconciler.columns.options import Column
from reconciler.names import loosely, normalise


def column_names(header: Sequence[str]) -> list[str]:
    """A nameless column is `column_N`, a repeated name `name_2`."""
    own = [normalise(written) or f"column_{number}" for number, written in enumerate(header, 1)]
    reserved, names = set(own), dict[str, None]()
    for name in own:
        names[unused(name, reserved) if name in names else name] = None
        reserved.add(next(reversed(names)))
    return list(names)


def unused(name: str, taken: Collection[str]) -> str:
    number, candidate = 1, name
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


@dataclass(frozen=True)
class Match:
    names: list[str]
    positions: dict[str, list[int]]
    """Where each declared column is that the file has, the best match first."""
    undeclared: dict[str, int]


def match_header(
    header: Sequence[str], columns: Mapping[str, Column], *, by_position: bool = False, every_spelling: bool = False
) -> Match:
    """With `every_spelling`, a column takes all the names that it answers to, as records may each have their own."""
    names = column_names(header)
    if by_position:
        positions = {name: [index] for name, index in zip(columns, range(len(header)), strict=False)}
    else:
        positions = {
            name: found if every_spelling else found[:1] for name, found in _match_names(header, names, columns).items()
        }
    claimed = {index for found in positions.values() for index in found}
    return Match(names, positions, {name: index for index, name in enumerate(names) if index not in claimed})


def _units(name: str) -> set[str]:
    """The punctuation that changes what a column means."""
    return {character for character in name if character == "%" or unicodedata.category(character) == "Sc"}


def _match_names(header: Sequence[str], names: Sequence[str], columns: Mapping[str, Column]) -> dict[str, list[int]]:
    index_of: dict[tuple[int, str], list[int]] = defaultdict(list)
    for index, (written, name) in enumerate(zip(header, names, strict=True)):
        for key in enumerate((written.casefold(), name, loosely(name), loosely(written))):
            index_of[key].append(index)

    def find(alias: str, wanted: int = 4) -> list[int]:
        keys = list(enumerate((alias.casefold(), normalise(alias), loosely(alias), loosely(alias) or "_")))[:wanted]
        found = (index for key in keys for index in sorted(index_of.get(key, ()), key=lambda i: header[i] != alias))
        units = _units(alias)
        return [index for index in found if not units or _units(header[index]) in (set(), units)]

    # What one column names as it is written, or as `name_2`, no other takes by a looser match.
    owners = {
        found[0]: name for name, c in columns.items() for alias in c.from_ or (name,) if (found := find(alias, 2))
    }
    positions: dict[str, list[int]] = {}
    for name, column in columns.items():
        exact = {index for alias in column.from_ or (name,) for index in find(alias, 1)[:1]}
        candidates = dict.fromkeys(index for alias in (*column.from_, name) for index in find(alias))
        if found := [index for index in candidates if index in exact or owners.get(index, name) == name]:
            positions[name] = found
    return positions

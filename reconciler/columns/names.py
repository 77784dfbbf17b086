"""Matches a file's header to declared columns, ignoring case, spacing and punctuation."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.columns.options import Column
from reconciler.names import loosely, normalise, signs_in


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


def name_with_signs(written: str) -> str:
    """`Cost %` is `cost_percent`."""
    return "_".join((normalise(written), *signs_in(written)))


@dataclass(frozen=True)
class Match:
    names: list[str]
    positions: dict[str, list[int]]
    """The positions of each declared column that the file has, with the best match first."""
    undeclared: dict[str, int]
    unclear: dict[str, list[int]]
    """The declared columns that match several of the file's equally well, though their signs differ."""


class _Claim(NamedTuple):
    """One way in which a declared column answers to one of the file's."""

    column: str
    alias: str
    position: int
    looseness: int
    is_fallback: bool
    """The alias is the own name of a column that has `from`."""


def match_header(
    header: Sequence[str], columns: Mapping[str, Column], *, by_position: bool = False, every_spelling: bool = False
) -> Match:
    """With `every_spelling`, a column takes all the names that it answers to, as records may each have their own."""
    names, unclear = column_names(header), {}
    if by_position:
        positions = {name: [index] for name, index in zip(columns, range(len(header)), strict=False)}
    else:
        positions = {}
        for name, claims in _granted(_claims(header, names, columns), columns).items():
            found = list(dict.fromkeys(claim.position for claim in claims))
            positions[name] = found if every_spelling else found[:1]
            if rivals := _told_apart_by_signs(header, claims[0]):
                unclear[name] = rivals
        # A look-alike that another column names is no rival.
        spelled_out = {alias for column in columns.values() for alias in column.from_}
        unclear = {
            name: found for name, found in unclear.items() if sum(header[i] not in spelled_out for i in found) > 1
        }
    claimed = {index for found in positions.values() for index in found}
    return Match(names, positions, {name: index for index, name in enumerate(names) if index not in claimed}, unclear)


def _claims(header: Sequence[str], names: Sequence[str], columns: Mapping[str, Column]) -> list[_Claim]:
    """Lists the ways in which each declared column matches the header, with the best first."""
    index_of: dict[tuple[int, str], list[int]] = defaultdict(list)
    for index, (written, name) in enumerate(zip(header, names, strict=True)):
        for key in enumerate((written, written.casefold(), name, loosely(name), loosely(written))):
            index_of[key].append(index)

    claims = []
    for name, column in columns.items():
        for alias in dict.fromkeys((*column.from_, name)):
            is_fallback = bool(column.from_) and alias not in column.from_
            signs = {signs_in(own) for own in (column.from_ if is_fallback else [alias])} - {()}
            keys = enumerate((alias, alias.casefold(), normalise(alias), loosely(alias), loosely(alias) or "_"))
            found = [_Claim(name, alias, at, key[0], is_fallback) for key in keys for at in index_of.get(key, ())]
            if signs:
                found = [claim for claim in found if signs_in(header[claim.position]) in {(), *signs}]
            # Among loose matches, one with the same signs comes first.
            claims += sorted(found, key=lambda c: c.looseness > 1 and signs_in(header[c.position]) != signs_in(c.alias))
    return claims


def _granted(claims: Sequence[_Claim], columns: Mapping[str, Column]) -> dict[str, list[_Claim]]:
    """A cell goes to the name that matches it best, and to no name if two different ones match it equally well.

    A name's second choice comes after another's first, so that `name` leaves its repeat to `name_2`.
    """
    by_position: dict[int, list[_Claim]] = defaultdict(list)
    first_choice: dict[tuple[str, str], int] = {}
    for claim in claims:
        by_position[claim.position].append(claim)
        first_choice.setdefault((claim.column, claim.alias), claim.position)

    def rank(claim: _Claim) -> tuple[bool, bool, int]:
        return claim.is_fallback, claim.position != first_choice[claim.column, claim.alias], claim.looseness

    winners = {}
    for position, rivals in by_position.items():
        least = min(map(rank, rivals))
        best = [claim for claim in rivals if rank(claim) == least]
        if all(claim.column == best[0].column or _share(claim, best[0], columns) for claim in best):
            winners[position] = best[0]
    granted: dict[str, list[_Claim]] = defaultdict(list)
    for claim in claims:
        if (winner := winners.get(claim.position)) and (
            claim.column == winner.column or _share(claim, winner, columns)
        ):
            granted[claim.column].append(claim)
    return granted


def _share(one: _Claim, other: _Claim, columns: Mapping[str, Column]) -> bool:
    """Whether the spec gives one cell to both: by the same name, or as `unit_price` and `from: Unit Price` do."""
    if one.is_fallback or other.is_fallback:
        return False
    if one.alias == other.alias:
        return True
    both = (columns[one.column], columns[other.column])
    if all(column.from_ for column in both) or any(column.optional for column in both):
        return False
    return "_".join(one.alias.casefold().split()) == "_".join(other.alias.casefold().split())


def _told_apart_by_signs(header: Sequence[str], claim: _Claim) -> list[int]:
    """The look-alikes among which only their order made this choice."""
    written = header[claim.position]
    if claim.looseness <= 1 or not normalise(written):
        return []
    if signs_in(written) == signs_in(claim.alias) and loosely(written) == loosely(claim.alias):
        return []
    alike = [index for index, other in enumerate(header) if normalise(other) == normalise(written)]
    return alike if len({signs_in(header[index]) for index in alike}) > 1 else []

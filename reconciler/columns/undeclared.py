"""Names the columns that no spec declares, so that each keeps its place in the table from file to file."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from reconciler import phrases
from reconciler.columns.names import name_with_signs, signs_in, unused
from reconciler.errors import FileError
from reconciler.names import normalise


class Known(NamedTuple):
    """The undeclared columns that a file's table has so far."""

    columns: Collection[str] = ()
    has_header: bool = False
    """Whether the table has rows that were read under this very header."""


@lru_cache(maxsize=256)
def _look_alikes(header: tuple[str, ...]) -> dict[str, list[int]]:
    """Positions by name without signs, for the names that some column has signs in."""
    groups: dict[str, list[int]] = defaultdict(list)
    for position, written in enumerate(header):
        groups[normalise(written)].append(position)
    return {name: found for name, found in groups.items() if name and any(signs_in(header[at]) for at in found)}


def named_by_signs(header: tuple[str, ...], undeclared: Mapping[str, int], known: Known) -> Mapping[str, int]:
    """`Cost $` and `Cost %` are `cost_dollar` and `cost_percent`, in place of `cost` and `cost_2`.

    Alone in its file, either is `cost`, unless the table tells them apart.
    """
    if not _look_alikes(header):
        return undeclared
    names = {position: name for name, position in undeclared.items()}
    for plain, group in _look_alikes(header).items():
        own = [position for position in group if position in names]
        signed = {position: name_with_signs(header[position]) for position in own}
        others = {name for position, name in names.items() if position not in own}
        if not _needs_signs(header, plain, group, signed, known, others):
            continue
        if not any(name != plain and name in known.columns for name in signed.values()):
            in_order = [names[position] for position in own]
            if known.has_header and all(name in known.columns for name in in_order):
                continue
            _refuse_doubt(header, plain, signed, set(known.columns) - others)
        for position, name in signed.items():
            names[position] = unused(name, others)
            others.add(names[position])
    return {name: position for position, name in names.items()}


def _needs_signs(
    header: Sequence[str],
    plain: str,
    group: Sequence[int],
    signed: Mapping[int, str],
    known: Known,
    others: Collection[str],
) -> bool:
    if len({signs_in(header[position]) for position in group}) > 1:
        return True
    if any(name in known.columns and name not in others for name in signed.values()):
        return True
    return len(group) == 1 and f"{plain}_2" in known.columns and f"{plain}_2" not in others


def _refuse_doubt(header: Sequence[str], plain: str, signed: Mapping[int, str], columns: Collection[str]) -> None:
    """The table does not record which of the look-alikes its `cost` or `cost_2` came from."""
    numbered = [name for name in (plain, f"{plain}_2") if name in columns]
    if not signed or not numbered or (numbered == [plain] and plain in signed.values()):
        return
    written = [header[position] for position in signed]
    raise FileError(
        f"it has {phrases.listed(written)}, and nothing says what the table's {phrases.listed(numbered)} came from.",
        f"Declare {plain}: {{from: NAME, optional: true}}, with the first such name in an earlier file's header. "
        f"Declare the other as {plain}_2 in the same way.",
        setting=("columns",),
    )

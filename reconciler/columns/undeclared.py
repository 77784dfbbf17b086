"""Names the columns that no spec declares, so that each keeps its place in the table from file to file."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from reconciler import phrases
from reconciler.columns.names import name_with_signs, unused
from reconciler.errors import FileError
from reconciler.names import meaning_of, normalise, signs_in


class Known(NamedTuple):
    """The undeclared columns that a file's table has so far."""

    columns: Mapping[str, tuple[str, ...]] = {}
    """Each column has its spellings in the headers, as far as those are recorded."""
    has_header: bool = False
    """Whether the table has rows that were read under this very header."""


def name_undeclared(
    header: Sequence[str], undeclared: Mapping[str, int], known: Known, declared: Collection[str], used: Collection[str]
) -> Mapping[str, int]:
    """Positions by column. `undeclared` has them by the names that their order gives, and expressions have `used`."""
    if all((header[position] or name) in known.columns.get(name, ()) for name, position in undeclared.items()):
        return undeclared
    naming = _Naming(header, undeclared, known, declared, used)
    naming.match_recorded()
    naming.name_the_rest()
    return {naming.names[position]: position for position in undeclared.values()}


class _Naming:
    def __init__(
        self,
        header: Sequence[str],
        undeclared: Mapping[str, int],
        known: Known,
        declared: Collection[str],
        used: Collection[str],
    ) -> None:
        self._known = known
        self._used = used
        self._taken = set(declared)
        self._in_order = {position: name for name, position in undeclared.items()}
        self._written = {position: header[position] or name for position, name in self._in_order.items()}
        self._signs: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for plain, signs in map(meaning_of, header):
            self._signs[plain].add(signs)
        self.names: dict[int, str] = {}

    def _give(self, position: int, name: str) -> None:
        self.names[position] = name
        self._taken.add(name)

    def match_recorded(self) -> None:
        """Matches the exact spelling, or else one that differs only in case, spacing or plain punctuation."""
        columns, positions = defaultdict(list), defaultdict(list)
        for name, spellings in self._known.columns.items():
            if spellings:
                columns[meaning_of(spellings[0])].append(name)
        for position, written in self._written.items():
            positions[meaning_of(written)].append(position)
        for meaning in (meaning for meaning in positions if meaning in columns):
            self._match_alike(positions[meaning], columns[meaning])

    def _match_alike(self, positions: Sequence[int], columns: Sequence[str]) -> None:
        recorded, written = self._known.columns, self._written
        for position in positions:
            own = [name for name in columns if written[position] in recorded[name]]
            if name := next((name for name in own if name not in self._taken), None):
                self._give(position, name)
            elif any(name in own and written[other] != written[position] for other, name in self.names.items()):
                raise self._doubt(positions, own)
        left = [position for position in positions if position not in self.names]
        free = [name for name in columns if name not in self._taken]
        if not (left and free):
            return
        # Only a name that is simply repeated goes by its order.
        if len({written[position] for position in left}) > 1 or len({recorded[name][0] for name in free}) > 1:
            raise self._doubt(left, free)
        for position, name in zip(left, free, strict=False):
            self._give(position, name)

    def name_the_rest(self) -> None:
        groups = defaultdict(list)
        for position, written in self._written.items():
            if position not in self.names:
                groups[normalise(written) or self._in_order[position]].append(position)
        for plain, positions in groups.items():
            others = groups.keys() - {plain}
            self._adopt(plain, positions, others)
            for position in positions:
                if position not in self.names:
                    self._give(position, self._new_name(plain, position, others))

    def _is_open(self, name: str) -> bool:
        """Whether the table or an expression has this name, and nothing says what it stands for."""
        is_there = name in self._known.columns or name in self._used
        return is_there and name not in self._taken and not self._known.columns.get(name)

    def _adopt(self, plain: str, positions: Sequence[int], others: Collection[str]) -> None:
        """Takes over columns that were declared once, or that release 0.1.0 numbered by their order."""
        for position in positions:
            if (name := name_with_signs(self._written[position])) not in (plain, *others) and self._is_open(name):
                self._give(position, name)
        left = [position for position in positions if position not in self.names]
        numbered = {plain, f"{plain}_2", *(self._in_order[position] for position in positions)}
        free = sorted(filter(self._is_open, numbered.difference(others)), key=lambda name: (len(name), name))
        if not (left and free):
            return
        spellings = {self._written[position] for position in left}
        could_differ = any(map(signs_in, spellings)) or (len(spellings) > 1 and free[0] in self._known.columns)
        if len(left) != len(free) and could_differ and not self._known.has_header:
            raise self._doubt(left, free)
        if len(left) != len(free):
            left = [position for position in left if self._in_order[position] in free]
            free = [self._in_order[position] for position in left]
        for position, name in zip(left, free, strict=True):
            self._give(position, name)

    def _new_name(self, plain: str, position: int, others: Collection[str]) -> str:
        """`Cost %` is `cost_percent` beside another `Cost`, in the file or the table, and otherwise `cost`."""
        name, written = self._in_order[position], self._written[position]
        if name in self._known.columns or name in self._taken or len(self._signs[plain]) > 1:
            has_rival = name in self._known.columns or len(self._signs[plain]) > 1
            name = name_with_signs(written) if has_rival and normalise(written) else plain
        return unused(name, {*self._taken, *self._known.columns, *others})

    def _doubt(self, positions: Sequence[int], columns: Sequence[str]) -> FileError:
        written = phrases.listed([self._written[position] for position in positions])
        return FileError(
            f"it has {written}, and nothing says how that fits the table's {phrases.listed(columns)}.",
            f"Declare {columns[0]}: {{from: NAME, optional: true}}, where NAME is what the headers call that column, "
            "or a list of its spellings. Declare each column that looks like it in the same way.",
            setting=("columns",),
        )

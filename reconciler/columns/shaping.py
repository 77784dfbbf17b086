"""Turns a batch of text into typed columns, by a mapping's declared columns."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import phrases
from reconciler.columns.casts import BadValue, Cast
from reconciler.columns.clock_changes import infer_repeated_times
from reconciler.columns.names import Match, match_header, unused
from reconciler.columns.options import Column
from reconciler.columns.times import TIMESTAMP, RepeatedTime
from reconciler.columns.types import cast_cells, cast_column
from reconciler.errors import FileError
from reconciler.model import Batch
from reconciler.options import did_you_mean

Inferred = Callable[[str, int], datetime | None]
"""Given a column and a record's index in the batch, the instant that the order of rows implies."""


class CellFault(NamedTuple):
    column: str | None
    """None for a fault of the mapping's `where`."""
    text: str
    fault: BadValue
    required: bool


@dataclass
class Typed:
    """A batch after casting. Bad cells are NULL, and listed by their record's index."""

    columns: dict[str, pa.Array] = field(default_factory=dict)
    faults: dict[int, list[CellFault]] = field(default_factory=dict)
    undeclared: list[str] = field(default_factory=list)
    inherited: Collection[str] = ()
    """The columns whose values come from around the records."""
    sheet: str | None = None


class Shaper:
    """`columns` come from the file, `constants` are given or computed, and `undeclared` is how the rest are read."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        constants: Mapping[str, Column],
        undeclared: Column,
        extra_columns: Literal["add", "ignore", "fail"],
        *,
        by_position: bool,
    ) -> None:
        self._columns = columns
        self._named = named = {name: column for name, column in columns.items() if not (column.path or column.cell)}
        self._constants = constants
        self._undeclared = undeclared
        self._extra_columns = extra_columns if columns else "add"
        self._by_position = by_position
        self._match = lru_cache(maxsize=256)(self._match_header)
        self._whole = {name: column for name, column in named.items() if column.type == "json"}
        self.declared = len(named)
        self.required = sum(not column.optional for column in named.values())
        self.paths = {name: column.path for name, column in columns.items() if column.path}
        self.cells = {name: column.cell for name, column in columns.items() if column.cell}
        self._inherited = {*self.cells, *(name for name, path in self.paths.items() if path.startswith(("..", "^")))}
        self.infers_dst = any(column.type == "timestamp" and column.dst == "infer" for column in columns.values())

    def _match_header(self, header: tuple[str, ...], sparse: bool = False) -> Match:
        return match_header(header, self._named, by_position=self._by_position, every_spelling=sparse)

    def found_in(self, header: Sequence[str]) -> tuple[int, int]:
        found = self._match(tuple(header)).positions
        return sum(not self._named[name].optional for name in found), len(found)

    def keeps_whole(self, name: str) -> bool:
        return bool(self._whole and match_header([name], self._whole).positions)

    def fits(self, names: Sequence[str], cells: Sequence[str | None]) -> bool:
        """Whether one record under this header casts without a fault, and has every required value."""
        if len(cells) != len(names):
            return False
        positions = self._match(tuple(names)).positions
        for name, column in self._named.items():
            if name not in positions and not column.optional:
                return False
            if name in positions:
                faults = cast_column(pa.array([cells[positions[name][0]]], pa.string()), column).faults
                if any(not isinstance(fault, RepeatedTime) for fault in faults.values()):
                    return False
        return True

    def cast_constant(self, name: str, texts: Sequence[str]) -> Cast:
        return cast_column(pa.array([text or None for text in texts], pa.string()), self._constants[name])

    def cast(self, batch: Batch, inferred: Inferred | None = None) -> Typed:
        """Of a sparse batch, `check_columns` has to be called after the file's last."""
        typed, match = Typed(inherited=self._inherited, sheet=batch.sheet), self._match(batch.names, batch.sparse)
        if not batch.sparse:
            self._require(batch, match)
        for name, column in self._columns.items():
            positions = self._positions(name, batch, match)
            cells, (values, faults) = cast_cells(batch, positions, column)
            if faults and inferred and column.dst == "infer":
                values = _fill_inferred(values, faults, name, inferred)
            _add(typed, name, cells, Cast(values, faults), required=column.required)

        extras = self._extras(batch, match)
        if extras and self._extra_columns == "fail":
            raise FileError(
                f"the file has undeclared columns: {phrases.listed(list(extras))}.",
                "Declare them, or set extra_columns: add or ignore.",
                setting=("extra_columns",),
            )
        taken = {name.lower() for name in (*self._columns, *self._constants)}
        for name, position in extras.items() if self._extra_columns == "add" else ():
            name = unused(name, taken | extras.keys()) if name in taken else name
            cells, cast = cast_cells(batch, [position], self._undeclared)
            if not batch.names[position] and any(batch.names):
                cast = cast._replace(values=pc.if_else(pc.equal(cells, ""), None, cast.values))
            _add(typed, name, cells, cast, required=False)
            typed.undeclared.append(name)
        return typed

    def _positions(self, name: str, batch: Batch, match: Match) -> Sequence[int]:
        if name in self._named:
            return match.positions.get(name, ())
        if name not in batch.picked:
            kind = "path" if name in self.paths else "cell"
            raise FileError(
                f"this file's format has no {kind} to take it from.", column=name, setting=("columns", name)
            )
        return [batch.picked[name]]

    def _extras(self, batch: Batch, match: Match) -> dict[str, int]:
        """The undeclared columns. A nameless one counts only where it has values."""
        has_header, last = any(batch.names), len(batch.names) - 1

        def counts(position: int) -> bool:
            if batch.names[position] or not (has_header or 0 < position == last):
                return True
            return bool(pc.not_equal(batch.cells[position], "").true_count)

        extras = {name: position for name, position in match.undeclared.items() if counts(position)}
        # Of two spellings of one column, the second is a column of its own if a record has both.
        for first, *others in (positions for positions in match.positions.values() if len(positions) > 1):
            for other in others:
                if pc.and_(pc.is_valid(batch.cells[first]), pc.is_valid(batch.cells[other])).true_count:
                    extras[match.names[other]] = other
        return extras

    def names_in(self, last: Batch) -> list[str]:
        """The declared columns, and the file's others."""
        return [*self._columns, *self._constants, *self._match(last.names, last.sparse).undeclared]

    def check_columns(self, last: Batch, found_paths: Collection[str] | None) -> list[str]:
        """Raises if the file lacked a column, and returns notes. `found_paths` are those that some record had."""
        match = self._match(last.names, last.sparse)
        if last.sparse and found_paths is not None:
            self._require(last, match)
            for name in self.paths.keys() - set(found_paths):
                if not self._columns[name].optional:
                    message = f'no record has a value at the path "{self.paths[name]}".'
                    remedy = "Check the path; if a file may lack it, set optional: true."
                    raise FileError(message, remedy, column=name, setting=("columns", name))
        absent = [name for name in self._named if name not in match.positions]
        extras = [name for name, position in match.undeclared.items() if last.names[position]]
        if not (absent and extras):
            return []
        return [
            f"{phrases.listed(absent)} absent while {phrases.listed(extras)} appeared: "
            "this may be a rename. If so, list the new name in the column's `from`."
        ]

    def _require(self, batch: Batch, match: Match) -> None:
        absent = [name for name in self._named if name not in match.positions]
        lacking = [name for name in absent if not self._named[name].optional]
        if not lacking and (match.positions or not self._named or batch.picked):
            return
        lacking = lacking or absent
        if self._by_position:
            found, advice = f"Its rows have {phrases.count(len(batch.names), 'cell')}.", "Check delimiter"
        elif match.positions or batch.sparse:
            found = f"It has {phrases.listed(batch.names)}.{did_you_mean(lacking[0], list(match.undeclared))}"
            advice = "If it has another name here, list that in `from`" if match.positions else "Check root and `from`"
        else:
            found = f"No leading row names any of them; the first has {phrases.listed(batch.names)}."
            advice = "Check delimiter, encoding, skip_rows and header"
        raise FileError(
            f"the file lacks the column{'s' if len(lacking) > 1 else ''} {phrases.listed(lacking)}.",
            f"{found}\n{advice}; if a file may lack it, set optional: true.",
            setting=("columns", lacking[0]),
        )

    def infer(self, name: str, batches: Iterable[Batch]) -> dict[int, datetime]:
        """Reads a whole file to settle one column's repeated local times."""
        column = self._columns[name]
        return infer_repeated_times(
            cast_cells(batch, self._positions(name, batch, self._match(batch.names, batch.sparse)), column)[1]
            for batch in batches
        )


def _add(typed: Typed, name: str, cells: pa.Array, cast: Cast, *, required: bool) -> None:
    typed.columns[name] = cast.values
    texts = cells.take(list(cast.faults)).to_pylist() if cast.faults else ()
    for (index, fault), text in zip(cast.faults.items(), texts, strict=True):
        typed.faults.setdefault(index, []).append(CellFault(name, text or "", fault, required))


def _fill_inferred(values: pa.Array, faults: dict[int, BadValue], name: str, inferred: Inferred) -> pa.Array:
    instants: list[datetime | None] = [None] * len(values)
    for index, fault in list(faults.items()):
        if isinstance(fault, RepeatedTime) and (instant := inferred(name, index)):
            instants[index] = instant
            del faults[index]
    return pc.coalesce(values, pa.array(instants, TIMESTAMP))

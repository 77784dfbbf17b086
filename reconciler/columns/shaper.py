"""Turns a batch of text into typed columns, by a mapping's declared columns."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import phrases
from reconciler.columns.casts import BadValue, Cast, as_setting
from reconciler.columns.date_orders import Readings, disagreements, in_each_order, settle_order
from reconciler.columns.names import Match, match_header, unused
from reconciler.columns.options import Column
from reconciler.columns.times import TIMESTAMP, EitherOrder, RepeatedTime, infer_repeated_times
from reconciler.columns.types import cast_cells, cast_column
from reconciler.columns.undeclared import Known, name_undeclared
from reconciler.errors import FileError
from reconciler.model import Batch
from reconciler.options import did_you_mean


class WholeFile(Protocol):
    """What only all of a file's rows can tell."""

    def instant(self, column: str, index: int) -> datetime | None:
        """For a repeated local time in the batch, the instant that the order of rows implies."""

    def in_its_order(self, column: str) -> Column:
        """The column with only the formats that have this file's order of day and month."""


class CellFault(NamedTuple):
    column: str | None
    """This is None for a fault of the mapping's `where`."""
    text: str
    fault: BadValue
    required: bool
    written: str | None = None
    """What the header calls the cell's column, if that was unpivoted."""


class Unpivoted(NamedTuple):
    """A column that is still to become rows."""

    name: pa.Array
    """Its name, as one value of the column that gets it."""
    faults: dict[int, CellFault]
    flags: pa.Array | None
    """The values for `flags_to`, if that is set."""


@dataclass
class Typed:
    """A batch after casting. Bad cells are NULL, and listed by their record's index."""

    columns: dict[str, pa.Array] = field(default_factory=dict)
    faults: dict[int, list[CellFault]] = field(default_factory=dict)
    undeclared: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Each name comes with its spelling in the header."""
    inputs: list[str] = field(default_factory=list)
    """The undeclared columns that are there only for expressions to use."""
    ignored: list[pa.Array] = field(default_factory=list)
    """The cells of the other columns that do not load. A row's label may be among them."""
    inherited: Collection[str] = ()
    """The columns whose values come from around the records."""
    sheet: str | None = None
    """Totals start again in each sheet, and in each of its sections."""
    unpivoted: dict[str, Unpivoted] = field(default_factory=dict)
    """By their keys in `columns`."""


class Shaper:
    """`columns` come from the file, `constants` are given or computed, and `undeclared` is how the rest are read.

    `used` are the names that expressions use. `unpivot` casts some undeclared columns, and returns the rest.
    An undeclared column that `is_copy` of a private one is passed over.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        constants: Mapping[str, Column],
        undeclared: Column,
        extra_columns: Literal["add", "ignore", "fail"],
        *,
        by_position: bool,
        used: Collection[str] = (),
        unpivot: Callable[[Batch, Match, Typed], Match] | None = None,
        is_copy: Callable[[str], object] = lambda _: False,
    ) -> None:
        self._is_copy = is_copy
        self._unpivot = unpivot
        self._columns = columns
        self._named = named = {name: column for name, column in columns.items() if not (column.path or column.cell)}
        self._constants = constants
        self._undeclared = undeclared
        self._extra_columns = extra_columns
        self._used = {name for name in used if name not in columns and name not in constants}
        self._taken = {name.lower() for name in (*columns, *constants)}
        self._orders = {name: found for name, column in columns.items() if len(found := in_each_order(column)) > 1}
        self._by_position = by_position
        self._match = lru_cache(maxsize=256)(self._match_header)
        self._whole = {name: column for name, column in named.items() if column.type == "json"}
        self.declared = len(named)
        self.required = sum(not column.optional for column in named.values())
        self.paths = {name: column.path for name, column in columns.items() if column.path}
        self.names = [alias for name, column in named.items() for alias in (*column.from_, name)]
        self.json_paths = {name for name in self.paths if columns[name].type == "json"}
        self.cells = {name: column.cell for name, column in columns.items() if column.cell}
        self.places = {name: column.place for name, column in columns.items() if column.place}
        self.numbers = {name for name, column in columns.items() if column.column_type.is_number}
        self._inherited = {*self.cells, *(name for name, path in self.paths.items() if path.startswith(("..", "^")))}
        self.infers_dst = any(column.type == "timestamp" and column.dst == "infer" for column in columns.values())

    def _match_header(self, header: tuple[str, ...], sparse: bool = False) -> Match:
        match = match_header(header, self._named, by_position=self._by_position, every_spelling=sparse)
        others = {name: at for name, at in match.undeclared.items() if not self._is_copy(header[at])}
        return replace(match, undeclared=others)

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
                if any(not isinstance(fault, RepeatedTime | EitherOrder) for fault in faults.values()):
                    return False
        return True

    def cast(self, batch: Batch, whole: WholeFile | None = None, known: Known | None = None) -> Typed:
        """Of a sparse batch, `check_columns` has to be called after the file's last.

        Without `whole`, a cell that depends on the rest of its file is a fault.
        """
        typed, match = Typed(inherited=self._inherited, sheet=batch.part), self._match(batch.names, batch.sparse)
        _refuse_unclear(batch, match)
        if not batch.sparse:
            self._require(batch, match)
        for name, column in self._columns.items():
            positions = self._positions(name, batch, match)
            if name in self._orders:
                cells, (values, faults) = self._cast_in_order(name, batch, positions, whole)
            else:
                cells, (values, faults) = cast_cells(batch, positions, column)
            if faults and whole and column.dst == "infer" and column.type == "timestamp":
                values = _fill_inferred(values, faults, name, whole)
            _add(typed, name, cells, Cast(values, faults), required=column.required)
        if self._unpivot:
            match = self._unpivot(batch, match, typed)
        self._add_extras(typed, batch, match, known or Known())
        return typed

    def cells_of(self, name: str, batch: Batch) -> pa.Array:
        """A declared column's text."""
        absent = pa.nulls(len(batch.lines), pa.string())
        return pc.coalesce(*(batch.cells[position] for position in self._find(name, batch)), absent)

    def _cast_in_order(
        self, name: str, batch: Batch, positions: Sequence[int], whole: WholeFile | None
    ) -> tuple[pa.Array, Cast]:
        _, cells, casts = self._readings(name, batch, positions)
        if not (doubts := disagreements(casts)):
            return cells, casts[0]
        if whole:
            return cells, casts[self._orders[name].index(whole.in_its_order(name))]
        return cells, Cast(casts[0].values, casts[0].faults | dict.fromkeys(doubts, EitherOrder()))

    def _readings(self, name: str, batch: Batch, positions: Sequence[int]) -> Readings:
        results = [cast_cells(batch, positions, column) for column in self._orders[name]]
        return Readings(batch.lines, results[0][0], [cast for _, cast in results])

    def _add_extras(self, typed: Typed, batch: Batch, match: Match, known: Known) -> None:
        extras, loads = self._extras(batch, match, known), self._extra_columns == "add"
        unused_extras = [name for name in extras if name not in self._used]
        if unused_extras and self._extra_columns == "fail":
            raise FileError(
                f"the file has undeclared columns: {phrases.listed(unused_extras)}.",
                "Declare them, or set extra_columns: add or ignore.",
                setting=("extra_columns",),
            )
        for name, (position, rows) in extras.items():
            name = unused(name, self._taken | extras.keys()) if name in self._taken else name
            if not loads and name not in self._used:
                typed.ignored.append(batch.cells[position])
                continue
            cells, cast = cast_cells(batch, [position], self._undeclared)
            if not batch.names[position] and any(batch.names):
                cast = cast._replace(values=pc.if_else(pc.equal(cells, ""), None, cast.values))
            if rows is not None:
                cast = cast._replace(values=pc.if_else(rows, cast.values, None))
            _add(typed, name, cells, cast, required=False)
            if loads:
                typed.undeclared[name] = (batch.names[position] or match.names[position],) if rows is None else ()
            else:
                typed.inputs.append(name)

    def _positions(self, name: str, batch: Batch, match: Match) -> Sequence[int]:
        if name in self._named:
            return match.positions.get(name, ())
        if name not in batch.picked:
            kind = "path" if name in self.paths else "cell"
            raise FileError(
                f"this file's format has no {kind} to take it from.", column=name, setting=("columns", name)
            )
        return [batch.picked[name]]

    def _undeclared_in(self, batch: Batch, match: Match, known: Known) -> Mapping[str, int]:
        if self._extra_columns != "add" and not self._used:
            return match.undeclared
        return name_undeclared(batch.names, match.undeclared, known, self._taken, self._used)

    def _extras(self, batch: Batch, match: Match, known: Known) -> dict[str, tuple[int, pa.Array | None]]:
        """The undeclared columns: where each is, and for which records if not for all.

        A nameless one counts only where it has values.
        """
        has_header, last = any(batch.names), len(batch.names) - 1

        def counts(position: int) -> bool:
            if batch.names[position] or not (has_header or 0 < position == last):
                return True
            return bool(pc.not_equal(batch.cells[position], "").true_count)

        extras: dict[str, tuple[int, pa.Array | None]] = {
            name: (position, None)
            for name, position in self._undeclared_in(batch, match, known).items()
            if counts(position)
        }
        # Of two spellings of one column, the second is a column of its own in just the records that have both.
        for first, *others in (positions for positions in match.positions.values() if len(positions) > 1):
            is_filled = pc.is_valid(batch.cells[first])
            for other in others:
                is_there = pc.is_valid(batch.cells[other])
                if pc.and_(is_filled, is_there).true_count and not self._is_copy(batch.names[other]):
                    extras[match.names[other]] = (other, is_filled)
                is_filled = pc.or_(is_filled, is_there)
        return extras

    def names_in(self, last: Batch, known: Known) -> list[str]:
        """The declared columns, and the file's others."""
        others = self._undeclared_in(last, self._match(last.names, last.sparse), known)
        return [*self._columns, *self._constants, *others]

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

    def infer(self, name: str, batches: Iterable[Batch], whole: WholeFile) -> dict[int, datetime]:
        """Reads a whole file to settle one column's repeated local times."""
        column = whole.in_its_order(name) if name in self._orders else self._columns[name]
        return infer_repeated_times(cast_cells(batch, self._find(name, batch), column)[1] for batch in batches)

    def settle_order(self, name: str, batches: Iterable[Batch], hint: str) -> Column:
        """Reads a whole file to settle one column's order of day and month."""
        readings = (self._readings(name, batch, self._find(name, batch)) for batch in batches)
        return settle_order(name, self._columns[name], readings, hint)

    def _find(self, name: str, batch: Batch) -> Sequence[int]:
        return self._positions(name, batch, self._match(batch.names, batch.sparse))


def _refuse_unclear(batch: Batch, match: Match) -> None:
    for name, positions in match.unclear.items():
        written = [batch.names[position] for position in positions]
        raise FileError(
            f"it could be any of {phrases.listed(written)}.",
            f"Say which, as in from: {as_setting(batch.names[match.positions[name][0]])}.",
            column=name,
            setting=("columns", name),
        )


def _add(typed: Typed, name: str, cells: pa.Array, cast: Cast, *, required: bool) -> None:
    typed.columns[name] = cast.values
    texts = cells.take(list(cast.faults)).to_pylist() if cast.faults else ()
    for (index, fault), text in zip(cast.faults.items(), texts, strict=True):
        typed.faults.setdefault(index, []).append(CellFault(name, text or "", fault, required))


def _fill_inferred(values: pa.Array, faults: dict[int, BadValue], name: str, whole: WholeFile) -> pa.Array:
    instants: list[datetime | None] = [None] * len(values)
    for index, fault in list(faults.items()):
        if isinstance(fault, RepeatedTime) and (instant := whole.instant(name, index)):
            instants[index] = instant
            del faults[index]
    return pc.coalesce(values, pa.array(instants, TIMESTAMP))

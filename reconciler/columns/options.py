"""A declared column."""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from reconciler.column_types import MOST_DIGITS, PLAIN_TYPES, ColumnType
from reconciler.columns.months import LANGUAGES
from reconciler.columns.sign_words import check_units
from reconciler.columns.time_formats import compile_format
from reconciler.model import HEADINGS
from reconciler.options import CellOptions, Name, OneOrMany, Options, Regex, Zone, did_you_mean

Overpunch = Literal["trailing", "leading"]
Dst = Literal["fail", "earlier", "later", "infer"]

_ELSEWHERE = {
    "text": ("string", "str", "varchar", "char"),
    "integer": ("int", "long", "bigint", "int64"),
    "float": ("double", "real", "number", "float64"),
    "boolean": ("bool",),
    "timestamp": ("timestamptz", "instant"),
}


def _check_type(written: str) -> str:
    name = re.sub(r"\s+", "", written).lower()
    column_type = ColumnType.parse(name)
    if column_type.digits:
        precision, scale = column_type.digits
        if not 0 < precision <= MOST_DIGITS or scale > precision:
            raise ValueError(f"a decimal has 1 to {MOST_DIGITS} digits, and no more than that after the point.")
    if column_type.is_known:
        return str(column_type)
    if name.startswith(("decimal", "numeric")):
        raise ValueError('write a decimal as "decimal(12,2)", in quotes: 12 digits, 2 of them after the point.')
    ours = next((ours for ours, theirs in _ELSEWHERE.items() if name in theirs), name)
    hint = did_you_mean(ours, list(PLAIN_TYPES)) or f" The types are: {', '.join(PLAIN_TYPES)} and decimal(p,s)."
    raise ValueError(f'"{written}" is not a column type.{hint}')


_CELL = rf"^([A-Za-z]{{1,3}}[1-9][0-9]{{0,6}}|section|{'|'.join(HEADINGS)})$"


def _check_format(pattern: str) -> str:
    compile_format(pattern)
    return pattern


def _check_at(written: Any) -> str:
    found = re.fullmatch(r"([1-9][0-9]{0,6})(?:(-)([1-9][0-9]{0,6})?)?", str(written).replace(" ", ""))
    if not found or (found[3] and int(found[3]) < int(found[1])):
        raise ValueError("write the first and last position, counted from 1, as 5-20. One alone is 5, and the rest 5-.")
    return found[0]


def _check_language(code: str) -> str:
    if code not in LANGUAGES:
        raise ValueError(f'"{code}" is not one of the languages: {", ".join(LANGUAGES)}.')
    return code


class Column(CellOptions):
    type: Annotated[str, AfterValidator(_check_type)] = "text"
    """text, integer, float, decimal(p,s), boolean, date, time, datetime, timestamp or json."""
    required: bool = False
    """An empty cell makes a bad row."""
    optional: bool = False
    """A file may lack this column."""
    from_: OneOrMany[Name] = Field((), alias="from")
    """The names that it has in the files, if not its own. The first that a file has wins."""
    path: Name | None = None
    """Instead of a name: a JSONPath or an XPath from the record."""
    cell: Annotated[str, StringConstraints(pattern=_CELL)] | None = None
    """Instead of a name: a value above the header, such as B1; the title of the `section`; the group's `heading`; or
    the one above that, `heading_2`."""
    fill: Literal["down"] | None = None
    """A blank cell takes the value above it."""
    strip: Regex | None = None
    """A regular expression for text to take out of each cell before it is cast, such as a footnote's mark."""
    at: Annotated[str, BeforeValidator(_check_at, json_schema_input_type=str | int)] | None = None
    """In the `fixed` format: its first and last character, counted from 1, as in 5-20, 5 or 5- for the rest."""
    format: OneOrMany[Annotated[Name, AfterValidator(_check_format)]] = ()
    """Strftime patterns, iso, epoch_s, epoch_ms or excel. Each file must keep to one order of day and month."""
    unit: OneOrMany[Name] = ()
    """Text that may stand before or after a number, such as $ or kg, and is left out."""
    negative: OneOrMany[Name] = ()
    """Text before or after a number that makes it negative, such as DR, in any letter case."""
    positive: OneOrMany[Name] = ()
    """The opposite of `negative`, such as CR."""
    implied_decimals: Annotated[int, Field(ge=0, le=MOST_DIGITS)] = 0
    """How many of the digits stand after a point that is not written: with 2, 001250 is 12.50."""
    overpunch: Overpunch | None = None
    """The last or the first digit carries the sign, as COBOL writes it: 12J is -121 under `trailing`."""
    true_values: OneOrMany[Name] = ()
    """More words that mean true, in any letter case."""
    false_values: OneOrMany[Name] = ()
    """More words that mean false. `*` stands for all text that does not mean true."""
    default_date: date | None = None
    """Supplies the year or date that `format` lacks."""
    last_year: Annotated[int, Field(ge=1100, le=2999)] | None = None
    """The latest year that two digits (%y) can mean. Default: 2068."""
    language: Annotated[str, AfterValidator(_check_language)] | None = None
    """The language of month names, such as pl. Default: any, as long as all that have the name agree on its month."""
    timezone: Zone | None = None
    """The zone of times that name none. Default: the mapping's."""
    dst: Dst | None = None
    """What to do with a local time that a clock change skips or repeats. Default: the mapping's."""

    @model_validator(mode="before")
    @classmethod
    def _type_alone(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _settings_suit_type(self) -> Self:
        if not self.column_type.is_time and (self.format or self.default_date or self.timezone or self.dst):
            raise ValueError(f"format, default_date, timezone and dst are for dates and times, not {self.type}.")
        if self.type in ("time", "datetime"):
            self._check_wall_clock()
        if self.last_year and not any(mark in pattern for pattern in self.format for mark in ("%y", "%D")):
            raise ValueError("last_year is for a format with %y, a year of two digits.")
        if self.language and self.type not in ("date", "datetime", "timestamp"):
            raise ValueError(f"language is for the month names in dates, not for {self.type}.")
        if not self.column_type.is_number and (self.decimal_mark or self.thousands or self.unit):
            raise ValueError(f"decimal_mark, thousands and unit are for numbers, not {self.type}.")
        if not self.column_type.is_number and (self.negative or self.positive):
            raise ValueError(f"negative and positive are for numbers, not {self.type}.")
        if self.positive and not self.negative:
            raise ValueError("positive needs negative, the text that marks the other sign.")
        if both := sorted({*map(str.lower, self.negative)} & {*map(str.lower, (*self.positive, *self.unit))}):
            raise ValueError(f'"{both[0]}" is in negative, so it cannot be in positive or unit too.')
        check_units(self.unit)
        if not self.column_type.is_number and (self.implied_decimals or self.overpunch):
            raise ValueError(f"implied_decimals and overpunch are for numbers, not {self.type}.")
        if self.type != "float" and self.implied_decimals > (self.column_type.digits or (0, 0))[1]:
            wider = f'"decimal({max(18, self.implied_decimals)},{self.implied_decimals})"'
            raise ValueError(f"{self.type} has no room for the implied decimals. Declare the column {wider}.")
        if self.type != "boolean" and (self.true_values or self.false_values):
            raise ValueError(f"true_values and false_values are for booleans, not {self.type}.")
        if both := sorted({*map(str.lower, self.true_values)} & {*map(str.lower, self.false_values)}):
            raise ValueError(f'"{both[0]}" cannot be in both true_values and false_values.')
        if sum(map(bool, (self.from_, self.path, self.cell))) > 1:
            raise ValueError("a column takes only one of from, path and cell.")
        if self.at and (self.from_ or self.path or self.cell):
            raise ValueError("a column that has at is found by its place, so it takes no from, path or cell.")
        if self.fill and self.cell:
            raise ValueError("a column that is a cell has no blanks to fill.")
        if self.required and self.optional:
            raise ValueError("a column cannot be both required (never empty) and optional (may be absent).")
        for pattern in self.format:
            if self.type != "time" and not compile_format(pattern).has_year and self.default_date is None:
                raise ValueError(f'the format "{pattern}" has no year. Set default_date, such as 2024-01-01.')
        return self

    def _check_wall_clock(self) -> None:
        if self.timezone or self.dst:
            raise ValueError(f"a {self.type} has no zone, so timezone and dst do not apply. They are for a timestamp.")
        if self.type == "time" and self.default_date:
            raise ValueError("a time has no date, so default_date does not apply. It is for a datetime.")
        for time_format in map(compile_format, self.format):
            if time_format.has_zone:
                raise ValueError(f'the format "{time_format.name}" has a zone, so declare the column timestamp.')
            if self.type == "time" and time_format.has_date:
                raise ValueError(f'the format "{time_format.name}" has a date, so declare the column datetime.')

    @property
    def column_type(self) -> ColumnType:
        return ColumnType.parse(self.type)

    @property
    def place(self) -> slice | None:
        """Its `at`, as a slice of a record."""
        if self.at is None:
            return None
        first, dash, last = self.at.partition("-")
        return slice(int(first) - 1, int(last) if last else None if dash else int(first))

    @property
    def is_carried(self) -> bool:
        """Whether a row's value may come from a row above it."""
        return bool(self.fill) or self.cell in HEADINGS

    def with_defaults(self, cells: CellOptions, timezone: str, dst: Dst) -> Self:
        """This column with what it leaves unset taken from its format and its mapping."""
        marks = self if self.decimal_mark or self.thousands else cells
        thousands = marks.thousands
        if thousands is None and cells.thousands != self.decimal_mark:
            thousands = cells.thousands
        inherited = cells.decimal_mark if cells.decimal_mark != thousands else None
        signs = {}
        if cells.has_sign_fields and self.column_type.is_number and not {"+", "-"} & {*self.negative, *self.positive}:
            signs = {"negative": (*self.negative, "-"), "positive": (*self.positive, "+")}
        return self.model_copy(
            update={
                **signs,
                "null_values": self.null_values if "null_values" in self.model_fields_set else cells.null_values,
                "thousands": thousands,
                "decimal_mark": marks.decimal_mark or inherited or ("," if thousands == "." else "."),
                "timezone": self.timezone or timezone,
                "dst": self.dst or dst,
            }
        )


class Unpivot(Options):
    """Each undeclared column becomes rows: one for each of its cells that has a value."""

    names_to: Name
    """The declared column that gets the name from the header."""
    values_to: Name
    """The declared column that gets the cell."""
    flags_to: Name | None = None
    """The declared column that gets the cell to its right, if that column has no name."""
    columns: Regex | None = None
    """Only the columns whose names match this regular expression. `extra_columns` decides about the others."""

    @property
    def filled(self) -> tuple[str, ...]:
        return self.names_to, self.values_to, *filter(None, [self.flags_to])

    def takes(self, written: str) -> bool:
        """Whether an undeclared column of this name becomes rows."""
        name = " ".join(written.split())
        return bool(name and re.search(self.columns or "", name))

    def flags_in(self, header: Sequence[str], undeclared: Collection[int]) -> set[int]:
        """The places of the columns that go to `flags_to`."""
        nameless = {at for at in undeclared if not header[at].strip()} if self.flags_to else set()
        return nameless.intersection(at + 1 for at in undeclared if nameless and self.takes(header[at]))

    def check(self, columns: Mapping[str, Column]) -> None:
        if self.names_to == self.values_to:
            raise ValueError("in unpivot, names_to and values_to must be two columns.")
        if self.flags_to in (self.names_to, self.values_to):
            raise ValueError("in unpivot, flags_to must be a column of its own.")
        for name in self.filled:
            if name not in columns:
                hint = did_you_mean(name, list(columns)) or " Declare it there, with its type."
                raise ValueError(f'"{name}" is in unpivot, but not among the columns.{hint}')
            if keys := columns[name].model_fields_set & {"from_", "path", "cell", "at", "fill", "value", "expr"}:
                raise ValueError(f'"{name}" gets its values from unpivot, so it takes no {min(keys).rstrip("_")}.')

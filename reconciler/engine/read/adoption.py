"""Fits rows to a table that the user made. A value that its column would round, cut or refuse is a bad cell."""

from collections.abc import Callable, Collection, Iterator
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import phrases
from reconciler.column_types import ColumnType
from reconciler.columns.casts import BadValue, Cast
from reconciler.columns.options import Column
from reconciler.columns.shaper import CellFault, Typed
from reconciler.columns.types import cast_column
from reconciler.errors import FileError
from reconciler.model import MEMBER, SHEET
from reconciler.targets.adoption import UserColumn, UserTable
from reconciler.targets.conversion import convert
from reconciler.targets.plain_values import plain

_FLOAT_DIGITS = 15
"""A float keeps any number with this many digits."""


@cache
def _exact(kind: str) -> Column:
    """How a typed value is read back from its text."""
    return Column(type=kind).with_defaults(Column(), "UTC", "fail")


class AdoptedTableCaster:
    """`undeclared` says how the file's own text is read as a type. `private` columns are masked or dropped later."""

    def __init__(
        self, table: UserTable, undeclared: Callable[[str], Column], required: Collection[str], private: Collection[str]
    ) -> None:
        self._table = table
        self._undeclared = cache(undeclared)
        self._find = cache(table.find)
        self._required = required
        self._private = private

    def fit(self, typed: Typed, others: Collection[str], wanted: pa.Array | None) -> dict[str, pa.Array]:
        """Returns the columns in the table's types, and adds the faults of the `wanted` rows to `typed`.

        `others` are the further columns that the rows are stored with.
        """
        names = [n for n in typed.columns if n not in self._private and (n not in (MEMBER, SHEET) or self._find(n))]
        self._require_columns([*names, *others])
        fitted = {name: values for name, values in typed.columns.items() if name in self._private}
        for name in (*names, *(other for other in others if other in fitted)):
            column = self._find(name)
            assert column
            if name not in fitted:
                fitted[name] = self._fit_column(typed, name, column, wanted)
            if not column.is_nullable and fitted[name].null_count:
                self._refuse_nulls(typed, name, column, _among(fitted[name].is_null(), wanted))
        return {name: fitted[name] for name in typed.columns if name in fitted}

    def _require_columns(self, names: Collection[str]) -> None:
        filled: dict[str, str] = {}
        for name in names:
            column = self._find(name)
            if column is None or column.is_generated or not column.is_understood:
                raise FileError(*self._table.refusal(name) or (), setting=("columns",))
            if (other := filled.setdefault(column.name, name)) != name:
                message = f'"{other}" and "{name}" would both go into the column "{column.name}".'
                raise FileError(message, "Declare the columns, and leave one out.", setting=("columns",))
        needed = (c for c in self._table.columns if not (c.is_nullable or c.has_default or c.is_generated))
        if lacking := [column.name for column in needed if column.name not in filled]:
            raise FileError(
                f'it gives nothing for {phrases.listed(lacking)}, which "{self._table.name}" has as NOT NULL.',
                "Declare the column with from or value, or give it a default in the table.",
                setting=("columns",),
            )

    def _fit_column(self, typed: Typed, name: str, column: UserColumn, wanted: pa.Array | None) -> pa.Array:
        given = typed.columns[name]
        values, faults = self._converted(given, column)
        misfit = BadValue(
            f'does not fit the column "{column.name}" of "{self._table.name}", which is {column.stored}.',
            "Mend the file, or give the column a type that holds it.",
        )
        if pa.types.is_string(given.type):
            remedy = "To say how it is written, declare the column. Otherwise mend the file, or the column's type."
            faults = {i: BadValue(f"{misfit.reason} It {fault.reason}", remedy) for i, fault in faults.items()}
        else:
            faults = dict.fromkeys(faults, misfit)
        for is_bad in _misfits(given, values, column):
            if is_bad.true_count:
                faults |= dict.fromkeys(_among(is_bad, None), misfit)
                values = pc.if_else(is_bad.fill_null(False), None, values)
        texts = _as_text(given, "text") if faults else given
        for index, fault in faults.items():
            if wanted is None or wanted[index].as_py():
                cell = CellFault(name, texts[index].as_py(), fault, name in self._required)
                typed.faults.setdefault(index, []).append(cell)
        return values.cast(pa.float32(), safe=False).cast(pa.float64()) if column.is_single else values

    def _converted(self, values: pa.Array, column: UserColumn) -> Cast:
        kind = column.type
        if kind is None or (kind != "json" and values.type == ColumnType.parse(kind).arrow_type):
            return Cast(values, {})
        if pa.types.is_string(values.type):
            return cast_column(values, self._undeclared(kind))
        return cast_column(_as_text(values, kind), _exact(kind))

    def _refuse_nulls(self, typed: Typed, name: str, column: UserColumn, indexes: Collection[int]) -> None:
        reason = f'is empty, and the column "{column.name}" of "{self._table.name}" is NOT NULL.'
        empty = CellFault(name, "", BadValue(reason, "Mend the file, or leave such rows out with where."), True)
        for index in indexes:
            # A cell that could not be read has a fault that says more.
            faults = [f._replace(required=True) if f.column == name else f for f in typed.faults.get(index, ())]
            typed.faults[index] = faults if any(fault.column == name for fault in faults) else [*faults, empty]


def _among(is_bad: pa.Array, wanted: pa.Array | None) -> list[int]:
    indexes: list[int] = pc.indices_nonzero(is_bad if wanted is None else pc.and_(is_bad, wanted)).to_pylist()
    return indexes


def _as_text(values: pa.Array, kind: str) -> pa.Array:
    if pa.types.is_boolean(values.type) and not ColumnType.parse(kind).is_number:
        return values.cast(pa.string())
    text = plain(values).cast(pa.string())
    return pc.replace_substring(text, " 00:00:00", "") if kind == "date" else text


def _misfits(given: pa.Array, values: pa.Array, column: UserColumn) -> Iterator[pa.Array]:
    """Yields which cells break each of the column's limits. `values` have its type."""
    if pa.types.is_string(values.type):
        yield from _misfit_texts(values, column)
    elif pa.types.is_floating(values.type):
        if given.type != values.type:
            yield _rounded_as_floats(_as_text(given, "float"))
        if column.is_single:
            single = values.cast(pa.float32(), safe=False)
            is_exact = pc.equal(single.cast(pa.float64()), values)
            yield pc.invert(pc.or_(is_exact, pc.equal(single.cast(pa.string()).cast(pa.float64()), values)))
    elif column.span or column.places < 6:
        numbers, unit = values.view(pa.int64()), 10 ** (6 - column.places)
        yield pc.not_equal(pc.multiply(pc.divide(numbers, unit), unit), numbers)
        if column.span:
            yield pc.or_(pc.less(numbers, column.span[0]), pc.greater(numbers, column.span[1]))


def _misfit_texts(texts: pa.Array, column: UserColumn) -> Iterator[pa.Array]:
    if column.most_characters is not None:
        yield pc.greater(pc.utf8_length(texts), column.most_characters)
    if column.most_bytes:
        yield pc.greater(pc.binary_length(texts), column.most_bytes)
    if column.choices is not None:
        yield pc.and_(texts.is_valid(), pc.invert(pc.is_in(texts, pa.array(column.choices, pa.string()))))
    if column.pattern:
        yield pc.invert(pc.match_substring_regex(texts, rf"\A(?:{column.pattern})\z"))
    if column.unfit:
        yield pc.match_substring_regex(texts, column.unfit)


def _rounded_as_floats(texts: pa.Array) -> pa.Array:
    """Only the few long numbers are checked one by one."""
    long = texts.filter(pc.match_substring_regex(texts, rf"(\d\D?){{{_FLOAT_DIGITS + 1}}}")).unique()
    rounded = [text for text in long.to_pylist() if convert(text.strip(), "text", "float") is None]
    return pc.is_in(texts, pa.array(rounded, pa.string()))

"""Finds rows of totals, which would double every sum if they were loaded."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.columns.shaping import Typed
from reconciler.model import TOTAL_WORDS

_WORDS = {
    case(word) + end
    for word in TOTAL_WORDS
    for case in (str, str.upper, str.title, str.capitalize)
    for end in ("", ":")
}
_LABELS = pa.array(sorted(_WORDS))
_NUMBER = r"^-?\d[\d,]*(\.\d+)?$"


def labelled_rows(typed: Typed) -> set[int]:
    """The rows that have a word for "total" in a cell, unless no row can be one of totals."""
    columns = _own_columns(typed).values()
    # Beside its label, such a row has only numbers.
    if any(pa.types.is_temporal(column.type) and not column.null_count for column in columns):
        return set()
    texts = (column for column in columns if pa.types.is_string(column.type))
    hits = (pc.is_in(column, _LABELS) for column in texts if column.null_count < len(column))
    in_text = {index for hit in hits if hit.true_count for index in pc.indices_nonzero(hit).to_pylist()}
    return in_text | {index for index, faults in typed.faults.items() if any(fault.text in _WORDS for fault in faults)}


@dataclass
class _Sums:
    """Of one column, from the top of its sheet."""

    of_earlier_batches: float = 0
    of_totals: float = 0
    through_last_total: float = 0

    def explain(self, value: float, running: float) -> bool:
        """Whether it adds up all the rows above, those that are no totals, or those since the last total."""
        left_out = (0, self.of_totals, self.through_last_total)
        return bool(value) and any(math.isclose(value, running - value - part, rel_tol=2e-6) for part in left_out)


def find_totals(batches: Iterable[Typed]) -> set[int]:
    """By index in the file: the rows with that label, no other text, and a number that is a sum of those above."""
    totals: set[int] = set()
    start = 0
    for _, of_one_sheet in itertools.groupby(batches, lambda typed: typed.sheet):
        sums: dict[str, _Sums] = defaultdict(_Sums)
        for typed in of_one_sheet:
            if count := max(map(len, typed.columns.values()), default=0):
                totals.update(start + index for index in _totals_in(typed, sums))
                start += count
    return totals


def _totals_in(typed: Typed, sums: dict[str, _Sums]) -> list[int]:
    """Brings `sums` to the end of the batch."""
    columns, totals = _own_columns(typed), []
    numbers = {name: values for name, column in columns.items() if (values := _as_numbers(column)) is not None}
    running = {
        name: pc.cumulative_sum(pc.fill_null(values, 0.0), start=sums[name].of_earlier_batches)
        for name, values in numbers.items()
    }
    for index in sorted(labelled_rows(typed)):
        own = {name: value for name, values in numbers.items() if (value := values[index].as_py()) is not None}
        # A label that is merged across cells may be in each of them.
        texts = {column[index].as_py() for name, column in columns.items() if name not in own}
        texts.update(fault.text for fault in typed.faults.get(index, ()))
        reached = {name: values[index].as_py() for name, values in running.items()}
        if len(texts - {None, ""}) == 1 and any(sums[name].explain(v, reached[name]) for name, v in own.items()):
            totals.append(index)
            for name in numbers:
                sums[name].of_totals += own.get(name, 0)
                sums[name].through_last_total = reached[name]
    for name, values in running.items():
        sums[name].of_earlier_batches = values[-1].as_py()
    return totals


def _own_columns(typed: Typed) -> dict[str, pa.Array]:
    return {name: column for name, column in typed.columns.items() if name not in typed.inherited}


def _as_numbers(column: pa.Array) -> pa.Array | None:
    kind = column.type
    if pa.types.is_string(kind):
        digits = pc.if_else(pc.match_substring_regex(column, _NUMBER), column, None)
        return pc.replace_substring(digits, ",", "").cast(pa.float64())
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return column.cast(pa.float64(), safe=False) if is_number else None

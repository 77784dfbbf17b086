"""Finds rows of totals, which would double every sum if they were loaded."""

import math
from collections.abc import Iterable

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
    # Beside its label, such a row has only numbers.
    if any(pa.types.is_temporal(column.type) and not column.null_count for column in typed.columns.values()):
        return set()
    texts = (column for column in typed.columns.values() if pa.types.is_string(column.type))
    hits = (pc.is_in(column, _LABELS) for column in texts if column.null_count < len(column))
    in_text = {index for hit in hits if hit.true_count for index in pc.indices_nonzero(hit).to_pylist()}
    return in_text | {index for index, faults in typed.faults.items() if any(fault.text in _WORDS for fault in faults)}


def find_totals(batches: Iterable[Typed]) -> set[int]:
    """By index in the file: the rows with that label, no other text, and a number that is the sum of those above."""
    totals: set[int] = set()
    sums: dict[str, float] = {}
    start = 0
    for typed in batches:
        columns = typed.columns
        numbers = {name: values for name, column in columns.items() if (values := _as_numbers(column)) is not None}
        running = {
            name: pc.cumulative_sum(pc.fill_null(v, 0.0), start=sums.get(name, 0.0)) for name, v in numbers.items()
        }
        for index in labelled_rows(typed):
            own = {name: value for name, values in numbers.items() if (value := values[index].as_py()) is not None}
            others = [
                name for name, column in columns.items() if name not in own and column[index].as_py() not in (None, "")
            ]
            # The running sum includes the row itself.
            if len(others) + len(typed.faults.get(index, ())) == 1 and any(
                v and math.isclose(2 * v, running[name][index].as_py(), rel_tol=1e-6) for name, v in own.items()
            ):
                totals.add(start + index)
        count = max(map(len, columns.values()), default=0)
        sums |= {name: values[-1].as_py() for name, values in running.items() if count}
        start += count
    return totals


def _as_numbers(column: pa.Array) -> pa.Array | None:
    kind = column.type
    if pa.types.is_string(kind):
        digits = pc.if_else(pc.match_substring_regex(column, _NUMBER), column, None)
        return pc.replace_substring(digits, ",", "").cast(pa.float64())
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return column.cast(pa.float64(), safe=False) if is_number else None

"""Finds rows of totals, which would double every sum if they were loaded."""

import itertools
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.columns.casts import matching
from reconciler.columns.numbers import number_regex
from reconciler.columns.shaping import Typed
from reconciler.model import TOTAL_WORDS

_WORDS = {
    case(word) + end
    for word in TOTAL_WORDS
    for case in (str, str.upper, str.title, str.capitalize)
    for end in ("", ":")
}
_LABELS = pa.array(sorted(_WORDS))
_PADDING = "$€£¥%+'’ \u00a0\u202f"
"""What may stand around and between a number's digits without changing it."""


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


class _Tally:
    """Adds something up from the top of a sheet. Indexes are into the latest batch."""

    def __init__(self) -> None:
        self._values = self._running = pa.array([0.0])
        self._of_totals = self._at_last_total = 0.0
        self._at_last_labelled: dict[str, float] = {}

    def next_batch(self, values: pa.Array) -> None:
        self._values = pc.fill_null(values.cast(pa.float64()), 0.0)
        self._running = pc.cumulative_sum(self._values, start=self._running[-1].as_py())

    def above(self, index: int, label: str) -> list[float]:
        """Of all the rows above, and of those that are no totals: all, since the last total, and since its like."""
        whole = self._running[index].as_py() - self._values[index].as_py()
        starts = (0, self._at_last_total, self._at_last_labelled.get(label, 0))
        return [whole, *(whole - self._of_totals - start for start in starts)]

    def count_as_total(self, index: int, label: str) -> None:
        self._of_totals += self._values[index].as_py()
        self._at_last_total = self._at_last_labelled[label] = self._running[index].as_py() - self._of_totals


class _Reading:
    """A column's numbers, read with one decimal mark."""

    def __init__(self) -> None:
        self.values = pa.array([], pa.float64())
        self.sums, self.counts = _Tally(), _Tally()

    def next_batch(self, values: pa.Array) -> None:
        self.values = values
        self.sums.next_batch(values)
        self.counts.next_batch(pc.is_valid(values))

    def addends(self, index: int, label: str) -> list[float]:
        """How many numbers above add up to this row's, for each way in which some do."""
        value = self.values[index].as_py()
        spans = zip(self.sums.above(index, label), self.counts.above(index, label), strict=True)
        return [count if value else 0 for total, count in spans if math.isclose(value, total, rel_tol=2e-6)]


class _Sheet:
    """Gathers the totals of one sheet, or of a file without sheets. Indexes are into the file."""

    def __init__(self, start: int) -> None:
        self.end = start
        self._readings: dict[tuple[str, str], _Reading] = defaultdict(_Reading)
        self._found: dict[int, float] = {}
        self._last_with_numbers = 0

    def add(self, typed: Typed) -> None:
        if not (count := max(map(len, typed.columns.values()), default=0)):
            return
        readings = {}
        for name, column in _own_columns(typed).items():
            for mark, values in _as_numbers(column).items():
                readings[name, mark] = self._readings[name, mark]
                readings[name, mark].next_batch(values)
                if values.null_count < count:
                    last = pc.indices_nonzero(pc.is_valid(values))[-1].as_py()
                    self._last_with_numbers = max(self._last_with_numbers, self.end + last)
        self._found |= {self.end + index: rows for index, rows in _totals_in(typed, readings)}
        self.end += count

    @property
    def totals(self) -> set[int]:
        """Amid a table that has no other total, a row that repeats the one above is just a tie."""
        is_totalled = self._last_with_numbers in self._found or any(rows > 1 for rows in self._found.values())
        return set(self._found) if is_totalled else set()


def find_totals(batches: Iterable[Typed]) -> set[int]:
    """By index in the file: the rows with that label, no other text, and a number that is a sum of those above."""
    totals: set[int] = set()
    start = 0
    for _, of_one_sheet in itertools.groupby(batches, lambda typed: typed.sheet):
        sheet = _Sheet(start)
        for typed in of_one_sheet:
            sheet.add(typed)
        totals |= sheet.totals
        start = sheet.end
    return totals


def _totals_in(typed: Typed, readings: dict[tuple[str, str], _Reading]) -> Iterator[tuple[int, float]]:
    """Each one's index in the batch, and how many rows it adds up."""
    for index in sorted(labelled_rows(typed)):
        numbers = {key: reading for key, reading in readings.items() if reading.values[index].is_valid}
        if (label := _only_text(typed, index, {name for name, _ in numbers})) is None:
            continue
        addends: dict[str, list[float]] = defaultdict(list)
        for (name, _), reading in numbers.items():
            addends[name] += reading.addends(index, label)
        rows = max(itertools.chain(*addends.values()), default=0)
        # Beside a real sum may stand an average or a year. Of one row, those are the same number too.
        if rows > 1 or (rows and all(addends.values())):
            for reading in readings.values():
                reading.sums.count_as_total(index, label)
                reading.counts.count_as_total(index, label)
            yield index, rows


def _only_text(typed: Typed, index: int, numbers: Container[str]) -> str | None:
    """A label that is merged across neighbouring cells may be in each of them."""
    bad, columns = {fault.column: fault.text for fault in typed.faults.get(index, ())}, _own_columns(typed)
    cells = (None if name in numbers else bad.get(name, column[index].as_py()) for name, column in columns.items())
    texts = [text for text, _ in itertools.groupby(cells) if text not in (None, "")]
    return str(texts[0]) if len(texts) == 1 else None


def _own_columns(typed: Typed) -> dict[str, pa.Array]:
    return {name: column for name, column in typed.columns.items() if name not in typed.inherited}


def _as_numbers(column: pa.Array) -> dict[str, pa.Array]:
    """By decimal mark, since text does not say which it has."""
    kind = column.type
    if pa.types.is_string(kind):
        return _spelled_numbers(column)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return {".": column.cast(pa.float64(), safe=False)} if is_number else {}


def _spelled_numbers(column: pa.Array) -> dict[str, pa.Array]:
    """A number that only the other mark explains is NaN, so that no sum with the wrong mark leaves it out."""
    texts = pc.replace_substring_regex(matching(column, f"[-()0-9.,{_PADDING}]+"), f"[{_PADDING}]", "")
    texts = pc.replace_substring_regex(texts, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
    read = {}
    for mark, thousands in (".", ","), (",", "."):
        digits = pc.replace_substring(matching(texts, number_regex(mark, thousands)), thousands, "")
        read[mark] = pc.replace_substring(digits, mark, ".").cast(pa.float64())
    misread = pc.if_else(pc.is_valid(pc.coalesce(*read.values())), math.nan, None)
    return {mark: pc.coalesce(values, misread) for mark, values in read.items()}

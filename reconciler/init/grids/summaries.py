"""Finds the rows that are worked out from others without saying "total": averages, and sums by any name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import accumulate

from reconciler import phrases
from reconciler.init.grids.cells import Kind, names_total, number_in
from reconciler.init.grids.layouts import Layout
from reconciler.init.grids.remarks import Remark, rows_named
from reconciler.init.grids.rows import Row

_AVERAGE = re.compile(
    r"(?:\w+ )?(?:averages?|avg|mean|durchschnitt|mittelwert|moyenne|promedio|m[eé]dia|gemiddelde?|平均)\b.{0,20}",
    re.IGNORECASE,
)
_STATISTIC = re.compile(r"median|m(?:in|ax)(?:imum)?\.?|st(?:d|andard)?\.? ?dev\w*\.?|std|count", re.IGNORECASE)
_MOST_RECORDS = 1000
_MOST_ADDED = 60


def settle_averages(layout: Layout) -> Iterator[Remark]:
    """One that ends the table and is right becomes part of the footer. "Average" may also be a grade or a name."""
    records, strip = layout.records, layout.strip
    named = [row for row in records if _is_named(layout, row, _AVERAGE, _STATISTIC)]
    if not named or not layout.figures or 2 * len(named) > len(records):
        return
    end = len(records)
    while end and (records[end - 1] in named or names_total(records[end - 1].first)):
        end -= 1
    last = [row for row in records[end:] if row in named]
    averages = [row for row in named if _is_named(layout, row, _AVERAGE)]
    if set(last) == set(named) and any(_is_mean(layout, row, records[:end]) for row in averages):
        left_out = [row for row in records if row.line >= last[0].line]
        layout.end_before(last[0].line)
        text = f"the rows above are summed up in {rows_named(strip, left_out)}, so the table is taken to end there"
        yield Remark(strip.grid, text, "To load the rest, remove the footer's setting.")
    elif doubted := [row for row in named if row in averages or (row in last and len(last) > 1)]:
        text = f"{phrases.quoted(doubted[0].first)} in {rows_named(strip, doubted[:1])} loads as a record"
        yield Remark(strip.grid, text, "If such rows are worked out from the others, leave them out with where.")


def _is_named(layout: Layout, row: Row, *patterns: re.Pattern[str]) -> bool:
    """Beside other words or a date, the label names a measure or a person."""
    words = [at for at in row.filled if row.kinds[at] not in (Kind.NUMBER, Kind.MARK)]
    return len(words) == 1 and words[0] < layout.labels and any(own.fullmatch(row.texts[words[0]]) for own in patterns)


def _is_mean(layout: Layout, row: Row, others: Sequence[Row]) -> bool:
    """Whether each of its figures is, to the places that it shows. One round figure may be so by chance."""
    stated = {at: own for at in layout.figures if (own := number_in(row.texts[at])) is not None}
    for at, own in stated.items():
        values = [value for other in others if (value := number_in(other.texts[at])) is not None]
        half = Decimal("0.51").scaleb(max(-6, int(own.as_tuple().exponent)))
        if len(values) < 2 or abs(sum(values, Decimal()) / len(values) - own) > half:
            return False
    return significant_digits(list(stated.values())) > 2 and not layout.strip.grid.unseen


def sums_by_other_names(layout: Layout) -> list[Row]:
    """The rows that add up a run right above or below them, in so many digits that it is hardly chance."""
    records = layout.records
    if len(records) > _MOST_RECORDS or layout.columns.kind(layout.first_column) not in (Kind.TEXT, Kind.NUMBER):
        return []
    figures = layout.added_figures
    matches: dict[tuple[int, int], list[Decimal]] = defaultdict(list)
    for at in figures:
        values = [number_in(row.texts[at]) or Decimal() for row in records]
        counts = Counter(values)
        for index, value in enumerate(values):
            runs = {1: values[index + 1 : index + _MOST_ADDED], -1: values[max(0, index - _MOST_ADDED) : index][::-1]}
            for step, run in runs.items() if value and counts[value] < 3 else ():
                for length, total in enumerate(accumulate(run), 1):
                    if total == value and value not in run[:length]:
                        matches[index, step * length].append(value)
    fewest = 3 + len(str(len(records)))
    found = {
        at for (at, _), own in matches.items() if 2 * len(own) >= len(figures) and significant_digits(own) >= fewest
    }
    return [records[at] for at in sorted(found) if Kind.PERIOD not in records[at].kinds]


def significant_digits(numbers: Sequence[Decimal]) -> int:
    """A column that is ten times another proves nothing more."""
    return sum(map(len, {number.normalize().as_tuple().digits for number in numbers}))

"""Finds the subtotals of a report that `total_rows: skip` would miss, and a `where` that leaves them out."""

import itertools
import re
from collections.abc import Callable, Sequence
from decimal import Decimal

from reconciler.init.grids.cells import Kind, names_total, number_in
from reconciler.init.grids.layouts import Layout
from reconciler.init.grids.rows import Row
from reconciler.init.grids.summaries import significant_digits

_LONGEST_GROUP = 500
_RECENT_TOTALS = 8
_FEWEST_DIGITS = 5
_MOST_CLOSING = 2
_TOTAL_OF = re.compile(r"(?:sub-?)?total:? ", re.IGNORECASE)

_Figures = Sequence[Decimal]
NameOf = Callable[[Layout, int], str]


def subtotals_in(layout: Layout) -> list[Row]:
    """The rows that add up the records above them, and those worked out from such rows, as a profit is.

    There are none unless one of them is a sum of several records.
    """
    if layout.strip.grid.unseen:
        return []
    columns, previous = layout.added_figures, None
    found: dict[Row, _Figures] = {}
    parts: list[_Figures] = []
    counts: list[int] = []
    for row in layout.records:
        figures = [number_in(row.texts[at]) or Decimal() for at in columns]
        may_be_sum = previous and (any(map(names_total, row.words)) or _has_less(layout, row, previous, found))
        if may_be_sum and (count := _count_added(figures, parts)):
            found[row] = figures
            counts.append(count)
        elif previous in found and _combines(figures, list(found.values())[-_RECENT_TOTALS:]):
            found[row] = figures
        else:
            parts.append(figures)
        previous = row
    return list(found) if max(counts, default=0) > 1 else []


def are_beyond_chance(layout: Layout, subtotals: Sequence[Row]) -> bool:
    """Among small counts, a record or two may happen to be the sum of those above."""
    numbers = [own for row in subtotals for at in layout.added_figures if (own := number_in(row.texts[at]))]
    return len(subtotals) > 1 and significant_digits(numbers) >= _FEWEST_DIGITS


def _has_less(layout: Layout, row: Row, above: Row, totals: dict[Row, _Figures]) -> bool:
    """Whether it lacks a label or a date that the row above has. A grand total may be as bare as a subtotal."""
    lacking = set(above.filled).difference(row.filled, layout.figures)
    return bool(lacking) or (above in totals and row.filled == above.filled)


def _count_added(figures: _Figures, parts: Sequence[_Figures]) -> int:
    """How many of the last parts add up to the figures. Some of its columns may be rates, which do not add up."""
    stated, sums = [at for at, own in enumerate(figures) if own], [Decimal()] * len(figures)
    for count, part in enumerate(itertools.islice(reversed(parts), _LONGEST_GROUP), 1):
        sums = [total + own for total, own in zip(sums, part, strict=True)]
        matches = sum(_are_equal(figures[at], sums[at]) for at in stated)
        if matches and (matches == len(stated) or (count > 1 and 2 * matches >= len(stated))):
            return count
    return 0


def _combines(figures: _Figures, totals: Sequence[_Figures]) -> bool:
    """Whether they are the sum or the difference of two totals."""
    return any(figures) and any(
        all(_are_equal(own, one + sign * other) for own, one, other in zip(figures, *pair, strict=True))
        for pair in itertools.combinations(totals, 2)
        for sign in (1, -1)
    )


def _are_equal(one: Decimal, other: Decimal) -> bool:
    """A sheet's sums have the noise of binary fractions."""
    return abs(one - other) < Decimal("1e-6")


def without_subtotals(layouts: Sequence[Layout], name_of: NameOf) -> tuple[str, set[Row]] | None:
    """A `where` that every other record passes, with the rows that it leaves out."""
    if len({layout.names[: layout.labels] for layout in layouts}) > 1:
        return None
    return _by_blank(layouts, name_of) or _by_label(layouts, name_of)


def _by_blank(layouts: Sequence[Layout], name_of: NameOf) -> tuple[str, set[Row]] | None:
    """A date is the least likely to be blank in a later record. A few rows under the last total may lack it too."""
    first, totals = layouts[0], {row for layout in layouts for row in layout.subtotals}
    ends = ((own.subtotals[-1], own.records[-_MOST_CLOSING:]) for own in layouts if own.subtotals)
    closing = {row for last, rows in ends for row in rows if row.line > last.line}
    labels = (at for at in first.columns.used if at not in first.figures)
    for at in sorted(labels, key=lambda at: first.columns.kind(at) is not Kind.PERIOD):
        if all(own.names[at : at + 1] == first.names[at : at + 1] for own in layouts):
            blank = {row for layout in layouts for row in layout.records if not row.texts[at]}
            if totals <= blank <= totals | closing:
                return f"{name_of(first, at)} IS NOT NULL", blank
    return None


def _by_label(layouts: Sequence[Layout], name_of: NameOf) -> tuple[str, set[Row]] | None:
    """Labels such as `Total Rent` go by their first word, since a later file may have other groups."""
    totals = [row for layout in layouts for row in layout.subtotals]
    at = totals[0].filled[0]
    if any(row.filled[0] != at for row in totals) or layouts[0].columns.kind(at) is not Kind.TEXT:
        return None
    starts = tuple(dict.fromkeys(match[0] for row in totals if (match := _TOTAL_OF.match(row.first))))
    others = list(dict.fromkeys(row.first for row in totals if not row.first.startswith(starts)))
    labels = {row: row.texts[at] for layout in layouts for row in layout.records}
    taken = {row for row, label in labels.items() if label.startswith(starts) or label in others}
    if taken != set(totals) or not all(labels.values()):
        return None
    label = f"trim(coalesce({name_of(layouts[0], at)}, ''))"
    listed = ", ".join("'" + text.replace("'", "''") + "'" for text in others)
    tests = [f"{label} NOT LIKE '{start}%'" for start in starts] + [f"{label} NOT IN ({listed})"] * bool(others)
    return " AND ".join(tests), taken

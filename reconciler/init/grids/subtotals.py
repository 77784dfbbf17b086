"""Finds the subtotals of a report that `total_rows: skip` would miss, and a `where` that leaves them out."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal

from reconciler.init.grids.cells import Kind, names_total, number_in
from reconciler.init.grids.layouts import Layout
from reconciler.init.grids.rows import Row
from reconciler.init.grids.summaries import significant_digits

_LONGEST_GROUP = 500
_RECENT_TOTALS = 8
_FEWEST_DIGITS = 5

_Figures = Sequence[Decimal]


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


def lacked_by_subtotals(layouts: Sequence[Layout], columns: Iterable[int]) -> int | None:
    """A column that every record has and no subtotal. A date is the least likely to be blank in a later record."""
    totals = {row for layout in layouts for row in layout.subtotals}
    for at in sorted(columns, key=lambda at: layouts[0].columns.kind(at) is not Kind.PERIOD):
        if totals == {row for layout in layouts for row in layout.records if not row.texts[at]}:
            return at
    return None


def without_subtotals(
    layouts: Sequence[Layout], columns: Sequence[int], filled: Collection[int], name_of: Callable[[int], str]
) -> str | None:
    """A `where` that leaves out only rows with the very labels of these subtotals, since a load does not check it.

    `columns` are those that can hold labels. In the `filled` ones, a load sees no blanks.
    """
    totals = dict.fromkeys(row for layout in layouts for row in layout.subtotals)
    records = [row for layout in layouts for row in layout.records if row not in totals]
    of_records = {at: {row.texts[at] for row in records} for at in columns}
    kind = layouts[0].columns.kind
    # The keys are the cells that have to be blank, and those that have to hold the labels.
    labels: dict[tuple[tuple[int, ...], tuple[int, ...]], list[str]] = defaultdict(list)
    for row in totals:
        named = tuple(at for at in columns if row.texts[at])
        if unlike := [at for at in named if row.texts[at] not in of_records[at] and kind(at) is Kind.TEXT]:
            at = max(unlike, key=lambda at: names_total(row.texts[at]))
            labels[(), (at,)].append(row.texts[at])
            continue
        blank = tuple(at for at in columns if not row.texts[at] and at not in filled)
        # A record may well lack one cell. Dates and fractions are spelled otherwise once they are read.
        is_bare = sum("" not in of_records[at] for at in blank) > 1
        if not is_bare or not all(kind(at) is Kind.TEXT or _is_code(row, at, kind(at)) for at in named):
            return None
        labels[blank, named].append("|".join(row.texts[at] for at in named))
    tests = []
    for (blank, named), texts in labels.items():
        ways = [f"{name_of(at)} IS NOT NULL" for at in blank]
        if named:
            label = " || '|' || ".join(f"trim(coalesce({name_of(at)}::text, ''))" for at in named)
            listed = ", ".join("'" + text.replace("'", "''") + "'" for text in dict.fromkeys(texts))
            ways.append(f"{label} NOT IN ({listed})")
        tests.append(f"({' OR '.join(ways)})" if blank else ways[0])
    return " AND ".join(tests)


def _is_code(row: Row, at: int, kind: Kind | None) -> bool:
    """Whether it is a whole number, or a word that will make a column of those text."""
    return kind in (Kind.NUMBER, Kind.YEAR) and (row.texts[at].isdecimal() or row.kinds[at] is Kind.TEXT)

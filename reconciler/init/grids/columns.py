"""What a table's columns need beyond a type: marks in place of figures or on them, and periods across the header."""

import itertools
import re
from collections.abc import Sequence

from reconciler.columns.months import months_named
from reconciler.init.grids.cells import PERIODS, VALUES, Kind, footnote_marks_in, kind_of, names_total
from reconciler.init.grids.layouts import Layout

_LONGEST_FLAG = 4


def marks_in(layout: Layout) -> set[str]:
    """What stands in place of figures. A column that has nothing else may be one of ticks."""
    figures = {*layout.columns.numbers, *periods_across(layout)}.intersection(layout.figures)
    marked = (row for row in layout.records if Kind.MARK in row.kinds)
    return {row.texts[at] for row in marked for at in figures if row.kinds[at] is Kind.MARK} | {
        *layout.words_for_figures
    }


def footnote_marks_of(layout: Layout, at: int) -> list[str]:
    """Those that a few of a column's values have. On most of them, they would be part of the value."""
    if layout.columns.kind(at) not in VALUES:
        return []
    values = [row.texts[at] for row in layout.records if row.kinds[at] in VALUES]
    noted = [marks for text in values if not text.isdecimal() and (marks := footnote_marks_in(text))]
    return list(dict.fromkeys(itertools.chain(*noted))) if 2 * len(noted) <= len(values) else []


def grouped_in_total(layout: Layout) -> list[int]:
    """The columns in which only the total has commas between thousands. A load has to read it to know it for one."""
    if not (total := layout.last_total):
        return []
    grouped = (at for at in layout.figures if re.search(r"\d,\d{3}\.\d", total.texts[at]))
    return [at for at in grouped if not any("," in row.texts[at] for row in layout.records[:-1])]


def periods_across(layout: Layout) -> list[int]:
    """The columns that a period heads, if they are most of the table's figures."""
    header, columns = layout.header, layout.columns
    if header is None or not columns.used:
        return []
    periods = {row.texts[at] for row in header.rows for at in row.filled if row.kinds[at] in PERIODS}

    def has_period(name: str) -> bool:
        is_joined = len(header.rows) > 1
        return kind_of(name) in PERIODS or (is_joined and any(f" {own} " in f" {name} " for own in periods))

    headed = [at for at, name in enumerate(header.names) if at > columns.used[0] and has_period(name)]
    if not headed or any(columns.kind(at) not in (Kind.NUMBER, Kind.YEAR, Kind.MARK, Kind.BLANK) for at in headed):
        return []
    taken = {*headed, *flags_beside(layout, headed)}
    others = [header.names[at] for at in columns.used if at > headed[0] and at not in taken]
    is_named = all(others) and len({header.names[at] for at in headed}) == len(headed)
    return headed if is_named and sum(not names_total(name) for name in others) < len(headed) else []


def flags_beside(layout: Layout, across: Sequence[int]) -> list[int]:
    """The nameless columns that have a few letters for some of the figures to their left."""
    nameless = (at + 1 for at in across if layout.columns.kind(at + 1) is Kind.TEXT and not layout.names[at + 1])
    return [at for at in nameless if all(len(row.texts[at]) <= _LONGEST_FLAG for row in layout.body)]


def parts_of_key(layout: Layout) -> list[str]:
    """Of a first column such as Eurostat's `unit,geo\\TIME_PERIOD`, whose cells each have as many codes."""
    parts = layout.names[0].partition("\\")[0].split(",")
    are_names = len(set(parts)) == len(parts) > 1 and all(map(str.isidentifier, parts))
    return parts if are_names and {row.texts[0].count(",") for row in layout.records} == {len(parts) - 1} else []


def name_for_periods(names: Sequence[str]) -> str:
    if all(kind_of(name) is Kind.YEAR and len(name.split()[0].partition("(")[0].rstrip("*")) == 4 for name in names):
        return "year"
    if all(kind_of(name) in PERIODS for name in names):
        return "month" if all(months_named(name.strip("0123456789-/' .")) for name in names) else "period"
    return "measure"


def month_format(names: Sequence[str]) -> str | None:
    """The format of names such as `Jan 2024`, which stand for the first of their month."""
    for mark in " -/":
        if all(re.fullmatch(rf"[^\W\d_]+{mark}\d{{4}}", name) and months_named(name[:-5]) for name in names):
            return f"%b{mark}%Y"
    return None

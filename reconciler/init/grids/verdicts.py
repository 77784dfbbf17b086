"""Tells tables from what only has their shape: details such as `Account: 12`, notes, and lists of contents."""

import re
from collections.abc import Collection, Sequence

from reconciler.init.grids.cells import PERIODS, Kind, is_prose
from reconciler.init.grids.layouts import Layout
from reconciler.init.grids.rows import Row, several_cells

_SURELY_A_TABLE = 15
"""With this many rows of figures, nothing else has to speak for it."""
_ROWS_JUDGED = 200
_CONTENTS = re.compile(r"(?:table.of.)?contents?|index|inhalt\w*|sommaire|[ií]ndice|inhoud|目次", re.IGNORECASE)


def is_table(layout: Layout, sheets: Collection[str] = (), *, is_alone: bool = False) -> bool:
    """`sheets` are the workbook's others, and `is_alone` says that its strip has no other layout."""
    columns, records = layout.columns, layout.records[:_ROWS_JUDGED]
    if not records or (sheets and _lists_sheets(layout, sheets)):
        return False
    if len(columns.used) == 1:
        return _is_list(layout, records, is_among_sheets=bool(sheets))
    rows = several_cells(records)
    if _is_details(layout, rows, is_alone=is_alone):
        return False
    if any(at != columns.used[0] or len(columns.used) > 2 for at in columns.numbers):
        return len(rows) >= _SURELY_A_TABLE or _is_regular(layout, rows)
    return _is_table_of_words(layout, rows, is_alone=is_alone)


def may_be_notes(layout: Layout) -> bool:
    """Beside tables of figures, a few rows of words are as often a cover or a key as they are data."""
    return len(layout.columns.used) < 3 and not layout.columns.typed and len(layout.records) < _SURELY_A_TABLE


def describes_series(layout: Layout, below: Layout) -> bool:
    """Whether it only gives the units, sources and the like of each column of a time series further down."""
    own, series = layout.columns, below.columns
    if not series.used or own.used != series.used or len(layout.records) >= _SURELY_A_TABLE:
        return False
    is_series = series.kind(series.used[0]) in PERIODS and set(series.used[1:]) <= set(series.numbers)
    return is_series and own.kind(own.used[0]) is Kind.TEXT and not own.numbers and layout.top.line < below.top.line


def _lists_sheets(layout: Layout, sheets: Collection[str]) -> bool:
    """With figures beside the names, it may be a summary of the sheets."""

    def plain(text: str) -> str:
        return text.casefold().replace("_", " ").strip()

    records, starts = layout.records[:_ROWS_JUDGED], tuple(map(plain, sheets))
    naming = [row for row in records if any(plain(text).startswith(starts) for text in row.words)]
    has_figures = all(Kind.NUMBER in row.kinds[1:] for row in naming)
    return 2 * len(naming) >= len(records) and (
        not has_figures or bool(_CONTENTS.fullmatch(layout.strip.grid.sheet or ""))
    )


def _is_list(layout: Layout, records: Sequence[Row], *, is_among_sheets: bool) -> bool:
    """Whether a single column is data. A workbook's cover and notes are a few lines of several words."""
    rows = [layout.top, *records]
    is_wordy = 2 * sum(len(row.first.split()) > 2 for row in rows) >= len(rows)
    if is_among_sheets and is_wordy and len(records) < _SURELY_A_TABLE:
        return False
    is_unbroken = len(layout.body) + 1 >= len(layout.strip.rows) and not any(row.gap for row in layout.body)
    return is_unbroken and not any(is_prose(row.first) for row in rows)


def _is_details(layout: Layout, rows: Sequence[Row], *, is_alone: bool) -> bool:
    """Details are a few labels, each with one value, and the values are of all kinds."""
    used = layout.columns.used
    if not is_alone and all(row.first.endswith(":") for row in [layout.top, *rows]):
        return True
    if len(used) != 2 or layout.columns.kind(used[0]) is not Kind.TEXT or len(rows) >= _SURELY_A_TABLE:
        return False
    if layout.header is None or any(row.first.endswith(":") for row in [layout.top, *rows[:3]]):
        return True
    if layout.top.kinds[used[1]] is Kind.PERIOD and not is_alone:
        return True
    kinds = {Kind.NUMBER if row.kinds[used[1]] is Kind.YEAR else row.kinds[used[1]] for row in rows}
    is_whole_sheet = is_alone and layout.top is layout.strip.rows[0]
    return not is_whole_sheet and (len(kinds - {Kind.MARK, Kind.BLANK}) > 1 or (len(rows) < 2 and not is_alone))


def _is_regular(layout: Layout, rows: Sequence[Row]) -> bool:
    used = layout.columns.used
    misfits = sum(len(layout.columns.fit(row).unlike) for row in rows)
    is_named = 2 * sum(bool(layout.names[at]) for at in used) >= len(used) if layout.header else len(rows) > 2
    return is_named and misfits <= 0.15 * sum(len(row.filled) for row in rows)


def _is_table_of_words(layout: Layout, rows: Sequence[Row], *, is_alone: bool) -> bool:
    """It needs a full header. Under a title it also has to be dense, and more than terms with their explanations."""
    used = layout.columns.used
    is_legend = len(used) == 2 and 2 * sum(row.kinds[used[0]] is Kind.MARK for row in rows) >= len(rows)
    if is_legend or not all(layout.names[at] for at in used) or 2 * len(rows) <= min(len(layout.body), _ROWS_JUDGED):
        return False
    if not is_alone and len(rows) < 2 and not layout.columns.typed:
        return False
    if layout.top is layout.strip.rows[0]:
        return True
    is_explained = 3 * sum(any(map(is_prose, row.words)) for row in rows) > len(rows)
    is_dense = sum(map(layout.columns.share, used)) > 0.6 * len(used)
    return is_dense and not (len(used) < 4 and (is_explained or any(map(is_prose, layout.names))))

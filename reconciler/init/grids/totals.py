"""Decides what becomes of a table's rows of totals."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa

from reconciler import phrases
from reconciler.columns.shaper import Typed
from reconciler.columns.totals import check_totals, labelled_rows
from reconciler.init.grids.cells import Kind, names_total, number_in
from reconciler.init.grids.layouts import Layout
from reconciler.init.grids.remarks import Remark, rows_named
from reconciler.init.grids.rows import Row
from reconciler.init.grids.subtotals import are_beyond_chance, subtotals_in
from reconciler.init.grids.summaries import sums_by_other_names
from reconciler.model import TOTAL_LABEL

TO_LEAVE_OUT = "Totals count twice in a sum. To leave them out, set where."
_TO_LOAD = "To load the rest, remove the footer's setting and set total_rows: load."
_TO_LOAD_SUMS = "To load them, set total_rows: load."
_MOST_CLOSING = 2
"""So many rows under the last subtotal, such as its percentages, may be a footer."""


class Settled(NamedTuple):
    setting: str | None = None
    """What `total_rows` has to be."""
    remark: Remark | None = None


def settle_totals(layout: Layout) -> Settled:
    """They are skipped only if all of them add up. A lone last one that does not becomes part of the footer."""
    strip, grid, records = layout.strip, layout.strip.grid, layout.records
    labelled = [row for row in records if _is_labelled(row)]
    if not labelled:
        return _settle_subtotals(layout) or _settle_unlabelled(layout)
    typed = _as_typed(layout, records)
    found, mismatches = check_totals([typed])
    # The sums of a long table cannot be checked here, but its load will do so.
    sums = [records[index] for index in (labelled_rows(typed) if grid.unseen else found)]
    are_all_sums = all(row in sums or not _is_surely_total(row) for row in labelled)
    if sums and (grid.unseen or not mismatches) and are_all_sums and not _have_marks_for_words(layout, sums):
        layout.last_total = records[-1] if records[-1] in sums else None
        text = f"the totals in {rows_named(strip, sums)} are left out"
        return Settled("skip", Remark(grid, text, _TO_LOAD_SUMS))
    last = records[-1]
    is_among_dates = names_total(last.first) and layout.columns.kind(last.filled[0]) is Kind.PERIOD
    is_footer = last in sums or is_among_dates or TOTAL_LABEL.fullmatch(last.first.rstrip(": "))
    if labelled == [last] and len(records) > 1 and is_footer:
        layout.end_before(last.line)
        text = f"the total in {rows_named(strip, [last])} is left out"
        for mismatch in mismatches.values():
            stated, above = (f"{number:,.15g}" for number in (mismatch.stated, mismatch.sum_above))
            text = f"a total says {stated}, but the rows above it add up to {above}, and it is left out"
        return Settled(None, Remark(grid, text, _TO_LOAD))
    are_last = 1 < len(labelled) < len(records) - 1 and labelled == records[-len(labelled) :]
    if are_last and labelled[0] in sums_by_other_names(layout):
        layout.end_before(labelled[0].line)
        return Settled(None, Remark(grid, f"the totals in {rows_named(strip, labelled)} are left out", _TO_LOAD))
    if settled := _settle_subtotals(layout):
        return settled
    if not (found or mismatches or any(map(_is_surely_total, labelled))):
        return _settle_other_names(layout)
    return Settled("load" if found or mismatches or len(labelled) > 1 else None, loaded_totals(layout))


def _settle_subtotals(layout: Layout) -> Settled | None:
    """If they take a `where`, what becomes of them is said when the columns have their names."""
    if not are_beyond_chance(layout, subtotals := subtotals_in(layout)):
        return None
    remark, end = None, layout.records.index(subtotals[-1]) + 1
    closing, records = layout.records[end:], {*layout.records[:end]}.difference(subtotals)
    if 0 < len(closing) <= _MOST_CLOSING and all(map(_is_labelled, closing)) and _lacking(closing, records) == closing:
        layout.end_before(closing[0].line)
        remark = Remark(layout.strip.grid, f"the totals in {rows_named(layout.strip, closing)} are left out", _TO_LOAD)
    found, mismatches = check_totals([_as_typed(layout, layout.records)])
    sums, wrong = ({layout.records[index] for index in own} for own in (found, mismatches))
    if sums == {*subtotals} and not wrong and not _have_marks_for_words(layout, subtotals):
        text = f"the totals in {rows_named(layout.strip, [*subtotals, *closing] if remark else subtotals)} are left out"
        return Settled("skip", Remark(layout.strip.grid, text, _TO_LOAD if remark else _TO_LOAD_SUMS))
    layout.subtotals = subtotals
    # Beside the `where`, a load can still know a new group's total by its sum.
    return Settled("skip" if sums and sums | wrong <= {*subtotals} else "load", remark)


def loaded_totals(layout: Layout) -> Remark:
    rows = rows_named(layout.strip, filter(_is_labelled, layout.records))
    text = f"the totals in {rows} are loaded, as not all of the table's are sums of the rows above"
    return Remark(layout.strip.grid, text, TO_LEAVE_OUT)


def _is_labelled(row: Row) -> bool:
    words = [text for text, kind in zip(row.texts, row.kinds, strict=True) if kind is Kind.TEXT]
    return len(words) < 4 and any(map(names_total, words)) and (Kind.NUMBER in row.kinds or Kind.YEAR in row.kinds)


def _is_surely_total(row: Row) -> bool:
    """Beside other words or a date, the label may be the name of a company or of a payment."""
    return Kind.PERIOD not in row.kinds and row.kinds.count(Kind.TEXT) < 3


def _have_marks_for_words(layout: Layout, rows: Sequence[Row]) -> bool:
    """In a column of words a mark stays text, so a load would take the row for a record."""
    return any(row.kinds[at] is Kind.MARK and layout.columns.kind(at) is Kind.TEXT for row in rows for at in row.filled)


def _as_typed(layout: Layout, records: Sequence[Row]) -> Typed:
    """The cells as a load will see them, with no marks."""
    return Typed(
        {
            str(at): pa.array(
                [None if r.kinds[at] in (Kind.BLANK, Kind.MARK) else r.texts[at] for r in records], pa.string()
            )
            for at in layout.columns.used
        }
    )


def _settle_unlabelled(layout: Layout) -> Settled:
    """The first or last record may be a total by another name, as a country is above its regions, or by none."""
    records, strip = layout.records, layout.strip
    if len(records) < 3 or strip.grid.unseen:
        return Settled()
    columns = [[number_in(row.texts[at]) or 0 for row in records] for at in layout.added_figures]
    for index, row in ((-1, records[-1]), (0, records[0])):
        sums = sum(bool(own[index]) and math.isclose(2 * own[index], sum(own), rel_tol=0.001) for own in columns)
        place = rows_named(strip, [row])
        if sums and index and row.filled[0] >= layout.labels and all(r.filled[0] < layout.labels for r in records[:-1]):
            layout.end_before(row.line)
            return Settled(None, Remark(strip.grid, f"the total in {place} is left out", _TO_LOAD))
        if 3 * sums >= len(columns) and (sums > 1 or (sums and len(records) > 5)) and len(records) > 3:
            text = (
                f"{place}, {phrases.quoted(max(row.texts[: layout.labels], key=len))}, adds up the others and is loaded"
            )
            return Settled(None, Remark(strip.grid, text, TO_LEAVE_OUT))
    return _settle_other_names(layout)


def _settle_other_names(layout: Layout) -> Settled:
    if not (sums := sums_by_other_names(layout) or subtotals_in(layout) or _called_totals(layout)):
        return Settled(None, _set_apart(layout))
    text = f"other rows are added up in {rows_named(layout.strip, sums)}, and all of them are loaded"
    return Settled(None, Remark(layout.strip.grid, text, TO_LEAVE_OUT))


def _called_totals(layout: Layout) -> list[Row]:
    """Among other words, "Total" may be a category. It is not if the row lacks a cell that all the others have."""
    with_figures = (row for row in layout.records if Kind.NUMBER in row.kinds)
    called = [row for row in with_figures if any(map(TOTAL_LABEL.fullmatch, row.texts))]
    return _lacking(called, {*layout.records}.difference(called)) if called else []


def _set_apart(layout: Layout) -> Remark | None:
    """Rows under a blank one that lack what all above it have are often aggregates, as regions are under countries."""
    records = layout.records
    end = next((at for at, row in enumerate(records) if at and row.gap), len(records))
    if not layout.is_report or not layout.figures or layout.headings or not len(records) > end > len(records) - end:
        return None
    if _lacking(records[end:], records[:end]) != records[end:]:
        return None
    text = f"the figures in {rows_named(layout.strip, records[end:])} stand apart from the others, but load as records"
    return Remark(layout.strip.grid, text, "If they are totals or notes, leave them out with where.")


def _lacking(rows: Sequence[Row], others: Collection[Row]) -> list[Row]:
    """Those of the rows that lack a cell which all the others have."""
    always = set.intersection(*(set(row.filled) for row in others)) if others else set()
    return [row for row in rows if not always.issubset(row.filled)]

"""Writes the columns of one table, so that they suit each of its parts in every file."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from reconciler import phrases
from reconciler.columns.names import column_names, name_with_signs, unused
from reconciler.init.grids import patterns
from reconciler.init.grids.cells import VALUES, Kind, footnote_marks_in, names_total
from reconciler.init.grids.columns import (
    flags_beside,
    footnote_marks_of,
    grouped_in_total,
    marks_in,
    month_format,
    name_for_periods,
    parts_of_key,
    periods_across,
)
from reconciler.init.grids.fills import written_once
from reconciler.init.grids.layouts import Layout
from reconciler.init.grids.ragged import split_numbers
from reconciler.init.grids.remarks import Remark, columns_named, rows_named
from reconciler.init.grids.runs import Run
from reconciler.init.grids.subtotals import lacked_by_subtotals, without_subtotals
from reconciler.init.grids.totals import TO_LEAVE_OUT
from reconciler.init.structure import FoundTable
from reconciler.model import HEADINGS, NULL_WORDS, SECTION
from reconciler.names import normalise, signs_in


class ColumnDraft:
    """Fills in a table's `columns`, `unpivot` and `where`."""

    def __init__(self, runs: Sequence[Run], table: FoundTable) -> None:
        self._table = table
        self._layouts = [layout for run in runs for layout in run.layouts]
        self._corners = [name for run in runs if len(run.corners) > 1 for name in run.corners]
        self._taken = {name for layout in self._layouts for name in column_names(layout.names)}
        self._names: dict[tuple[str, ...], list[str]] = {}
        self._given: dict[str, str] = {}
        self.remarks: list[Remark] = []
        self._loads_subtotals = False
        self._across = self._choose_across()
        self._has_titles = bool(self._corners) or any(run.titles for run in runs)
        if self._has_titles:
            self._add_cell(SECTION, "tells the stacked tables apart")
        marks = sorted(set[str]().union(*map(marks_in, self._layouts)))
        for layout in (layout for layout in self._layouts if layout.header):
            self._draft_names(layout)
            self._draft_fills(layout)
            self._draft_values(layout, marks)
            self._draft_strays(layout)
        self._draft_subtotals()
        if self._across:
            self._draft_unpivot()

    def _remark(self, layout: Layout, text: str, remedy: str) -> None:
        self.remarks.append(Remark(layout.strip.grid, text, remedy))

    def _new_name(self, name: str) -> str:
        if name not in self._given:
            self._given[name] = unused(name, self._taken)
        return self._given[name]

    def _add_cell(self, cell: str, reason: str) -> None:
        self._table.columns[name := self._new_name("title" if cell == SECTION else cell)] = {"cell": cell}
        self._table.reasons[name] = reason

    def _choose_across(self) -> dict[Layout, list[int]]:
        """The columns to unpivot. One period in each file will do if it is not always the same."""
        across = {layout: periods_across(layout) for layout in self._layouts}
        if not all(across.values()) or len({layout.names[at] for layout, own in across.items() for at in own}) < 2:
            return {}
        # Q1 and Q2 may be questions, and as quarters they will be the same in every file.
        headings = {tuple(layout.names[at] for at in own) for layout, own in across.items()}
        if len(headings) == 1 and all(re.fullmatch(r"[A-Za-z]\d\d?", name) for name in min(headings)):
            return {}
        # Months without a year are the same in every file too, so figures beside them need not be repeated.
        beside = (layout.names[at] for layout, own in across.items() for at in layout.figures if at not in own)
        if not re.search(r"\d", "".join(map("".join, headings))) and not all(map(names_total, beside)):
            return {}
        return {layout: sorted({*own, *_among_periods(layout, own)}) for layout, own in across.items()}

    def _column(self, layout: Layout, at: int) -> dict[str, Any]:
        """The settings of the column that gets these cells."""
        return self._table.columns.setdefault(self._name(layout, at), {})

    def _name(self, layout: Layout, at: int) -> str:
        if at in self._across.get(layout, ()):
            return self._new_name("value")
        if layout.names not in self._names:
            self._names[layout.names] = column_names(layout.names)
        written, name = layout.names[at], self._names[layout.names][at]
        if layout.header and (row := layout.header.of_labels) and normalise(row.texts[at]):
            name, source = self._new_name(normalise(row.texts[at])), [name]
        elif written in self._corners and at == layout.first_column:
            name, source = self._new_name("label"), list(dict.fromkeys(self._corners))
        elif not written and layout.header and at < layout.labels and layout.columns.kind(at) is not Kind.NUMBER:
            kind = _word_for(layout, at)
            others = [own for own in layout.columns.used if own < at and layout.names[own] in ("", *self._corners)]
            place = sum(_word_for(layout, own) == kind for own in others)
            name, source = self._new_name(f"{kind}_{place + 1}" if place else kind), [name]
        elif _needs_spelling(written, layout.names):
            name, source = name_with_signs(written).strip("_") if signs_in(written) else name, [written]
        else:
            return name
        own = self._table.columns.setdefault(name, {})
        own["from"] = list(dict.fromkeys([*own.get("from", ()), *source]))
        return name

    def _draft_names(self, layout: Layout) -> None:
        """Declares the columns that need another name, that find the header, or that are not to be unpivoted."""
        across = self._across.get(layout)
        flags, parts = flags_beside(layout, across or ()), parts_of_key(layout)
        for place, part in enumerate(parts):
            strip = rf"^([^,]*,){{{place}}}|,.*" if place else ",.*"
            self._table.columns[self._new_name(normalise(part))] = {
                "type": "text",
                "from": layout.names[0],
                "strip": strip,
            }
        is_renamed = self._has_titles or bool(layout.header and layout.header.of_labels)
        for at, name in enumerate(layout.names):
            if at in flags or (parts and not at):
                continue
            is_used = at in layout.columns.used
            if across is not None and at not in across and (name or is_used):
                self._column(layout, at)
                if at in layout.figures:
                    self._note_repeated(layout, at)
            elif is_used and at < layout.labels and (not name or is_renamed):
                self._column(layout, at)

    def _note_repeated(self, layout: Layout, at: int) -> None:
        self._table.reasons[self._name(layout, at)] = "the same in each of a record's rows; do not add it up"
        if not names_total(layout.names[at]):
            text = f"{phrases.quoted(layout.names[at])} is repeated in the row of each period"
            self._remark(layout, text, "Do not add it up. To give it rows of its own, remove its column.")

    def _draft_fills(self, layout: Layout) -> None:
        filled = dict(written_once(layout)) if layout.records else {}
        # A column that is filled down takes the headings that stand in it.
        if any(row.filled[-1] not in filled for row in layout.headings):
            for cell in reversed(HEADINGS[1 : layout.heading_levels]):
                self._add_cell(cell, "a heading of a higher level")
            self._add_cell(HEADINGS[0], "the nearest heading above the row")
        for at, is_proven in filled.items():
            self._column(layout, at)["fill"] = "down"
            self._table.reasons[self._name(layout, at)] = "a label stands for the rows under it"
            if not is_proven:
                text = f"blank cells in {columns_named(layout.strip, [at])} take the value above them"
                self._remark(layout, text, "If they mean that there is none, remove fill.")
        first = layout.first_column
        blank = [row for row in layout.records if not row.texts[first] and not names_total(row.first)]
        is_telling = 4 * len(blank) > len(layout.records) or (blank and layout.above and layout.labels > first + 1)
        if is_telling and first not in filled and layout.records[0].texts[first]:
            text = f"blank cells in {columns_named(layout.strip, [first])} load as NULL"
            self._remark(layout, text, "If they stand for the value above, set fill: down on the column.")

    def _draft_values(self, layout: Layout, marks: Sequence[str]) -> None:
        """Every column of figures gets all of the table's marks, since a later file may have them in any."""
        # Types are guessed with the usual words for a missing value, and a spreadsheet's errors, in mind.
        unusual = [mark for mark in marks if mark not in NULL_WORDS and not re.match("#[A-Z]", mark)]
        if unusual:
            for at in layout.figures:
                if at in layout.columns.numbers or all(row.texts[at] in ("", *marks) for row in layout.records):
                    _extend(self._column(layout, at), "null_values", marks)
            if own := sorted(marks_in(layout).intersection(unusual)):
                text = f"{phrases.listed(own)} in place of a figure {'loads' if len(own) == 1 else 'load'} as NULL"
                self._remark(layout, text, "If a mark means zero or has to be kept, change null_values and the type.")
        for at in (*split_numbers(layout), *grouped_in_total(layout)):
            self._column(layout, at)["thousands"] = ","
        noted = {at: own for at in layout.columns.used if (own := footnote_marks_of(layout, at))}
        for at, own in noted.items():
            _add_strip(self._column(layout, at), own)
        if noted:
            text = f"footnote marks are taken off the values in {columns_named(layout.strip, list(noted))}"
            self._remark(layout, text, "To keep them, remove strip and declare the column text.")

    def _draft_strays(self, layout: Layout) -> None:
        if not layout.strays:
            return
        whole = [
            at for at in layout.columns.used if at < layout.labels and all(row.texts[at] for row in layout.records)
        ]
        if whole and layout not in self._across:
            test = f"{self._in_sql(layout, whole[0])} IS NOT NULL"
            self._add_where(test, "some rows have only words among the figures")
        else:
            for row in layout.strays:
                for at in row.filled:
                    _extend(self._column(layout, at), "null_values", [row.texts[at]])
        example = phrases.quoted(layout.strays[0].first)
        text = f"words among the figures, such as {example}, are left out of {rows_named(layout.strip, layout.strays)}"
        self._remark(layout, text, "If they head groups of rows, only _line tells those apart.")

    def _draft_subtotals(self) -> None:
        if not (totalled := [layout for layout in self._layouts if layout.subtotals]):
            return
        self._loads_subtotals = not self._leave_out_subtotals()
        for layout in totalled:
            rows = rows_named(layout.strip, layout.subtotals)
            if self._loads_subtotals:
                self._remark(layout, f"the rows above are added up in {rows}, and all of them are loaded", TO_LEAVE_OUT)
            else:
                remedy = "It knows only these labels, so add those of later totals. To load the totals, remove it."
                self._remark(layout, f"where leaves out the totals in {rows}", remedy)

    def _leave_out_subtotals(self) -> bool:
        """Returns whether a `where` can tell them from the records."""
        first = self._layouts[0]
        others = (at for at in first.columns.used if at not in first.figures)
        columns = {at: self._table.columns.get(self._name(first, at), {}) for at in others if first.header}
        if not all(
            own.header and own.names[at : at + 1] == (first.names[at],) for own in self._layouts for at in columns
        ):
            return False
        as_written = [at for at, own in columns.items() if "strip" not in own]
        filled = {at for at, own in columns.items() if "fill" in own}
        if not (test := without_subtotals(self._layouts, as_written, filled, partial(self._in_sql, first))):
            return False
        self._add_where(test, "the other rows are totals")
        if (at := lacked_by_subtotals(self._layouts, (at for at in columns if at not in filled))) is not None:
            self._column(first, at)["required"] = True
            self._table.reasons[self._name(first, at)] = "totals lack it, so a new one is reported"
        return True

    def _in_sql(self, layout: Layout, at: int) -> str:
        """Declares a column, and returns its name in quotes, since it may be a word of SQL's such as `order`."""
        self._column(layout, at)
        return f'"{self._name(layout, at)}"'

    def _add_where(self, test: str, reason: str) -> None:
        keys = self._table.keys
        if test not in keys.get("where", ""):
            keys["where"] = f"{keys['where']} AND {test}" if "where" in keys else test
            self._table.reasons["where"] = reason

    def _draft_unpivot(self) -> None:
        headings = [layout.names[at] for layout, own in self._across.items() for at in own]
        names, values = self._new_name(name_for_periods(headings)), self._new_name("value")
        own = self._table.columns.pop(values, {})
        pattern = month_format(headings)
        self._table.columns |= {names: {"type": "date", "format": pattern} if pattern else {}, values: own}
        if marks := [mark for heading in dict.fromkeys(headings) for mark in footnote_marks_in(heading)]:
            _add_strip(self._table.columns[names], marks)
        self._table.keys["unpivot"] = {"names_to": names, "values_to": values}
        if any(flags_beside(layout, own) for layout, own in self._across.items()):
            self._table.keys["unpivot"]["flags_to"] = flag = self._new_name("flag")
            self._table.columns[flag] = {"type": "text"}
        self._table.reasons["unpivot"] = "periods run across the header, so each becomes a row"

    @property
    def loads_totals(self) -> bool:
        names = (layout.names[at] for layout, own in self._across.items() for at in own)
        return self._loads_subtotals or any("total" in name.lower() or names_total(name) for name in names)


def _word_for(layout: Layout, at: int) -> str:
    """What to call a column of labels that has no name."""
    if layout.columns.kind(at) is Kind.YEAR and all(len(row.texts[at]) == len("20240131") for row in layout.records):
        return "date"
    return {Kind.YEAR: "year", Kind.PERIOD: "period"}.get(layout.columns.kind(at), "label")


def _needs_spelling(written: str, names: Sequence[str]) -> bool:
    """Whether only its signs tell a name from another, as with `Change` and `Change %`."""
    is_alike = not normalise(written) or sum(normalise(own) == normalise(written) for own in names) > 1
    return bool(written) and is_alike and names.count(written) == 1


def _among_periods(layout: Layout, across: Sequence[int]) -> list[int]:
    """The other figures that have to become rows too. A name with a number in it will be another next time."""
    others = [at for at in layout.figures if at > across[0]]
    # A record without a value for any period would give no row, and so lose its other figures.
    if any(
        row.filled[-1] > across[0]
        and all(row.kinds[at] in (Kind.BLANK, Kind.MARK) for at in across)
        and any(row.kinds[at] in VALUES for at in others)
        for row in layout.records
    ):
        return others
    return [at for at in others if re.search(r"\d\d", layout.names[at]) and not names_total(layout.names[at])]


def _extend(settings: dict[str, Any], key: str, values: Collection[str]) -> None:
    settings[key] = sorted({*settings.get(key, ()), *values})


def _add_strip(settings: dict[str, Any], marks: Sequence[str]) -> None:
    settings["strip"] = patterns.either([*filter(None, settings.get("strip", "").split("|")), *marks])

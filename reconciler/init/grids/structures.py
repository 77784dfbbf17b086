"""Makes structures of the files that fill the same tables."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from reconciler import phrases
from reconciler.init.completeness import Trailers, may_label_trailer
from reconciler.init.flat import doubts_of
from reconciler.init.grids.column_drafts import ColumnDraft
from reconciler.init.grids.ragged import can_cut_long_rows, has_short_rows
from reconciler.init.grids.remarks import Remark, sheets_named
from reconciler.init.grids.runs import Run
from reconciler.init.grids.surveys import Survey
from reconciler.init.grids.table_drafts import REASONS, TOTAL_REASONS, TableDraft
from reconciler.init.structure import Doubt, FoundTable, Structure
from reconciler.init.tables import by_settings

_MOST_PLACES = 4


def sheet_of(own: Survey, runs: Sequence[Run]) -> tuple[str, ...]:
    """The table's `sheet`. Where all of several sheets are alike, a later file may have others."""
    sheets = tuple(dict.fromkeys(run.strip.grid.sheet for run in runs if run.strip.grid.sheet))
    if len(sheets) < len(own.sheets):
        return sheets
    return ("*",) if len(sheets) > 1 else ()


class AlikeFiles:
    """Files that fill the same tables."""

    def __init__(self, surveys: Sequence[Survey]) -> None:
        self._surveys = {id(own.sample): own for own in surveys}
        self._is_only = len(surveys[0].tables) == 1
        self._takes_all_sheets = self._is_only and any(sheet_of(own, own.runs) == ("*",) for own in surveys)
        self._given = surveys[0].sample.given.model_dump(exclude_unset=True)
        for own in surveys:
            self._note_found(own)
        self._trailers = self._take_trailers(surveys)
        strips = [strip for own in surveys for strip in own.strips]
        self._runs = [[run for own in surveys for run in own.tables[at]] for at in range(len(surveys[0].tables))]
        self._drafts = [TableDraft(runs, strips, self._given) for runs in self._runs]
        self._tables = [FoundTable(name) for name in _names(surveys[0])]
        self._columns = [ColumnDraft(runs, table) for runs, table in zip(self._runs, self._tables, strict=True)]

    def _note_found(self, own: Survey) -> None:
        """Notes how to read the file while its columns are not yet declared."""
        found, first = own.sample.table.found, own.runs[0]
        found.pop("skip_rows", None)
        if self._is_only and not first.is_stacked:
            found["skip_rows"] = first.first.top.line - 1
            found |= {} if first.first.header else {"header": False}
        found["footer_pattern"] = self._given.get("footer_pattern") or "."

    def _take_trailers(self, surveys: Sequence[Survey]) -> Trailers:
        """Keeps control records out of the layouts. Only a file whose end stands out is searched for one."""
        lasts = {own: own.runs[0].layouts[-1] for own in surveys if self._is_only and not own.runs[0].is_stacked}
        suspects = [
            own
            for own, last in lasts.items()
            if last.below or last.bottom.size != last.top.size or may_label_trailer(last.bottom.first)
        ]
        trailers = Trailers([own.sample for own in suspects])
        for own in suspects:
            if line := trailers.line_of(own.sample):
                lasts[own].end_before(line)
                if [row.line for row in lasts[own].below] == [line]:
                    lasts[own].below = []
        return trailers

    def structures(self) -> list[Structure]:
        """One for each set of settings that some of the files need."""
        surveys, variants = list(self._surveys.values()), []
        for own in surveys:
            layouts = [layout for run in own.runs for layout in run.layouts]
            if any(map(has_short_rows, layouts)) and "short_rows" not in self._given:
                own.sample.table.settings["short_rows"] = "pad"
                own.sample.table.reasons["short_rows"] = REASONS["short_rows"]
        for dialect, reasons, samples in by_settings([own.sample for own in surveys]):
            alike: dict[str, list[Survey]] = defaultdict(list)
            for own in (self._surveys[id(sample)] for sample in samples):
                alike[repr(self._fixed_keys(own))].append(own)
            variants += [(dialect, reasons, own) for own in alike.values()]
        return [self._structure(*variant) for variant in sorted(variants, key=lambda variant: -len(variant[2]))]

    def _fixed_keys(self, own: Survey) -> list[dict[str, Any]]:
        keys = []
        for draft, runs in zip(self._drafts, own.tables, strict=True):
            sheet = sheet_of(own, runs) or ("*",) * self._takes_all_sheets
            keys.append(({"sheet": list(sheet)} if sheet else {}) | draft.fixed_keys(runs, is_only=self._is_only))
        return keys

    def _structure(self, dialect: dict[str, Any], reasons: dict[str, str], surveys: Sequence[Survey]) -> Structure:
        samples = [own.sample for own in surveys]
        structure = Structure(samples, dict(dialect), self._tables, dict(reasons))
        for at, keys in enumerate(self._fixed_keys(surveys[0])):
            # The tables of a file that has several are the same in every structure.
            runs = [run for own in surveys for run in own.tables[at]] if self._is_only else self._runs[at]
            keys |= self._drafts[at].shared_keys(runs)
            keys |= {"total_rows": "load"} if self._columns[at].loads_totals else {}
            self._write({name: value for name, value in keys.items() if name not in self._given}, structure, at)
        for own in surveys:
            if any(can_cut_long_rows(layout) for run in own.runs for layout in run.layouts):
                own.sample.table.found["long_rows"] = "cut"
        structure.left_out = _left_out_of(surveys)
        remarks = [remark for draft in self._drafts for remark in draft.remarks]
        remarks += (remark for draft in self._columns for remark in draft.remarks)
        structure.doubts = _doubts_in(surveys, remarks)
        structure.checks = partial(self._trailers.draft, samples)
        return structure

    def _write(self, keys: dict[str, Any], structure: Structure, table: int) -> None:
        """The settings of an only table go in the format, where they may differ from one structure to the next."""
        for name, value in keys.items():
            is_of_format = self._is_only or name == "ignore_sections"
            into = structure.format if is_of_format else self._tables[table].keys
            into[name] = list(dict.fromkeys([*into.get(name, ()), *value])) if name == "ignore_sections" else value
            reasons = structure.reasons if is_of_format else self._tables[table].reasons
            reasons[name] = TOTAL_REASONS[value] if name == "total_rows" else REASONS.get(name, "")


def _left_out_of(surveys: Sequence[Survey]) -> list[str]:
    """Of the first file that has any. The others are counted."""
    with_any = [(own, parts) for own in surveys if (parts := own.left_out())]
    if not with_any or len(surveys) == 1:
        return [part for _, parts in with_any for part in parts]
    (first, parts), *others = with_any
    more = [f"the like in {phrases.count(len(others), 'more file')}"] if others else []
    return [*(f"{part} in {first.sample.shown}" for part in parts), *more]


def _doubts_in(surveys: Sequence[Survey], remarks: Sequence[Remark]) -> list[Doubt]:
    """A doubt is worded as it is for the first grid that it concerns."""
    owners = {id(grid): own for own in surveys for grid in own.grids}
    alike: dict[str, list[Remark]] = defaultdict(list)
    for remark in (*(remark for own in surveys for remark in own.remarks), *remarks):
        if id(remark.grid) in owners:
            alike[remark.remedy].append(remark)
    doubts = doubts_of([own.sample for own in surveys])
    for remedy, own in alike.items():
        texts = list(dict.fromkeys(remark.text for remark in own if remark.grid is own[0].grid))
        text = "; ".join(texts[:_MOST_PLACES]) + ", and more like this" * (len(texts) > _MOST_PLACES)
        if len(owners[id(own[0].grid)].grids) > 1:
            first, *others = dict.fromkeys(remark.grid.sheet or "" for remark in own)
            text = f"in {sheets_named([first])}, {text}" + f"; likewise in {sheets_named(others)}" * bool(others)
        doubts.append(Doubt(text, remedy, list(dict.fromkeys(owners[id(each.grid)].sample.shown for each in own))))
    return doubts


def _names(own: Survey) -> list[str]:
    """A table is named after its sheet, if it has one to itself. In a CSV file, the largest is named after the file."""
    names = []
    sizes = [sum(layout.size for run in runs for layout in run.layouts) for runs in own.tables]
    for runs, size in zip(own.tables, sizes, strict=True):
        first, sheets = runs[0].first, [run.strip.grid.sheet or "" for run in runs]
        is_shared = any(run.strip.grid is first.strip.grid for run in own.runs if run not in runs)
        title = (
            first.above[-1].first
            if first.above and first.above[-1].filled == first.top.filled[:1] and not runs[0].titles
            else ""
        )
        if not is_shared:
            names.append(_shared_words(sheets) or sheets[0])
        elif title and len(title) < 40:
            names.append(title)
        else:
            is_main = not sheets[0] and size == max(sizes) and "" not in names
            names.append("" if is_main else f"{sheets[0] if len(own.sheets) > 1 else ''} {first.top.first[:30]}")
    return names


def _shared_words(names: Sequence[str]) -> str:
    words = [name.replace("_", " ").split() for name in names]
    return " ".join(word for word in words[0] if all(word in own for own in words))

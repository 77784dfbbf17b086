"""Finds the tables of one file, and accounts for all that is outside them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from reconciler.formats.grid import Grid, GridFormat
from reconciler.init.grids.bodies import layouts_in
from reconciler.init.grids.cells import VALUES, Kind, is_prose
from reconciler.init.grids.layouts import Layout, with_surroundings
from reconciler.init.grids.remarks import Remark, columns_named, rows_named, sheets_named
from reconciler.init.grids.rows import Row, Strip, several_cells
from reconciler.init.grids.runs import Run, runs_in, tables_of
from reconciler.init.grids.strips import strips_in
from reconciler.init.grids.verdicts import describes_series, is_table, may_be_notes
from reconciler.init.samples import Sample

_ADD_A_TABLE = "If that is a table, add it to tables with its sheet, section or column_range."


@dataclass(eq=False)
class Survey:
    sample: Sample
    grids: list[Grid]
    strips: list[Strip]
    """Those of the sheets that are not hidden."""
    tables: list[list[Run]]
    remarks: list[Remark] = field(default_factory=list)

    @property
    def runs(self) -> list[Run]:
        return [run for table in self.tables for run in table]

    @property
    def sheets(self) -> list[str]:
        return list(dict.fromkeys(strip.grid.sheet for strip in self.strips if strip.grid.sheet))

    def left_out(self) -> list[str]:
        """Sheets that lose the same rows share a phrase."""
        layouts: dict[Strip, list[Layout]] = defaultdict(list)
        for run in self.runs:
            layouts[run.strip] += run.layouts
        titles = {row for run in self.runs for row in run.titles}
        taken, phrases = {strip.grid.sheet for strip in layouts}, defaultdict(list)
        for strip in self.strips:
            if own := layouts.get(strip):
                if rows := [row for layout in own for row in _unloaded(layout) if row not in titles]:
                    beside = f" in columns {strip.column_range}" if strip.column_range else ""
                    phrases[f"the titles and notes in {rows_named(strip, rows)}{beside}"].append(strip.grid.sheet or "")
            elif strip.grid.sheet in taken:
                used = sorted({at for row in strip.rows for at in row.filled})
                phrases[f"the notes in {columns_named(strip, used)}"].append(strip.grid.sheet or "")
        said = [f"{text} of {sheets_named(own)}" if len(self.sheets) > 1 else text for text, own in phrases.items()]
        others = [sheet for sheet in self.sheets if sheet not in taken]
        return said + [f"{sheets_named(others)}, with no table"] * bool(others)


def _unloaded(layout: Layout) -> list[Row]:
    return [*layout.above, *(layout.header.skipped if layout.header else ()), *layout.strays, *layout.below]


def survey(sample: Sample, most_cells: int) -> Survey:
    given = sample.given.model_dump(exclude_unset=True)
    reader = sample.options(sample.table.settings | {"skip_rows": given.get("skip_rows")}).open()
    has_header = given.get("header")
    assert isinstance(reader, GridFormat)
    with sample.open() as stream:
        grids = list(reader.grids(stream, most_cells))
    found = {strip: layouts_in(strip, has_header) for grid in grids if not grid.is_hidden for strip in strips_in(grid)}
    chosen = _choose(found, [grid.sheet for grid in grids if grid.sheet])
    for layouts in chosen.values():
        with_surroundings(layouts)
    result = Survey(
        sample, grids, list(found), tables_of([run for layouts in chosen.values() for run in runs_in(layouts)])
    )
    starts = {row for run in result.runs for row in run.titles}
    for layout in (layout for layouts in chosen.values() for layout in layouts):
        layout.below = list(itertools.takewhile(lambda row: row not in starts, layout.below))
    result.remarks += (remark for strip in found for remark in _data_left_out(strip, chosen.get(strip, ()), starts))
    if any(run.first.figures for run in result.runs):
        result.remarks += (_as_table(run.first) for run in result.runs if may_be_notes(run.first))
    result.remarks += (_hidden(grid) for grid in grids if grid.is_hidden)
    return result


def _choose(found: dict[Strip, list[Layout]], sheets: Sequence[str]) -> dict[Strip, list[Layout]]:
    """The layouts that are tables. A file has at least one, however little it looks like it."""
    chosen = {}
    for strip, layouts in found.items():
        others = [name for name in sheets if name != strip.grid.sheet]
        tables = [layout for layout in layouts if is_table(layout, others, is_alone=len(layouts) == 1)]
        tables = [own for own in tables if not describes_series(own, tables[-1])]
        # A small table may look like details, but not if it has the header of another.
        headers = [layout.names for layout in layouts if layout.header and layout.records]
        tables = [own for own in layouts if own in tables or (headers.count(own.names) > 1 and own.header)]
        if strip.grid.unseen and not strip.grid.sheet and tables:
            # Sections would hold all of a long file in memory.
            largest = max(tables, key=lambda layout: layout.size)
            tables = [layout for layout in tables if layout.names == largest.names or layout.size > 100]
        if tables:
            chosen[strip] = tables
    every = [layout for layouts in found.values() for layout in layouts]
    if not chosen and every:
        best = max(reversed(every), key=lambda layout: (layout.size, len(layout.top.filled)))
        chosen[best.strip] = [best]
    return chosen


def _data_left_out(strip: Strip, tables: Sequence[Layout], titles: set[Row]) -> Iterator[Remark]:
    if not tables:
        rows = several_cells(strip.rows)
        has_figures = sum(Kind.NUMBER in row.kinds[row.filled[0] + 1 :] for row in rows) > 1
        if has_figures or sum(not any(map(is_prose, row.words)) for row in rows) > 10:
            beside = f" in columns {strip.column_range}" if strip.column_range else ""
            yield Remark(strip.grid, f"no table is found in {rows_named(strip, strip.rows)}{beside}", _ADD_A_TABLE)
        return
    width = min(len(layout.columns.used) or len(layout.top.filled) for layout in tables)
    above = [
        row for row in several_cells(tables[0].above) if 2 * len(row.filled) > width or Kind.NUMBER in row.kinds[2:]
    ]
    if above := [row for row in above if row not in titles]:
        start = "header" if tables[0].header else "first record"
        top = rows_named(strip, [tables[0].top])
        text = f"{top} is taken for the {start}, which leaves out {rows_named(strip, above)}"
        yield Remark(
            strip.grid, text, "If the table starts higher, set skip_rows, and header_rows for a taller header."
        )
    below = [
        row
        for layout in tables
        for row in several_cells(layout.below)
        if row.texts != layout.names and (any(row.kinds[at] in VALUES for at in row.filled[1:]) or len(row.filled) > 2)
    ]
    if below:
        text = f"the table is taken to end above {rows_named(strip, below)}, whose values are left out"
        yield Remark(strip.grid, text, f"If those are records, remove the footer's setting. {_ADD_A_TABLE}")


def _as_table(layout: Layout) -> Remark:
    text = f"a table is made of the few words in {rows_named(layout.strip, [layout.top, *layout.body])}"
    return Remark(layout.strip.grid, text, "If they are notes, remove it from tables.")


def _hidden(grid: Grid) -> Remark:
    return Remark(grid, "the data is left out, as the sheet is hidden", "To load a hidden sheet, name it in sheet.")

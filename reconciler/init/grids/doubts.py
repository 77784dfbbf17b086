"""What the settings of a table may have got wrong, each with the way to settle it."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

from reconciler.formats.header_rows import counts_up
from reconciler.init.grids.cells import Kind
from reconciler.init.grids.columns import periods_across
from reconciler.init.grids.headers import is_scale
from reconciler.init.grids.layouts import Layout
from reconciler.init.grids.remarks import Remark, columns_named, rows_named
from reconciler.init.grids.runs import Run

_Doubts = Iterator[tuple[str, str]]


def doubts_about(run: Run, label_columns: int) -> Iterator[Remark]:
    doubts = list(_about_sections(run))
    for layout in run.layouts:
        doubts += (*_about_header(layout), *_about_headings(layout, label_columns))
    if (unseen := run.strip.grid.unseen) and (run.is_stacked or label_columns):
        text = f"the layout of rows {unseen[0]}-{unseen[-1]} was not looked at"
        doubts.append((text, "Check that no other table is among them."))
    return (Remark(run.strip.grid, *doubt) for doubt in doubts)


def _about_sections(run: Run) -> _Doubts:
    if len(run.layouts) == 1 or run.titles or len({layout.names for layout in run.layouts}) > 1:
        return
    labels = Counter(row.texts[: layout.labels] for layout in run.layouts for row in layout.records)
    captions = {re.sub(r"\d", "", " ".join(own.above[-1].words)) if own.above else "" for own in run.layouts}
    if 3 * len(labels) <= 2 * labels.total() or (len(captions) > 1 and all(own.above for own in run.layouts[1:])):
        text = f"the tables that start in {rows_named(run.strip, run.starts)} load as one"
        yield text, "Only _line tells them apart. To part them, give each a section."


def _about_header(layout: Layout) -> _Doubts:
    strip, columns = layout.strip, layout.columns
    if layout.header is None:
        text = f"{rows_named(strip, [layout.top])} looks like data, so the columns have no names"
        yield text, "If it is the header, remove header: false."
    if layout.header is None or not layout.records:
        return
    numbering = [row for row in layout.header.skipped if Kind.NUMBER in row.kinds and row.first.isdecimal()]
    if numbering and layout.top is strip.rows[0]:
        text = f"{rows_named(strip, numbering[:1])} is taken to number the columns, and is left out"
        yield text, "If it is a record, remove skip_after_header."
    first, *others = layout.records
    width = max(layout.top.size, first.size)
    fit = columns.fit(first)
    is_numbering = len(first.filled) > 2 and counts_up(first.words) and not any(map(is_scale, others))
    lacks_label = not first.texts[columns.used[0]] and columns.share(columns.used[0]) > 0.6
    if (len(fit.unlike) > len(fit.alike) or is_numbering or lacks_label) and len(others) > 1:
        text = f"{rows_named(strip, [first])} is unlike the rows under it, but loads as a record"
        yield text, "If it belongs to the header, set header_rows or skip_after_header."
    # A cell beyond the header's last is a fault of its row, which the trial reports.
    if nameless := [at for at in layout.figures if not layout.names[at] and (strip.grid.sheet or at < width)]:
        text = f"the header has no name for the figures in {columns_named(strip, nameless)}"
        yield text, "If a row above or below names them, set skip_rows and header_rows."
    most = max(1, 0.6 * len(columns.typed))
    if wordy := [row for row in others if row.kinds != first.kinds and len(columns.fit(row).unlike) > most]:
        text = f"there are words in place of the values in {rows_named(strip, wordy)}"
        yield text, "If another table starts there, give each a section."


def _about_headings(layout: Layout, label_columns: int) -> _Doubts:
    strip, records, headings = layout.strip, layout.records, layout.headings
    if dropped := [*headings, *(row for row in records if row.filled[-1] < label_columns)]:
        text = f"label_columns takes {rows_named(strip, dropped)} for headings rather than records"
        yield text, "If that is wrong, remove it and the heading's column."
    elif bare := [row for row in records if row.is_lone and not row.has_values and len(layout.columns.used) > 2]:
        fate = "give no rows" if periods_across(layout) else "load as records"
        text = f"there is only one cell in {rows_named(strip, bare)}, and such rows {fate}"
        yield text, "For headings or notes, set label_columns, and cell: heading on a column."
    own = set(headings)
    is_nested = any(row in own and below in own for row, below in itertools.pairwise(layout.body))
    if (levels := layout.heading_levels) > 1:
        text = f"headings that stand right above each other are taken for {levels} levels"
        yield text, "A heading that stands alone is taken for the lowest, so check the last rows of each group."
    elif is_nested or (headings and records and records[0].line < headings[0].line):
        text = "the headings have several levels or cover only some rows, but each row gets just the nearest above it"
        yield text, "Check the heading's column before you group by it."

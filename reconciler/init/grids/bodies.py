"""Sorts the rows under a header into records, headings and notes."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from reconciler.init.grids.blocks import Block, cut
from reconciler.init.grids.cells import PERIODS, VALUES, Kind, is_rule, names_time, names_total
from reconciler.init.grids.columns import periods_across
from reconciler.init.grids.endings import count_to_notes
from reconciler.init.grids.headers import Header, header_of
from reconciler.init.grids.layouts import Layout
from reconciler.init.grids.rows import Columns, Row, Strip, several_cells

_MOST_WORDS = 6
_EXPLAINED = re.compile(r"^\W?(?:\d+\W+)?(\w+)|(\w+)\W? ?= |['\"‘“](\w+)['\"’”]", re.MULTILINE)
"""A note explains its first word, those before an equals sign, and those in quotes."""
_NO_FIGURE = re.compile(
    r"not (?:available|applicable|reported)|no data(?: reported)?|withheld|suppressed", re.IGNORECASE
)
"""These need no note."""
_SUPPRESSED = re.compile(r"[<≤]=? ?\d\d?")
"""A count that is too small to publish."""


def layouts_in(strip: Strip, has_header: bool | None = None) -> list[Layout]:
    return [_layout_of(strip, block) for block in cut(strip, has_header)]


def _layout_of(strip: Strip, block: Block) -> Layout:
    header, rows = _with_whole_header(strip, block)
    repeats = [row.texts for row in header.rows] if header else []
    wide = [row for row in several_cells(rows) if row.texts not in repeats]
    body = rows[: count_to_notes(strip, rows, wide, has_header=header is not None)]
    columns = Columns(records := [row for row in wide if body and row.line <= body[-1].line] or body)
    if marks := _words_for_figures(records, columns, [*strip.rows[:20], *rows[len(body) :]]):
        columns = Columns(records, marks)
    layout = Layout(strip, header, body, columns, marks)
    if wide and header:
        header = layout.header = _with_names_of_labels(layout, header)
        layout.strays, layout.headings = _strays(layout), _headings(layout)
        _skip_caption(layout, header)
        _take_strays_for_headings(layout)
    return layout


def _with_whole_header(strip: Strip, block: Block) -> Block:
    """A header's last row may look like a record, as when it has the numbers of zones. Or it may be underlined."""
    header, rows = block
    while header and len(rows) > 1 and not header.skipped:
        row, below = rows[0], several_cells(rows[1:20])
        merges = (strip.merged_at(own.line, at) for own in header.rows for at in own.filled)
        is_unlabelled = bool(below) and all(own.filled[0] < row.filled[0] for own in below)
        names_the_rest = is_unlabelled and 2 * sum(not header.names[at] for at in row.filled) >= len(row.filled) > 1
        if not (names_the_rest or any(own and row.line in own.lines for own in merges)):
            break
        header, rows = header_of(strip, [*header.rows, row]), rows[1:]
    if header and rows and all(map(is_rule, rows[0].words)):
        header, rows = Header(header.rows, [*header.skipped, rows[0]], header.names), rows[1:]
    return Block(header, rows)


def _with_names_of_labels(layout: Layout, header: Header) -> Header:
    """A corner such as "Time" names the periods across, and the labels get their names in a row of their own.

    Unlike a heading, that row has none like it further down.
    """
    if header.skipped or not names_time(header.names[layout.first_column]) or not periods_across(layout):
        return header
    runs = itertools.groupby(layout.body, lambda row: row.filled[-1] < layout.labels and not row.has_values)
    first, *later = (len(list(rows)) if is_bare else 0 for is_bare, rows in runs)
    if not later or first <= max(later):
        return header
    row, *layout.body = layout.body
    return Header(header.rows, [row], header.names, row)


def _words_for_figures(records: Sequence[Row], columns: Columns, notes: Sequence[Row]) -> set[str]:
    """Words such as "withheld" count as marks if several columns of numbers have them, or a note explains them."""
    places, numbers = defaultdict(set), columns.numbers
    for row in records if numbers else ():
        if Kind.TEXT in (kinds := row.kinds[numbers[0] :]) or Kind.CODE in kinds:
            for at in (at for at in numbers if at != columns.used[0]):
                if row.kinds[at] is Kind.TEXT or _SUPPRESSED.fullmatch(row.texts[at]):
                    places[row.texts[at]].add(at)
    if not 0 < len(places) <= _MOST_WORDS:
        return set()
    said = "\n".join(" ".join(row.words) for row in notes if row not in records[:20])
    explained = {word for pair in _EXPLAINED.findall(said) for word in pair}
    explained.update(filter(_NO_FIGURE.fullmatch, places))
    is_plain = re.compile(rf"\D{{1,20}}|{_SUPPRESSED.pattern}").fullmatch
    return {word for word, own in places.items() if is_plain(word) and (len(own) > 1 or word in explained)}


def _strays(layout: Layout) -> list[Row]:
    figures = set(layout.figures)
    unlabelled = (row for row in layout.body if figures.issuperset(row.filled))
    return [row for row in unlabelled if all(row.kinds[at] is Kind.TEXT for at in row.filled)]


def _headings(layout: Layout) -> list[Row]:
    """Rows with labels alone are records without values, unless most of them are set apart in some way."""
    body, labels = layout.body, layout.labels
    bare = [at for at, row in enumerate(body) if row.filled[-1] < labels and not row.is_faulty]
    if not bare:
        return []
    marked = {at for at in bare if at < len(body) - 1 and _is_set_apart(layout, at, is_alone=len(bare) == 1)}
    # A label that stands right under several headings is one too.
    inner = Counter(body[at].first for at in bare if at - 1 in marked)
    marked |= {at for at in bare if inner[body[at].first] > 1}
    # The first heading needs no mark, as the header sets it apart.
    is_first = bare[0] == 0 and body[0].is_lone
    has_titles = layout.top is not layout.strip.rows[0]
    marked |= {0} if (marked and bare[0] == 0) or (is_first and has_titles and len(bare) == 1 < len(body)) else set()
    if not layout.columns.typed:
        return [body[at] for at in bare] if len(marked) == len(bare) > 1 else []
    is_grouped = 2 * len(marked) >= len(bare) or (is_first and _are_regular_groups(layout, bare))
    return [body[at] for at in bare] if is_grouped else []


def _are_regular_groups(layout: Layout, bare: Sequence[int]) -> bool:
    """With no marks at all, the other rows are full, and groups have the same items or at least are not tiny."""
    body, columns = layout.body, layout.columns
    items, headings = Counter(row.first for row in several_cells(body)), [body[at] for at in bare]
    if len(bare) < 2 or bare[-1] == len(body) - 1 or any(r.has_values or r.first in items for r in headings):
        return False
    have_same_items = 2 * len(items) <= items.total()
    is_full = len(columns.used) > 2 and sum(map(columns.share, columns.used)) > 0.8 * len(columns.used)
    is_evident = have_same_items or (len(body) >= 3 * len(bare) and (is_full or layout.top.line > 1))
    return is_evident and all(row.is_lone for row in headings)


def _is_set_apart(layout: Layout, at: int, *, is_alone: bool) -> bool:
    row, after = layout.body[at : at + 2]
    start, kind = row.filled[0], row.kinds[row.filled[0]]
    is_outdented = (start, row.indent) < (after.filled[0], after.indent)
    is_in_capitals = row.first.isupper() and len(row.first) > 3 and not after.first.isupper()
    follows_total = at > 0 and any(map(names_total, layout.body[at - 1].texts[: layout.labels]))
    is_merged = len(layout.strip.span_of(row, start)) > 1
    if row.size < after.size:
        # One short line may be damage.
        is_other_kind = not is_alone
    elif kind is Kind.YEAR:
        is_other_kind = after.kinds[after.filled[0]] in (Kind.TEXT, Kind.PERIOD)
    else:
        is_other_kind = row.is_lone and kind is Kind.TEXT and layout.columns.kind(start) in VALUES
    signs = (row.gap, row.first.endswith(":"), is_outdented, is_in_capitals, follows_total, is_merged, is_other_kind)
    return any(signs)


def _skip_caption(layout: Layout, header: Header) -> None:
    """A row of words right under the header is a caption, unless others like it head groups further down."""
    if len(layout.body) < 2 or list(layout.strays or layout.headings) != [layout.body[0]]:
        return
    row, *others = layout.body
    is_over_periods = row.is_lone and layout.columns.kind(row.filled[0]) in PERIODS and not row.has_values
    if not (layout.strays or is_over_periods):
        return
    of_labels = row if is_over_periods and names_time(row.first) else header.of_labels
    if header.skipped or all(header.names[at] or len(layout.strip.span_of(row, at)) > 1 for at in row.filled):
        layout.header = Header(header.rows, [*header.skipped, row], header.names, of_labels)
    else:
        layout.header = header_of(layout.strip, [*header.rows, row])
    layout.body, layout.strays = others, ()
    layout.headings = [own for own in layout.headings if own is not row]


def _take_strays_for_headings(layout: Layout) -> None:
    """Headings may be centred over the figures. They can be told from records that all reach further right."""
    strays, others = layout.strays, {*layout.strays, *layout.headings}
    records = [row for row in layout.body if row not in others]
    if not (records and strays and strays[0].line < records[0].line and all(row.is_lone for row in strays)):
        return
    if max(row.filled[0] for row in strays) < min(row.filled[-1] for row in records):
        layout.headings, layout.strays = [row for row in layout.body if row in others], ()

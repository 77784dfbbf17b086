"""Decides which of the rows above a table's records are its header."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from reconciler import formats
from reconciler.formats.header_rows import counts_up, joined_names
from reconciler.init.grids.cells import PERIODS, VALUES, Kind, is_unit, names_time
from reconciler.init.grids.rows import Columns, Row, Strip

MOST_ROWS = 12
"""How far up a header, and what describes it, may reach."""
_FIRST_NUMBERS = frozenset(("1", "-1", "(1)", "[1]"))


@dataclass(frozen=True)
class Header:
    rows: Sequence[Row]
    skipped: Sequence[Row]
    """The rows between it and the records, such as units."""
    names: tuple[str, ...]
    """As a load will read them."""
    of_labels: Row | None = None
    """The skipped row that names the columns of labels, where the header's own cells there name the periods."""

    @property
    def height(self) -> int:
        return 1 + sum(1 + row.gap for row in self.rows[1:])

    @property
    def skipped_height(self) -> int:
        return sum(1 + row.gap for row in self.skipped)


def header_of(strip: Strip, rows: Sequence[Row], skipped: Sequence[Row] = ()) -> Header:
    if len(rows) == 1:
        return Header(rows, skipped, rows[0].texts)
    merged = [own for own in strip.merged if own.lines.start <= rows[-1].line and own.lines.stop > rows[0].line]
    names = joined_names([formats.Row(row.line, row.texts) for row in rows], merged)
    return Header(rows, skipped, tuple(name or "" for name in names))


def numbers_columns(row: Row, body: Columns) -> bool:
    """Whether it is a row such as 1, 2, 3, and unlike a record that happens to hold those numbers."""
    if _FIRST_NUMBERS.isdisjoint(row.texts) or not body.count:
        return False
    numbered = [at for at in row.filled if any(map(str.isdigit, row.texts[at])) and "=" not in row.texts[at]]
    if row.texts[numbered[0]] not in _FIRST_NUMBERS or not counts_up([row.texts[at] for at in numbered]):
        return False
    if any(len(row.texts[at]) > 3 for at in row.filled if at < numbered[0]):
        return False
    if all(row.texts[at][0] in "-([" for at in numbered):
        return True
    first = body.used[0]
    # In a column that has only words or dates, a number or a blank gives it away.
    has_labels = body.count > 1 and body.share(first, Kind.NUMBER) == 0 and body.share(first) > 0.5
    if has_labels and (first in numbered or (not row.texts[first] and len(numbered) > 2)):
        return True
    return len(numbered) > 5


def is_scale(row: Row) -> bool:
    """Whether its numbers rise by equal steps, as weeks or ages across a header do."""
    numbers = [int(text) for text in row.words if text.isdecimal() and len(text) < 10]
    steps = {after - before for before, after in itertools.pairwise(numbers)}
    return len(numbers) > 2 and len(steps) == 1 and min(steps) > 0


def may_be_header(row: Row, body: Columns) -> bool:
    fit = body.fit(row)
    return not row.is_faulty and (len(fit.unlike) > len(fit.alike) or not fit.alike or numbers_columns(row, body))


def header_ending_at(strip: Strip, index: int, body: Columns) -> Header:
    """The header, if this row is the last above the records."""
    rows = strip.rows
    if described := _description_above(strip, index, body):
        return described
    start = index
    while start and index - start < MOST_ROWS and rows[start].gap < 4 and may_be_header(rows[start - 1], body):
        start -= 1
    stack = rows[start : index + 1]
    if (at := _names_above_descriptions(stack, body)) is not None:
        return header_of(strip, stack[at : at + 1], stack[at + 1 :])
    whole = _climb(strip, stack, body)
    # Rows of units or column numbers are left out where the names are complete without them.
    for end in range(max(1, len(stack) - 3), len(stack)):
        is_aside = (
            numbers_columns(stack[end], body) or _has_units(stack[end], body) or _explains(*stack[end - 1 : end + 1])
        )
        if is_aside and not stack[end - 1].is_lone:
            upper = _climb(strip, stack[:end], body)
            named = [at for row in stack[end:] for at in row.filled if not upper.names[at]]
            if not _repeats(upper, body) and (not named or (named == body.used[:1] and end < len(stack) - 1)):
                return Header(upper.rows, stack[end:], upper.names)
            if numbers_columns(stack[end], body) and all(body.kind(at) is not Kind.NUMBER for at in named[1:]):
                return Header(upper.rows, stack[end:], upper.names)
    return whole


def _description_above(strip: Strip, index: int, body: Columns) -> Header | None:
    """Over a column of periods, rows that each have a label describe the series, and the last may not name them."""
    first, rows = body.used[0] if body.used else 0, strip.rows
    names_all = all(rows[index].texts[at] for at in body.used[1:])
    has_values = any(rows[index].kinds[at] in VALUES for at in body.numbers)
    if body.kind(first) not in PERIODS or (names_all and not has_values):
        return None
    start, labels = index, (Kind.TEXT,) if names_all else (Kind.TEXT, Kind.BLANK)
    while start and not rows[start].gap and rows[start - 1].kinds[first] in labels and index - start < MOST_ROWS:
        start -= 1
    block = [row for row in rows[start : index + 1] if not row.is_lone]
    if len(block) < 4 or block[0].has_values or not all(block[0].texts[at] for at in body.used[1:]):
        return None
    if not has_values and sum(bool(row.texts[first]) for row in block) < 3:
        return None
    return header_of(strip, block[:1], rows[rows.index(block[0], start) + 1 : index + 1])


def _names_above_descriptions(stack: Sequence[Row], body: Columns) -> int | None:
    """The place of a row that names every column by itself, if the rows under it only say more of each.

    A survey has its questions and their ids there, a logger its units and methods, and a price list its ticker.
    """
    at = next((at for at, row in enumerate(stack) if set(body.used) <= set(row.filled)), None)
    if at is None or any(row.size == stack[at].size for row in stack[:at]):
        return None
    names, *others = stack[at:]
    if not len(set(names.words)) == len(names.words) > 2 or {Kind.NUMBER, Kind.YEAR}.intersection(names.kinds):
        return None
    is_one_word = len(others) == 1 and len(others[0].words) > 3 and len(set(others[0].words[1:])) == 1
    starts_alike = bool(others) and others[0].filled[0] == names.filled[0]
    return at if starts_alike and (len(others) > 1 or is_one_word) and not any(row.gap for row in others) else None


def _has_units(row: Row, body: Columns) -> bool:
    cells = [row.texts[at] for at in row.filled if at != body.used[0]] if body.used else []
    return bool(cells) and sum(map(is_unit, cells)) >= 0.6 * len(cells)


def _explains(upper: Row, lower: Row) -> bool:
    """Whether one row has short codes for the columns, and the next says at length what they mean."""
    if upper.filled != lower.filled or len(upper.filled) < 3 or lower.gap or any(" " in text for text in upper.words):
        return False
    if lower.has_values or (names_time(lower.first) and not names_time(upper.first)):
        return False
    return len(set(upper.words)) == len(upper.words) and len("".join(lower.words)) > 2 * len("".join(upper.words))


def _repeats(header: Header, body: Columns) -> int:
    names = [header.names[at] for at in body.used if header.names[at]]
    return len(names) - len(set(names))


def _climb(strip: Strip, stack: Sequence[Row], body: Columns) -> Header:
    """Takes rows from the bottom up, for as long as they add to the names."""
    top = len(stack) - 1
    header = header_of(strip, stack[top:])
    while top:
        taller = header_of(strip, stack[top - 1 :])
        if not _adds(strip, stack[:top], header, taller, body):
            break
        top, header = top - 1, taller
    return header


def _adds(strip: Strip, above: Sequence[Row], header: Header, taller: Header, body: Columns) -> bool:
    """Whether the last of the rows `above` belongs to the header."""
    upper, lower, first = above[-1], header.rows[0], body.used[0] if body.used else 0
    if any((own := strip.merged_at(upper.line, at)) and lower.line in own.lines for at in upper.filled):
        return True
    if upper.filled[-1] <= first or upper.first.endswith(":"):
        return False
    higher = itertools.takewhile(lambda row: row.filled[-1] > first, reversed(above))
    named_higher = {at for row in higher for at in row.filled}
    if any(not header.names[at] and at in named_higher for at in body.typed if at != first):
        return True
    if _repeats(taller, body) < _repeats(header, body):
        return True
    if lower.gap:
        return False
    # A name that is broken over two rows may open a bracket in the first.
    if any(
        upper.texts[at].count("(") - upper.texts[at].count(")") == 1 and ")" in lower.texts[at] for at in upper.filled
    ):
        return True
    spans = [strip.span_of(upper, at) for at in upper.filled]
    covered = set(lower.kinds[spans[0].start : spans[0].stop])
    if upper.is_lone and covered <= {Kind.NUMBER, Kind.CODE}:
        # Bare numbers do not say what they are.
        return True
    if upper.is_lone:
        # Over all the numbers, or over periods, it is a title or a unit.
        is_group = len(spans[0]) > 1 and any(at not in spans[0] and at > first for at in body.numbers)
        is_group &= not covered <= set(PERIODS)
        return (
            is_group
            and spans[0][-1] <= body.used[-1]
            and len(upper.first) < 40
            and not is_unit(upper.first.split()[0])
            and not is_unit(upper.first)
        )
    if upper.filled[0] > first or len(spans[0]) > 1:
        return True
    return not header.names[first] and not any(text.endswith(":") or ": " in text for text in upper.words)

"""Cuts a strip into blocks, each a header and the rows down to the next.

Rows are taken from the bottom up, so that each is compared with the records under it.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from reconciler.init.grids.cells import PERIODS, VALUES, Kind
from reconciler.init.grids.headers import (
    MOST_ROWS,
    Header,
    header_ending_at,
    header_of,
    is_scale,
    may_be_header,
    numbers_columns,
)
from reconciler.init.grids.rows import Columns, Row, Strip, several_cells


class Block(NamedTuple):
    header: Header | None
    rows: Sequence[Row]


def cut(strip: Strip, has_header: bool | None = None) -> list[Block]:
    """`has_header` is what the spec says, if it does."""
    rows = strip.rows
    if has_header is False:
        return [Block(None, rows)]
    blocks: list[Block] = []
    widening = (row for above, row in itertools.pairwise(rows) if above.filled[-1] < row.filled[-1])
    set_off = Counter(row.texts for row in {*widening, *(row for at, row in enumerate(rows) if _is_set_off(rows, at))})
    body, end, index = Columns(), len(rows), len(rows) - 1
    while index >= 0:
        row = rows[index]
        if row.is_lone or row.is_faulty:
            pass
        elif header := _header_at(strip, index, body, is_repeated=set_off[row.texts] > 1):
            blocks.append(Block(header, rows[index + 1 : end]))
            index = end = index + 1 - len(header.rows) - len(header.skipped)
            body = Columns()
        else:
            body.add(row)
        index -= 1
    if end and (top := _top_block(strip, rows[:end], has_header, is_alone=not blocks)):
        blocks.append(top)
    return blocks[::-1]


def _is_set_off(rows: Sequence[Row], index: int) -> bool:
    if not index or rows[index].gap:
        return True
    above, row = rows[index - 1], rows[index]
    is_caption = 2 * len(above.filled) <= len(row.filled) and Kind.NUMBER not in above.kinds
    return above.is_lone or is_caption or above.size != row.size or above.first.endswith(":")


def _header_at(strip: Strip, index: int, body: Columns, *, is_repeated: bool) -> Header | None:
    """The header that ends with this row, if the evidence is enough to start a table there."""
    row = strip.rows[index]
    if not body.count:
        return None
    is_numbering = numbers_columns(row, body)
    if row.kinds == strip.rows[index + 1].kinds and Kind.NUMBER in row.kinds and not is_numbering:
        return None
    if not body.typed:
        return _header_over_words(strip, index, body, is_repeated=is_repeated)
    fit = body.fit(row)
    if len(fit.unlike) <= len(fit.alike) and not is_numbering:
        return None
    header = header_ending_at(strip, index, body)
    if is_numbering and not header.skipped and len(header.rows) == 1:
        return None
    return header if _starts_table(strip.rows, index, header, body, is_repeated=is_repeated) else None


def _starts_table(rows: Sequence[Row], index: int, header: Header, body: Columns, *, is_repeated: bool) -> bool:
    """Tells a header from a record that has words, or numbers like years, among its figures."""
    row, typed, top = rows[index], body.typed, index + 1 - len(header.rows) - len(header.skipped)
    unlike = {(at, own.texts[at]): own.kinds[at] for own in header.rows for at in body.fit(own).unlike}
    names, above = {text for _, text in unlike}, several_cells(rows[max(0, top - MOST_ROWS) : top])
    years = [text for (_, text), kind in unlike.items() if kind is Kind.YEAR]
    if above and (sum(bool(header.names[at]) for at in typed) < 0.6 * len(typed) or not names):
        return False
    if above and len(years) == len(unlike) and (len(names) < 2 or years not in (sorted(years), sorted(years)[::-1])):
        return False
    is_near_top, own_words = top <= MOST_ROWS, {row.texts[at] for at in body.fit(row).unlike}
    is_wider = [own.filled[-1] < row.filled[-1] for own in above]
    # A record with nothing but its label may look like a title.
    is_parted = any(own.gap for own in rows[max(0, top - 2) : top + 1]) or (above and above[-1].size != row.size)
    is_set_off = _is_set_off(rows, top) and bool(len(names) > 1 or is_parted or is_repeated or not above)
    if is_set_off or (is_near_top and all(is_wider)) or (is_repeated and is_wider[-1]):
        # Under a full row of names, one with its own label and a single word for its figures is a record.
        is_under_names = len(header.rows) > 1 and set(body.used) <= set(header.rows[0].filled)
        return not (is_under_names and row.texts[body.used[0]] and len(own_words) < 2)
    # With nothing to set it off, it has to name most of the figures, and each in its own way.
    if len(names) < 2 or len({at for at, _ in unlike}) < 0.6 * len(typed):
        return False
    is_under_details = is_near_top and body.count > 1 and not any(Kind.NUMBER in own.kinds for own in above)
    follows_record = len(names) > 2 and Kind.NUMBER in rows[top - 1].kinds
    return (is_under_details and len(names) - len(years) > 1) or len(own_words) == len(row.filled) or follows_record


def _header_over_words(strip: Strip, index: int, body: Columns, *, is_repeated: bool) -> Header | None:
    """Over words, a header shows only by coming again, or by how it differs from the table above."""
    rows, row = strip.rows, strip.rows[index]
    if row.has_values or not _is_set_off(rows, index) or not set(body.used) <= set(row.filled):
        return None
    if not (row.gap or not index or rows[index - 1].is_lone):
        return None
    above = Columns(several_cells(rows[max(0, index - 2 * MOST_ROWS) : index])[-5:])
    is_other_shape = bool(above.count) and (above.used[-1] != row.filled[-1] or bool(above.fit(row).unlike))
    return header_of(strip, [row]) if is_repeated or is_other_shape else None


def _top_block(strip: Strip, rows: Sequence[Row], has_header: bool | None, *, is_alone: bool) -> Block | None:
    """The rows above every evident header. They start with the first that is about as full as the others."""
    wide = several_cells(rows)
    if not wide:
        return _single_column(strip, rows, has_header) if is_alone else None
    size = Counter(row.size for row in wide).most_common(1)[0][0]
    fullest = max(len(row.filled) for row in wide if row.size == size)
    start = next(i for i, row in enumerate(rows) if row.size >= fullest and len(row.filled) > 0.6 * fullest)
    body = Columns(several_cells(rows[start + 1 :]))
    if start and not rows[start].gap and (upper := rows[start - 1]).size == size:
        is_record = body.typed and not body.fit(rows[start]).unlike
        # A header may leave columns without a name, and the first records may be as sparse.
        if (is_record and not upper.is_lone) or (
            not body.typed and not upper.texts[0] and not strip.merged and start == 1
        ):
            start -= 1
            while start and not (rows[start].gap or rows[start - 1].is_lone or may_be_header(rows[start], body)):
                start -= 1
    first, below = rows[start], rows[start + 1 :]
    if not (has_header or _names_columns(first, several_cells(below), body)):
        return Block(None, rows[start:])
    return Block(header_ending_at(strip, start, body) if body.count else header_of(strip, [first]), below)


def _names_columns(row: Row, below: Sequence[Row], body: Columns) -> bool:
    if not body.count:
        return sum(kind in VALUES for kind in row.kinds) * 2 <= len(row.filled) or (
            row.kinds[row.filled[0]] is Kind.TEXT and all(row.kinds[at] in PERIODS for at in row.filled[1:])
        )
    fit = body.fit(row)
    lacks_corner = not row.texts[body.used[0]] and body.share(body.used[0]) == 1 and len(row.filled) > 2
    is_across = is_scale(row) and not any(map(is_scale, below))
    has_words = any(row.kinds[at] is Kind.TEXT for at in fit.unlike)
    is_values = all(row.kinds[at] in VALUES for at in row.filled) or any(at in body.typed for at in fit.alike)
    return has_words or len(fit.unlike) > len(fit.alike) or is_across or lacks_corner or not is_values


def _single_column(strip: Strip, rows: Sequence[Row], has_header: bool | None) -> Block:
    if has_header or rows[0].kinds[rows[0].filled[0]] not in VALUES:
        return Block(header_of(strip, rows[:1]), rows[1:])
    return Block(None, rows)

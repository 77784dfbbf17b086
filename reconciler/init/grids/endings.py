"""Finds where a table's records end and its notes begin."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from reconciler.init.grids.cells import PERIODS, VALUES, Kind, is_prose, names_total, starts_note
from reconciler.init.grids.rows import Columns, Row, Strip

_ROWS_FOR_HABITS = 200
_STAMP = re.compile(r": \d[\d/.:T -]{7,}")
"""A date or a time after a label. A colon alone may be part of a name."""


def count_to_notes(strip: Strip, rows: Sequence[Row], wide: Sequence[Row], *, has_header: bool) -> int:
    """How many of the rows come before the notes. `wide` are those with several cells.

    A sparse row may be a record, so notes start only where something marks them as such.
    """
    if (
        len(strip.columns) < 2
        or not rows
        or (len(wide) > 1 and rows[-1].kinds == wide[0].kinds and not any(row.gap for row in rows[-20:]))
    ):
        return len(rows)
    habits = _Habits(strip, wide[:_ROWS_FOR_HABITS] or rows)
    end = max(len(rows) - sum(1 for _ in itertools.takewhile(habits.may_be_note, reversed(rows))), 1 - has_header)
    end = habits.end_of_series(rows[:end])
    longest = max(len(row.first) for row in rows[:end] or rows)
    marked = (at for at in range(end, len(rows)) if habits.starts_notes(rows[at], longest) and (at or rows[at].is_lone))
    if (start := next(marked, None)) is None:
        return len(rows)
    # Totals are judged with the records that they add up, unless other figures follow.
    figures = [row for row in rows[start:] if Kind.NUMBER in row.kinds[row.filled[0] + 1 :]]
    if figures and figures == list(rows[start : start + len(figures)]) and all(names_total(r.first) for r in figures):
        return start + len(figures)
    # Notes that are scattered over the columns may start with what looks like a record without values.
    is_scattered = not (rows[start].gap or starts_note(rows[start].first) or figures)
    are_records_whole = all(row.has_values for row in rows[:end]) and not any(r.has_values for r in rows[end:start])
    return end if is_scattered and are_records_whole else start


class _Habits:
    """What the table's records are like. Notes may outnumber those of a small table, but they come later."""

    def __init__(self, strip: Strip, rows: Sequence[Row]) -> None:
        self._strip = strip
        first_run = Columns([rows[0], *itertools.takewhile(lambda row: not row.gap, rows[1:])])
        full = Columns(row for row in rows if len(row.filled) > 0.6 * len(first_run.used))
        self._usual = usual = full if full.count else first_run
        self._key = usual.used[0]
        self._always = [at for at in usual.used if first_run.share(at) == 1 and usual.share(at) > 0.7]
        self._figures = [at for at in usual.typed if at != self._key]
        self._size = Counter(row.size for row in rows).most_common(1)[0][0]
        self._has_gaps = sum(bool(row.gap and usual.fit(row).alike) for row in rows[1:]) > 2

    def _has_words_for_key(self, row: Row) -> bool:
        is_typed = self._usual.kind(self._key) in VALUES
        return is_typed and row.kinds[self._key] is Kind.TEXT and not names_total(row.first)

    def end_of_series(self, rows: Sequence[Row]) -> int:
        """Under periods and a blank row, rows such as "Change on year" are no records, however full they are."""
        start = len(rows) - sum(1 for _ in itertools.takewhile(self._has_words_for_key, reversed(rows)))
        is_apart = 0 < start < len(rows) and rows[start].gap and self._usual.kind(self._key) in PERIODS
        return start if is_apart else len(rows)

    def _is_words(self, at: int) -> bool:
        return self._usual.kind(at) is Kind.TEXT and bool(self._figures)

    def may_be_note(self, row: Row) -> bool:
        if row.is_faulty or row.is_lone:
            return row.is_lone
        fit, lacking = self._usual.fit(row), sum(not row.texts[at] for at in self._always)
        # Where blank rows part the records into groups, one more says nothing.
        is_sparse_record = bool(fit.alike) and fit.alike[-1] > 1 and not (fit.unlike or starts_note(row.first))
        if self._has_gaps and is_sparse_record and row.kinds[row.filled[0]] is Kind.TEXT:
            return False
        has_no_figure = bool(self._figures) and not any(row.kinds[at] in (*VALUES, Kind.MARK) for at in self._figures)
        is_misplaced = bool(fit.unlike) and not row.texts[self._key] and lacking > 0
        has_other_key = self._has_words_for_key(row) and bool(lacking or row.gap)
        is_sparse = row.size < self._size or 2 * lacking > len(self._always)
        return has_no_figure or is_misplaced or has_other_key or is_sparse

    def starts_notes(self, row: Row, longest_label: int) -> bool:
        text, fit = row.first, self._usual.fit(row)
        if (
            any(map(starts_note, row.words if row.size < self._size else [text]))
            or len(self._strip.span_of(row, row.filled[0])) > 2
        ):
            return True
        if row.gap:
            return bool(fit.unlike) or row.filled[0] not in fit.alike or is_prose(row.words[-1])
        is_sentence = len(text.split()) > 3 or ": " in text or text.endswith(":")
        is_detail = row.is_lone and bool(_STAMP.search(text)) and len(self._always) > 2
        is_long = (is_prose(text) or is_detail) and len(text) > 1.5 * longest_label
        is_misplaced = bool(fit.unlike) and not row.texts[self._key]
        is_misplaced |= (
            len(row.filled) == 2 and row.kinds[row.filled[1]] is Kind.NUMBER and self._is_words(row.filled[1])
        )
        has_other_key = self._has_words_for_key(row) and (not row.is_lone or " " in text or row.size < self._size)
        return has_other_key or (row.size < self._size and is_sentence) or is_long or is_misplaced

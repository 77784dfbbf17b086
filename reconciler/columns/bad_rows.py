"""Which rows of a batch are bad, and which of those can still be loaded."""

from collections.abc import Collection
from typing import NamedTuple

from reconciler import phrases
from reconciler.columns.casts import BadValue
from reconciler.columns.shaping import Typed
from reconciler.model import TOTAL_LABEL, BadRow, Batch

_TOTAL = (
    "this row adds up the rows above it, so loading it would double their sums.",
    "In the format, set total_rows: skip, or stop_at or skip_footer. If it is data, set total_rows: load.",
)


class Verdict(NamedTuple):
    bad: list[BadRow]
    """In file order. A row that is not loaded is listed once, for its first fault."""
    rows: int
    refused: set[int]
    """The indexes of those that are not loaded."""


def judge_rows(batch: Batch, typed: Typed, totals: Collection[int], *, empty_bad_cells: bool) -> Verdict:
    bad = [*batch.broken, *(BadRow(batch.lines[index].as_py(), batch.raw(index), *_TOTAL) for index in totals)]
    refused, count = set(totals), len(bad)
    for index, faults in typed.faults.items():
        if index in totals:
            continue
        line, raw = batch.lines[index].as_py(), batch.raw(index)
        fatal = [fault for fault in faults if fault.required or not empty_bad_cells]
        count += 1
        refused.update([index] if fatal else [])
        for column, text, fault, _ in fatal[:1] or faults:
            reason = f"{phrases.quoted(text) if text else 'the cell' if column else 'where'} {fault.reason}"
            value = text if column else None
            bad.append(BadRow(line, raw, reason, _remedy(text, raw, fault), column, value, loaded=not fatal))
    return Verdict(sorted(bad, key=lambda row: row.line), count, refused)


def _remedy(text: str, raw: str, fault: BadValue) -> str:
    if label := TOTAL_LABEL.match(raw.lstrip("\"' ,;|\t")) or TOTAL_LABEL.match(text):
        return f'If this is a row of totals, set total_rows: skip, stop_at: "^{label[0]}" or skip_footer in the format.'
    if text and not fault.remedy:
        return (
            f"If it means no value, set null_values: [{phrases.quoted(text)}]. If it is one, declare the column text."
        )
    return fault.remedy

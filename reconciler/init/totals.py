"""Drafts `total_rows`, which leaves out just the rows that add up, wherever a later file has them."""

import itertools
from collections.abc import Iterator
from typing import Any

from reconciler import phrases
from reconciler.columns.shaper import Typed
from reconciler.columns.totals import check_totals, labelled_rows
from reconciler.formats.table_shape import FOOTER_SETTINGS, leave_out
from reconciler.init.samples import Sample


def draft_total_rows(sample: Sample) -> None:
    """Of a footer, only what follows its totals keeps a setting of its own."""
    if "total_rows" in sample.given.model_fields_set and sample.given.total_rows != "skip":
        return
    table = sample.table
    plain = {name: value for name, value in table.settings.items() if name not in FOOTER_SETTINGS}

    def as_text() -> Iterator[Typed]:
        for batch in sample.batches(plain):
            yield Typed({str(at): batch.cells[at] for at in range(len(batch.names))}, sheet=batch.sheet)

    def size(footer: dict[str, Any]) -> int:
        return sum(len(batch.lines) + len(batch.broken) for batch in sample.batches(plain | footer))

    if not any(map(labelled_rows, as_text())):
        return
    totals, mismatches = check_totals(as_text())
    if mismatch := next(iter(mismatches.values()), None):
        stated, above = (f"{number:,.15g}" for number in (mismatch.stated, mismatch.sum_above))
        table.doubts["total"] = f"a total says {stated}, but the rows above it add up to {above}"
    if not totals:
        return
    lines = (line for batch in sample.batches(plain) for line in batch.lines.to_pylist())
    total_lines = {line for index, line in enumerate(lines) if index in totals}
    rest = list(itertools.dropwhile(lambda row: row.line in total_lines, table.footer))
    if taken_back := len(table.footer) - len(rest):
        for name, said in itertools.product(FOOTER_SETTINGS, (table.settings, table.reasons, table.doubts)):
            said.pop(name, None)
        table.footer, whole = (), size({})
        table.rows += taken_back
        leave_out(table, rest, lambda way: whole - size(way))
    sample.totals = {index for index in totals if index < table.rows}
    if sample.totals:
        table.rows -= len(sample.totals)
        table.settings["total_rows"], table.reasons["total_rows"] = "skip", "a row adds up those above it"
        table.doubts["total_rows"] = f"{phrases.count(len(sample.totals), 'row')} of totals left out"

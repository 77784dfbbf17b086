"""What becomes of bad rows and rows of totals: they are set aside, or they fail their file."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.columns.bad_rows import Verdict, judge_rows
from reconciler.columns.totals import Mismatch
from reconciler.engine.read.batches import Rows
from reconciler.engine.read.row_pipeline import BatchFaults, KeptRows, RowPipeline
from reconciler.engine.read.second_pass import SecondPass
from reconciler.errors import FileError
from reconciler.formats import Ending
from reconciler.model import BadRow, Batch, Reject, part_name

_FEW_BAD_ROWS = 10


@dataclass(slots=True)
class RowCounts:
    """What a file has given one table so far."""

    rows: int = 0
    bad_rows: int = 0
    records: int = 0
    """It counts good rows, bad rows and rows that were filtered out."""
    first_bad: BadRow | None = None


def are_too_many(bad_rows: int, records: int, max_percent: float) -> bool:
    return bad_rows > _FEW_BAD_ROWS and bad_rows * 100 > records * max_percent


def failure_at(row: BadRow, consequence: str) -> FileError:
    elsewhere = "where" if row.reason.startswith("where ") else "format"
    setting = (("columns", row.column) if row.column else (elsewhere,)) if row.remedy else ()
    remedy = f"{row.remedy}\n\n{consequence}"
    return FileError(row.reason, remedy, line=row.line, column=row.column, value=row.value, setting=setting)


def check_total(bad_rows: int, most: int | None) -> None:
    """`max_bad_rows` is for a whole file, however many tables it has."""
    if most is not None and bad_rows > most:
        raise FileError(
            f"its tables would set aside {bad_rows:,} rows, which is more than max_bad_rows: {most:,}.",
            "Ask for the file again, or raise max_bad_rows.\n\nNothing from this file was loaded.",
            setting=("max_bad_rows",),
        )


@dataclass
class BadRowPolicy:
    """The `OnFaults` for one part of a file that is read alone."""

    pipeline: RowPipeline
    second_pass: SecondPass
    ending: Ending
    counts: RowCounts
    file_id: int
    member: str | None
    reject_table: str | None
    lenient: bool
    """Whether bad rows are set aside whatever the mapping says."""

    def __call__(self, suspects: BatchFaults) -> KeptRows:
        batch, typed, _, labelled, wanted = suspects
        pipeline, on_totals = self.pipeline, self.pipeline.options.total_rows
        all_totals, mismatches = self.second_pass.totals_among(labelled)
        totals = all_totals
        if wanted is not None:
            totals = {index for index in totals if wanted[index].as_py() or index in typed.faults}
        for index in sorted(mismatches):
            if not self.lenient and (wanted is None or wanted[index].as_py()):
                raise self._wrong_total(mismatches[index], batch.lines[index].as_py())
        if not (typed.faults or batch.broken or totals):
            return KeptRows(totals=all_totals)
        if on_totals == "skip":
            typed.faults = {index: faults for index, faults in typed.faults.items() if index not in totals}
        pipeline.disclosure.withhold_values(typed)
        verdict = judge_rows(
            batch,
            typed,
            totals if on_totals == "bad" else (),
            pipeline.declared,
            type(pipeline.options).model_fields,
            empty_bad_cells=pipeline.mapping.on_bad_row == "empty" and not self.lenient,
        )
        if verdict.bad:
            self._count(verdict)
        refused = pc.is_in(pa.arange(0, len(batch.lines)), pa.array(verdict.refused | totals, pa.int64()))
        return KeptRows(pc.invert(refused), self._rejects(verdict.bad, batch), verdict.bad, all_totals)

    def _rejects(self, bad: Sequence[BadRow], batch: Batch) -> list[Reject]:
        part = part_name(self.member, batch.part)
        return [
            Reject(self.file_id, part, b.line, b.column, b.value, b.reason, b.raw, b.loaded, self.reject_table)
            for b in self.pipeline.disclosure.bad_rows(bad, batch, self.ending.of(batch).narrow)
        ]

    def add_relatives(self, rows: Rows, batch: Batch, relatives: Sequence[BadRow]) -> None:
        """Counts and lists the rows that are set aside with a bad row. Some were about to load with a cell emptied."""
        going = {relative.row for relative in relatives}
        emptied = {bad.row for bad in rows.bad if bad.loaded} & going
        rows.bad = sorted([*(bad for bad in rows.bad if bad.row not in emptied), *relatives], key=lambda bad: bad.line)
        rows.rejects = self._rejects(rows.bad, batch)
        self.counts.bad_rows += len(going - emptied)
        if not self.counts.first_bad or relatives[0].line < self.counts.first_bad.line:
            self.counts.first_bad = relatives[0]._replace(raw="")

    def _count(self, verdict: Verdict) -> None:
        """Raises unless the mapping puts up with these bad rows."""
        mapping, counts = self.pipeline.mapping, self.counts
        most = None if self.lenient else mapping.max_bad_rows
        if mapping.on_bad_row == "fail" and not self.lenient:
            consequence = "Nothing from this file was loaded."
            if not are_too_many(verdict.rows, counts.records, mapping.max_bad_percent):
                consequence += " To load the other rows, set on_bad_row: reject."
            raise failure_at(verdict.bad[0], consequence)
        if most is not None and counts.bad_rows + verdict.rows > most:
            consequence = f"That is more bad rows than max_bad_rows: {most:,}. Nothing from this file was loaded."
            raise failure_at(verdict.bad[max(0, most - counts.bad_rows)], consequence)
        counts.bad_rows += verdict.rows
        counts.first_bad = counts.first_bad or verdict.bad[0]._replace(raw="")

    def _wrong_total(self, mismatch: Mismatch, line: int) -> FileError:
        message = "this total is not the sum of the rows above it."
        if self.pipeline.disclosure.may_quote(mismatch.column):
            message += f" It says {mismatch.stated:,.15g}, but they add up to {round(mismatch.sum_above, 9):,.15g}."
        remedy = "Rows may be missing or wrong, so ask for the file again. If this row is data, set total_rows: load."
        if hasattr(self.pipeline.options, "stop_at"):
            remedy += " To leave it out unchecked, end the table with stop_at."
        return FileError(message, remedy, line=line, column=mismatch.column.rstrip(), setting=("format",))


class FilesWithFaults:
    """The `OnFaults` for joined files. It notes which have a suspect row, so that those can be read alone."""

    def __init__(self) -> None:
        self.file_ids: set[int] = set()

    def __call__(self, suspects: BatchFaults) -> KeptRows:
        indexes = pa.array(suspects.typed.faults.keys() | suspects.labelled, pa.int64())
        self.file_ids.update(suspects.file_ids.take(indexes).unique().to_pylist())
        return KeptRows()

"""The check `control`: compares a file's records with the count and the sums that its sender states."""

import io
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import phrases
from reconciler.columns.casts import BadValue
from reconciler.columns.sums import added_up, read_count, read_sum, sum_of
from reconciler.engine.read.batches import Rows
from reconciler.engine.read.file_check import FileCheck, ReadMode
from reconciler.engine.read.row_pipeline import RowPipeline
from reconciler.errors import FileError
from reconciler.extensions import type_by_extension
from reconciler.formats import FORMATS, Ending, NumberedLines
from reconciler.formats.control_lines import ControlLine, find_control_lines
from reconciler.model import LINE, Batch, ControlFile
from reconciler.row_diff import WITHHELD
from reconciler.spec.checks import ROWS, Control

_SETTING = ("checks", "control")
_ASK_AGAIN = "The file may be cut short or damaged, so ask for it again. If it is right, mend checks.control."


class _Subtotal:
    """What the records between two control lines come to."""

    def __init__(self) -> None:
        self.figures: dict[str, Decimal] = defaultdict(Decimal)
        self.has_bad_rows = False

    def add(self, name: str, number: Decimal | int) -> None:
        self.figures[name] = added_up((self.figures[name], Decimal(number)))


class _StatedFigure(NamedTuple):
    """A figure, and the records that it speaks for."""

    name: str
    texts: Sequence[str]
    """Several are added up."""
    runs: Sequence[_Subtotal]
    who: str
    whose: str = "the file"
    line: int | None = None
    may_be_typed: bool = False


class ControlTotals(FileCheck):
    """A sender knows nothing of `where` or of bad rows, so every record counts. Rows of totals are no records."""

    needs_whole_file = True

    def __init__(self, control: Control, mode: ReadMode) -> None:
        self._mode = mode
        self._pipeline: RowPipeline
        self._table: str | None = None
        """It stays None if no part of the file is for this table."""
        self._control = control
        self._lines: dict[str | None, list[ControlLine]] = {}
        self._values: Mapping[str, Sequence[str | bytes]] = {}
        self._runs: dict[str | None, dict[int, _Subtotal]] = {}
        """By sheet, and by how many of its control lines are above them."""
        self._counts = "line"

    def start_part(self, pipeline: RowPipeline, stream: BinaryIO, found: Sequence[ControlLine]) -> None:
        self._pipeline, self._table, control = pipeline, pipeline.table, self._control
        if control.file:
            return
        self._lines, self._runs = defaultdict(list), {}
        for each in found:
            self._lines[each.sheet].append(each)
        if control.paths:
            self._values = pipeline.options.open().values_at(stream, control.paths)
            stream.seek(0)

    def observe(self, pipeline: RowPipeline, batch: Batch, rows: Rows) -> None:
        if (records := rows.unfiltered) is None:
            return
        self._counts, marks = batch.counts, self._lines.get(batch.sheet, ())
        runs = self._runs.setdefault(batch.sheet, defaultdict(_Subtotal))
        lines = batch.lines
        if rows.not_records:
            others = lines.take(list(rows.not_records))
            lines = lines.filter(pc.invert(pc.is_in(lines, others)))
            records = records.filter(pc.invert(pc.is_in(records[LINE], others)))
        for above, start, stop in _between(marks, lines):
            runs[above].add(ROWS, stop - start)
        for above, start, stop in _between(marks, records[LINE]):
            for name in self._control.figures:
                if name != ROWS:
                    runs[above].add(name, sum_of(records[name][start:stop]))
        for row in batch.broken:
            # Among linked tables, a line without a number is no table's record.
            if batch.rows is None or row.row is not None:
                runs[_marks_above(marks, row.line)].add(ROWS, 1)
        for reject in rows.rejects:
            if reject.column_name is None or reject.column_name in self._control.figures:
                runs[_marks_above(marks, reject.line)].has_bad_rows = True

    def end_part(self, pipeline: RowPipeline, ending: Ending) -> Sequence[str]:
        control = self._control
        if control.paths and not control.file:
            self._judge_whole(control, self._values, "the file")
        elif not control.file:
            for sheet in list(dict.fromkeys([*self._runs, *self._lines])) or [None]:
                try:
                    self._judge_lines(control, self._lines.get(sheet, []), self._runs.get(sheet, {}))
                except FileError as error:
                    error.part, error.counts = sheet, self._counts
                    raise
        return ()

    def finish(self, rows: Mapping[int, int]) -> None:
        """A control file speaks for all the members of an archive together."""
        for file in self._mode.control_files:
            if file.table == self._table:
                self._judge_whole(self._control, self._values_in(file, self._control), phrases.quoted(file.path))

    def _values_in(self, file: ControlFile, control: Control) -> Mapping[str, Sequence[str | bytes]]:
        if control.line:
            lines = find_control_lines([NumberedLines(None, 1, file.text.splitlines())], [control.line])[control.line]
            return {name: _stating(name, lines)[1] for name in control.figures or [""]}
        # The text is decoded already, whatever encoding it declares.
        kind = type_by_extension(file.path) or self._pipeline.options.type
        options = FORMATS.find(kind)(type=kind).model_copy(update={"encoding": "utf-8"})
        try:
            return options.open().values_at(io.BytesIO(file.text.encode()), control.paths)
        except FileError as error:
            message = f"its control file {phrases.quoted(file.path)} cannot be read: {error.message}"
            raise FileError(message, _ASK_AGAIN, setting=_SETTING) from None

    def _judge_whole(self, control: Control, values: Mapping[str, Sequence[str | bytes]], place: str) -> None:
        runs = [run for own in self._runs.values() for run in own.values()]
        for name, found in values.items():
            if not found:
                self._require(control, name, runs, place)
            elif name:
                texts = [value if isinstance(value, str) else value.decode() for value in found]
                who = place if control.file else phrases.quoted(control.paths[name])
                who = who if len(found) == 1 else f"{who}, with its {len(found):,} figures added up,"
                if fault := self._fault_of(
                    _StatedFigure(name, texts, runs, who, may_be_typed=isinstance(found[0], bytes))
                ):
                    raise fault

    def _judge_lines(self, control: Control, lines: Sequence[ControlLine], by_place: Mapping[int, _Subtotal]) -> None:
        """Each figure is judged by the lines that state it, since a count and a sum may be on lines of their own."""
        runs = [by_place.get(above) or _Subtotal() for above in range(len(lines) + 1)]
        for name in control.figures or [""]:
            places, texts = _stating(name, lines)
            if not places:
                self._require(control, name, runs, "the file")
                continue
            edges = [0, *(place + 1 for place in places), len(runs)]
            spans = [runs[start:stop] for start, stop in pairwise(edges)]
            numbers = [lines[place].line for place in places]
            fault = self._first_fault(name, texts, numbers, spans[:-1], "above")
            if left := _total(spans[-1], ROWS):
                fault = fault or FileError(
                    f"this is the last control record, but {_records(left)} {'follows' if left == 1 else 'follow'} it.",
                    _ASK_AGAIN,
                    line=numbers[-1],
                    setting=_SETTING,
                )
            # Lines that have no record above the first of them are headers.
            if fault and not _total(spans[0], ROWS):
                fault = self._first_fault(name, texts, numbers, spans[1:], "below")
            if fault:
                raise fault

    def _first_fault(
        self, name: str, texts: Sequence[str], numbers: Sequence[int], spans: Sequence[Sequence[_Subtotal]], side: str
    ) -> FileError | None:
        whose = "the file" if len(texts) == 1 else f"the batch {side} it"
        figures = (
            _StatedFigure(name, [text], runs, "the control record", whose, line, may_be_typed=self._counts == "row")
            for text, line, runs in zip(texts, numbers, spans, strict=True)
        )
        return next(filter(None, map(self._fault_of, figures)), None) if name else None

    def _require(self, control: Control, name: str, runs: Sequence[_Subtotal], place: str) -> None:
        """A content that has loaded before may be from the time before its sender wrote control records."""
        count = _total(runs, ROWS)
        if not self._mode.is_checked or (control.may_be_empty and not count):
            return
        if control.paths:
            lack = f"{place} has nothing at {phrases.quoted(control.paths[name])}"
        else:
            lack = f"no line of {place} matches checks.control" + (f" with its group {name}" if name else "")
        raise FileError(f"it has {_records(count)}, but no control record: {lack}.", _ASK_AGAIN, setting=_SETTING)

    def _fault_of(self, figure: _StatedFigure) -> FileError | None:
        name, actual = figure.name, _total(figure.runs, figure.name)
        is_private = name in self._pipeline.disclosure.private
        stated = []
        for text in figure.texts:
            try:
                column = None if name == ROWS else self._pipeline.declared[name]
                stated.append(read_sum(text, column, may_be_typed=figure.may_be_typed) if column else read_count(text))
            except BadValue as fault:
                shown = WITHHELD if is_private else phrases.quoted(text)
                return FileError(
                    f"{figure.who} gives {name} as {shown}, which {'cannot be read.' if is_private else fault.reason}",
                    "Mend checks.control, so that it takes just the figure. A sum is spelled as its column is.",
                    line=figure.line,
                    setting=_SETTING,
                    excerpts=[shown],
                )
        if (total := added_up(stated)) == actual:
            return None
        remedy = _ASK_AGAIN
        if name == ROWS:
            message = f"{figure.who} says {_records(total)}, but {figure.whose} has {actual:,f}."
        else:
            said, found = (WITHHELD if is_private else f"{number:,f}" for number in (total, actual))
            message = f'{figure.who} says that "{name}" adds up to {said}, but the sum of {figure.whose} is {found}.'
            if any(run.has_bad_rows for run in figure.runs):
                remedy = f"That lacks the values of bad rows that cannot be read. {remedy}"
        return FileError(message, remedy, line=figure.line, setting=_SETTING)


def _stating(name: str, lines: Sequence[ControlLine]) -> tuple[list[int], list[str]]:
    """Which of the lines state a figure, and how. The empty name stands for a line that only has to be there."""
    places = [place for place, each in enumerate(lines) if not name or name in each.figures]
    return places, [lines[place].figures.get(name, "") for place in places]


def _total(runs: Sequence[_Subtotal], name: str) -> Decimal:
    return added_up(run.figures[name] for run in runs)


def _records(count: Decimal) -> str:
    return phrases.count(int(count), "record")


def _marks_above(marks: Sequence[ControlLine], line: int) -> int:
    return bisect_left(marks, line, key=lambda mark: mark.line)


def _between(marks: Sequence[ControlLine], lines: pa.Array) -> Iterator[tuple[int, int, int]]:
    """Cuts records at the control lines. Each run has the number of those above it, and its start and its stop."""
    start = 0
    while start < len(lines):
        above = _marks_above(marks, lines[start].as_py())
        stop = len(lines)
        if above < len(marks):
            stop = bisect_left(lines, marks[above].line, start + 1, key=lambda line: line.as_py())
        yield above, start, stop
        start = stop

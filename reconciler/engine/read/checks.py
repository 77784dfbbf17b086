"""The checks that can fail a file as a whole, before its first row or after its last."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import BinaryIO

from reconciler import phrases
from reconciler.columns.undeclared import Known
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.settings import FileSettings
from reconciler.engine.read.bad_rows import RowCounts, are_too_many, failure_at
from reconciler.engine.read.batches import Rows
from reconciler.engine.read.control_totals import ControlTotals
from reconciler.engine.read.file_check import FileCheck, ReadMode
from reconciler.engine.read.row_pipeline import RowPipeline
from reconciler.engine.read.table_columns import TableColumns
from reconciler.engine.read.text_checks import check_text
from reconciler.engine.read.unique import UniqueRows
from reconciler.errors import FileError
from reconciler.formats import CannotResume, Ending, FormatOptions
from reconciler.formats.control_lines import ControlLine
from reconciler.formats.fields import parents_of
from reconciler.model import MEMBER, SHEET, Batch
from reconciler.names import learn, loosely
from reconciler.spec.checks import Checks


class OutputRead:
    """What one read has found for one output, and the checks that follow it."""

    def __init__(self, feed: Feed, settings: FileSettings, table: str, columns: TableColumns, mode: ReadMode) -> None:
        self.counts = RowCounts()
        known_columns = ChainMap[str, tuple[str, ...]]({}, columns.names)
        self.known = Known(known_columns, has_header=not mode.is_new)
        self.user_table = columns.user_table
        self.undeclared: dict[str, tuple[str, ...]] = {}
        self._known_columns = known_columns
        self.checks: list[FileCheck] = [DeclaredColumnsPresent(self.known, mode)]
        if checks := settings.outputs[table].checks:
            self.checks += [TextChecks(feed, checks)] if checks.reads_text else []
            self.checks += [HeaderInOrder(checks.header)] if checks.header else []
            self.checks += [ControlTotals(checks.control, mode)] if checks.control and not mode.lenient else []
            self.checks += [UniqueRows(checks.unique, mode)] if checks.unique else []
            self.checks += [FewestRows(checks.min_rows)] if checks.min_rows and mode.is_checked else []
        if not mode.lenient:
            self.checks.append(SharesAColumn(columns, self.undeclared, mode))
            self.checks.append(ShareOfBadRows(self.counts, settings.mapping.max_bad_percent, mode))

    @property
    def needs_whole_file(self) -> bool:
        return any(check.needs_whole_file for check in self.checks)

    def look_at_text(self, stream: BinaryIO, path: str, options: FormatOptions) -> None:
        for check in self.checks:
            check.look_at_text(stream, path, options)
            if stream.tell():
                stream.seek(0)

    def start_part(self, pipeline: RowPipeline, stream: BinaryIO, found: Sequence[ControlLine]) -> None:
        for check in self.checks:
            check.start_part(pipeline, stream, found)

    def observe(self, pipeline: RowPipeline, batch: Batch, rows: Rows) -> None:
        learn(self.undeclared, {name: own for name, own in rows.undeclared.items() if name not in (MEMBER, SHEET)})
        learn(self._known_columns, self.undeclared)
        for check in self.checks:
            check.observe(pipeline, batch, rows)
        rows.unfiltered = rows.unmasked = None

    def end_part(self, pipeline: RowPipeline, ending: Ending) -> list[str]:
        return [note for check in self.checks for note in check.end_part(pipeline, ending)]

    def finish(self, rows: Mapping[int, int]) -> None:
        for check in self.checks:
            check.finish(rows)


class TextChecks(FileCheck):
    """The spec's `min_lines`, `first_line_contains` and `contains`."""

    def __init__(self, feed: Feed, checks: Checks) -> None:
        self._files = feed.files
        self._checks = checks

    def look_at_text(self, stream: BinaryIO, path: str, options: FormatOptions) -> None:
        check_text(self._checks, self._files.scope_of(path), stream, options.text_encoding)


class FewestRows(FileCheck):
    """The spec's `min_rows`."""

    def __init__(self, fewest: int) -> None:
        self._fewest = fewest

    def finish(self, rows: Mapping[int, int]) -> None:
        if (count := min(rows.values())) < self._fewest:
            raise FileError(
                f"it would load {phrases.count(count, 'row')}, but min_rows is {self._fewest:,}.",
                "The file may be cut short, so ask for it again. If it is right, lower min_rows.",
                setting=("checks", "min_rows"),
            )


class DeclaredColumnsPresent(FileCheck):
    """Where each record names its own fields, only the end of a file shows that it lacks a column."""

    def __init__(self, known: Known, mode: ReadMode) -> None:
        self._known = known
        self._is_whole = not (mode.is_tail or mode.is_joined)
        self._start_part()

    def _start_part(self) -> None:
        self._last: Batch | None = None
        self._has_records = False
        self._found_paths: set[str] = set()
        self._filled: set[str] = set()

    def observe(self, pipeline: RowPipeline, batch: Batch, rows: Rows) -> None:
        count, paths = len(batch.lines), pipeline.shaper.paths
        self._last, self._has_records = batch, self._has_records or count > 0
        if paths:
            self._found_paths.update(name for name, at in batch.picked.items() if batch.cells[at].null_count < count)
            if not self._found_paths.issuperset(paths):
                named = zip(batch.names, batch.cells, strict=False)
                self._filled.update(name for name, cells in named if cells.null_count < count)

    def end_part(self, pipeline: RowPipeline, ending: Ending) -> Sequence[str]:
        last, shaper, notes = self._last, pipeline.shaper, []
        if last:
            found = None
            if self._is_whole and self._has_records:
                found = self._found_paths | _paths_into_nulls(shaper.paths, last.names, self._filled)
            notes = shaper.check_columns(last, found)
            if pipeline.computer and (found is not None or not last.sparse):
                pipeline.computer.check_columns(shaper.names_in(last, self._known))
        # Until a sparse file has a record, nothing has shown that it has the declared columns.
        self.needs_whole_file = self._is_whole and not self._has_records and (last is None or last.sparse)
        self._start_part()
        return notes


def _paths_into_nulls(paths: Mapping[str, str], names: Sequence[str], filled: set[str]) -> set[str]:
    """An object that is null throughout a file may have any field. Once it has one, a misspelt path is caught."""
    if not paths:
        return set()
    objects = {parent for name in names for parent in parents_of(name) if "." in name}
    nulls = {loosely(name) for name in names if name not in filled} - objects
    return {column for column, path in paths.items() if not nulls.isdisjoint(parents_of(path))}


class SharesAColumn(FileCheck):
    """The spec's `on_unrelated`. The columns of a file that passes become the table's."""

    def __init__(self, table: TableColumns, undeclared: Mapping[str, tuple[str, ...]], mode: ReadMode) -> None:
        self._table = table
        self._undeclared = undeclared
        self._is_new = mode.is_new

    def finish(self, rows: Mapping[int, int]) -> None:
        self._table.admit(self._undeclared, is_new=self._is_new)


class ShareOfBadRows(FileCheck):
    """The spec's `max_bad_percent`."""

    def __init__(self, counts: RowCounts, max_percent: float, mode: ReadMode) -> None:
        self._counts = counts
        self._max_percent = max_percent
        self._is_tail = mode.is_tail

    def finish(self, rows: Mapping[int, int]) -> None:
        counts = self._counts
        if not are_too_many(counts.bad_rows, counts.records, self._max_percent):
            return
        # A receipt does not count the rows that were filtered out, so only the whole file gives the true share.
        if self._is_tail or counts.first_bad is None:
            raise CannotResume
        raise failure_at(
            counts.first_bad,
            f"{counts.bad_rows:,} of its {phrases.count(counts.records, 'row')} are bad, which is more than "
            f"max_bad_percent: {self._max_percent:g}. Nothing from this file was loaded.",
        )


class HeaderInOrder(FileCheck):
    """The spec's `header`, for documents whose columns are taken by their place."""

    def __init__(self, headers: Mapping[str, Sequence[str]]) -> None:
        self._headers = headers

    def look_at_text(self, stream: BinaryIO, path: str, options: FormatOptions) -> None:
        found = options.open().values_at(stream, {place: place for place in self._headers})
        for place, names in self._headers.items():
            own = [value if isinstance(value, str) else value.decode() for value in found[place]]
            if own and not _is_in_order(own, names):
                raise FileError(
                    f"the header at {phrases.quoted(place)} does not start with {phrases.listed(names)}.",
                    "Its values would load into the wrong columns. Give such files a mapping of their own.",
                    setting=("checks", "header"),
                )


def _is_in_order(found: Sequence[str], names: Sequence[str]) -> bool:
    """New names at the end move no column. A document may have the header several times."""
    known = (name for name in found if name in names)
    return list(found[: len(names)]) == list(names) and all(a == b for a, b in zip(known, cycle(names)))

"""One mapping's way from bytes to rows: unpacking, its format, its columns and its policy on bad rows."""

import io
import shutil
import tempfile
from collections import ChainMap
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import phrases
from reconciler.columns.bad_rows import Verdict, judge_rows, refuse_nul
from reconciler.columns.options import Column
from reconciler.columns.shaper import Shaper, Typed
from reconciler.columns.totals import Mismatch, labelled_rows
from reconciler.columns.undeclared import Known
from reconciler.concurrency import Prefetch
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.settings import FileSettings
from reconciler.engine.read.batches import ExistingTable, ReadResult, Rows
from reconciler.engine.read.checks import run_checks
from reconciler.engine.read.disclosure import Disclosure
from reconciler.engine.read.second_pass import SecondPass
from reconciler.engine.read.table_columns import TableColumns
from reconciler.errors import FileError
from reconciler.formats import CannotResume, Ending, FormatOptions, Joined, Resume, containers
from reconciler.formats.fields import parents_of
from reconciler.formats.reject_text import Narrow
from reconciler.model import FILE_ID, LINE, MEMBER, SHEET, BadRow, Batch, Reject
from reconciler.names import Spellings, learn, loosely
from reconciler.placeholders import PlaceholderError
from reconciler.spec.cross_checks import expression_of

if TYPE_CHECKING:
    from reconciler.columns.computed import Computer

_BATCHES_AHEAD = 2
_FEW_BAD_ROWS = 10


class FileParser:
    """With `lenient`, bad rows are set aside whatever the mapping says."""

    def __init__(self, feed: Feed, table: TableColumns | None = None, *, lenient: bool = False) -> None:
        self._table = table or TableColumns(feed, ExistingTable())
        self._feed = feed
        self._lenient = lenient
        self._parsers: dict[tuple[FileSettings, str], Parser] = {}

    def parser_for(self, path: str, member: str | None = None) -> "Parser":
        settings = self._feed.settings.for_file(path)
        options = settings.mapping.format or self._feed.settings.format_of(member or path)
        if (key := (settings, options.type)) not in self._parsers:
            self._parsers[key] = Parser(self._feed, settings, options, lenient=self._lenient)
        return self._parsers[key]

    def read(
        self,
        stream: BinaryIO,
        path: str,
        file_id: int,
        result: ReadResult,
        resume: Resume | None = None,
        *,
        check: bool = False,
        is_new: bool = True,
    ) -> Generator[Rows, None, None]:
        """Counts into `result`, whose `bad_rows` and `records` may start with those of the part already loaded.

        Unless it `is_new`, the table has rows of this content.
        """
        undeclared: dict[str, tuple[str, ...]] = {}
        columns = ChainMap[str, tuple[str, ...]]({}, self._table.names)
        known = Known(columns, has_header=not is_new)
        with closing(self._parts(stream, path, file_id, result, resume, known, check=check)) as batches:
            for rows in batches:
                learn(undeclared, _spellings_in(rows))
                learn(columns, undeclared)
                yield rows
        if not self._lenient:
            self._table.admit(undeclared, is_new=is_new)
            _check_bad_share(result, self._feed.mapping.max_bad_percent, resuming=resume is not None)

    def first_columns(self, stream: BinaryIO, path: str) -> Spellings:
        """The undeclared columns of a file's first rows."""
        with closing(
            self._parts(stream, path, 0, ReadResult(), None, Known(self._table.names), check=False)
        ) as batches:
            rows = next(batches, None)
        return _spellings_in(rows) if rows else {}

    def _parts(
        self,
        stream: BinaryIO,
        path: str,
        file_id: int,
        result: ReadResult,
        resume: Resume | None,
        known: Known,
        *,
        check: bool,
    ) -> Generator[Rows, None, None]:
        settings = self._feed.settings.for_file(path)
        for part in containers.parts_of(
            stream, self._feed.files.name_of(path), settings.mapping.format, settings.members.covers
        ):
            with _within(part.member), ExitStack() as stack:
                parser, content = self.parser_for(path, part.member), part.stream
                if part.unwrapped and parser.options.seeks:
                    content = stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(part.stream, content)
                    content.seek(0)
                stack.enter_context(parser.disclosure.of_faults())
                if check:
                    self.check(content, path, parser)
                    content.seek(0)
                yield from parser.read(content, path, file_id, result, resume, part.member, known)
            result.resume = None if part.unwrapped else result.resume

    def check(self, stream: BinaryIO, path: str, parser: "Parser") -> None:
        if checks := self._feed.mapping.checks:
            run_checks(checks, self._feed.files.scope_of(path), stream, parser.options.text_encoding)

    def plain_content(self, data: bytes, path: str, parser: "Parser", most: int) -> bytes | None:
        """A small file's bytes, decompressed. None for an archive, or if there are more than `most`."""
        if not containers.is_wrapped(data):
            return data if parser.options.compression in ("auto", "none") else None
        options = self._feed.settings.for_file(path).mapping.format
        for part in containers.parts_of(io.BytesIO(data), self._feed.files.name_of(path), options, bool):
            content = part.stream.read(most + 1)
            return content if part.member is None and len(content) <= most else None
        return None


@contextmanager
def _within(part: str | None, counts: str | None = None) -> Iterator[None]:
    """Says of a fault where in the file it is."""
    try:
        yield
    except FileError as error:
        error.part = _part_name(part, error.part)
        error.counts = error.counts or counts
        raise


def _are_too_many(bad_rows: int, records: int, max_percent: float) -> bool:
    return bad_rows > _FEW_BAD_ROWS and bad_rows * 100 > records * max_percent


def _check_bad_share(result: ReadResult, max_percent: float, *, resuming: bool) -> None:
    if not _are_too_many(result.bad_rows, result.records, max_percent):
        return
    # A receipt does not count the rows that were filtered out, so only the whole file gives the true share.
    if resuming or result.first_bad is None:
        raise CannotResume
    raise _failure(
        result.first_bad,
        f"{result.bad_rows:,} of its {phrases.count(result.records, 'row')} are bad, which is more than "
        f"max_bad_percent: {max_percent:g}. Nothing from this file was loaded.",
    )


def _failure(row: BadRow, consequence: str) -> FileError:
    elsewhere = "where" if row.reason.startswith("where ") else "format"
    setting = (("columns", row.column) if row.column else (elsewhere,)) if row.remedy else ()
    remedy = f"{row.remedy}\n\n{consequence}"
    return FileError(row.reason, remedy, line=row.line, column=row.column, value=row.value, setting=setting)


def _spellings_in(rows: Rows) -> Spellings:
    return {name: spellings for name, spellings in rows.undeclared.items() if name not in (MEMBER, SHEET)}


def _data_columns(rows: pa.RecordBatch) -> list[str]:
    return [name for name in rows.schema.names if name not in (FILE_ID, LINE)]


def _paths_into_nulls(paths: Mapping[str, str], names: Sequence[str], filled: set[str]) -> set[str]:
    """An object that is null throughout a file may have any field. Once it has one, a misspelt path is caught."""
    if not paths:
        return set()
    objects = {parent for name in names for parent in parents_of(name) if "." in name}
    nulls = {loosely(name) for name in names if name not in filled} - objects
    return {column for column, path in paths.items() if not nulls.isdisjoint(parents_of(path))}


def _part_name(member: str | None, sheet: str | None) -> str | None:
    return "#".join(filter(None, (member, sheet))) or None


class Parser:
    def __init__(self, feed: Feed, settings: FileSettings, options: FormatOptions, *, lenient: bool) -> None:
        self._order_hint = settings.order_hint
        self._feed = feed
        self._mapping = mapping = settings.mapping
        self._lenient = lenient
        self._policy = "reject" if lenient else mapping.on_bad_row
        self._most_bad_rows = None if lenient else mapping.max_bad_rows
        self.options = options
        self.format = options.open()
        declared = {
            n: c.with_defaults(options, mapping.timezone, mapping.dst) for n, c in mapping.table_columns.items()
        }
        self._declared = declared
        self._computer = self._computer_for(declared) if mapping.where or mapping.computed else None
        self.disclosure = Disclosure(feed, mapping, options, self._computer.reads_by_column if self._computer else {})
        self._templates = {name: column.value for name, column in declared.items() if column.value}
        self.shaper = Shaper(
            {name: column for name, column in declared.items() if column.is_read},
            {name: column for name, column in declared.items() if not column.is_read},
            Column(null_values=options.null_values),
            mapping.extra_columns if mapping.columns else "add",
            by_position=options.by_position,
            used=self._computer.reads if self._computer else (),
        )

    def _computer_for(self, declared: Mapping[str, Column]) -> "Computer":
        from reconciler.columns.computed import Computed, Computer

        mapping, computed = self._mapping, {}
        for name in mapping.computed:
            # The format's null_values are about what the file writes, not about what is worked out from it.
            column = declared[name].model_copy(update={"null_values": mapping.columns[name].null_values})
            computed[name] = Computed(column, expression_of(mapping, name))
        return Computer(computed, expression_of(mapping, None) if mapping.where else None, mapping.timezone)

    def read(
        self,
        stream: BinaryIO,
        path: str,
        file_id: int,
        result: ReadResult,
        resume: Resume | None,
        member: str | None,
        known: Known,
    ) -> Iterator[Rows]:
        if resume and self.shaper.infers_dst:
            raise CannotResume
        constants = {name: values[0] for name, values in self._constants([path]).items()}
        ending, last, found_paths, with_rejects = Ending(), None, set[str](), dict[str | None, Batch]()
        filled = set[str]()
        with closing(Prefetch(self.format.read(stream, self.shaper, ending, resume), _BATCHES_AHEAD)) as batches:
            second_pass = SecondPass(
                self.format,
                self.shaper,
                stream,
                batches.settle,
                resuming=resume is not None,
                order_hint=self._order_hint,
            )
            for batch in batches:
                origin = {name: pa.scalar(text) for name, text in ((MEMBER, member), (SHEET, batch.sheet)) if text}
                part = _part_name(member, batch.sheet)
                with _within(batch.sheet, batch.counts), self.disclosure.of_faults(batch):
                    typed = self._cast(batch, second_pass, known)
                    rows = self._rows(
                        batch, typed, second_pass, constants | origin, file_id, part, result, ending.narrow
                    )
                yield Rows(rows.batch, {**rows.undeclared, **dict.fromkeys(origin, ())}, rows.rejects)
                result.columns = _data_columns(rows.batch)
                second_pass.advance(count := len(batch.lines))
                found_paths.update(name for name, at in batch.picked.items() if batch.cells[at].null_count < count)
                if len(found_paths) < len(self.shaper.paths):
                    filled.update(
                        n for n, cells in zip(batch.names, batch.cells, strict=False) if cells.null_count < count
                    )
                if rows.rejects:
                    with_rejects[batch.sheet] = batch
                last = batch
        if last:
            found_paths |= _paths_into_nulls(self.shaper.paths, last.names, filled)
            result.notes.update(
                self._check_columns(last, found_paths if second_pass.rows and not resume else None, known)
            )
        # Until a sparse file has a record, nothing has shown that it has the declared columns.
        unproven = bool(not resume and not second_pass.rows and (last is None or last.sparse))
        result.resume = None if self.shaper.infers_dst or unproven or second_pass.has_found_totals else ending.resume
        for sheet, batch in with_rejects.items():
            frame = ending.sheet_frames[sheet] if sheet else ending.frame
            result.frames[_part_name(member, sheet)] = self.disclosure.frame(frame, batch)
        result.notes.update(f"{path}: {note}" for note in ending.notes)

    def _rows(
        self,
        batch: Batch,
        typed: Typed,
        second_pass: SecondPass,
        constants: dict[str, pa.Scalar],
        file_id: int,
        part: str | None,
        result: ReadResult,
        narrow: Narrow | None,
    ) -> Rows:
        count, on_totals = len(batch.lines), self.options.total_rows
        totals, mismatches = (set[int](), {}) if on_totals == "load" else second_pass.totals_among(typed)
        result.records += count + len(batch.broken)
        wanted = self._complete(typed, {name: pa.repeat(v, count) for name, v in constants.items()}, count)
        rows = pa.record_batch(typed.columns | {FILE_ID: pa.repeat(file_id, count), LINE: batch.lines})
        if wanted is not None:
            totals = {index for index in totals if wanted[index].as_py() or index in typed.faults}
        for index in sorted(mismatches):
            if not self._lenient and (wanted is None or wanted[index].as_py()):
                raise self._wrong_total(mismatches[index], batch.lines[index].as_py(), typed)
        rejects = []
        if typed.faults or batch.broken or totals:
            if on_totals == "skip":
                typed.faults = {index: faults for index, faults in typed.faults.items() if index not in totals}
            self.disclosure.withhold_values(typed)
            verdict = judge_rows(
                batch,
                typed,
                totals if on_totals == "bad" else (),
                self._declared,
                type(self.options).model_fields,
                empty_bad_cells=self._policy == "empty",
            )
            self._admit(verdict, result)
            good = pc.invert(pc.is_in(pa.arange(0, count), pa.array(verdict.refused | totals, pa.int64())))
            wanted = good if wanted is None else pc.and_(wanted, good)
            bad = self.disclosure.bad_rows(verdict.bad, batch, narrow)
            rejects = [Reject(file_id, part, b.line, b.column, b.value, b.reason, b.raw, b.loaded) for b in bad]
        if wanted is not None:
            rows = rows.filter(wanted)
        result.rows += rows.num_rows
        return Rows(rows, typed.undeclared, rejects)

    def _wrong_total(self, mismatch: Mismatch, line: int, typed: Typed) -> FileError:
        figures = f" It says {mismatch.stated:,.15g}, but they add up to {round(mismatch.sum_above, 9):,.15g}."
        remedy = "Rows may be missing or wrong, so ask for the file again. If this row is data, set total_rows: load."
        if hasattr(self.options, "stop_at"):
            remedy += " To leave it out unchecked, end the table with stop_at."
        return FileError(
            f"this total is not the sum of the rows above it.{'' if mismatch.column in typed.inputs else figures}",
            remedy,
            line=line,
            column=mismatch.column,
            setting=("format",),
        )

    def read_joined(
        self, joined: Joined, paths: Sequence[str], file_ids: Sequence[int], known: Known
    ) -> tuple[Rows, dict[int, ReadResult]]:
        """The rows of the members that leave no doubt at all, and their results by member."""
        owners, typed = joined.owners, self._cast(joined.batch, None, known)
        constants = {name: values.take(owners) for name, values in self._constants(paths).items()}
        lineage = {FILE_ID: pa.array(file_ids, pa.int64()).take(owners), LINE: joined.batch.lines}
        labelled = set[int]() if self.options.total_rows == "load" else labelled_rows(typed)
        wanted = self._complete(typed, constants, len(owners))
        rows = pa.record_batch(typed.columns | lineage)
        faulty = owners.take(pa.array(typed.faults.keys() | labelled, pa.int64())).unique()
        if wanted is not None:
            rows, owners = rows.filter(wanted), owners.filter(wanted)
        if len(faulty):
            rows = rows.filter(pc.invert(pc.is_in(owners, faulty)))
        counted = pc.value_counts(owners)
        counts = dict(zip(counted.field(0).to_pylist(), counted.field(1).to_pylist(), strict=True))
        left_out, notes = set(faulty.to_pylist()), set(self._check_columns(joined.batch, None, known))
        columns, resumes = _data_columns(rows), not self.shaper.infers_dst
        results = {
            member: ReadResult(counts.get(member, 0), resume=resume if resumes else None, notes=notes, columns=columns)
            for member, resume in enumerate(joined.resumes)
            if member not in left_out
        }
        return Rows(rows, typed.undeclared), results

    def _complete(self, typed: Typed, constants: dict[str, pa.Array], count: int) -> pa.Array | None:
        """Adds the columns that are not read from the file. Returns which rows pass `where`, if there is one."""
        typed.columns |= constants
        wanted = self._computer.apply(typed, count, self.disclosure.private) if self._computer else None
        for name in typed.inputs:
            del typed.columns[name]
        if not self._feed.capabilities.holds_nul:
            refuse_nul(typed, [name for name, column in self._mapping.columns.items() if column.required], wanted)
        return wanted

    def _check_columns(self, last: Batch, found_paths: set[str] | None, known: Known) -> list[str]:
        notes = self.shaper.check_columns(last, found_paths)
        if self._computer and (found_paths is not None or not last.sparse):
            self._computer.check_columns(self.shaper.names_in(last, known))
        return notes

    def _cast(self, batch: Batch, second_pass: SecondPass | None, known: Known) -> Typed:
        typed = self.shaper.cast(batch, second_pass, known)
        for name in typed.undeclared:
            if (kind := self._feed.types_of_others.get(name, "text")) != "text":
                raise FileError(
                    f'the undeclared column "{name}" would load as text, but the table shares it as {kind}.',
                    "Declare it here too.",
                    setting=("columns",),
                )
        return typed

    def _constants(self, paths: Sequence[str]) -> dict[str, pa.Array]:
        constants = {}
        for name, template in self._templates.items():
            setting = ("columns", name)
            try:
                texts = [template.fill(self._feed.files.scope_of(path)) for path in paths]
            except PlaceholderError as error:
                remedy = "Mend the column's value, or leave this file out with files or exclude."
                raise FileError(str(error), remedy, column=name, setting=setting) from None
            constants[name], faults = self.shaper.cast_constant(name, texts)
            for index, fault in faults.items():
                message = f"its value for this file, {phrases.quoted(texts[index])}, {fault.reason}"
                raise FileError(message, fault.remedy, column=name, value=texts[index], setting=setting)
        return constants

    def _admit(self, verdict: Verdict, result: ReadResult) -> None:
        """Raises unless the mapping puts up with these bad rows."""
        if not verdict.bad:
            return
        most, row = self._most_bad_rows, verdict.bad[0]
        if self._policy == "fail":
            consequence = "Nothing from this file was loaded."
            if not _are_too_many(verdict.rows, result.records, self._mapping.max_bad_percent):
                consequence += " To load the other rows, set on_bad_row: reject."
        elif most is not None and result.bad_rows + verdict.rows > most:
            row = verdict.bad[max(0, most - result.bad_rows)]
            consequence = f"That is more bad rows than max_bad_rows: {most:,}. Nothing from this file was loaded."
        else:
            result.bad_rows += verdict.rows
            result.first_bad = result.first_bad or row._replace(raw="")
            return
        raise _failure(row, consequence)

"""Parses one part of a file, and hands each batch to the output that it is for."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import pyarrow as pa

from reconciler.columns.fills import Fills
from reconciler.concurrency import Prefetch
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.settings import FileSettings
from reconciler.engine.read.bad_rows import BadRowPolicy
from reconciler.engine.read.batches import ReadResult, Rows
from reconciler.engine.read.checks import OutputRead
from reconciler.engine.read.control_lines import PartLines
from reconciler.engine.read.families import Families
from reconciler.engine.read.row_pipeline import RowPipeline
from reconciler.engine.read.second_pass import SecondPass
from reconciler.engine.read.waiting_rows import BatchRows
from reconciler.errors import FileError
from reconciler.formats import CannotResume, Ending, FormatOptions, Joined, Resume, WantedTable, concerning
from reconciler.formats.wrappers.chain import Part
from reconciler.model import FILE_ID, LINE, MEMBER, SHEET, Batch, part_name

_BATCHES_AHEAD = 2


class PartParser:
    """A format, and the pipelines of the outputs that its batches go to. Parts that are read alike share one."""

    def __init__(self, feed: Feed, settings: FileSettings, options: FormatOptions, tables: Sequence[str]) -> None:
        outputs = settings.outputs
        self.options = options
        self.order_hint = settings.order_hint
        self.format = options.open()
        self.pipelines = [
            RowPipeline(feed, settings.mapping, table, outputs[table], outputs[table].options_for(options))
            for table in tables
        ]
        self.needs_whole_file = any(own.shaper.infers_dst or own.carries_down for own in self.pipelines)
        self._parents = {table: outputs[table].parent for table in tables} if settings.mapping.tables else {}
        disclosures = {pipeline.table: pipeline.disclosure for pipeline in self.pipelines}
        for table, parent in self._parents.items():
            if parent and options.nests_children:
                disclosures[parent].nest(table, disclosures[table])
            else:
                disclosures[table].neighbours = [own for name, own in disclosures.items() if name != table]

    def read(
        self, stream: BinaryIO, ending: Ending, lines: PartLines, resume: Resume | None = None
    ) -> tuple[Iterator[Sequence[Batch]], dict[str, Ending]]:
        """Returns the format's groups of batches, and the ending of each table."""
        if not self._parents:
            [only] = self.pipelines
            reader = lines.options_of(only).open() if only.control else self.format
            groups = ([batch] for batch in reader.read(stream, only.shaper, ending, resume))
            return lines.removed_from(groups), {only.table: ending}
        tables = [
            WantedTable(p.table, lines.options_of(p), p.shaper, self._parents[p.table], Ending())
            for p in self.pipelines
        ]
        endings = {table.name: table.ending for table in tables}
        return lines.removed_from(self.format.read_tables(stream, tables, ending, resume)), endings

    def join(self, contents: Sequence[bytes]) -> Iterator[Joined]:
        first = self.pipelines[0]
        is_alone = self._parents or first.has_fills or first.control
        return iter(()) if is_alone else self.format.join(contents, first.shaper)


@dataclass
class PartRead:
    """One read of a part of a file that is read alone."""

    feed: Feed
    parser: PartParser
    part: Part
    path: str
    file_id: int
    outputs: Mapping[str, OutputRead]
    lenient: bool

    def rows(self, result: ReadResult, resume: Resume | None) -> Iterator[Rows]:
        """Yields the part's rows, and adds to `result`."""
        parser, stream, ending = self.parser, self.part.stream, Ending()
        if resume and parser.needs_whole_file:
            raise CannotResume
        lines = PartLines(parser.pipelines, stream)
        for pipeline in parser.pipelines:
            self.outputs[pipeline.table].start_part(pipeline, stream, lines.of(pipeline))
        groups, endings = parser.read(stream, ending, lines, resume)
        groups = (self.feed.parsed and self.feed.parsed(self.path, self.part.member)) or groups
        policies: dict[str, BadRowPolicy] = {}
        with_rejects: dict[tuple[str, str | None], Batch] = {}
        with closing(Prefetch(groups, _BATCHES_AHEAD)) as ahead:
            again = partial(self._read_again, ahead, lines, is_resumed=bool(resume))
            for pipeline in parser.pipelines:
                table = pipeline.table
                second_pass = SecondPass(partial(again, table), pipeline.shaper, parser.order_hint)
                counts, named = self.outputs[table].counts, table if len(self.outputs) > 1 else None
                policies[table] = BadRowPolicy(
                    pipeline, second_pass, endings[table], counts, self.file_id, self.part.member, named, self.lenient
                )
            for batch, rows, policy, *_ in self._shaped(ahead, policies, result, partial(again, None)):
                policy.counts.rows += rows.batch.num_rows
                result.columns[rows.table] = data_columns(rows.batch)
                is_nested = parser.options.nests_children and batch.parent_rows is not None
                # In a file of rejects, a row that is filled would take its values from the wrong row above.
                if (
                    rows.rejects
                    and policy.pipeline.disclosure.allows_mending
                    and not (is_nested or policy.pipeline.carries_down)
                ):
                    with_rejects[rows.table, batch.part] = batch
                yield rows
        for table, policy in policies.items():
            with concerning(policy.reject_table):
                result.notes.update(self.outputs[table].end_part(policy.pipeline, policy.ending))
        has_totals = any(policy.second_pass.has_found_totals for policy in policies.values())
        result.resume = None if self.part.unwrapped or parser.needs_whole_file or has_totals else ending.resume
        for (table, inner), batch in with_rejects.items():
            policy = policies[table]
            frame = policy.pipeline.disclosure.frame(policy.ending.of(batch).frame, batch)
            result.frames[part_name(self.part.member, inner), policy.reject_table] = frame
        result.notes.update(f"{self.path}: {note}" for note in ending.notes)

    def _read_again(
        self, ahead: Prefetch[Sequence[Batch]], lines: PartLines, table: str | None, *, is_resumed: bool
    ) -> Generator[Batch, None, None]:
        """Yields one table's batches or all, from the start. The first read can go on afterwards."""
        if is_resumed:
            raise CannotResume
        ahead.settle()
        position = (stream := self.part.stream).tell()
        stream.seek(0)
        groups, _ = self.parser.read(stream, Ending(), lines)
        try:
            yield from (batch for group in groups for batch in group if not table or batch.table in (None, table))
        finally:
            if not stream.closed:
                stream.seek(position)

    def _shaped(
        self,
        groups: Iterable[Sequence[Batch]],
        policies: Mapping[str, BadRowPolicy],
        result: ReadResult,
        read_again: Callable[[], Generator[Batch, None, None]],
    ) -> Iterator[BatchRows]:
        """Yields each batch with its rows, once it is known which of their families load."""
        sets_aside = self.lenient or self.feed.settings.for_file(self.path).mapping.on_bad_row != "fail"
        families = Families(self.feed.outputs, result.numbered, read_again, sets_aside=sets_aside)
        fills = {table: policy.pipeline.start_fills() for table, policy in policies.items()}
        constants, numbers = {}, itertools.count()
        for table, policy in policies.items():
            with concerning(policy.reject_table):
                constants[table] = policy.pipeline.constants_of([self.path])
        for group in groups:
            shaped = []
            for batch in group:
                table = batch.table or next(iter(policies))
                batch, with_parent = families.admit(table, batch)
                with concerning(batch.table):
                    rows = _rows_of(
                        batch, policies[table], constants[table], self.outputs[table], with_parent, fills[table]
                    )
                shaped.append(BatchRows(batch, rows, policies[table], next(numbers)))
                families.observe(shaped[-1])
            yield from families.release(shaped)
        yield from families.finish()


def _rows_of(
    batch: Batch,
    policy: BadRowPolicy,
    constants: Mapping[str, pa.Array],
    output: OutputRead,
    with_parent: pa.Array | None,
    fills: Fills | None,
) -> Rows:
    """Sends one batch of a file that is read alone through one output's pipeline and checks."""
    pipeline, count = policy.pipeline, len(batch.lines)
    origin = {name: text for name, text in ((MEMBER, policy.member), (SHEET, batch.sheet)) if text}
    columns = {name: pa.repeat(values[0], count) for name, values in constants.items()}
    columns |= {name: pa.repeat(text, count) for name, text in origin.items()}
    output.counts.records += count + len(batch.broken)
    with within(batch.part, batch.counts), pipeline.disclosure.of_faults(batch):
        rows = pipeline.run(
            batch,
            pa.repeat(policy.file_id, count),
            columns,
            output.known,
            policy,
            policy.second_pass,
            with_parent,
            fills,
            output.user_table,
        )
        output.observe(pipeline, batch, rows)
    rows.undeclared = {**rows.undeclared, **dict.fromkeys(origin, ())}
    policy.second_pass.advance(count)
    return rows


@contextmanager
def within(part: str | None, counts: str | None = None) -> Iterator[None]:
    """Makes a fault say where in the file it is."""
    try:
        yield
    except FileError as error:
        error.part = part_name(part, error.part)
        error.counts = error.counts or counts
        raise


def data_columns(rows: pa.RecordBatch) -> list[str]:
    return [name for name in rows.schema.names if name not in (FILE_ID, LINE)]

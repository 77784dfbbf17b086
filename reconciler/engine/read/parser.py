"""Reads a file once: takes its wrappers off, has each part parsed, and adds up what each table got."""

import io
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import BinaryIO, cast

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from reconciler import phrases
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.settings import FileSettings
from reconciler.engine.read.bad_rows import FilesWithFaults, check_total
from reconciler.engine.read.batches import ExistingTable, ReadResult, Rows
from reconciler.engine.read.checks import OutputRead
from reconciler.engine.read.file_check import ReadMode
from reconciler.engine.read.part_parser import PartParser, PartRead, data_columns, within
from reconciler.engine.read.table_columns import TableColumns, columns_by_table
from reconciler.engine.read.unwrapped import HashedPart, combined
from reconciler.errors import FileError
from reconciler.formats import CannotResume, Ending, Joined, Resume, concerning
from reconciler.formats.wrappers.chain import is_wrapped, open_parts
from reconciler.model import FILE_ID, ControlFile, Receipt, TableCounts, Unwrapped
from reconciler.names import Spellings
from reconciler.sources.selection import Selection


class FileParser:
    """Parses one mapping's files. With `lenient`, bad rows are set aside whatever the mapping says."""

    def __init__(self, feed: Feed, tables: Mapping[str, TableColumns] | None = None, *, lenient: bool = False) -> None:
        self._tables = tables or columns_by_table(feed, ExistingTable())
        self._feed = feed
        self._lenient = lenient
        self._members = {table: Selection(output.members) for table, output in feed.outputs.items() if output.members}
        self._has_links = any(output.links for output in feed.outputs.values())
        self._parsers: dict[tuple[FileSettings, str, tuple[str, ...]], PartParser] = {}

    def parser_for(self, path: str, member: str | None = None) -> PartParser:
        settings = self._feed.settings.for_file(path)
        options = settings.mapping.format or self._feed.settings.format_of(path, member)
        tables = self._tables_taking(member) if self._members else self._feed.tables
        if (key := (settings, options.type, tables)) not in self._parsers:
            self._parsers[key] = PartParser(self._feed, settings, options, tables)
        return self._parsers[key]

    def _tables_taking(self, member: str | None) -> tuple[str, ...]:
        picky = self._members
        tables = tuple(t for t in self._feed.tables if t not in picky or (member and picky[t].covers(member)))
        if not tables:
            if member is None:
                raise FileError("it is not an archive, and each table takes members of one.", setting=("files",))
            remedy = "Add it to the members of a table. To leave it out, set members on the mapping to the others."
            raise FileError("none of the mapping's tables takes it.", remedy, setting=("members",))
        return tables

    def _start(self, path: str, mode: ReadMode) -> dict[str, OutputRead]:
        feed, settings = self._feed, self._feed.settings.for_file(path)
        return {table: OutputRead(feed, settings, table, columns, mode) for table, columns in self._tables.items()}

    def read(
        self,
        stream: BinaryIO,
        path: str,
        file_id: int,
        result: ReadResult,
        after: Receipt | None = None,
        *,
        check: bool = False,
        is_new: bool = True,
        control_files: Sequence[ControlFile] = (),
    ) -> Generator[Rows, None, None]:
        """Yields a file's rows, and fills in `result`. With `after`, it reads only what follows that receipt's bytes.

        With `check`, it has to pass the spec's checks. Unless the file `is_new`, the table has rows of this content.
        """
        resume = Resume(after.size, after.resume) if after and after.resume else None
        mode = ReadMode(
            is_tail=resume is not None,
            is_new=is_new,
            lenient=self._lenient,
            is_checked=check,
            control_files=control_files,
        )
        outputs, mapping = self._start(path, mode), self._feed.settings.for_file(path).mapping
        earlier = after.counts if after else {}
        if resume and (earlier.keys() != outputs.keys() or any(own.needs_whole_file for own in outputs.values())):
            raise CannotResume
        if resume and self._has_links:
            result.numbered, note = orjson.loads(resume.note)
            resume = resume._replace(note=note)
        for table, counts in earlier.items():
            outputs[table].counts.bad_rows = counts.rejected
            # Under `empty`, a bad row may be among the loaded ones too.
            outputs[table].counts.records = max(counts) if mapping.on_bad_row == "empty" else sum(counts)
        yield from self._parts(stream, path, file_id, result, resume, outputs, check=check)
        added = {}
        for table, output in outputs.items():
            with concerning(table if self._feed.mapping.tables else None):
                output.finish({file_id: output.counts.rows})
            if output.needs_whole_file:
                result.resume = None
            rejected_before = earlier[table].rejected if earlier else 0
            added[table] = TableCounts(output.counts.rows, output.counts.bad_rows - rejected_before)
        result.set_counts(added)
        if result.resume and self._has_links:
            result.resume = orjson.dumps([result.numbered, result.resume]).decode()
        first_bad = filter(None, (output.counts.first_bad for output in outputs.values()))
        result.first_bad = min(first_bad, key=lambda row: row.line, default=None)
        if len(outputs) > 1 and result.first_bad and not self._lenient:
            check_total(sum(own.counts.bad_rows for own in outputs.values()), mapping.max_bad_rows)

    def first_columns(self, stream: BinaryIO, path: str) -> dict[str, Spellings]:
        """Returns the undeclared columns of a file's first rows, by table."""
        outputs, found = self._start(path, ReadMode(lenient=True)), dict[str, Spellings]()
        with closing(self._parts(stream, path, 0, ReadResult(), None, outputs, check=False)) as batches:
            for rows in batches:
                found.setdefault(rows.table, dict(outputs[rows.table].undeclared))
                if len(found) == len(outputs):
                    break
        return {table: found.get(table, {}) for table in outputs}

    def _parts(
        self,
        stream: BinaryIO,
        path: str,
        file_id: int,
        result: ReadResult,
        resume: Resume | None,
        outputs: Mapping[str, OutputRead],
        *,
        check: bool,
    ) -> Generator[Rows, None, None]:
        settings, name = self._feed.settings.for_file(path), self._feed.files.name_of(path)
        inside: list[Unwrapped] = []
        lacking = {table for table in self._members if not settings.outputs[table].format.get("may_be_empty")}
        keys = self._feed.keys
        with closing(open_parts(stream, name, settings.mapping.format, settings.members.covers, keys)) as parts:
            for part in parts:
                if keys and not part.needs_decrypt:
                    result.notes.add(f"{path}: {phrases.quoted(part.member) if part.member else 'it'} came unencrypted")
                hashed = HashedPart(part.stream, part.member) if part.unwrapped else None
                part = part._replace(stream=cast(BinaryIO, hashed)) if hashed else part
                with within(part.member), ExitStack() as stack:
                    parser = self.parser_for(path, part.member)
                    for pipeline in parser.pipelines:
                        lacking.discard(pipeline.table)
                        stack.enter_context(pipeline.disclosure.of_faults())
                    if check:
                        _look_at_text(part.stream, path, parser, outputs)
                    yield from PartRead(self._feed, parser, part, path, file_id, outputs, self._lenient).rows(
                        result, resume
                    )
                    if hashed:
                        inside.append(hashed.hash_up_to())
        result.unwrapped = combined(inside)
        for table, output in self._feed.outputs.items():
            if table in lacking and not output.parent:
                with concerning(table):
                    raise FileError(
                        f"it has no member that matches {phrases.listed(output.members)}.",
                        "Ask for it again. If a file may lack that, set may_be_empty: true on the table.",
                        setting=("members",),
                    )

    def read_joined(
        self,
        parser: PartParser,
        joined: Joined,
        paths: Sequence[str],
        file_ids: Sequence[int],
        texts: Iterable[bytes | None],
    ) -> tuple[list[Rows], dict[int, ReadResult]]:
        """Returns the rows of the files that leave no doubt at all, and their results by index.

        `texts` has the content of each file that the checks have not seen before.
        """
        outputs = self._start(paths[0], ReadMode(is_joined=True, is_checked=True))
        doubtful, batch = FilesWithFaults(), joined.batch
        if any(output.checks for output in self._feed.settings.for_file(paths[0]).outputs.values()):
            for path, file_id, text in zip(paths, file_ids, texts, strict=True):
                try:
                    if text is not None:
                        _look_at_text(io.BytesIO(text), path, parser, outputs)
                except FileError:
                    doubtful.file_ids.add(file_id)
        [pipeline], [output] = parser.pipelines, outputs.values()
        owners = pa.array(file_ids, pa.int64()).take(joined.owners)
        constants = {name: values.take(joined.owners) for name, values in pipeline.constants_of(paths).items()}
        rows = pipeline.run(batch, owners, constants, output.known, doubtful, user_table=output.user_table)
        sound = {index: file_id for index, file_id in enumerate(file_ids) if file_id not in doubtful.file_ids}
        if not sound:
            return [], {}
        if doubtful.file_ids:
            left_out = pc.is_in(rows.batch[FILE_ID], pa.array(doubtful.file_ids, pa.int64()))
            rows.batch = rows.batch.filter(pc.invert(left_out))
        counts, counted = dict.fromkeys(sound.values(), 0), pc.value_counts(rows.batch[FILE_ID])
        counts.update(zip(counted.field(0).to_pylist(), counted.field(1).to_pylist(), strict=True))
        output.observe(pipeline, batch, rows)
        notes = set(output.end_part(pipeline, Ending()))
        output.finish(counts)
        resumes = not (parser.needs_whole_file or output.needs_whole_file)
        columns: dict[str, Sequence[str]] = {rows.table: data_columns(rows.batch)}
        results = {
            index: ReadResult(
                counts[file_id], resume=joined.resumes[index] if resumes else None, notes=notes, columns=columns
            )
            for index, file_id in sound.items()
        }
        return [rows], results

    def plain_content(self, data: bytes, path: str, parser: PartParser, most: int) -> bytes | None:
        """Returns a small file's bytes, decompressed. None for an archive, or if there are more than `most`."""
        if self._feed.keys:
            return None
        if not is_wrapped(data):
            return data if parser.options.compression in ("auto", "none") else None
        if parser.options.seeks:
            return None
        options = self._feed.settings.for_file(path).mapping.format
        for part in open_parts(io.BytesIO(data), self._feed.files.name_of(path), options, bool):
            content = part.stream.read(most + 1)
            return content if part.member is None and len(content) <= most else None
        return None


def _look_at_text(stream: BinaryIO, path: str, parser: PartParser, outputs: Mapping[str, OutputRead]) -> None:
    for pipeline in parser.pipelines:
        outputs[pipeline.table].look_at_text(stream, path, parser.options)

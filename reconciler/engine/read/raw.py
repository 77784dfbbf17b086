"""Reads the files of a raw mapping. Each counts as one row, or none if it is empty."""

import io
from collections.abc import Iterator
from typing import BinaryIO, cast

from reconciler.engine.holds import judge_count
from reconciler.engine.mappings.downloads import FileName, Files
from reconciler.engine.read.batches import FileLoad, Held, Loaded, Outcome, ReadResult, WriteBatch
from reconciler.engine.read.reader import READ_FAULTS, Reader, outcome_of
from reconciler.engine.read.verified_file import VerifiedFile, read_verified
from reconciler.errors import ChangedError, SourceError

_CHUNK = 4 << 20


class ByteReader(Reader):
    def read_small(self, loads: list[FileLoad], files: Files, *, is_last: bool) -> Iterator[WriteBatch]:
        batch = WriteBatch(loads, size=sum(load.content.size for load in loads), is_last=is_last)
        for load in loads:
            try:
                if isinstance(file := files[load.action.path], SourceError):
                    raise file
                self._check(load, io.BytesIO(data := read_verified(file, load.content)))
                outcome = self._judge(load)
            except READ_FAULTS as fault:
                outcome = outcome_of(load, fault)
            batch.outcomes.append(outcome)
            if isinstance(outcome, Loaded):
                if load.action.receipt:
                    batch.clear.append(load.file_id)
                batch.chunks.append((load.file_id, data))
        yield batch

    def read_one(self, load: FileLoad, file: FileName | SourceError) -> Iterator[WriteBatch]:
        try:
            if isinstance(file, SourceError):
                raise file
            with VerifiedFile(file, load.content, self._control.check_stop) as stream:
                self._check(load, cast(BinaryIO, stream))
                stream.seek(0)
                if load.action.receipt:
                    yield WriteBatch([load], clear=[load.file_id])
                while data := stream.read(_CHUNK):
                    yield WriteBatch([load], size=len(data), chunks=[(load.file_id, data)])
                if stream.verify():
                    raise ChangedError
            outcome = self._judge(load)
        except READ_FAULTS as fault:
            outcome = outcome_of(load, fault)
        yield WriteBatch([load], outcomes=[outcome], is_last=True)

    def _check(self, load: FileLoad, stream: BinaryIO) -> None:
        mapping, path = self._feed.mapping, load.action.path
        if mapping.checks and mapping.checks.reads_text and load.action.brings_new_content:
            from reconciler.engine.read.text_checks import check_text
            from reconciler.formats.wrappers.chain import open_parts

            encoding = self._feed.settings.format_of(path).text_encoding
            for part in open_parts(
                stream, self._feed.files.name_of(path), mapping.format, self._feed.settings.usual.members.covers
            ):
                check_text(mapping.checks, self._feed.files.scope_of(path), part.stream, encoding)

    def _judge(self, load: FileLoad) -> Outcome:
        rows = min(1, load.content.size)
        # The rows that it replaces may be parsed ones, which are not to be compared with this one.
        hold = None if rows else judge_count(load.action, rows, self._max_shrink)
        return Held(load, "would leave an empty copy", hold[1]) if hold else Loaded(load, ReadResult(rows))

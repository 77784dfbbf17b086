"""Reads the files of a raw mapping. Each counts as one row, or none if it is empty."""

import io
from collections.abc import Iterator
from typing import BinaryIO, cast

from reconciler.engine.feeds.downloads import FileName
from reconciler.engine.holds import judge_count
from reconciler.engine.read.parcels import Held, Job, Loaded, Outcome, Parcel, Tally
from reconciler.engine.read.pinning import PinnedFile, read_pinned
from reconciler.engine.read.reader import READ_FAULTS, Files, Reader, outcome_of
from reconciler.errors import ChangedError, SourceError

_CHUNK = 4 << 20


class ByteReader(Reader):
    def read_small(self, jobs: list[Job], files: Files, *, is_last: bool) -> Iterator[Parcel]:
        parcel = Parcel(jobs, size=sum(job.content.size for job in jobs), is_last=is_last)
        for job in jobs:
            try:
                if isinstance(file := files[job.action.path], SourceError):
                    raise file
                self._check(job, io.BytesIO(data := read_pinned(file, job.content)))
                outcome = self._judge(job)
            except READ_FAULTS as fault:
                outcome = outcome_of(job, fault)
            parcel.outcomes.append(outcome)
            if isinstance(outcome, Loaded):
                parcel.clear += [job.file_id] if job.action.receipt else []
                parcel.chunks.append((job.file_id, data))
        yield parcel

    def read_one(self, job: Job, file: FileName | SourceError) -> Iterator[Parcel]:
        try:
            if isinstance(file, SourceError):
                raise file
            with PinnedFile(file, job.content, self._session.check_stop) as stream:
                self._check(job, cast(BinaryIO, stream))
                stream.seek(0)
                if job.action.receipt:
                    yield Parcel([job], clear=[job.file_id])
                while data := stream.read(_CHUNK):
                    yield Parcel([job], size=len(data), chunks=[(job.file_id, data)])
                if stream.verify():
                    raise ChangedError
            outcome = self._judge(job)
        except READ_FAULTS as fault:
            outcome = outcome_of(job, fault)
        yield Parcel([job], outcomes=[outcome], is_last=True)

    def _check(self, job: Job, stream: BinaryIO) -> None:
        mapping, path = self._feed.mapping, job.action.path
        if mapping.checks and job.action.brings_new_content:
            from reconciler.engine.read.checks import run_checks
            from reconciler.formats.containers import parts_of

            encoding = self._feed.format_of(path).text_encoding
            for part in parts_of(stream, self._feed.name_of(path), mapping.format, self._feed.members.covers):
                run_checks(mapping.checks, self._feed.scope_of(path), part.stream, encoding)

    def _judge(self, job: Job) -> Outcome:
        rows = min(1, job.content.size)
        # The rows that it replaces may be parsed ones, which are not to be compared with this one.
        hold = None if rows else judge_count(job.action, rows, self._max_shrink)
        return Held(job, "would leave an empty copy", hold[1]) if hold else Loaded(job, Tally(rows))

"""Parses the files of a plan's actions: small ones together where that is safe, large ones a block at a time."""

import io
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import BinaryIO, cast

from reconciler.columns.undeclared import Known
from reconciler.engine.feeds.downloads import FileName
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.holds import judge_count
from reconciler.engine.read.belonging import TableColumns
from reconciler.engine.read.grouping import SMALL_FILE
from reconciler.engine.read.parcels import Changed, Held, Job, Loaded, Outcome, Parcel, Rows, Tally
from reconciler.engine.read.parsing import FileParser, Parser
from reconciler.engine.read.pinning import PinnedFile, read_pinned
from reconciler.engine.read.reader import READ_FAULTS, Files, Reader, outcome_of
from reconciler.engine.session import Session
from reconciler.errors import ChangedError, FileError, SourceError
from reconciler.formats import CannotResume, Resume
from reconciler.model import Effect
from reconciler.names import Spellings

_MOST_BUFFERED = 16 << 20


class RowReader(Reader):
    def __init__(self, session: Session, feed: Feed, table: TableColumns, *, allow_destroy: bool) -> None:
        super().__init__(session, feed, table, allow_destroy=allow_destroy)
        self._parser = FileParser(feed, table)

    def read_small(self, jobs: list[Job], files: Files, *, is_last: bool) -> Iterator[Parcel]:
        order = {job.file_id: index for index, job in enumerate(jobs)}
        pieces: list[Parcel] = []
        for rows, loaded in self._read_joined(jobs, files) if len(jobs) > 1 else ():
            clear = [outcome.job.file_id for outcome in loaded if outcome.job.action.receipt]
            pieces.append(Parcel([outcome.job for outcome in loaded], clear, [rows], list(loaded)))
        done, buffered = {job.file_id for piece in pieces for job in piece.jobs}, 0
        for job in (job for job in jobs if job.file_id not in done):
            piece, size = self._gather(job, files[job.action.path])
            if piece is None or buffered > _MOST_BUFFERED:
                yield _merged(pieces, order, is_last=piece is None)
                pieces, buffered = [], 0
            if piece is None:
                yield from self.read_one(job, files[job.action.path])
            else:
                pieces.append(piece)
                buffered += size
        yield _merged(pieces, order, is_last=is_last)

    def _gather(self, job: Job, file: FileName | SourceError) -> tuple[Parcel | None, int]:
        """A small file as one parcel, and its size in memory. None if it turns out to unpack to a large one."""
        whole, size = Parcel([job]), 0
        with closing(self.read_one(job, file)) as parcels:
            for parcel in parcels:
                if parcel.clear:
                    whole.clear, whole.rows = parcel.clear, []
                whole.rows += parcel.rows
                whole.outcomes = parcel.outcomes
                if (size := size + sum(rows.batch.nbytes for rows in parcel.rows)) > _MOST_BUFFERED:
                    return None, 0
        return whole if isinstance(whole.outcomes[0], Loaded) else Parcel([job], outcomes=whole.outcomes), size

    def _read_joined(self, jobs: list[Job], files: Files) -> Iterator[tuple[Rows, list[Loaded]]]:
        """The files that can be read together without a fault. Reading the others alone finds the fault."""
        by_parser: dict[Parser, list[tuple[Job, bytes]]] = {}
        room, unpacked, known = _MOST_BUFFERED, set(), Known(self._table.names)
        for job in jobs:
            path, file = job.action.path, files[job.action.path]
            if job.action.effect is Effect.LOAD_WHOLE and not isinstance(file, SourceError):
                with suppress(ChangedError, FileError, OSError):
                    parser, stored = self._parser.parser_for(path), read_pinned(file, job.content)
                    if (data := self._parser.plain_content(stored, path, parser, min(room, SMALL_FILE))) is None:
                        continue
                    if self._feed.mapping.checks and job.action.brings_new_content:
                        self._parser.check(io.BytesIO(data), path, parser)
                    by_parser.setdefault(parser, []).append((job, data))
                    room = max(0, room - len(data))
                    if data is not stored:
                        unpacked.add(job.file_id)
        for parser, members in by_parser.items():
            for joined in parser.format.join([data for _, data in members], parser.shaper):
                self._session.check_stop()
                run = [members[index][0] for index in joined.members]
                paths, file_ids = [job.action.path for job in run], [job.file_id for job in run]
                try:
                    rows, tallies = parser.read_joined(joined, paths, file_ids, known)
                    if tallies:
                        self._table.admit(rows.undeclared, is_new=True)
                except FileError:
                    continue
                for member, tally in tallies.items() if unpacked else ():
                    tally.resume = None if run[member].file_id in unpacked else tally.resume
                loaded = [Loaded(run[member], tally) for member, tally in tallies.items()]
                if loaded and not any(judge_count(o.job.action, o.tally.rows, self._max_shrink) for o in loaded):
                    yield rows, loaded

    def read_one(self, job: Job, file: FileName | SourceError) -> Generator[Parcel, None, None]:
        reported = 0
        outcome: Outcome
        try:
            if isinstance(file, SourceError):
                raise file
            with PinnedFile(file, job.content, self._session.check_stop) as stream:
                try:
                    for step in self._steps(job, cast(BinaryIO, stream)):
                        if isinstance(step, Loaded):
                            outcome = self._judge(step, has_grown=stream.verify())
                        else:
                            step.size, reported = stream.hashed - reported, stream.hashed
                            yield step
                except FileError:
                    # A fault in a file that was being written says nothing about the finished file.
                    if stream.verify() and not job.content.growing:
                        raise ChangedError from None
                    raise
        except READ_FAULTS as fault:
            outcome = outcome_of(job, fault)
        yield Parcel([job], outcomes=[outcome], size=job.content.size - reported, is_last=True)

    def _steps(self, job: Job, stream: BinaryIO) -> Iterator[Parcel | Loaded]:
        action, receipt, parser = job.action, job.action.receipt, self._parser
        if action.effect is Effect.LOAD_TAIL and receipt and receipt.resume:
            # Under `empty`, a bad row may be among the loaded ones too.
            counts = (receipt.row_count, receipt.rejected_count)
            records = max(counts) if self._feed.mapping.on_bad_row == "empty" else sum(counts)
            tally, resume = (
                Tally(bad_rows=receipt.rejected_count, records=records),
                Resume(receipt.size, receipt.resume),
            )
            with suppress(CannotResume):
                for rows in parser.read(stream, action.path, job.file_id, tally, resume, is_new=False):
                    yield Parcel([job], rows=[rows])
                tally.bad_rows -= receipt.rejected_count
                yield Loaded(job, tally, whole=False)
                return
        if receipt:
            yield Parcel([job], clear=[job.file_id])
        tally, check = Tally(), action.brings_new_content
        is_new = check and not (receipt and receipt.sha256 in job.content.grew_from and receipt.row_count)
        for rows in parser.read(stream, action.path, job.file_id, tally, check=check, is_new=is_new):
            yield Parcel([job], rows=[rows])
        yield Loaded(job, tally)

    def _judge(self, loaded: Loaded, *, has_grown: bool) -> Outcome:
        job = loaded.job
        if has_grown and not (loaded.tally.resume and self._feed.can_take_part(job.action.path)):
            return Changed(job)
        hold = judge_count(job.action, loaded.tally.rows, self._max_shrink)
        if hold and has_grown:
            return Changed(job)
        return Held(job, *hold) if hold else loaded


def sample_columns(
    session: Session, feed: Feed, jobs: Sequence[Job], files: Files, table: TableColumns
) -> list[Spellings]:
    """The undeclared columns at the start of each file. A fault is reported when the file is read in earnest."""
    parser, samples = FileParser(feed, table), []
    for job in jobs:
        if not isinstance(file := files[job.action.path], SourceError):
            with suppress(*READ_FAULTS), PinnedFile(file, job.content, session.check_stop) as stream:
                samples.append(parser.first_columns(cast(BinaryIO, stream), job.action.path))
    return samples


def _merged(pieces: list[Parcel], order: dict[int, int], *, is_last: bool) -> Parcel:
    pieces = sorted(pieces, key=lambda piece: order[piece.jobs[0].file_id])
    jobs = [job for piece in pieces for job in piece.jobs]
    return Parcel(
        jobs,
        [file_id for piece in pieces for file_id in piece.clear],
        [rows for piece in pieces for rows in piece.rows],
        [outcome for piece in pieces for outcome in piece.outcomes],
        sum(job.content.size for job in jobs),
        is_last=is_last,
    )

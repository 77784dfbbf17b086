"""Reads the files of a plan's actions in a worker thread, ahead of whoever uses what they hold."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cache, partial
from pathlib import Path

from reconciler.concurrency import ahead
from reconciler.engine.batching import SMALL_FILE, in_groups
from reconciler.engine.feed import Feed
from reconciler.engine.hashing import FileChanged
from reconciler.engine.parcels import Changed, Failed, Job, Outcome, Parcel
from reconciler.engine.scanning import unreadable
from reconciler.engine.session import Session
from reconciler.errors import ChangedError, FileError, SourceError
from reconciler.targets import Encode

_PARCELS_AHEAD = 2

READ_FAULTS = (FileChanged, OSError, FileError, SourceError)


class Reader(ABC):
    def __init__(self, session: Session, feed: Feed, *, allow_destroy: bool) -> None:
        self._session = session
        self._feed = feed
        self._max_shrink = 100 if allow_destroy else feed.mapping.max_shrink_percent

    @abstractmethod
    def _read_small(self, jobs: list[Job], files: dict[str, Path | SourceError]) -> Iterator[Parcel]: ...

    @abstractmethod
    def _read_one(self, job: Job, file: Path | SourceError) -> Iterator[Parcel]: ...

    def parcels(
        self, jobs: Sequence[Job], *, alone: bool = False
    ) -> AbstractAsyncContextManager[AsyncIterator[Parcel]]:
        """With `alone`, no two files share a transaction."""
        groups = [[job] for job in jobs] if alone else list(in_groups(jobs, lambda job: job.content.size))
        return ahead(self._produce(groups), _PARCELS_AHEAD)

    async def _produce(self, groups: list[list[Job]]) -> AsyncIterator[Parcel]:
        for group in groups:
            self._session.check_stop()
            versions = {job.action.path: job.content.sha256 for job in group}
            files = await self._session.unless_stopped(self._feed.fetch(versions))
            if group[0].content.size <= SMALL_FILE:
                parcels = self._read_small(group, files)
            else:
                parcels = self._read_one(group[0], files[group[0].action.path])
            while parcel := await asyncio.to_thread(self._next, parcels):
                yield parcel

    def _next(self, parcels: Iterator[Parcel]) -> Parcel | None:
        return next(parcels, None)


class _MixedReader(Reader):
    """For a raw mapping of which some files are parsed. `reader_of` is given whether a file is raw."""

    def __init__(self, session: Session, feed: Feed, reader_of: Callable[[bool], Reader]) -> None:
        super().__init__(session, feed, allow_destroy=False)
        self._reader_of = cache(reader_of)

    def _reader(self, job: Job) -> Reader:
        return self._reader_of(self._feed.mapping_of(job.action.path).is_raw)

    def _read_small(self, jobs: list[Job], files: dict[str, Path | SourceError]) -> Iterator[Parcel]:
        for job in jobs:
            reader = self._reader(job)
            yield from iter(partial(reader._next, reader._read_small([job], files)), None)

    def _read_one(self, job: Job, file: Path | SourceError) -> Iterator[Parcel]:
        reader = self._reader(job)
        return iter(partial(reader._next, reader._read_one(job, file)), None)


def reader_for(session: Session, feed: Feed, encode: Encode | None = None, *, allow_destroy: bool) -> Reader:
    reader_of = partial(_reader_of, session, feed, encode, allow_destroy)
    return _MixedReader(session, feed, reader_of) if feed.conversions else reader_of(feed.mapping.is_raw)


def _reader_of(session: Session, feed: Feed, encode: Encode | None, allow_destroy: bool, is_raw: bool) -> Reader:
    """Each is imported late, so that copying never pays for importing Arrow."""
    if is_raw:
        from reconciler.engine.copying import ByteReader

        return ByteReader(session, feed, allow_destroy=allow_destroy)
    from reconciler.engine.reading import RowReader

    return RowReader(session, feed, encode, allow_destroy=allow_destroy)


def outcome_of(job: Job, fault: FileChanged | OSError | FileError | SourceError) -> Outcome:
    if isinstance(fault, FileChanged | ChangedError | FileNotFoundError):
        return Changed(job)
    return Failed(job, unreadable(fault) if isinstance(fault, OSError) else fault)

"""Reads the files of a plan's actions in a worker thread, ahead of whoever uses what they hold."""

import asyncio
import itertools
import math
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import cache

from reconciler.concurrency import ahead
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.read.belonging import TableColumns
from reconciler.engine.read.grouping import PARCEL, SMALL_FILE, TRANSACTION, in_groups
from reconciler.engine.read.parcels import Existing, Job, Parcel
from reconciler.engine.read.reader import Files, Reader
from reconciler.engine.session import Session
from reconciler.names import Spellings
from reconciler.targets import Encode

_PARCELS_AHEAD = 2
_SAMPLES = 9


@asynccontextmanager
async def read_parcels(
    session: Session, feed: Feed, jobs: Sequence[Job], encode: Encode | None = None, *, allow_destroy: bool
) -> AsyncIterator[AsyncIterator[Parcel]]:
    existing = jobs[0].existing if jobs else Existing()
    table = TableColumns(feed, existing)
    recalled: dict[str, tuple[str, ...]] = {}

    @cache
    def reader_of(is_raw: bool) -> Reader:
        return reader_class(is_raw)(session, feed, table, allow_destroy=allow_destroy)

    async def sample(some: Sequence[Job]) -> list[Spellings]:
        from reconciler.engine.read.rows import sample_columns

        files = await session.unless_stopped(feed.fetch({job.action.path: job.content.sha256 for job in some}))
        return await loop.run_in_executor(thread, sample_columns, session, feed, some, files, table)

    def read(group: list[Job], files: Files) -> Iterator[Parcel]:
        reader = reader_of(feed.is_raw(group[0].action.path))
        if size_of(group[0]) > SMALL_FILE:
            parcels = reader.read_one(group[0], files[group[0].action.path])
        else:
            parcels = itertools.chain.from_iterable(
                reader.read_small(some, files, is_last=some[-1] is group[-1])
                for some in in_groups(group, size_of, PARCEL)
            )
        for parcel in parcels:
            session.check_stop()
            parcel.spellings = recalled
            for rows in parcel.rows:
                rows.batch = encode(rows.batch) if encode else rows.batch
            yield parcel

    async def produce() -> AsyncIterator[Parcel]:
        for job in existing.loaded:
            for columns in await sample([job]):
                table.add({name: spellings for name, spellings in columns.items() if name in table.names})
            recalled.update(table.names)
        if len(jobs) > 1 and table.needs_samples:
            table.start_from(await sample(jobs[:: math.ceil(len(jobs) / _SAMPLES)]))
        # What is sent cannot be rolled back when another file of its group is refused.
        alone = not feed.capabilities.can_take_back
        for group in ([job] for job in jobs) if alone else in_groups(jobs, size_of, TRANSACTION):
            session.check_stop()
            # All at once, so that no transaction is kept open by a download.
            versions = {job.action.path: job.content.sha256 for job in group}
            parcels = read(group, await session.unless_stopped(feed.fetch(versions)))
            while parcel := await loop.run_in_executor(thread, next, parcels, None):
                yield parcel

    # Always the same one, since the allocators keep memory for each thread.
    thread, loop = ThreadPoolExecutor(1, "read"), asyncio.get_running_loop()
    try:
        async with ahead(produce(), _PARCELS_AHEAD) as parcels:
            yield parcels
    finally:
        # A block that it is still at is waited for when the loop closes.
        loop.run_in_executor(None, thread.shutdown)


def size_of(job: Job) -> int:
    return job.content.size


def reader_class(is_raw: bool) -> type[Reader]:
    """Each is imported late, so that copying never pays for importing Arrow."""
    if is_raw:
        from reconciler.engine.read.raw import ByteReader

        return ByteReader
    from reconciler.engine.read.rows import RowReader

    return RowReader

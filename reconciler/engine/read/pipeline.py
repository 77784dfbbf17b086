"""Reads the files of a plan's actions in a worker thread, ahead of the load or the dry run that uses them."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager, closing
from functools import cache

from reconciler.concurrency import Prefetch, ahead
from reconciler.engine.control import Control
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.downloads import Files
from reconciler.engine.options import CHECKING
from reconciler.engine.read.batches import (
    SMALL_FILE,
    TRANSACTION,
    WRITE_BATCH,
    ExistingTable,
    FileLoad,
    Outcome,
    WriteBatch,
    in_groups,
)
from reconciler.engine.read.reader import Reader, Seen
from reconciler.engine.read.table_columns import columns_by_table
from reconciler.names import Spellings
from reconciler.targets import Encode

_BATCHES_AHEAD = 2
_SAMPLES = 9


@asynccontextmanager
async def read_batches(
    control: Control,
    feed: Feed,
    loads: Sequence[FileLoad],
    encode: Encode | None = None,
    seen: Seen = None,
    *,
    allow_destroy: bool,
) -> AsyncIterator[AsyncIterator[WriteBatch]]:
    existing = loads[0].existing if loads else ExistingTable()
    tables = columns_by_table(feed, existing)
    recalled: dict[str, Spellings] = {}

    @cache
    def reader_of(is_raw: bool) -> Reader:
        return reader_class(is_raw)(control, feed, tables, seen, allow_destroy=allow_destroy)

    async def sample(some: Sequence[FileLoad]) -> list[dict[str, Spellings]]:
        from reconciler.engine.read.rows import sample_columns

        files = await control.unless_stopped(feed.files.fetch({load.action.path: load.content.sha256 for load in some}))
        found = await loop.run_in_executor(thread, sample_columns, control, feed, some, files, tables)
        await feed.files.done_with(files.values())
        return found

    def read(group: list[FileLoad], files: Files) -> Generator[WriteBatch, None, None]:
        is_raw = feed.settings.is_raw(group[0].action.path)
        reader = reader_of(is_raw)
        if size_of(group[0]) > SMALL_FILE:
            yield from reader.read_one(group[0], files[group[0].action.path])
            return
        batches = (
            batch
            for some in in_groups(group, size_of, WRITE_BATCH)
            for batch in reader.read_small(some, files, is_last=some[-1] is group[-1])
        )
        # As with a large file, another thread parses while this one encodes.
        with closing(Prefetch(batches, 1)) as parsed:
            yield from batches if is_raw else parsed

    def next_encoded(batches: Iterator[WriteBatch]) -> WriteBatch | None:
        if batch := next(batches, None):
            control.check_stop()
            batch.spellings = recalled
            for rows in batch.rows:
                rows.batch = encode(rows.batch) if encode else rows.batch
        return batch

    async def produce() -> AsyncGenerator[WriteBatch, None]:
        for name, own in existing.by_table(feed.table).items():
            table = tables[name]
            for load in own.loaded:
                for found in await sample([load]):
                    table.add({column: spelled for column, spelled in found[name].items() if column in table.names})
                recalled[name] = dict(table.names)
        if len(loads) > 1 and (unknown := [name for name, table in tables.items() if table.needs_samples]):
            chosen = in_groups(_samples_of(loads), size_of, TRANSACTION)
            samples = [found for some in chosen for found in await sample(some)]
            for name in unknown:
                tables[name].start_from([found[name] for found in samples])
        # What is sent cannot be rolled back when another file of its group is refused.
        alone = not feed.capabilities.can_take_back
        for group in ([load] for load in loads) if alone else in_groups(loads, size_of, TRANSACTION):
            control.check_stop()
            # All at once, so that no transaction is kept open by a download.
            versions = {load.action.path: load.content.sha256 for load in group}
            batches = read(group, files := await control.unless_stopped(feed.files.fetch(versions)))
            try:
                while batch := await loop.run_in_executor(thread, next_encoded, batches):
                    yield batch
            finally:
                # Closing waits for the reader's threads, which can deadlock if the garbage collector does it.
                thread.submit(batches.close)
            await control.unless_stopped(feed.files.done_with(files.values()))

    # Always the same one, since the allocators keep memory for each thread.
    thread, loop = ThreadPoolExecutor(1, "read"), asyncio.get_running_loop()
    try:
        async with aclosing(produce()) as produced, ahead(produced, _BATCHES_AHEAD) as batches:
            yield batches
    finally:
        # A block that it is still at is waited for when the loop closes.
        loop.run_in_executor(None, thread.shutdown)


def _samples_of(loads: Sequence[FileLoad]) -> Sequence[FileLoad]:
    return loads[:: math.ceil(len(loads) / _SAMPLES) or 1]


def size_of(load: FileLoad) -> int:
    return load.content.size


def reader_class(is_raw: bool) -> type[Reader]:
    """Each is imported late, so that copying never pays for importing Arrow."""
    if is_raw:
        from reconciler.engine.read.raw import ByteReader

        return ByteReader
    from reconciler.engine.read.rows import RowReader

    return RowReader


Undeclared = dict[tuple[str, str], None]
"""The undeclared columns that files would add, in order, each after its table."""
OnOutcomes = Callable[[Sequence[Outcome]], None]


async def dry_run_files(
    control: Control, feed: Feed, loads: Sequence[FileLoad], on_outcomes: OnOutcomes, *, allow_destroy: bool
) -> Undeclared:
    """Reads files as a load would, and writes nothing."""
    undeclared: Undeclared = {}
    async with read_batches(control, feed, loads, allow_destroy=allow_destroy) as batches:
        async for batch in batches:
            control.progress.advance(CHECKING, len(batch.outcomes), batch.size)
            on_outcomes(batch.outcomes)
            for rows in batch.rows:
                undeclared.update(dict.fromkeys((rows.table, name) for name in rows.undeclared))
    return undeclared

"""Writes files' rows to their tables. A file's old rows, new rows and receipt change in one transaction."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from typing import NamedTuple

from reconciler.engine.control import Control, timestamp
from reconciler.engine.mappings import Feed
from reconciler.engine.open_target import Rollback, Writer, notes_of
from reconciler.engine.options import LOADING
from reconciler.engine.read.batches import Failed, FileLoad, Held, Loaded, Outcome, WriteBatch
from reconciler.engine.read.pipeline import read_batches
from reconciler.engine.read.reader import Seen
from reconciler.errors import RefusedError
from reconciler.model import BYTE_SUMS, OPEN_END, SETTINGS, SHARED_RECIPE, Delivery, Effect, Receipt, Table, TableCounts
from reconciler.names import learn
from reconciler.targets import DeliveryTransaction, MergingTransaction, RestoringTransaction, Transaction

_MANY_FILES = 1000
"""Recording this many outcomes takes long enough for the target to make a checkpoint meanwhile."""

Conclude = Callable[[Sequence[Outcome], Sequence[str]], Awaitable[None]]
"""Given the outcomes of a transaction that is over, and the target's notes on it."""


class LoadSettings(NamedTuple):
    """What a loader has to know of the plan, beside its files."""

    table: Table
    damaged: Collection[int]
    """The files whose copies go even if someone else has altered them."""
    allow_destroy: bool
    others: Sequence[Table] = ()
    """The further tables that the files fill. One that is left out is shaped as its mapping declares it."""
    seen: Seen = None


def _any_loaded(outcomes: Sequence[Outcome]) -> bool:
    return any(isinstance(outcome, Loaded) for outcome in outcomes)


def as_delivered(committed: Transaction, outcomes: Sequence[Outcome]) -> list[Outcome]:
    """A file that the target could not put in its place after the commit has failed."""
    faults = committed.undelivered if isinstance(committed, DeliveryTransaction) else {}
    return [Failed(o.load, faults[o.load.file_id]) if o.load.file_id in faults else o for o in outcomes]


def former_tables(receipts: Iterable[Receipt | None], current: Collection[str]) -> set[str]:
    """Returns the tables that these files filled beside the current ones. A file's rows leave all of them together."""
    return {table for receipt in receipts if receipt and receipt.tables for table in receipt.counts}.difference(current)


class Loader:
    """Loads one mapping's files."""

    def __init__(self, control: Control, feed: Feed, writer: Writer, load_settings: LoadSettings) -> None:
        self._control = control
        self._feed = feed
        self._writer = writer
        self._load_settings = load_settings
        planned = {table.name: table for table in (load_settings.table, *load_settings.others)}
        self._tables = [planned.get(name, declared) for name, declared in feed.declared_tables.items()]

    def _batches(self, loads: Sequence[FileLoad]) -> AbstractAsyncContextManager[AsyncIterator[WriteBatch]]:
        encode, allow_destroy = self._writer.target.encode, self._load_settings.allow_destroy
        return read_batches(
            self._control, self._feed, loads, encode, self._load_settings.seen, allow_destroy=allow_destroy
        )

    async def load(self, loads: Sequence[FileLoad], conclude: Conclude) -> None:
        """Commits each large file, and each group of small files, in a transaction of its own."""
        refused: list[Sequence[FileLoad]] = []
        async with self._batches(loads) as batches:
            async for first in batches:
                outcomes: list[Outcome] = []
                try:
                    notes = await self._commit_transaction(first, batches, outcomes)
                except RefusedError as error:
                    group = [outcome.load for outcome in outcomes]
                    if len(group) > 1:
                        refused += [group[: len(group) // 2], group[len(group) // 2 :]]
                        continue
                    outcomes, notes = [Failed(group[0], error)], ()
                await self._conclude(conclude, outcomes, notes)
                await self._writer.record([outcome.receipt for outcome in outcomes if isinstance(outcome, Held)])
        # Halving a refused group finds the files at fault in few transactions.
        for half in refused:
            await self.load(half, conclude)

    async def _conclude(self, conclude: Conclude, outcomes: Sequence[Outcome], notes: Sequence[str]) -> None:
        if len(outcomes) < _MANY_FILES or not _any_loaded(outcomes):
            await conclude(outcomes, notes)
            return
        checkpoint = self._writer.start(self._writer.target.checkpoint)
        try:
            await conclude(outcomes, notes)
        finally:
            await checkpoint

    async def _commit_transaction(
        self, first: WriteBatch, batches: AsyncIterator[WriteBatch], outcomes: list[Outcome]
    ) -> Sequence[str]:
        if first.is_last and not _any_loaded(first.outcomes):
            self._control.progress.advance(LOADING, len(first.outcomes), first.size)
            outcomes += first.outcomes
            return ()
        with suppress(Rollback):
            async with self._writer.transaction() as transaction:
                await self._write_transaction(transaction, first, batches, outcomes)
                if not _any_loaded(outcomes):
                    raise Rollback
            outcomes[:] = as_delivered(transaction, outcomes)
            return notes_of(transaction)
        return ()

    async def load_within(self, transaction: Transaction, loads: Sequence[FileLoad]) -> list[Outcome]:
        """Loads into the caller's transaction, which is to be rolled back unless every file is loaded."""
        outcomes: list[Outcome] = []
        async with self._batches(loads) as batches:
            async for first in batches:
                await self._write_transaction(transaction, first, batches, outcomes)
        return outcomes

    async def _write_transaction(
        self, transaction: Transaction, batch: WriteBatch, batches: AsyncIterator[WriteBatch], outcomes: list[Outcome]
    ) -> None:
        """Adds to `outcomes`. A refusal waits for the last batch, so that the next one starts a transaction."""
        refusal = None
        while True:
            self._control.check_stop()
            try:
                if refusal is None and (not batch.outcomes or _any_loaded(batch.outcomes)) and batch.loads:
                    await self._writer.call(self._write, transaction, batch)
            except RefusedError as error:
                refusal = error
            self._control.progress.advance(LOADING, len(batch.outcomes), batch.size)
            outcomes += batch.outcomes
            if batch.is_last:
                break
            batch = await anext(batches)
        if refusal:
            raise refusal

    def _write(self, transaction: Transaction, batch: WriteBatch) -> None:
        now = timestamp()
        loaded = [outcome for outcome in batch.outcomes if isinstance(outcome, Loaded)]
        for table in self._tables:
            transaction.clear(table.name, batch.clear)
        if batch.clear:
            for name in former_tables((load.action.receipt for load in batch.loads), self._feed.tables):
                transaction.clear(name, batch.clear)
        if isinstance(transaction, DeliveryTransaction):
            transaction.repair(self._load_settings.damaged)
            found = {outcome.load.file_id: outcome.result.columns for outcome in loaded}
            transaction.announce(
                [d for load in batch.loads for d in self._deliveries(load, found.get(load.file_id, {}))]
            )
            for file_id, data in batch.chunks:
                transaction.put(file_id, data)
        for table in self._tables:
            transaction.shape(self._shape_for(table, batch), lossy=self._load_settings.allow_destroy)
        for rows in batch.rows:
            transaction.write(rows.table, rows.batch)
            transaction.reject(rows.rejects)
        earlier = [o.load.action.supersedes.with_state("superseded") for o in loaded if o.load.action.supersedes]
        transaction.record([*earlier, *(self._receipt(outcome, now) for outcome in loaded)])

    def _shape_for(self, wanted: Table, batch: WriteBatch) -> Table:
        """Returns the table with the columns that this batch brings to it."""
        found: dict[str, tuple[str, ...]] = {}
        for rows in batch.rows:
            if rows.table == wanted.name:
                learn(found, rows.undeclared)
        undeclared = {name: "text" for name in found if not wanted.find(name)}
        learn(found, batch.spellings.get(wanted.name, {}))
        own = self._own_columns(wanted, batch) if self._feed.columns_vary else {}
        return replace(wanted, columns={**wanted.columns, **undeclared, **own}, spellings=found)

    def _own_columns(self, wanted: Table, batch: WriteBatch) -> dict[str, str]:
        """Returns the columns that the files declare for themselves and the specs do not."""
        failed = {outcome.load.file_id for outcome in batch.outcomes if not isinstance(outcome, Loaded)}
        paths = (load.action.path for load in batch.loads if load.file_id not in failed)
        outputs = (self._feed.settings.for_file(path).outputs[wanted.name] for path in paths)
        columns = {name.lower(): (name, kind) for own in outputs for name, kind in own.types.items()}
        return {name: kind for name, kind in columns.values() if not wanted.find(name)}

    def _deliveries(self, load: FileLoad, columns: Mapping[str, Sequence[str]]) -> Iterator[Delivery]:
        feed, path = self._feed, load.action.path
        has_tables = bool(feed.mapping.tables)
        for table in feed.tables:
            yield Delivery(
                load.file_id,
                table,
                path,
                load.stamp.mtime,
                feed.settings.is_raw(path),
                feed.settings.delivery_of(path, table),
                columns.get(table) or (tuple(feed.declared_tables[table].columns) if has_tables else ()),
                load.stamp.mode,
                has_tables,
                load.content.sha256,
                feed.settings.for_file(path).mapping.timezone,
            )

    def _receipt(self, loaded: Loaded, now: str) -> Receipt:
        feed, (action, content, file_id, *_), result = self._feed, loaded.load, loaded.result
        old = action.receipt
        kept = None if loaded.whole else old
        receipt = Receipt(
            file_id,
            feed.name,
            feed.table,
            action.path,
            "consuming" if feed.is_consumed(action.path) else "present",
            content.sha256,
            content.size,
            content.head,
            content.stamp,
            action.recipe,
            feed.origin,
            result.rows + (kept.row_count if kept else 0),
            result.bad_rows + (kept.rejected_count if kept else 0),
            result.resume,
            None,
            old.arrived_at if old and not action.brings_new_content else now,
            now,
            project=feed.project.spec.project,
            # Most receipts have only this detail, and there may be many.
            details=old.details if old else f'{{"{BYTE_SUMS}":{result.byte_sums}}}' if result.byte_sums else None,
        )
        if old or result.unwrapped or result.has_open_end:
            receipt = receipt.with_unwrapped(result.unwrapped).with_details(
                **{BYTE_SUMS: result.byte_sums, OPEN_END: result.has_open_end or None}
            )
        if loaded.load.settings:
            receipt = receipt.with_details(**{SETTINGS: loaded.load.settings})
        if old or feed.settings.rows_use_path:
            shared = feed.settings.shared_recipe_of(action.path)
            receipt = receipt.with_details(**{SHARED_RECIPE: None if shared == action.recipe else shared})
        if not result.tables:
            return receipt
        counts = dict(result.tables)
        if kept:
            for table, (rows, rejected) in kept.counts.items():
                counts[table] = TableCounts(counts[table].rows + rows, counts[table].rejected + rejected)
        return receipt.with_counts(counts)


class AtomicChange(NamedTuple):
    load_settings: LoadSettings
    reshapes: bool
    receipt_updates: Sequence[Receipt] = ()
    """The receipts to record. They include renames, where one file may take the path of another."""
    dropped: Sequence[int] = ()
    """The files whose rows and receipts go."""
    repaired: Collection[int] = ()
    loads: Mapping[str, Sequence[FileLoad]] = {}
    """By mapping."""
    merged_again: Collection[str] = ()
    """The merged tables whose rows are all picked afresh."""
    former_tables: Collection[str] = ()
    """The other tables in which the dropped files have rows."""


class AtomicResult(NamedTuple):
    is_committed: bool
    outcomes: Mapping[str, Sequence[Outcome]]
    """By mapping."""
    notes: Sequence[str] = ()


async def commit_atomically(
    control: Control, feeds: Mapping[str, Feed], writer: Writer, change: AtomicChange
) -> AtomicResult:
    """Rolls back unless every file is loaded."""
    outcomes: dict[str, Sequence[Outcome]] = {}
    with suppress(Rollback):
        async with writer.transaction() as transaction:
            await writer.call(_prepare, transaction, change)
            for mapping, loads in change.loads.items():
                loader = Loader(control, feeds[mapping], writer, change.load_settings)
                outcomes[mapping] = await loader.load_within(transaction, loads)
            if not all(isinstance(outcome, Loaded) for own in outcomes.values() for outcome in own):
                raise Rollback
        delivered = {mapping: as_delivered(transaction, own) for mapping, own in outcomes.items()}
        return AtomicResult(True, delivered, notes_of(transaction))
    return AtomicResult(False, outcomes)


def _prepare(transaction: Transaction, change: AtomicChange) -> None:
    """Makes the changes for which no file has to be read."""
    tables = (change.load_settings.table, *change.load_settings.others)
    if isinstance(transaction, DeliveryTransaction):
        transaction.repair(change.repaired)
    for name in (*(table.name for table in tables), *change.former_tables):
        transaction.clear(name, change.dropped)
    if isinstance(transaction, MergingTransaction):
        for name in change.merged_again:
            transaction.merge_again(name)
    transaction.record(change.receipt_updates)
    transaction.forget(change.dropped)
    # Rows that are about to be reloaded need not survive a change of type.
    loads = (load for own in change.loads.values() for load in own if load.action.receipt)
    reloaded = [load.file_id for load in loads if load.action.effect is Effect.LOAD_WHOLE]
    for table in tables:
        transaction.clear(table.name, reloaded)
        if change.reshapes:
            if isinstance(transaction, RestoringTransaction):
                transaction.restore_types(table.name)
            transaction.shape(table, lossy=change.load_settings.allow_destroy)

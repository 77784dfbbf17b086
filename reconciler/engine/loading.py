"""Writes parcels of rows to a table. A file's old rows, new rows and receipt change in one transaction."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from typing import NamedTuple

from reconciler.engine.feeds.feed import Feed
from reconciler.engine.options import LOADING
from reconciler.engine.read.parcels import Failed, Held, Job, Loaded, Outcome, Parcel
from reconciler.engine.read.pipeline import read_parcels
from reconciler.engine.session import Session, timestamp
from reconciler.engine.writer import Undo, Writer, notes_of
from reconciler.errors import RefusedError
from reconciler.model import Delivery, Receipt, Table
from reconciler.names import learn
from reconciler.targets import DeliveryTransaction, Transaction

Conclude = Callable[[Sequence[Outcome], Sequence[str]], Awaitable[None]]
"""Given the outcomes of a transaction that is over, and the target's notes on it."""


class Order(NamedTuple):
    """What a loader has to know of the plan, beside its jobs."""

    table: Table
    damaged: Collection[int]
    """The files whose copies go even if someone else has altered them."""
    allow_destroy: bool


def _any_loaded(outcomes: Sequence[Outcome]) -> bool:
    return any(isinstance(outcome, Loaded) for outcome in outcomes)


def as_delivered(committed: Transaction, outcomes: Sequence[Outcome]) -> list[Outcome]:
    """A file that the target could not put in its place after the commit has failed."""
    faults = committed.undelivered if isinstance(committed, DeliveryTransaction) else {}
    return [Failed(o.job, faults[o.job.file_id]) if o.job.file_id in faults else o for o in outcomes]


class Loader:
    """Loads one mapping's files."""

    def __init__(self, session: Session, feed: Feed, writer: Writer, order: Order) -> None:
        self._session = session
        self._feed = feed
        self._writer = writer
        self._order = order

    def _parcels(self, jobs: Sequence[Job]) -> AbstractAsyncContextManager[AsyncIterator[Parcel]]:
        encode, allow_destroy = self._writer.target.encode, self._order.allow_destroy
        return read_parcels(self._session, self._feed, jobs, encode, allow_destroy=allow_destroy)

    async def load(self, jobs: Sequence[Job], conclude: Conclude) -> None:
        """Each large file, and each group of small ones, in a transaction of its own."""
        refused: list[Sequence[Job]] = []
        async with self._parcels(jobs) as parcels:
            async for first in parcels:
                outcomes: list[Outcome] = []
                try:
                    notes = await self._commit_unit(first, parcels, outcomes)
                except RefusedError as error:
                    group = [outcome.job for outcome in outcomes]
                    if len(group) > 1:
                        refused += [group[: len(group) // 2], group[len(group) // 2 :]]
                        continue
                    outcomes, notes = [Failed(group[0], error)], ()
                await conclude(outcomes, notes)
                await self._writer.record([outcome.receipt for outcome in outcomes if isinstance(outcome, Held)])
        # Halving a refused group finds the files at fault in few transactions.
        for half in refused:
            await self.load(half, conclude)

    async def _commit_unit(
        self, first: Parcel, parcels: AsyncIterator[Parcel], outcomes: list[Outcome]
    ) -> Sequence[str]:
        if first.is_last and not _any_loaded(first.outcomes):
            self._session.runtime.progress.advance(LOADING, len(first.outcomes), first.size)
            outcomes += first.outcomes
            return ()
        with suppress(Undo):
            async with self._writer.transaction() as transaction:
                await self._write_unit(transaction, first, parcels, outcomes)
                if not _any_loaded(outcomes):
                    raise Undo
            outcomes[:] = as_delivered(transaction, outcomes)
            return notes_of(transaction)
        return ()

    async def load_within(self, transaction: Transaction, jobs: Sequence[Job]) -> list[Outcome]:
        """For a transaction that is to be rolled back unless every file is loaded."""
        outcomes: list[Outcome] = []
        async with self._parcels(jobs) as parcels:
            async for first in parcels:
                await self._write_unit(transaction, first, parcels, outcomes)
        return outcomes

    async def _write_unit(
        self, transaction: Transaction, parcel: Parcel, parcels: AsyncIterator[Parcel], outcomes: list[Outcome]
    ) -> None:
        """Adds to `outcomes`. A refusal waits for the last parcel, so that the next one starts a transaction."""
        refusal = None
        while True:
            self._session.check_stop()
            try:
                if refusal is None and (not parcel.outcomes or _any_loaded(parcel.outcomes)) and parcel.jobs:
                    await self._writer.call(self._write, transaction, parcel)
            except RefusedError as error:
                refusal = error
            self._session.runtime.progress.advance(LOADING, len(parcel.outcomes), parcel.size)
            outcomes += parcel.outcomes
            if parcel.is_last:
                break
            parcel = await anext(parcels)
        if refusal:
            raise refusal

    def _write(self, transaction: Transaction, parcel: Parcel) -> None:
        wanted, now = self._order.table, timestamp()
        loaded = [outcome for outcome in parcel.outcomes if isinstance(outcome, Loaded)]
        transaction.clear(wanted.name, parcel.clear)
        if isinstance(transaction, DeliveryTransaction):
            transaction.repair(self._order.damaged)
            rowless = {o.job.file_id: o.tally.columns for o in loaded if not o.tally.rows}
            transaction.announce([self._delivery(job, rowless.get(job.file_id, ())) for job in parcel.jobs])
            for file_id, data in parcel.chunks:
                transaction.put(file_id, data)
        found: dict[str, tuple[str, ...]] = {}
        for rows in parcel.rows:
            learn(found, rows.undeclared)
        undeclared = {name: "text" for name in found if not wanted.find(name)}
        learn(found, parcel.spellings)
        own = self._own_columns(parcel) if self._feed.has_own_settings else {}
        shape = replace(wanted, columns={**wanted.columns, **undeclared, **own}, spellings=found)
        transaction.shape(shape, lossy=self._order.allow_destroy)
        for rows in parcel.rows:
            transaction.write(wanted.name, rows.batch)
            transaction.reject(rows.rejects)
        earlier = [o.job.action.supersedes._replace(state="superseded") for o in loaded if o.job.action.supersedes]
        transaction.record([*earlier, *(self._receipt(outcome, now) for outcome in loaded)])

    def _own_columns(self, parcel: Parcel) -> dict[str, str]:
        """Those that its files declare for themselves, and the specs do not."""
        failed = {outcome.job.file_id for outcome in parcel.outcomes if not isinstance(outcome, Loaded)}
        mappings = (self._feed.mapping_of(job.action.path) for job in parcel.jobs if job.file_id not in failed)
        columns = {name.lower(): (name, column.type) for own in mappings for name, column in own.columns.items()}
        return {name: kind for name, kind in columns.values() if not self._order.table.find(name)}

    def _delivery(self, job: Job, columns: Sequence[str]) -> Delivery:
        feed, path, stamp = self._feed, job.action.path, job.stamp
        settings = feed.delivery_of(path)
        return Delivery(job.file_id, feed.table, path, stamp.mtime, feed.is_raw(path), settings, columns, stamp.mode)

    def _receipt(self, loaded: Loaded, now: str) -> Receipt:
        feed, (action, content, file_id, *_), tally = self._feed, loaded.job, loaded.tally
        old = action.receipt
        kept = None if loaded.whole else old
        return Receipt(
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
            tally.rows + (kept.row_count if kept else 0),
            tally.bad_rows + (kept.rejected_count if kept else 0),
            tally.resume,
            None,
            old.arrived_at if old and not action.brings_new_content else now,
            now,
        )

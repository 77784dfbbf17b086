"""Writes parcels of rows to a table. A file's old rows, new rows and receipt change in one transaction."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace

from reconciler.engine import entries
from reconciler.engine.fetching import reader_for
from reconciler.engine.parcels import Changed, Failed, Held, Job, Loaded, Outcome, Parcel
from reconciler.engine.reject_files import write_reject_files
from reconciler.engine.report import Entry
from reconciler.engine.session import Session, timestamp
from reconciler.engine.settings import LOADING
from reconciler.engine.store import Undo
from reconciler.engine.tracking import Tracker
from reconciler.engine.work import TableWork
from reconciler.errors import RefusedError
from reconciler.ledger import Event
from reconciler.model import NO_STAMP, Action, Delivery, Receipt
from reconciler.targets import DeliveryTransaction, Transaction


class Loader:
    """Loads one mapping's files."""

    def __init__(self, session: Session, table: TableWork, tracker: Tracker, run: int, *, allow_destroy: bool) -> None:
        self._session = session
        self._table = table
        self._store = table.store
        self._tracker = tracker
        self._feed = tracker.feed
        self._run = run
        self._lossy = allow_destroy
        self._reader = reader_for(session, tracker.feed, table.store.target.encode, allow_destroy=allow_destroy)

    def jobs(self, actions: Sequence[Action]) -> list[Job]:
        return [
            Job(action, action.content, action.receipt.file_id if action.receipt else self._store.new_file_id())
            for action in actions
            if action.content
        ]

    async def load(self, jobs: Sequence[Job]) -> None:
        """Each large file, and each group of small ones, in a transaction of its own."""
        refused: list[Sequence[Job]] = []
        # What is sent cannot be rolled back when another file of its group is refused.
        alone = self._feed.target_options.kind == "send"
        async with self._reader.parcels(jobs, alone=alone) as parcels:
            async for first in parcels:
                try:
                    outcomes = await self._commit_unit(first, parcels)
                except RefusedError as error:
                    if len(first.jobs) > 1:
                        refused += [first.jobs[: len(first.jobs) // 2], first.jobs[len(first.jobs) // 2 :]]
                        continue
                    outcomes = [Failed(first.jobs[0], error)]
                await self.conclude(outcomes)
                await self._store.record([outcome.receipt for outcome in outcomes if isinstance(outcome, Held)])
        # Halving a refused group finds the files at fault in few transactions.
        for half in refused:
            await self.load(half)

    async def _commit_unit(self, first: Parcel, parcels: AsyncIterator[Parcel]) -> list[Outcome]:
        outcomes = first.outcomes
        if outcomes and not any(isinstance(outcome, Loaded) for outcome in outcomes):
            self._session.runtime.progress.advance(LOADING, len(outcomes), first.size)
            return outcomes
        events: list[Event] = []
        with suppress(Undo):
            async with self._store.transaction(events) as transaction:
                outcomes = await self._write_unit(transaction, first, parcels, events)
                if not any(isinstance(outcome, Loaded) for outcome in outcomes):
                    raise Undo
            self._tracker.take_notes(transaction)
        return outcomes

    async def load_within(self, transaction: Transaction, jobs: Sequence[Job], events: list[Event]) -> list[Outcome]:
        """For a transaction that is to be rolled back unless every file is loaded."""
        outcomes: list[Outcome] = []
        async with self._reader.parcels(jobs) as parcels:
            async for first in parcels:
                outcomes += await self._write_unit(transaction, first, parcels, events)
        return outcomes

    async def _write_unit(
        self, transaction: Transaction, parcel: Parcel, parcels: AsyncIterator[Parcel], events: list[Event]
    ) -> list[Outcome]:
        refusal = None
        while True:
            self._session.check_stop()
            try:
                if refusal is None:
                    await self._store.call(self._write, transaction, parcel)
            except RefusedError as error:
                refusal = error
            self._session.runtime.progress.advance(LOADING, len(parcel.outcomes), parcel.size)
            if parcel.outcomes:
                break
            parcel = await anext(parcels)
        if refusal:
            raise refusal
        events += [self._tracker.event(_entry(o)) for o in parcel.outcomes if isinstance(o, Loaded)]
        return parcel.outcomes

    def _write(self, transaction: Transaction, parcel: Parcel) -> None:
        wanted = self._table.wanted
        transaction.clear(wanted.name, parcel.clear)
        if isinstance(transaction, DeliveryTransaction):
            transaction.repair(self._table.audit.damage)
            transaction.announce([self._delivery(job) for job in parcel.jobs])
            for file_id, data in parcel.chunks:
                transaction.put(file_id, data)
        undeclared = {name: "text" for rows in parcel.rows for name in rows.undeclared if not wanted.find(name)}
        own = self._own_columns(parcel) if self._feed.has_own_settings else {}
        transaction.shape(replace(wanted, columns={**wanted.columns, **undeclared, **own}), lossy=self._lossy)
        for rows in parcel.rows:
            transaction.write(wanted.name, rows.batch)
            transaction.reject(rows.rejects)
        loaded, now = [outcome for outcome in parcel.outcomes if isinstance(outcome, Loaded)], timestamp()
        earlier = [o.job.action.supersedes._replace(state="superseded") for o in loaded if o.job.action.supersedes]
        transaction.record([*earlier, *(self._receipt(outcome, now) for outcome in loaded)])

    def _own_columns(self, parcel: Parcel) -> dict[str, str]:
        """Those that its files declare for themselves, and the specs do not."""
        failed = {outcome.job.file_id for outcome in parcel.outcomes if not isinstance(outcome, Loaded)}
        mappings = (self._feed.mapping_of(job.action.path) for job in parcel.jobs if job.file_id not in failed)
        columns = {name.lower(): (name, column.type) for own in mappings for name, column in own.columns.items()}
        return {name: kind for name, kind in columns.values() if not self._table.wanted.find(name)}

    def _delivery(self, job: Job) -> Delivery:
        feed, path = self._feed, job.action.path
        mtime = self._tracker.work.scan.stamps.get(path, NO_STAMP).mtime
        return Delivery(
            job.file_id,
            feed.table,
            path,
            mtime,
            feed.mapping_of(path).is_raw,
            feed.delivery_of(path),
        )

    def _receipt(self, loaded: Loaded, now: str) -> Receipt:
        feed, (action, content, file_id), tally = self._feed, loaded.job, loaded.tally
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

    async def conclude(self, outcomes: Sequence[Outcome]) -> None:
        """Report these outcomes. Those that are `Loaded` have been committed."""
        tracker = self._tracker
        for outcome in outcomes:
            action = outcome.job.action
            if isinstance(outcome, Loaded):
                entry = _entry(outcome)
                if outcome.tally.bad_rows:
                    entry = await self._with_reject_file(outcome, entry)
                tracker.done(action, entry)
                self._store.loaded.add(outcome.job.file_id)
                for note in sorted(outcome.tally.notes):
                    tracker.report.note(note)
            elif isinstance(outcome, Failed):
                tracker.failed(action, outcome.error)
            elif isinstance(outcome, Changed):
                tracker.changed(action)
            else:
                tracker.held(action, outcome.reason)

    async def _with_reject_file(self, loaded: Loaded, entry: Entry) -> Entry:
        project = self._session.project
        try:
            file = await self._store.call(
                write_reject_files, project, self._store.target, self._feed.name, self._run, loaded
            )
        except OSError as error:
            self._tracker.report.note(f"rejected rows are in the target, but not in a file: {error.strerror}")
            return entry
        return replace(entry, rejects_file=file)


def _entry(loaded: Loaded) -> Entry:
    return entries.of_action(loaded.job.action, loaded.tally.rows, loaded.tally.bad_rows)

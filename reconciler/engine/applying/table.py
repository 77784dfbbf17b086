"""Carries out one table's share of a plan."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from reconciler.engine.applying.tracking import Tracker
from reconciler.engine.loading import Loader, Order
from reconciler.engine.planning.schema_changes import schema_changes
from reconciler.engine.planning.work import TableWork
from reconciler.engine.reading.parcels import Job, Loaded, Outcome
from reconciler.engine.session import Session
from reconciler.engine.settings import PlanOptions
from reconciler.engine.writer import Undo, notes_of
from reconciler.model import NO_STAMP, Action, Effect
from reconciler.targets import DeliveryTransaction, Transaction


class TableApplier:
    def __init__(self, session: Session, table: TableWork, options: PlanOptions, run: int) -> None:
        self._session = session
        self._table = table
        self._store = table.store
        self._options = options
        self._order = Order(table.wanted, set(table.audit.damage), options.allow_destroy)
        self.trackers = [Tracker(session, work, run) for work in table.mappings]
        self._bookkeeping = [(t, action) for t in self.trackers for action in t.work.runnable if not action.loads]

    async def apply(self) -> None:
        table = self._table
        loads = {tracker: [action for action in tracker.work.runnable if action.loads] for tracker in self.trackers}
        if table.all_or_nothing:
            # New files need not hold up a change of type, but a full reload is of everything.
            joint = {t: [a for a in loads[t] if a.receipt or self._options.initialize] for t in self.trackers}
            if not await self._all_or_nothing(joint):
                return
            loads = {t: [a for a in loads[t] if not (a.receipt or self._options.initialize)] for t in self.trackers}
        elif self._needs_preparing():
            async with self._store.transaction() as transaction:
                await self._store.call(self._prepare, transaction)
            self._bookkeeping_done(transaction)
        for tracker, actions in loads.items():
            if actions:
                jobs = self._jobs(tracker, actions)
                await self._session.executor.load(tracker.feed, self._order, jobs, tracker.conclude)
        loaded = any(tracker.newly_loaded for tracker in self.trackers)
        if table.existing and table.changes and table.loads_anything and not loaded:
            # The first load would have brought the table into shape, had there been one.
            async with self._store.transaction() as transaction:
                await self._store.call(partial(transaction.shape, table.wanted, lossy=self._options.allow_destroy))

    def _jobs(self, tracker: Tracker, actions: Sequence[Action]) -> list[Job]:
        stamps, new_id = tracker.work.scan.stamps, self._store.new_file_id
        return [
            Job(a, a.content, a.receipt.file_id if a.receipt else new_id(), stamps.get(a.path, NO_STAMP).mtime)
            for a in actions
            if a.content
        ]

    def _needs_preparing(self) -> bool:
        table = self._table
        if self._bookkeeping or any(work.marks for work in table.mappings):
            return True
        return bool(table.voided or table.expired) if table.loads_anything else bool(table.changes)

    def _prepare(self, transaction: Transaction) -> None:
        """All that needs no file read. Renames commit together, since one may take the path of another."""
        table = self._table
        marks = {receipt.file_id: receipt for receipt in table.expired}
        for work in table.mappings:
            marks |= work.marks
        dropped = [a.receipt.file_id for _, a in self._bookkeeping if a.receipt and a.effect is Effect.DROP]
        dropped += [receipt.file_id for receipt in table.voided]
        if isinstance(transaction, DeliveryTransaction):
            reloaded = {a.receipt.file_id for work in table.mappings for a in work.runnable if a.receipt and a.loads}
            transaction.repair(reloaded & table.audit.damage.keys())
        transaction.clear(table.wanted.name, dropped)
        transaction.record(list(marks.values()))
        transaction.forget(dropped)
        if table.changes and not table.loads_anything:
            transaction.shape(table.wanted, lossy=self._options.allow_destroy)

    def _bookkeeping_done(self, committed: Transaction) -> None:
        for note in notes_of(committed):
            self.trackers[0].report.note(note)
        for tracker in self.trackers:
            tracker.done([action for owner, action in self._bookkeeping if owner is tracker])

    async def _all_or_nothing(self, loads: dict[Tracker, list[Action]]) -> bool:
        table, store = self._table, self._store
        outcomes: dict[Tracker, Sequence[Outcome]] = {}
        whole = False
        if self._session.runtime.cluster:
            self.trackers[0].report.note("this is one transaction, so it is loaded here and not on the cluster")
        if not any(self._is_blocked(tracker) for tracker in self.trackers):
            with suppress(Undo):
                async with store.transaction() as transaction:
                    await store.call(self._prepare, transaction)
                    await store.call(
                        self._clear_and_reshape, transaction, [a for group in loads.values() for a in group]
                    )
                    for tracker in self.trackers:
                        loader = Loader(self._session, tracker.feed, store, self._order)
                        outcomes[tracker] = await loader.load_within(transaction, self._jobs(tracker, loads[tracker]))
                    if not all(isinstance(outcome, Loaded) for group in outcomes.values() for outcome in group):
                        raise Undo
                whole = True
                self._bookkeeping_done(transaction)
        for tracker in self.trackers:
            await tracker.conclude([o for o in outcomes.get(tracker, ()) if whole or not isinstance(o, Loaded)], ())
            if not whole:
                change = "a full reload" if self._options.initialize else "a change of type"
                tracker.report.note(f'{change} takes every file or none, so "{table.wanted.name}" is as it was')
        return whole

    def _is_blocked(self, tracker: Tracker) -> bool:
        if self._options.initialize:
            return bool(tracker.report.failed or tracker.report.error)
        return any(action.receipt for action in tracker.work.foreseen_to_fail)

    def _clear_and_reshape(self, transaction: Transaction, loads: Sequence[Action]) -> None:
        """Rows that are about to be reloaded need not survive the change of type."""
        table = self._table
        reloaded = [action.receipt.file_id for action in loads if action.receipt and action.effect is Effect.LOAD_WHOLE]
        transaction.clear(table.wanted.name, reloaded)
        if table.existing and table.changes:
            transaction.shape(table.wanted, lossy=self._options.allow_destroy)

    async def report_schema_changes(self) -> None:
        """Those that were made, which include the undeclared columns that files brought."""
        table, trackers = self._table, [tracker for tracker in self.trackers if not tracker.report.error]
        if trackers and table.has_schema and (table.changes or table.loads_anything):
            name = table.wanted.name
            now = (await self._store.call(self._store.survey_tables, [name])).get(name)
            changes = [change.description for change in schema_changes(table.existing, now)] if now else []
            if now and table.existing is None and table.wanted.columns:
                changes += [change.description for change in schema_changes(table.wanted, now)]
            next((t for t in trackers if t.report.actions), trackers[0]).report.schema_changes = changes

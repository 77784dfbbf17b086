"""Carries out one table's share of a plan."""

from collections.abc import Sequence

from reconciler.engine.apply.tracker import Tracker
from reconciler.engine.executor import Executor
from reconciler.engine.loader import AtomicChange, AtomicResult, LoadSettings
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.dry_run import existing_table
from reconciler.engine.plan.plans import TablePlan
from reconciler.engine.plan.schema_changes import schema_changes
from reconciler.engine.read.batches import FileLoad, Loaded
from reconciler.engine.session import Session
from reconciler.model import NO_STAMP, Action, Effect


class TableApplier:
    def __init__(self, session: Session, executor: Executor, table: TablePlan, options: PlanOptions, run: int) -> None:
        self._session = session
        self._executor = executor
        self._table = table
        self._open_target = table.open_target
        self._options = options
        self._shape = table.existing
        self._load_settings = LoadSettings(table.wanted, set(table.audit.damage), options.allow_destroy)
        self.trackers = [Tracker(session, plan, run) for plan in table.mappings]
        self._bookkeeping = [(t, action) for t in self.trackers for action in t.plan.runnable if not action.loads]

    async def apply(self) -> None:
        table = self._table
        to_load = {tracker: [action for action in tracker.plan.runnable if action.loads] for tracker in self.trackers}
        if table.all_or_nothing:
            # New files need not hold up a change of type or key, but a full reload is of everything.
            together = {t: [a for a in to_load[t] if a.receipt or self._options.initialize] for t in self.trackers}
            if not await self._all_or_nothing(together):
                return
            to_load = {t: [a for a in to_load[t] if not (a.receipt or self._options.initialize)] for t in self.trackers}
        elif self._needs_preparing():
            self._bookkeeping_done(await self._commit(self._preparation()))
        for tracker, actions in to_load.items():
            if actions:
                if table.has_schema and any(other.newly_loaded for other in self.trackers):
                    name = table.wanted.name
                    self._shape = (await self._open_target.call(self._open_target.read_tables, [name])).get(name)
                loads = self._loads(tracker, actions)
                await self._executor.load(tracker.feed, self._load_settings, loads, tracker.conclude)
        loaded = any(tracker.newly_loaded for tracker in self.trackers)
        if table.existing and table.changes and table.loads_anything and not loaded:
            # The first load would have brought the table into shape, had there been one.
            await self._commit(AtomicChange(self._load_settings, reshapes=True))

    async def _commit(self, change: AtomicChange) -> AtomicResult:
        return await self._executor.commit_atomically({t.feed.name: t.feed for t in self.trackers}, change)

    def _loads(self, tracker: Tracker, actions: Sequence[Action]) -> list[FileLoad]:
        stamps, new_id = tracker.plan.scan.stamps, self._open_target.new_file_id
        existing = existing_table(self._session, tracker.plan, self._shape, afresh=self._options.initialize)
        return [
            FileLoad(a, a.content, a.receipt.file_id if a.receipt else new_id(), stamps.get(a.path, NO_STAMP), existing)
            for a in actions
            if a.content
        ]

    def _needs_preparing(self) -> bool:
        table = self._table
        if self._bookkeeping or any(plan.receipt_updates for plan in table.mappings):
            return True
        return bool(table.voided or table.expired) if table.loads_anything else bool(table.changes)

    def _preparation(self) -> AtomicChange:
        table = self._table
        receipt_updates = {receipt.file_id: receipt for receipt in table.expired}
        for plan in table.mappings:
            receipt_updates |= plan.receipt_updates
        dropped = [a.receipt.file_id for _, a in self._bookkeeping if a.receipt and a.effect is Effect.DROP]
        dropped += [receipt.file_id for receipt in table.voided]
        reloaded = {a.receipt.file_id for plan in table.mappings for a in plan.runnable if a.receipt and a.loads}
        reshapes = bool(table.changes and (not table.loads_anything or (table.all_or_nothing and table.existing)))
        return AtomicChange(
            self._load_settings, reshapes, list(receipt_updates.values()), dropped, reloaded & table.audit.damage.keys()
        )

    def _bookkeeping_done(self, end: AtomicResult) -> None:
        for note in end.notes:
            self.trackers[0].report.note(note)
        for tracker in self.trackers:
            tracker.done([action for owner, action in self._bookkeeping if owner is tracker])

    async def _all_or_nothing(self, to_load: dict[Tracker, list[Action]]) -> bool:
        end = AtomicResult(False, {})
        if not any(self._is_blocked(tracker) for tracker in self.trackers):
            loads = {
                tracker.feed.name: self._loads(tracker, actions) for tracker, actions in to_load.items() if actions
            }
            end = await self._commit(self._preparation()._replace(loads=loads))
        if end.is_committed:
            self._bookkeeping_done(end)
        for tracker in self.trackers:
            outcomes = end.outcomes.get(tracker.feed.name, ())
            await tracker.conclude([o for o in outcomes if end.is_committed or not isinstance(o, Loaded)], ())
            if not end.is_committed:
                change = "a full reload" if self._options.initialize else "a change of type or key"
                tracker.report.note(f'{change} takes every file or none, so "{self._table.wanted.name}" is as it was')
        return end.is_committed

    def _is_blocked(self, tracker: Tracker) -> bool:
        if self._options.initialize:
            return bool(tracker.report.failed or tracker.report.error)
        return any(action.receipt for action in tracker.plan.foreseen_to_fail)

    async def report_schema_changes(self) -> None:
        """Reports the changes that were made, which include the undeclared columns that files brought."""
        table, trackers = self._table, [tracker for tracker in self.trackers if not tracker.report.error]
        if trackers and table.has_schema and (table.changes or table.loads_anything):
            name = table.wanted.name
            now = (await self._open_target.call(self._open_target.read_tables, [name])).get(name)
            changes = [change.description for change in schema_changes(table.existing, now)] if now else []
            if now and table.existing is None and table.wanted.columns:
                changes += [change.description for change in schema_changes(table.wanted, now)]
            next((t for t in trackers if t.report.actions), trackers[0]).report.schema_changes = changes

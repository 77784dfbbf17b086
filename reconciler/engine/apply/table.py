"""Carries out one table's share of a plan."""

from collections.abc import Sequence

from reconciler.engine.apply.tracking import Tracker
from reconciler.engine.joint import Joint, JointEnd
from reconciler.engine.loading import Order
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.rehearsal import existing_table
from reconciler.engine.plan.schema_changes import schema_changes
from reconciler.engine.plan.work import TableWork
from reconciler.engine.read.parcels import Job, Loaded
from reconciler.engine.session import Session
from reconciler.model import NO_STAMP, Action, Effect


class TableApplier:
    def __init__(self, session: Session, table: TableWork, options: PlanOptions, run: int) -> None:
        self._session = session
        self._table = table
        self._store = table.store
        self._options = options
        self._shape = table.existing
        self._order = Order(table.wanted, set(table.audit.damage), options.allow_destroy)
        self.trackers = [Tracker(session, work, run) for work in table.mappings]
        self._bookkeeping = [(t, action) for t in self.trackers for action in t.work.runnable if not action.loads]

    async def apply(self) -> None:
        table = self._table
        loads = {tracker: [action for action in tracker.work.runnable if action.loads] for tracker in self.trackers}
        if table.all_or_nothing:
            # New files need not hold up a change of type or key, but a full reload is of everything.
            joint = {t: [a for a in loads[t] if a.receipt or self._options.initialize] for t in self.trackers}
            if not await self._all_or_nothing(joint):
                return
            loads = {t: [a for a in loads[t] if not (a.receipt or self._options.initialize)] for t in self.trackers}
        elif self._needs_preparing():
            self._bookkeeping_done(await self._commit(self._preparation()))
        for tracker, actions in loads.items():
            if actions:
                if table.has_schema and any(other.newly_loaded for other in self.trackers):
                    name = table.wanted.name
                    self._shape = (await self._store.call(self._store.survey_tables, [name])).get(name)
                jobs = self._jobs(tracker, actions)
                await self._session.executor.load(tracker.feed, self._order, jobs, tracker.conclude)
        loaded = any(tracker.newly_loaded for tracker in self.trackers)
        if table.existing and table.changes and table.loads_anything and not loaded:
            # The first load would have brought the table into shape, had there been one.
            await self._commit(Joint(self._order, reshapes=True))

    async def _commit(self, joint: Joint) -> JointEnd:
        return await self._session.executor.commit_jointly(self.trackers[0].feed, joint)

    def _jobs(self, tracker: Tracker, actions: Sequence[Action]) -> list[Job]:
        stamps, new_id = tracker.work.scan.stamps, self._store.new_file_id
        existing = existing_table(self._session, tracker.work, self._shape, afresh=self._options.initialize)
        return [
            Job(a, a.content, a.receipt.file_id if a.receipt else new_id(), stamps.get(a.path, NO_STAMP), existing)
            for a in actions
            if a.content
        ]

    def _needs_preparing(self) -> bool:
        table = self._table
        if self._bookkeeping or any(work.marks for work in table.mappings):
            return True
        return bool(table.voided or table.expired) if table.loads_anything else bool(table.changes)

    def _preparation(self) -> Joint:
        table = self._table
        marks = {receipt.file_id: receipt for receipt in table.expired}
        for work in table.mappings:
            marks |= work.marks
        dropped = [a.receipt.file_id for _, a in self._bookkeeping if a.receipt and a.effect is Effect.DROP]
        dropped += [receipt.file_id for receipt in table.voided]
        reloaded = {a.receipt.file_id for work in table.mappings for a in work.runnable if a.receipt and a.loads}
        reshapes = bool(table.changes and (not table.loads_anything or (table.all_or_nothing and table.existing)))
        return Joint(self._order, reshapes, list(marks.values()), dropped, reloaded & table.audit.damage.keys())

    def _bookkeeping_done(self, end: JointEnd) -> None:
        for note in end.notes:
            self.trackers[0].report.note(note)
        for tracker in self.trackers:
            tracker.done([action for owner, action in self._bookkeeping if owner is tracker])

    async def _all_or_nothing(self, loads: dict[Tracker, list[Action]]) -> bool:
        end = JointEnd(False, {})
        if not any(self._is_blocked(tracker) for tracker in self.trackers):
            jobs = {tracker.feed.name: self._jobs(tracker, actions) for tracker, actions in loads.items() if actions}
            end = await self._commit(self._preparation()._replace(jobs=jobs))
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
        return any(action.receipt for action in tracker.work.foreseen_to_fail)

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

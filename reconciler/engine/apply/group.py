"""Carries out the plan of one group of tables."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, groupby
from operator import attrgetter

from reconciler import paged
from reconciler.engine.apply.purges import purge
from reconciler.engine.apply.tracker import Tracker
from reconciler.engine.executor import Executor
from reconciler.engine.loader import AtomicChange, AtomicResult, LoadSettings, former_tables
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.dry_run import existing_table
from reconciler.engine.plan.plans import GroupPlan
from reconciler.engine.plan.renames import describe_renames
from reconciler.engine.plan.reviews.past_settings import past_settings, record_settings, to_carry
from reconciler.engine.plan.reviews.repeats import RepeatFinder
from reconciler.engine.plan.schema_changes import SchemaChange, schema_changes
from reconciler.engine.plan.verdicts import ChangeAction, ClearGone, UpdateReceipt
from reconciler.engine.read.batches import LOADS, FileLoad, Loaded
from reconciler.engine.read.reader import SeenSums
from reconciler.engine.session import Session
from reconciler.model import BYTE_SUMS, NO_STAMP, Action, Effect, Expiry, Receipt, Table
from reconciler.paged import ACTIONS


def _those(actions: Sequence[Action], are_wanted: Callable[[Action], object]) -> Sequence[Action]:
    return paged.collect(filter(are_wanted, actions), ACTIONS)


class GroupApplier:
    def __init__(self, session: Session, executor: Executor, group: GroupPlan, options: PlanOptions, run: int) -> None:
        self._session = session
        self._executor = executor
        self.group = group
        self._open_target = group.open_target
        self._options = options
        self._shapes = {name: table.existing for name, table in group.tables.items() if table.existing}
        self.trackers = [Tracker(session, plan, run) for plan in group.mappings]
        self._bookkeeping = [(t, a) for t in self.trackers for a in t.plan.runnable_with_receipt if not a.loads]
        self._mending = {name: c for name, table in group.tables.items() for c in table.changes if c.mends}
        self._is_prepared = False
        self._expiring_later = self._outdated_anyway()

    def _converted(self) -> set[int]:
        """Returns the ids of the files whose rows a change of type or of partitions converts."""
        if any(table.purge.takes_values for table in self.group.tables.values()):
            return set()
        return {receipt.file_id for receipt in self.group.expired if receipt.expiry is Expiry.CONVERTED}

    def _outdated_anyway(self) -> dict[int, Receipt]:
        """Returns the converted files' stored receipts, if their recipes alone would have all of them reloaded.

        Then they are marked last, and the first load changes the table in its own transaction. Otherwise a crash must
        not find converted rows without the mark, so both change ahead of the loads. A refused change marks none.
        """
        if self.group.all_or_nothing or not (converted := self._converted()):
            return {}
        feeds = {name: plan.feed for plan in self.group.mappings if not plan.report.error for name in plan.feed.names}
        stored = self._open_target.receipts(file_id=converted)
        if all(r.mapping in feeds and r.recipe != feeds[r.mapping].settings.recipe_of(r.path) for r in stored):
            return {receipt.file_id: receipt for receipt in stored}
        return {}

    def _receipt_updates(self) -> list[Receipt]:
        updates = []
        for receipt in self.group.receipt_updates.values():
            stored = self._expiring_later.get(receipt.file_id)
            update = (
                receipt._replace(recipe=stored.recipe) if stored and receipt.expiry is Expiry.CONVERTED else receipt
            )
            if update != stored:
                updates.append(update)
        return updates

    async def apply(self) -> None:
        tables = self.group.tables
        if renaming := [name for name, table in tables.items() if table.renames]:
            # The new shape no longer shows that a column was lost, so the receipts have to.
            await self._open_target.rename_columns(renaming, [r for r in self.group.expired if r.expiry is Expiry.LOST])
        await purge(self._session, self.group)
        # These are done, whatever becomes of the loads.
        steps = (
            (name, step)
            for name, own in tables.items()
            for step in (*describe_renames(own.renames), *own.purge.steps())
        )
        self.trackers[0].report.schema_changes = [self.group.describe(name, SchemaChange(step)) for name, step in steps]
        # The receipt that carries a mapping's settings may be about to go.
        dropping = {tracker for tracker, action in self._bookkeeping if action.effect is Effect.DROP}
        before = {tracker: past_settings(self._open_target, tracker.feed) for tracker in dropping}
        await self._write()
        for tracker in self.trackers:
            if tracker.newly_loaded or tracker in before:
                paths = (next(own).path for _, own in groupby(tracker.newly_loaded, attrgetter("recipe")))
                await record_settings(self._open_target, tracker.feed, paths, before.get(tracker, {}))

    async def _write(self) -> None:
        group = self.group
        with_others = {tracker for tracker, _ in self._bookkeeping}
        to_load = {
            t: _those(t.plan.runnable, lambda a: a.loads) if t in with_others else t.plan.runnable
            for t in self.trackers
        }
        if group.all_or_nothing:
            # New files need not hold up a change of type or key, but a full reload is of everything.
            together = {t: _those(to_load[t], lambda a: a.receipt or self._options.initialize) for t in self.trackers}
            if not await self._all_or_nothing(together):
                return
            to_load = {
                t: _those(own, lambda a: not (a.receipt or self._options.initialize)) for t, own in to_load.items()
            }
        elif self._needs_preparing():
            self._bookkeeping_done(await self._commit(self._preparation()))
        for tracker, actions in to_load.items():
            if actions:
                if group.has_schema and any(other.newly_loaded for other in self.trackers):
                    self._shapes = await self._read_tables()
                await self._load(tracker, actions)
        loaded = any(tracker.newly_loaded for tracker in self.trackers)
        if self._alters_a_table and group.loads_anything and not loaded:
            # The first load would have brought the tables into shape, had there been one.
            await self._commit(AtomicChange(self._load_settings(group.tables), reshapes=True))
        if self._expiring_later and self._alters_a_table:
            left = self._open_target.receipts(
                file_id=[n for n in self._expiring_later if n not in self._open_target.loaded]
            )
            await self._open_target.record([r.with_expiry(Expiry.CONVERTED) for r in left if not r.expiry])

    async def _load(self, tracker: Tracker, actions: Sequence[Action]) -> None:
        feed, settings = tracker.feed, self._load_settings(tracker.feed.tables)
        looks = feed.holds_repeats and not (self._options.allow_destroy or self._executor.loads_side_by_side)
        seen = SeenSums(self._open_target.details(self.group.tables, BYTE_SUMS)) if looks else None
        if seen and tracker.plan.with_receipt:
            # A new file is compared with the rows that the others have under today's settings.
            actions = paged.collect(paged.sort(actions, lambda action: action.brings_new_content, ACTIONS), ACTIONS)
        await self._executor.load(feed, settings._replace(seen=seen), self._loads(tracker, actions), tracker.conclude)
        if tracker.possible_duplicates and (distinct := await self._hold_repeats(tracker)):
            self._shapes = await self._read_tables() if self.group.has_schema else self._shapes
            await self._executor.load(feed, settings, self._loads(tracker, distinct), tracker.conclude)

    async def _hold_repeats(self, tracker: Tracker) -> list[Action]:
        """Compares the files that stopped with those that they are like. Returns the ones that can load after all."""
        await self._open_target.refresh_shapes(self.group.tables)
        finder = RepeatFinder(
            self._session, self.group, {tracker.feed.name: tracker.possible_duplicates}, {}, allow_destroy=False
        )
        found = await finder.find(has_loaded=True)
        verdicts = [verdict for own in found.values() for verdict in own]
        for owner in self.trackers:
            for verdict in found.get(owner.feed.name, ()):
                if isinstance(verdict, ClearGone):
                    verdict.strike_from(owner.report)
        await self._open_target.record(
            list({v.receipt.file_id: v.receipt for v in verdicts if isinstance(v, UpdateReceipt)}.values())
        )
        changed = {verdict.action_id: verdict.action for verdict in verdicts if isinstance(verdict, ChangeAction)}
        actions = [changed.get(action.id, action) for action in tracker.possible_duplicates]
        for action in actions:
            if action.hold:
                tracker.hold(action)
        return [action for action in actions if not action.hold]

    @property
    def _alters_a_table(self) -> bool:
        return any(table.existing and table.changes for table in self.group.tables.values())

    def _load_settings(self, tables: Iterable[str]) -> LoadSettings:
        first, *others = (self.group.tables[name].wanted for name in tables)
        return LoadSettings(first, set(self.group.damage), self._options.allow_destroy, others)

    async def _read_tables(self) -> dict[str, Table]:
        return dict(await self._open_target.call(self._open_target.read_tables, list(self.group.tables)))

    async def _commit(self, change: AtomicChange) -> AtomicResult:
        return await self._executor.commit_atomically({t.feed.name: t.feed for t in self.trackers}, change)

    def _loads(self, tracker: Tracker, actions: Sequence[Action]) -> Sequence[FileLoad]:
        stamps, new_id = tracker.plan.scan.stamps, self._open_target.new_file_id
        existing = existing_table(self._session, tracker.plan, self._shapes, afresh=self._options.initialize)
        loads = (
            FileLoad(a, a.content, a.receipt.file_id if a.receipt else new_id(), stamps.get(a.path, NO_STAMP), existing)
            for a in actions
            if a.content
        )
        settings = to_carry(tracker.feed, past_settings(self._open_target, tracker.feed), [actions[0].path], {})
        return paged.collect(chain([next(loads)._replace(settings=settings)], loads), LOADS)

    def _needs_preparing(self) -> bool:
        group = self.group
        if self._bookkeeping or self._mending or any(plan.receipt_updates for plan in group.mappings):
            return True
        expires = any(receipt.file_id not in self._expiring_later for receipt in group.expired)
        return bool(group.voided or expires) if group.loads_anything else group.changes_schema

    def _preparation(self) -> AtomicChange:
        group = self.group
        dropped = [a.receipt for _, a in self._bookkeeping if a.receipt and a.effect is Effect.DROP] + group.voided
        reloaded = {
            a.receipt.file_id for plan in group.mappings for a in plan.runnable_with_receipt if a.receipt and a.loads
        }
        is_at_once = group.all_or_nothing or bool(self._converted() - self._expiring_later.keys())
        reshapes = is_at_once and self._alters_a_table if group.loads_anything else group.changes_schema
        return AtomicChange(
            self._load_settings(group.tables),
            reshapes,
            self._receipt_updates(),
            [receipt.file_id for receipt in dropped],
            reloaded & group.damage.keys(),
            former_tables=former_tables(dropped, group.tables),
            merged_again=list(self._mending),
        )

    def _bookkeeping_done(self, end: AtomicResult) -> None:
        self._is_prepared = True
        for note in end.notes:
            self.trackers[0].report.note(note)
        for tracker in self.trackers:
            tracker.done([action for owner, action in self._bookkeeping if owner is tracker])

    async def _all_or_nothing(self, to_load: dict[Tracker, Sequence[Action]]) -> bool:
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
                for table in tracker.feed.tables:
                    tracker.report.note(f'{change} takes every file or none, so "{table}" is as it was')
        return end.is_committed

    def _is_blocked(self, tracker: Tracker) -> bool:
        if self._options.initialize:
            return bool(tracker.report.failed or tracker.report.error)
        return any(action.receipt for action in tracker.plan.foreseen_to_fail)

    async def report_schema_changes(self) -> None:
        """Reports the changes that were made, which include the undeclared columns that files brought."""
        group, trackers = self.group, [tracker for tracker in self.trackers if not tracker.report.error]
        if not (trackers and group.has_schema and (group.changes_schema or group.loads_anything)):
            return
        shapes, changes = await self._read_tables(), []
        for name, table in group.tables.items():
            if now := shapes.get(name):
                own = schema_changes(table.existing, now)
                if table.existing is None and table.wanted.columns:
                    own += schema_changes(table.wanted, now)
                changes += [group.describe(name, change) for change in own]
        if self._is_prepared:
            changes += [group.describe(name, change) for name, change in self._mending.items()]
        report = next((tracker for tracker in trackers if tracker.report.actions), trackers[0]).report
        report.schema_changes += changes

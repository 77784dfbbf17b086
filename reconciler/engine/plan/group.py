"""Plans a group of tables: what the target has lost of them, and each of their mappings."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from reconciler.concurrency import together
from reconciler.engine.executor import Executor
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.config import MappingConfig
from reconciler.engine.open_target import OpenTarget
from reconciler.engine.options import PlanOptions
from reconciler.engine.ownership import require_own
from reconciler.engine.plan.adoption import adoption_obstacle
from reconciler.engine.plan.audit import audit_table
from reconciler.engine.plan.failures import Failures
from reconciler.engine.plan.losses import lost_by_target
from reconciler.engine.plan.mapping import MappingPlanner
from reconciler.engine.plan.plans import GroupPlan, MappingPlan, TablePlan
from reconciler.engine.plan.purges import PrivateColumns
from reconciler.engine.plan.renames import declared_renames, due_renames, rename_obstacle
from reconciler.engine.plan.schema_changes import combined, converts
from reconciler.engine.session import Session
from reconciler.errors import RefusedError, TargetError, UsageError
from reconciler.model import Expiry, Receipt, Table, TableCounts
from reconciler.targets import Retyped

T = TypeVar("T")


def connected(items: Iterable[T], tables_of: Callable[[T], Collection[str]]) -> list[list[T]]:
    """Groups the items that have a table in common, directly or through others. The order is kept."""
    listed = [(item, tables_of(item)) for item in items]
    linked: dict[str, frozenset[str]] = {}
    for tables in {tuple(tables) for _, tables in listed}:
        group = frozenset(tables).union(*(linked.get(table, ()) for table in tables))
        linked |= dict.fromkeys(group, group)
    groups: dict[frozenset[str], list[T]] = {}
    for item, own in listed:
        groups.setdefault(linked[next(iter(own))], []).append(item)
    return list(groups.values())


def unrestored(open_target: OpenTarget, declared: Table) -> list[Retyped]:
    """The columns that someone else has retyped, unless the spec now changes their type anyway."""
    found = open_target.state.retyped.get(declared.name, ())
    return [r for r in found if declared.columns.get(declared.find(r.column) or "", r.made_as) == r.made_as]


class GroupPlanner:
    def __init__(self, session: Session, executor: Executor, feeds: Sequence[Feed], options: PlanOptions) -> None:
        self._session = session
        self._executor = executor
        self._options = options
        self._refusal: RefusedError | None = None
        self._open_target = session.open_target(feeds[0].mapping.target)
        user_tables = self._open_target.state.user_tables
        mappings = [
            MappingPlan(feed, Failures(session.ledger, feed, user_tables), feed.empty_report()) for feed in feeds
        ]
        names = dict.fromkeys(name for feed in feeds for name in feed.tables)
        self._plan = GroupPlan(self._open_target, {name: self._table(name, mappings) for name in names}, mappings)

    def _writers_of(self, table: str) -> list[MappingConfig]:
        """Returns all the mappings that fill a table, whether or not they are being planned."""
        configs = self._session.mappings.values()
        return [c for c in configs if c.mapping.target == self._open_target.name and table in c.tables]

    def _table(self, name: str, mappings: Sequence[MappingPlan]) -> TablePlan:
        writers = self._writers_of(name)
        abilities, renames = writers[0].capabilities, declared_renames(name, writers)
        existing = self._open_target.state.tables.get(name)
        if due := due_renames(existing, renames, has_schema=abilities.has_schema) if existing else {}:
            self._open_target.foresee_renames(name, due)
        state = self._open_target.state
        declared = combined(config.declared_tables[name] for config in writers)

        def type_of(retyped: Retyped) -> str:
            """Undeclared columns are text, unless files declare their own."""
            if column := declared.find(retyped.column):
                return declared.columns[column]
            return retyped.made_as if any(config.columns_vary for config in writers) else "text"

        restored = Table(name, {retyped.column: type_of(retyped) for retyped in state.retyped.get(name, ())})
        own = [plan for plan in mappings if name in plan.feed.tables]
        wanted = combined([*(plan.feed.declared_tables[name] for plan in own), restored])
        if not abilities.can_take_back:
            # It has no rows to rename. Only its record of the private columns follows.
            due = {}
        elif not abilities.has_schema:
            wanted = replace(wanted, renamed=renames)
        return TablePlan(wanted, state.tables.get(name), declared, restored, own, renames=due)

    async def plan(self) -> GroupPlan:
        plan = self._plan
        if self._options.repair:
            await self._audit()
        await self._find_purges()
        self._find_losses()
        plan.orphaned = [receipt for name in plan.tables for receipt in self._orphaned(name)]
        for mapping in plan.mappings:
            mapping.report.error = self._start(mapping)
        await self._plan_mappings([mapping for mapping in plan.mappings if not mapping.report.error])
        return plan

    async def _plan_mappings(self, plans: Sequence[MappingPlan]) -> None:
        planners = [MappingPlanner(self._session, self._executor, self._plan, plan, self._options) for plan in plans]
        rounds = self._executor.rounds
        await together(planner.list_files(rounds) for planner in planners)
        # A new file may be a revision of one that has left any mapping of its table.
        in_rounds = (
            rounds is not None
            and any(planner.has_downloads or planner.has_left_files for planner in planners)
            and all(planner.only_adds() for planner in planners)
        )
        if not in_rounds:
            await together(planner.list_files(None) for planner in planners if planner.has_left_files)
        await together(planner.plan(in_rounds=in_rounds) for planner in planners)

    async def _audit(self) -> None:
        open_target = self._open_target
        try:
            for table in self._plan.tables.values():
                if not open_target.error and table.name not in open_target.state.foreign:
                    table.audit = await audit_table(open_target, table.name, deep=self._options.deep)
                    self._plan.damage |= table.audit.damage
        except RefusedError as error:
            self._refusal = error
        except TargetError as error:
            open_target.error = error

    async def _find_purges(self) -> None:
        for name, table in self._plan.tables.items():
            writers, existing = self._writers_of(name), table.existing
            was_private = existing and (existing.private or existing.is_purging)
            if not (was_private or any(config.mapping.has_private_columns for config in writers)):
                continue
            private = PrivateColumns(name, writers)
            try:
                if existing and not self._open_target.error:
                    table.purge = await private.compare(self._open_target, existing, has_schema=self._plan.has_schema)
            except TargetError as error:
                self._open_target.error = error
            table.wanted = replace(table.wanted, private=private.to_record(existing, table.purge.masked))

    def _find_losses(self) -> None:
        plan, open_target = self._plan, self._open_target
        expired: dict[int, Receipt] = {}
        for name, table in plan.tables.items():
            if name in open_target.lost:
                continue
            if name in open_target.state.damaged:
                expired |= {r.file_id: r.with_expiry(Expiry.LOST) for r in open_target.receipts(table_name=[name])}
            elif table.purge.takes_values:
                purged = open_target.receipts(table_name=[name])
                expired = {r.file_id: r.with_expiry(r.expiry or Expiry.CONVERTED) for r in purged} | expired
            elif table.existing and plan.has_schema and converts(table.existing, table.wanted):
                converted = self._to_be_converted(table, table.existing)
                expired = {r.file_id: r.with_expiry(Expiry.CONVERTED) for r in converted} | expired
        for receipt in open_target.receipts(table_name=plan.tables.keys() & open_target.lost):
            counts = receipt.counts
            if counts.keys() <= open_target.lost:
                plan.voided.append(receipt)
            else:
                # The receipt stays, as it accounts for the rows in the other tables.
                left = counts | dict.fromkeys(counts.keys() & open_target.lost, TableCounts(0, 0))
                expired[receipt.file_id] = receipt.with_counts(left).with_expiry(Expiry.LOST)
        plan.expired = list(expired.values())

    def _to_be_converted(self, table: TablePlan, existing: Table) -> list[Receipt]:
        spared = {
            name
            for config in self._writers_of(table.name)
            if not converts(existing, combined([config.declared_tables[table.name], table.restored]))
            for name in config.names
        }
        return [r for r in self._open_target.receipts(table_name=[table.name]) if r.mapping not in spared]

    def _orphaned(self, table: str) -> list[Receipt]:
        open_target = self._open_target
        if table in open_target.lost:
            return []
        declared = {name for config in self._writers_of(table) for name in config.names}
        undeclared = {total.mapping for total in open_target.totals if total.table == table} - declared
        return open_target.receipts(table_name=[table], mapping=undeclared)

    def _start(self, plan: MappingPlan) -> str | None:
        """Gives the plan its receipts without rows. Returns what keeps the mapping from being planned."""
        feed, open_target = plan.feed, self._open_target
        undone = (r for r in self._session.ledger.undone(open_target.name, feed.names) if r.table_name in feed.tables)
        try:
            require_own(feed.project, open_target, *feed.names)
        except UsageError as error:
            return str(error)
        plan.unloaded = [*lost_by_target(undone), *open_target.unloaded(feed.names)]
        return self._obstacle(feed)

    def _obstacle(self, feed: Feed) -> str | None:
        open_target = self._open_target
        if error := open_target.error or self._refusal:
            return feed.target_fault(error)
        for name in feed.tables:
            if obstacle := self._obstacle_in(feed, self._plan.tables[name]):
                return obstacle
        for total in open_target.totals:
            if total.mapping in feed.mapping.renamed_from and total.table not in feed.tables:
                if feed.mapping.tables:
                    return (
                        f'"{total.mapping}" has rows in the table "{total.table}", which this mapping does not fill.\n'
                        f"To adopt them, add it to tables ({feed.project.where(feed.name, ('tables',))})."
                    )
                return (
                    f'the rows of "{total.mapping}" are in the table "{total.table}", not "{feed.table}".\n'
                    f"To adopt them, set table: {total.table} ({feed.project.where(feed.name, ('table',))})."
                )
        return None

    def _obstacle_in(self, feed: Feed, table: TablePlan) -> str | None:
        open_target, name = self._open_target, table.name
        if feed.adopts or (table.existing and table.existing.is_adopted):
            return adoption_obstacle(feed, table, open_target.state)
        if table.existing and (
            clash := rename_obstacle(table.existing, declared_renames(name, self._writers_of(name)))
        ):
            return clash
        if not self._options.repair and (retyped := unrestored(open_target, table.declared)):
            return feed.target_fault(TargetError(f"{retyped[0].describe(name)}.", Retyped.REMEDY))
        if name not in open_target.state.foreign:
            return None
        setting = feed.project.where(feed.name, feed.outputs[name].place or ("table",))
        spellings = {total.table for total in open_target.totals if total.table.lower() == name.lower()}
        if own := min(spellings - {name}, default=None):
            return f'the table is spelled "{own}".\nSet table: {own} ({setting}).'
        adopting = " To load into it as it is, set existing: adopt." if name in open_target.state.user_tables else ""
        return (
            f'the table "{name}" in target "{open_target.name}" was not made by reconciler, so it is left alone.\n'
            f"Give the mapping another table ({setting}), or drop that one.{adopting}"
        )

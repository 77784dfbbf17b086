"""Plans a table: each of its mappings, and then the changes of schema that concern them all."""

from collections.abc import Mapping, Sequence

from reconciler import phrases
from reconciler.concurrency import together
from reconciler.engine.executor import Executor
from reconciler.engine.mappings import Feed
from reconciler.engine.open_target import OpenTarget
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.audit import audit_table
from reconciler.engine.plan.failures import Failures
from reconciler.engine.plan.mapping import MappingPlanner
from reconciler.engine.plan.plans import MappingPlan, TablePlan
from reconciler.engine.plan.schema_changes import SchemaChange, combined, converts, schema_changes
from reconciler.engine.plan.verdicts import (
    FailMapping,
    HoldMapping,
    VerdictsByMapping,
)
from reconciler.engine.report import Entry
from reconciler.engine.session import Session
from reconciler.errors import RefusedError, TargetError
from reconciler.model import Effect, Expiry, Hold, HoldCause, Receipt, Table
from reconciler.targets import Retyped


def unrestored(open_target: OpenTarget, declared: Table) -> list[Retyped]:
    """The columns that someone else has retyped, unless the spec now changes their type anyway."""
    found = open_target.state.retyped.get(declared.name, ())
    return [r for r in found if declared.columns.get(declared.find(r.column) or "", r.made_as) == r.made_as]


class TablePlanner:
    def __init__(self, session: Session, executor: Executor, feeds: Sequence[Feed], options: PlanOptions) -> None:
        self._session = session
        self._executor = executor
        self._options = options
        self._refusal: RefusedError | None = None
        self._name = name = feeds[0].table
        self._open_target = open_target = session.open_target(feeds[0].mapping.target)
        self._sharers = [
            f for f in session.mappings.values() if (f.mapping.target, f.table) == (open_target.name, name)
        ]
        mappings = [MappingPlan(feed, Failures(session.ledger, feed), feed.empty_report()) for feed in feeds]
        self._declared = combined(feed.declared_table for feed in self._sharers)
        self._restored = Table(name, {r.column: self._type_of(r) for r in open_target.state.retyped.get(name, ())})
        wanted = combined([*(feed.declared_table for feed in feeds), self._restored])
        self._plan = TablePlan(
            open_target, wanted, open_target.state.tables.get(name), self._declared, self._restored, mappings
        )

    def _type_of(self, retyped: Retyped) -> str:
        """Undeclared columns are text, unless files declare their own."""
        if name := self._declared.find(retyped.column):
            return self._declared.columns[name]
        return retyped.made_as if any(config.columns_vary for config in self._sharers) else "text"

    async def plan(self) -> TablePlan:
        plan, open_target = self._plan, self._open_target
        if self._options.repair and not open_target.error and self._name not in open_target.state.foreign:
            try:
                plan.audit = await audit_table(open_target, self._name, deep=self._options.deep)
            except RefusedError as error:
                self._refusal = error
            except TargetError as error:
                open_target.error = error
        if self._name in open_target.lost:
            plan.voided = open_target.receipts(table_name=[self._name])
        elif plan.has_lost_a_column:
            plan.expired = [
                receipt.with_expiry(Expiry.LOST) for receipt in open_target.receipts(table_name=[self._name])
            ]
        elif plan.existing and plan.has_schema and converts(plan.existing, plan.wanted):
            plan.expired = self._to_be_converted(plan.existing)
        totals = [total for total in open_target.totals if total.table == self._name and not plan.voided]
        undeclared = {total.mapping for total in totals} - {name for feed in self._sharers for name in feed.names}
        plan.orphaned = open_target.receipts(table_name=[self._name], mapping=undeclared)
        await together(map(self._plan_mapping, plan.mappings))
        return plan

    def _to_be_converted(self, existing: Table) -> list[Receipt]:
        unaffected = (f for f in self._sharers if not converts(existing, combined([f.declared_table, self._restored])))
        spared = {name for feed in unaffected for name in feed.names}
        receipts = self._open_target.receipts(table_name=[self._name])
        return [receipt.with_expiry(Expiry.CONVERTED) for receipt in receipts if receipt.mapping not in spared]

    async def _plan_mapping(self, plan: MappingPlan) -> None:
        plan.report.error = self._obstacle(plan.feed)
        if plan.report.error is None:
            await MappingPlanner(self._session, self._executor, self._plan, plan, self._options).plan()

    def _obstacle(self, feed: Feed) -> str | None:
        open_target = self._open_target
        if error := open_target.error or self._refusal:
            return feed.target_fault(error)
        if not self._options.repair and (retyped := unrestored(open_target, self._declared)):
            return feed.target_fault(TargetError(f"{retyped[0].describe(self._name)}.", Retyped.REMEDY))
        if self._name in open_target.state.foreign:
            spellings = {total.table for total in open_target.totals if total.table.lower() == self._name.lower()}
            if own := min(spellings - {self._name}, default=None):
                return f'the table is spelled "{own}".\nSet table: {own} ({feed.project.where(feed.name, ("table",))}).'
            return (
                f'the table "{self._name}" in target "{open_target.name}" was not made by reconciler, '
                "so it is left alone.\n"
                f"Give the mapping another table ({feed.project.where(feed.name, ('table',))}), or drop that one."
            )
        for total in open_target.totals:
            if total.mapping in feed.mapping.renamed_from and total.table != self._name:
                return (
                    f'the rows of "{total.mapping}" are in the table "{total.table}", not "{self._name}".\n'
                    f"To adopt them, set table: {total.table} ({feed.project.where(feed.name, ('table',))})."
                )
        return None


async def review_schema(plan: TablePlan, options: PlanOptions) -> VerdictsByMapping:
    """Works out the table's changes of schema, and holds all its mappings if those would harm rows."""
    if all(mapping.report.error for mapping in plan.mappings):
        return {}
    try:
        harmful = await _plan_schema(plan, options)
    except TargetError as error:
        plan.changes = []
        return {mapping.feed.name: [FailMapping(mapping.feed.target_fault(error))] for mapping in plan.mappings}
    if not harmful:
        return {}
    plan.changes, plan.all_or_nothing = [], False
    hold = Hold(HoldCause.SCHEMA, "it has to wait for the change of schema")
    first, *others = (mapping.feed.name for mapping in plan.mappings)
    return {first: [HoldMapping(hold, harmful)]} | {name: [HoldMapping(hold)] for name in others}


async def _plan_schema(plan: TablePlan, options: PlanOptions) -> list[Entry]:
    """Returns the changes that have to be held."""
    open_target, table = plan.open_target, plan.wanted.name
    if not plan.has_schema:
        plan.all_or_nothing = options.initialize and plan.mappings[0].feed.capabilities.can_take_back
        return []
    if plan.existing is None and not plan.loads_anything:
        return []
    seen = Table(table, {name: "text" for mapping in plan.mappings for name in mapping.undeclared})
    plan.changes = schema_changes(plan.existing, combined([plan.wanted, seen]))
    plan.changes += _no_longer_declared(plan, seen)
    narrowed = [change.narrows for change in plan.changes if change.narrows]
    altered = await open_target.call(open_target.target.count_filled, table, narrowed) if narrowed else {}
    keyless = await _without_values(plan, [name for change in plan.changes for name in change.merges_by])
    has_rows = not plan.voided and any(total.rows for total in open_target.totals if total.table == table)
    plan.all_or_nothing = options.initialize or bool((narrowed and has_rows) or keyless or plan.restored.columns)
    return [] if options.allow_destroy else _harmful_changes(plan, altered, keyless)


async def _without_values(plan: TablePlan, columns: Sequence[str]) -> Mapping[int | None, int]:
    """By file id, the rows of the files that have no value in any of these columns."""
    if not columns or not plan.existing or plan.voided:
        return {}
    open_target, table = plan.open_target, plan.wanted.name
    own = [name for name in map(plan.existing.find, columns) if name]
    filled = await open_target.call(open_target.target.count_filled, table, own) if own else {}
    rows = {receipt.file_id: receipt.counts[table].rows for receipt in open_target.receipts(table_name=[table])}
    return {file_id: count for file_id, count in rows.items() if count and file_id not in filled}


def _harmful_changes(
    plan: TablePlan, altered: Mapping[int | None, int], keyless: Mapping[int | None, int]
) -> list[Entry]:
    """Rows stay as they are unless reloaded, and a table has one shape, so all must reload together."""
    if not altered and not keyless:
        return []
    actions = (action for mapping in plan.mappings for action in (*mapping.runnable, *mapping.foreseen_to_fail))
    renewed = {a.receipt.file_id for a in actions if a.receipt and a.effect in (Effect.LOAD_WHOLE, Effect.DROP)}
    harmful = []
    for change in (change for change in plan.changes if change.narrows or change.merges_by):
        at_risk = altered if change.narrows else keyless
        if stranded := sum(count for file_id, count in at_risk.items() if file_id not in renewed):
            rows = phrases.count(stranded, "row")
            harm = f"alter {rows} that cannot be reloaded" if change.narrows else f"merge {rows} with no such value"
            reason = f"{change.description}, which would {harm}"
            harmful.append(Entry(plan.wanted.name, reason, "alter", old_rows=stranded))
    return harmful


def _no_longer_declared(plan: TablePlan, seen: Table) -> list[SchemaChange]:
    """A column that is taken out of the spec is an undeclared one from then on, and those are text."""
    declared = combined([seen, plan.declared, plan.restored])
    adding = [mapping for mapping in plan.mappings if mapping.feed.mapping.extra_columns == "add"]
    if not plan.existing or not any(
        a.loads and not (a.receipt and a.receipt.recipe == a.recipe) for m in adding for a in m.runnable
    ):
        return []
    return [
        SchemaChange(f'change column "{name}" from {kind} to text, if a file still has it')
        for name, kind in plan.existing.columns.items()
        if kind != "text" and not declared.find(name)
    ]

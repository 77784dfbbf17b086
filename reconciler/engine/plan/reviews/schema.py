"""Works out the changes of schema and the purges that a plan needs, and holds those that would harm rows."""

from collections.abc import Mapping, Sequence

from reconciler import phrases
from reconciler.engine.open_target import OpenTarget
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.plans import GroupPlan, TablePlan
from reconciler.engine.plan.purges import PurgePlan
from reconciler.engine.plan.renames import describe_renames
from reconciler.engine.plan.schema_changes import SchemaChange, combined, mending, schema_changes
from reconciler.engine.plan.verdicts import (
    FailMapping,
    HoldMapping,
    VerdictsByMapping,
)
from reconciler.engine.report import Entry
from reconciler.errors import TargetError
from reconciler.model import PARENT_ROW, ROW, Effect, Hold, HoldCause, Table


async def review_schema(group: GroupPlan, options: PlanOptions) -> VerdictsByMapping:
    """Works out the tables' changes of schema, and holds all their mappings if those would harm rows."""
    if all(mapping.report.error for mapping in group.mappings):
        return _unchanged(group, {})
    if not group.has_schema:
        group.all_or_nothing = options.initialize and group.mappings[0].feed.capabilities.can_take_back
    verdicts: VerdictsByMapping
    try:
        harmful = []
        for table in group.tables.values():
            harmful += _plan_purge(group, table, options)
            harmful += await _plan_schema(group, table, options) if group.has_schema else ()
        if not harmful:
            return {}
        hold = Hold(
            HoldCause.SCHEMA,
            f"it has to wait for the {'purge' if harmful[0].action == 'purge' else 'change of schema'}",
        )
        first, *others = (mapping.feed.name for mapping in group.mappings)
        verdicts = {first: [HoldMapping(hold, harmful)]} | {name: [HoldMapping(hold)] for name in others}
    except TargetError as error:
        verdicts = {mapping.feed.name: [FailMapping(mapping.feed.target_fault(error))] for mapping in group.mappings}
    return _unchanged(group, verdicts)


def _unchanged(group: GroupPlan, verdicts: VerdictsByMapping) -> VerdictsByMapping:
    group.all_or_nothing = False
    for table in group.tables.values():
        table.changes, table.purge, table.existing = [], PurgePlan(), group.open_target.state.tables.get(table.name)
        table.renames = {}
    return verdicts


def _plan_purge(group: GroupPlan, plan: TablePlan, options: PlanOptions) -> list[Entry]:
    """Returns what has to be held."""
    purge, open_target, table, stranded = plan.purge, group.open_target, plan.name, 0
    if plan.existing is None:
        return []
    if (purge.rekeyed or purge.unmasked) and table not in open_target.lost:
        renewed, receipts = _renewed(plan), open_target.receipts(table_name=[table])
        stranded = sum(receipt.counts[table].rows for receipt in receipts if receipt.file_id not in renewed)
        purge.emptied = purge.unmasked if stranded else []
        # Hashes of two keys, or hashes and values, must not meet in one column.
        group.all_or_nothing |= group.has_schema
    plan.changes = list(map(SchemaChange, (*describe_renames(plan.renames), *purge.descriptions())))
    plan.existing = purge.shape_after(plan.existing, plan.wanted)
    if options.allow_destroy:
        return []
    return list(purge.held_entries(table, sum(t.rows for t in open_target.totals if t.table == table), stranded))


def _renewed(plan: TablePlan) -> set[int]:
    """The ids of the files whose rows are going to be loaded again, or to go."""
    actions = (
        action for mapping in plan.mappings for action in (*mapping.runnable_with_receipt, *mapping.foreseen_to_fail)
    )
    return {a.receipt.file_id for a in actions if a.receipt and a.effect in (Effect.LOAD_WHOLE, Effect.DROP)}


async def _plan_schema(group: GroupPlan, plan: TablePlan, options: PlanOptions) -> list[Entry]:
    """Returns the changes that have to be held."""
    open_target, table = group.open_target, plan.name
    if plan.existing is None and not plan.loads_anything:
        return []
    seen = Table(table, {name: "text" for m in plan.mappings for own, name in m.undeclared if own == table})
    plan.changes += schema_changes(plan.existing, combined([plan.wanted, seen]))
    plan.changes += _no_longer_declared(plan, seen)
    if fault := open_target.state.merge_faults.get(table) or plan.audit.merge_fault:
        plan.changes.append(mending(fault))
    if plan.existing and (retyped := _retyped(plan.existing, plan.wanted)):
        await open_target.require_retypable(plan.existing, retyped)
    narrowed = [change.narrows for change in plan.changes if change.narrows]
    altered = await open_target.count_filled(table, narrowed) if narrowed else {}
    keyless = await _without_key(open_target, plan, [name for change in plan.changes for name in change.new_key])
    has_rows = table not in open_target.lost and any(t.rows for t in open_target.totals if t.table == table)
    if options.initialize or (narrowed and has_rows) or keyless or plan.restored.columns:
        group.all_or_nothing = True
    return [] if options.allow_destroy else _harmful_changes(plan, altered, keyless)


def _retyped(old: Table, new: Table) -> list[str]:
    return [own for name, kind in new.columns.items() if (own := old.find(name)) and old.columns[own] != kind]


async def _without_key(open_target: OpenTarget, plan: TablePlan, key: Sequence[str]) -> Mapping[int | None, int]:
    """By file id, the rows whose whole key is empty, or all those of a file that never fills the key's new columns."""
    existing, table = plan.existing, plan.name
    if not key or not existing or table in open_target.lost:
        return {}

    async def count_filled(columns: Sequence[str]) -> Mapping[int | None, int]:
        own = [name for name in map(existing.find, columns) if name]
        return await open_target.count_filled(table, own) if own else {}

    old = set(map(str.lower, existing.merge.key if existing.merge else ()))
    added = [name for name in key if name.lower() not in old]
    filled = await count_filled(key)
    if added and added != key:
        filled = {file_id: filled[file_id] for file_id in await count_filled(added)}
    rows = {receipt.file_id: receipt.counts[table].rows for receipt in open_target.receipts(table_name=[table])}
    return {file_id: empty for file_id, count in rows.items() if (empty := count - filled.get(file_id, 0)) > 0}


def _harmful_changes(
    plan: TablePlan, altered: Mapping[int | None, int], keyless: Mapping[int | None, int]
) -> list[Entry]:
    """Rows stay as they are unless reloaded, and a table has one shape, so all must reload together."""
    if not altered and not keyless:
        return []
    renewed, harmful = _renewed(plan), []
    for change in (change for change in plan.changes if change.narrows or change.new_key):
        at_risk = altered if change.narrows else keyless
        if stranded := sum(count for file_id, count in at_risk.items() if file_id not in renewed):
            rows = phrases.count(stranded, "row")
            harm = f"alter {rows} that cannot be reloaded" if change.narrows else f"merge {rows} with no such value"
            reason = f"{change.description}, which would {harm}"
            remedy = "To spare those rows, put their files back in the source, or undo the change to the spec."
            harmful.append(Entry(plan.name, reason, "alter", old_rows=stranded, remedy=remedy, cause="schema"))
    return harmful


def _no_longer_declared(plan: TablePlan, seen: Table) -> list[SchemaChange]:
    """A column that is taken out of the spec is an undeclared one from then on, and those are text."""
    declared = combined([seen, plan.declared, plan.restored])
    if plan.wanted.is_adopted:
        return []
    adding = [mapping for mapping in plan.mappings if mapping.feed.outputs[plan.name].extra_columns == "add"]
    if not plan.existing or not any(
        a.loads and not (a.receipt and a.receipt.recipe == a.recipe) for m in adding for a in m.runnable
    ):
        return []
    return [
        SchemaChange(f'change column "{name}" from {kind} to text, if a file still has it')
        for name, kind in plan.existing.columns.items()
        if kind != "text" and not declared.find(name) and name not in (ROW, PARENT_ROW)
    ]

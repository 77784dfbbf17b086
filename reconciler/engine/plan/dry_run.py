"""Parses files while planning, to learn their rows and faults without writing anything."""

import heapq
from collections.abc import Mapping, Sequence

from reconciler import limits, paged
from reconciler.engine import entries
from reconciler.engine.executor import Executor
from reconciler.engine.holds import shrink_hold
from reconciler.engine.options import CHECKING, PlanOptions
from reconciler.engine.plan.plans import MappingPlan
from reconciler.engine.plan.verdicts import (
    FailAction,
    HoldAction,
    Note,
    Verdict,
)
from reconciler.engine.read.batches import LOADS, Changed, ExistingTable, Failed, FileLoad, Held, Loaded, Outcome
from reconciler.engine.session import Session
from reconciler.model import LINEAGE, Action, Effect, Kind, Table

_FILES_RECALLED = 3


def existing_table(session: Session, plan: MappingPlan, shapes: Mapping[str, Table], *, afresh: bool) -> ExistingTable:
    """Returns what a mapping's files are compared with."""
    first, *others = (_existing(session, plan, shapes.get(name), afresh=afresh) for name in plan.feed.tables)
    user_tables = session.open_target(plan.feed.mapping.target).state.user_tables
    return first._replace(others=dict(zip(plan.feed.tables[1:], others, strict=True)), user_tables=user_tables)


def _existing(session: Session, plan: MappingPlan, table: Table | None, *, afresh: bool) -> ExistingTable:
    if table is None:
        return ExistingTable()
    feed, open_target = plan.feed, session.open_target(plan.feed.mapping.target)
    columns = table.spelled_columns
    if afresh:
        return ExistingTable(columns)
    has_rows = any(
        total.rows for total in open_target.totals if total.table == table.name and total.mapping in feed.names
    )
    # Other settings, such as another delimiter, may rightly give other columns.
    is_respecified = any(a.loads and a.receipt and a.receipt.recipe != a.recipe for a in plan.with_receipt)
    declared = {*map(str.lower, feed.outputs[table.name].types), *feed.types_of_others_in(table.name), *LINEAGE}
    is_unrecorded = bool(columns.keys() - table.spellings.keys() - declared) and not feed.columns_vary
    return ExistingTable(
        columns, has_rows and not is_respecified, _still_as_loaded(session, plan) if is_unrecorded else ()
    )


def _still_as_loaded(session: Session, plan: MappingPlan) -> list[FileLoad]:
    """Returns the latest unchanged files, whose headers show what release 0.1.0's columns stand for."""
    feed, open_target = plan.feed, session.open_target(plan.feed.mapping.target)
    changed = {a.receipt.file_id for a in plan.with_receipt if a.receipt and a.effect is not Effect.LOAD_TAIL}
    receipts, unread = open_target.receipts(table_name=feed.tables, mapping=feed.names), plan.scan.unread
    present = (r for r in receipts if r.row_count and r.path not in unread and r.file_id not in changed)
    loads = []
    for receipt in heapq.nlargest(_FILES_RECALLED, (r for r in present if r.state == "present")):
        content = receipt.content
        loads.append(FileLoad(Action(Kind.ADD, receipt.path, Effect.NOTHING, "", content), content, receipt.file_id))
    return loads


async def dry_run_actions(
    session: Session, executor: Executor, plan: MappingPlan, actions: Sequence[Action], options: PlanOptions
) -> list[Verdict]:
    """Also keeps in the plan the counts and the undeclared columns that it finds."""
    feed = plan.feed
    shapes = session.open_target(feed.mapping.target).state.tables
    existing = existing_table(session, plan, shapes, afresh=options.initialize)
    loads = paged.collect(
        (FileLoad(a, a.content, n, existing=existing) for n, a in enumerate(actions) if a.content), LOADS
    )
    session.control.progress.begin(CHECKING, len(loads), sum(load.content.size for load in loads))
    if len(loads) > limits.FILES_IN_MEMORY:
        plan.counts, plan.byte_sums = paged.PagedDict(plan.counts.items()), paged.PagedDict(plan.byte_sums.items())
    verdicts: list[Verdict] = []

    def take(outcomes: Sequence[Outcome]) -> None:
        for outcome in outcomes:
            action = outcome.load.action
            if isinstance(outcome, Loaded):
                plan.counts[action.path] = (outcome.result.rows, outcome.result.bad_rows, outcome.result.tables)
                if outcome.result.byte_sums:
                    plan.byte_sums[action.path] = outcome.result.byte_sums
                verdicts.extend(map(Note, sorted(outcome.result.notes)))
            elif isinstance(outcome, Held):
                verdicts.append(HoldAction(action.id, shrink_hold(outcome.reason), outcome.receipt))
            elif isinstance(outcome, Changed):
                session.refute(feed, action.path, outcome.load.content)
            elif isinstance(outcome, Failed) and options.check:
                fault = entries.of_fault(feed.project, feed.name, action.path, outcome.error)
                verdicts.append(FailAction(action.id, fault))

    plan.undeclared |= await executor.dry_run_files(feed, loads, take, allow_destroy=options.allow_destroy)
    return verdicts

"""Parses files while planning, to learn their rows and faults without writing anything."""

import heapq
from collections.abc import Sequence

from reconciler.engine import entries
from reconciler.engine.options import CHECKING, PlanOptions
from reconciler.engine.plan.work import MappingWork
from reconciler.engine.read.parcels import Changed, Existing, Failed, Held, Job, Loaded
from reconciler.engine.session import Session
from reconciler.model import LINEAGE, Action, Content, Effect, Kind, Table

_FILES_RECALLED = 3


def existing_table(session: Session, work: MappingWork, table: Table | None, *, afresh: bool) -> Existing:
    """What a mapping's files are compared with."""
    if table is None:
        return Existing()
    feed, store = work.feed, session.store(work.feed.mapping.target)
    columns = table.spelled_columns
    if afresh:
        return Existing(columns)
    has_rows = any(total.rows for total in store.totals if total.table == feed.table and total.mapping in feed.names)
    # Other settings, such as another delimiter, may rightly give other columns.
    is_respecified = any(a.loads and a.receipt and a.receipt.recipe != a.recipe for a in work.actions)
    declared = {*map(str.lower, feed.mapping.table_columns), *feed.types_of_others, *LINEAGE}
    is_unrecorded = bool(columns.keys() - table.spellings.keys() - declared) and not feed.has_own_settings
    return Existing(columns, has_rows and not is_respecified, _still_as_loaded(session, work) if is_unrecorded else ())


def _still_as_loaded(session: Session, work: MappingWork) -> list[Job]:
    """The latest such files. Their headers show what the columns that release 0.1.0 made stand for."""
    feed, store = work.feed, session.store(work.feed.mapping.target)
    changed = {a.receipt.file_id for a in work.actions if a.receipt and a.effect is not Effect.LOAD_TAIL}
    receipts, unread = store.receipts(table_name=[feed.table], mapping=feed.names), work.scan.unread
    present = (r for r in receipts if r.row_count and r.path not in unread and r.file_id not in changed)
    jobs = []
    for receipt in heapq.nlargest(_FILES_RECALLED, (r for r in present if r.state == "present")):
        content = Content(receipt.sha256, receipt.size, receipt.head, receipt.stamp)
        jobs.append(Job(Action(Kind.ADD, receipt.path, Effect.NOTHING, "", content), content, receipt.file_id))
    return jobs


async def rehearse(session: Session, work: MappingWork, actions: Sequence[Action], options: PlanOptions) -> None:
    feed = work.feed
    table = session.store(feed.mapping.target).survey.tables.get(feed.table)
    existing = existing_table(session, work, table, afresh=options.initialize)
    jobs = [Job(a, a.content, number, existing=existing) for number, a in enumerate(actions) if a.content]
    session.runtime.progress.begin(CHECKING, len(jobs), sum(job.content.size for job in jobs))
    rehearsal = await session.executor.rehearse_files(feed, jobs, allow_destroy=options.allow_destroy)
    work.undeclared |= rehearsal.undeclared
    verdicts: dict[int, Action | None] = {}
    for outcome in rehearsal.outcomes:
        action = actions[outcome.job.file_id]
        if isinstance(outcome, Loaded):
            work.counts[action.path] = (outcome.tally.rows, outcome.tally.bad_rows)
            for note in sorted(outcome.tally.notes):
                work.report.note(note)
        elif isinstance(outcome, Held):
            verdicts[id(action)] = action._replace(hold=outcome.reason)
            work.marks[outcome.receipt.file_id] = outcome.receipt
        elif isinstance(outcome, Changed):
            session.refute(feed, action.path, outcome.job.content)
        elif isinstance(outcome, Failed) and options.check:
            verdicts[id(action)] = None
            work.report.failed.append(entries.of_fault(feed.project, feed.name, action.path, outcome.error))
            work.foreseen_to_fail.append(action)
    work.actions = [verdict for action in work.actions if (verdict := verdicts.get(id(action), action))]

"""Parses files while planning, to learn their rows and faults without writing anything."""

from collections.abc import Sequence

from reconciler.engine import entries
from reconciler.engine.planning.work import MappingWork
from reconciler.engine.reading.parcels import Changed, Existing, Failed, Held, Job, Loaded
from reconciler.engine.session import Session
from reconciler.engine.settings import CHECKING, PlanOptions
from reconciler.model import Action


def existing_table(session: Session, work: MappingWork, options: PlanOptions) -> Existing:
    """What the files of a plan are compared with. A full reload starts afresh."""
    feed, store = work.feed, session.store(work.feed.mapping.target)
    table = store.survey.tables.get(feed.table)
    if table is None or options.initialize:
        return Existing()
    has_rows = any(total.rows for total in store.totals if total.table == feed.table and total.mapping in feed.names)
    # Other settings, such as another delimiter, may rightly give other columns.
    is_respecified = any(a.loads and a.receipt and a.receipt.recipe != a.recipe for a in work.actions)
    return Existing(tuple(table.columns), has_rows and not is_respecified)


async def rehearse(session: Session, work: MappingWork, actions: Sequence[Action], options: PlanOptions) -> None:
    feed = work.feed
    existing = existing_table(session, work, options)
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

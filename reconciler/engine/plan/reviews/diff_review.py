"""The review for `--diff`, which gives each action its diff. It also finds the files that would fail."""

from collections.abc import Sequence
from contextlib import ExitStack

from reconciler.engine import entries, holds
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.compared_files import can_read_back, read_planned
from reconciler.engine.plan.plans import MappingPlan
from reconciler.engine.plan.verdicts import ChangeAction, FailAction, HoldAction, Note, Verdict, apply_verdicts
from reconciler.engine.read.batches import Changed, Failed, Loaded, Outcome
from reconciler.engine.session import Session
from reconciler.errors import TargetError
from reconciler.model import Action, Effect


async def add_diffs(session: Session, plan: MappingPlan, options: PlanOptions) -> None:
    feed = plan.feed
    # Under `merge`, a new name can change which row wins.
    actions = [a for a in plan.actions if a.effect is not Effect.NOTHING or feed.mapping.mode == "merge"]
    if not actions:
        return
    if feed.mapping.is_raw:
        plan.report.note("--diff shows no rows for files that are copied without being parsed")
        return
    if not can_read_back(session, feed):
        plan.report.note("--diff only counts the rows to send, as the target cannot be asked what it has")
        loading = [action for action in actions if action.loads]
        outcomes = await read_planned(session, plan, loading, lambda table, rows: None)
        apply_verdicts(plan, _judged(session, plan, outcomes, options))
        return
    try:
        # What is held does not happen, so it must not count in the diffs of what does.
        await _compare(session, plan, [action for action in actions if not action.hold], options)
        await _compare(session, plan, [a for a in plan.actions if a.hold and a.effect is not Effect.NOTHING], options)
    except TargetError as error:
        plan.report.note(f"--diff cannot read the rows of the {feed.target_fault(error).splitlines()[0].rstrip('.')}")
    except OSError as error:
        plan.report.note(f"--diff cannot write its temporary files: {error.strerror}. TMPDIR says where they go")


async def _compare(session: Session, plan: MappingPlan, actions: Sequence[Action], options: PlanOptions) -> None:
    if not actions:
        return
    from reconciler.engine.plan.reviews.changed_rows import RowComparison

    with ExitStack() as spools:
        comparison = RowComparison(session, plan, actions, spools)
        outcomes = await comparison.read(afresh=options.initialize)
        apply_verdicts(plan, _judged(session, plan, outcomes, options))
        plan.undeclared |= {} if actions[0].hold else comparison.undeclared
        now = {action.id: action for action in plan.actions}
        whole = {o.load.action.id for o in outcomes if isinstance(o, Loaded) and o.whole}
        revised = [
            a._replace(effect=Effect.LOAD_WHOLE) if a.id in whole else a
            for a in actions
            if a.id in now and now[a.id].hold == a.hold
        ]
        if revised == [action for action in actions if action.id in now]:
            diffs = await comparison.compare()
            apply_verdicts(plan, (ChangeAction(i, now[i]._replace(diff=diff)) for i, diff in diffs.items()))
            return
    # An action has turned out to be held, or a tail could not be read alone.
    await _compare(session, plan, revised, options)


def _judged(session: Session, plan: MappingPlan, outcomes: Sequence[Outcome], options: PlanOptions) -> list[Verdict]:
    feed, verdicts = plan.feed, list[Verdict]()
    for outcome in outcomes:
        action = outcome.load.action
        if isinstance(outcome, Changed):
            session.refute(feed, action.path, outcome.load.content)
            verdicts.append(Note(f"{action.path}: it changed while it was read, so it has no diff"))
        elif isinstance(outcome, Failed):
            fault = entries.of_fault(feed.project, feed.name, action.path, outcome.error)
            held = Note(f"{fault.path}: it has no diff, as it would fail: {entries.fault_text(fault).rstrip('.')}")
            verdicts.append(held if action.hold else FailAction(action.id, fault))
        elif isinstance(outcome, Loaded):
            result = outcome.result
            plan.counts[action.path] = result.rows, result.bad_rows, result.tables
            verdicts += map(Note, sorted(result.notes))
            most = 100 if options.allow_destroy or action.hold else feed.mapping.max_shrink_percent
            if cut := holds.judge_count(action, result.rows, most, result.tables):
                verdicts.append(HoldAction(action.id, holds.shrink_hold(cut[0]), cut[1]))
    return verdicts

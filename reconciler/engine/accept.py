"""Accepts that files are lost, which is what `state rm` does."""

from collections.abc import Sequence

from reconciler import phrases
from reconciler.engine.control import timestamp
from reconciler.engine.executor import Executor
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.project import make_plan, targets_written
from reconciler.engine.report import Entry
from reconciler.engine.session import Session
from reconciler.errors import UsageError
from reconciler.ledger import Event
from reconciler.sources.selection import named_by


async def accept_losses(session: Session, mapping: str, globs: Sequence[str]) -> list[Entry]:
    """It plans as drift does, so that it knows of every loss that a plan or a drift report has shown."""
    session.project.require_mapping(mapping)
    configs, is_named = [session.mappings[mapping]], named_by(globs)
    await session.lock_targets(targets_written(session, configs))
    [plan] = (await make_plan(session, Executor(session), PlanOptions(repair=True), timestamp(), configs)).mappings
    open_target, report = session.open_target(plan.feed.mapping.target), plan.report
    if open_target.error:
        raise open_target.error
    accepted = [entry for entry in report.lost if is_named(entry.path)]
    if not accepted:
        raise UsageError(
            f'"{mapping}" has no lost file that matches {phrases.listed(globs)}.', report.error or _hint(report.lost)
        )
    receipts = [r.with_state("accepted") if r.state == "lost" and is_named(r.path) else r for r in plan.unloaded]
    run, status = session.start_run("state rm"), "failed"
    try:
        await open_target.replace_unloaded(open_target.unloaded(plan.feed.names), receipts)
        session.ledger.forget_undone(open_target.name, plan.feed.names)
        session.ledger.add_events(
            [Event(run, mapping, e.path, "accepted", e.reason, e.sha256, None, None) for e in accepted]
        )
        status = "ok"
    finally:
        session.ledger.finish_run(run, timestamp(), status, {"accepted": len(accepted)}, [])
    return accepted


def _hint(lost: Sequence[Entry]) -> str:
    if lost:
        return f"It has lost {phrases.listed([entry.path for entry in lost], most=5)}."
    return "To take back the rows of a loaded file, use `reconciler destroy MAPPING --file GLOB`."

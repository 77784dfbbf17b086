"""Records in the target the receipts of the files that did not load."""

from collections.abc import Sequence

from reconciler.engine.apply.tracker import Tracker
from reconciler.engine.control import timestamp
from reconciler.engine.plan.losses import combined, key_of, lost_by_target, not_loaded
from reconciler.engine.plan.plans import GroupPlan
from reconciler.engine.session import Session


async def record_before_loads(session: Session, group: GroupPlan) -> None:
    """Comes before the receipts of a lost table are dropped, since those are all that is known of its files."""
    planned = [plan for plan in group.mappings if not plan.report.error]
    if not planned:
        return
    open_target, names = group.open_target, {name for plan in planned for name in plan.feed.names}
    # The other mappings of the table lose their receipts too. Their own plans will tell which files are lost.
    others = {name for config in session.mappings.values() for name in config.names} - names
    theirs = list(lost_by_target(receipt for receipt in group.voided if receipt.mapping in others))
    recorded = {(receipt.mapping, key_of(receipt)) for receipt in open_target.unloaded(others)} if theirs else set()
    wanted = [receipt for plan in planned for receipt in plan.unloaded]
    wanted += [receipt for receipt in theirs if (receipt.mapping, key_of(receipt)) not in recorded]
    await open_target.replace_unloaded(open_target.unloaded(names), wanted)
    if session.ledger.undone(open_target.name, names):
        session.ledger.forget_undone(open_target.name, names)


async def record_after_loads(group: GroupPlan, trackers: Sequence[Tracker]) -> None:
    stored, wanted = [], []
    for tracker in (tracker for tracker in trackers if not tracker.report.error):
        own = group.open_target.unloaded(tracker.feed.names)
        loaded = {receipt.path for receipt in own}.intersection(f.path for f in tracker.newly_loaded) if own else ()
        still_open = (receipt for receipt in own if not (receipt.state == "pending" and receipt.path in loaded))
        stored += own
        wanted += combined(still_open, not_loaded(group, tracker.plan, tracker.report, timestamp()))
    await group.open_target.replace_unloaded(stored, wanted)

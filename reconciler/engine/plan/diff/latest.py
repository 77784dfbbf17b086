"""Plans a snapshot's files and the versions of a delivery, of which the table keeps only the latest."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from reconciler.engine.plan.diff.builder import UNREADABLE, DiffBuilder
from reconciler.engine.plan.diff.paired import PairedFiles
from reconciler.model import CURRENT_STATES, Action, Content, Effect, Hold, HoldCause, Kind, Receipt

_FROM_ANOTHER_MODE = Hold(
    HoldCause.CHANGE_OF_MODE,
    "its rows are from before that mode",
    "If the table should keep the rows of every file, set mode back to what it was.",
)


def paths_now(pairs: Mapping[str, Receipt]) -> dict[int, str]:
    return {receipt.file_id: path for path, receipt in pairs.items()}


def plan_versions(
    diff: DiffBuilder,
    paired: PairedFiles,
    deliveries: Mapping[str, Sequence[str]],
    files: Mapping[str, Content],
    pairs: Mapping[str, Receipt],
    loose: Sequence[Receipt],
) -> tuple[dict[str, Content], list[Receipt], list[Receipt]]:
    """Plans each delivery. Returns the files and loose receipts that are of none, and the absent receipts."""
    delivery_of, now_at = diff.rules.versions.delivery_of, paths_now(pairs)
    loaded: dict[str | None, list[Receipt]] = defaultdict(list)
    for receipt in diff.receipts:
        loaded[delivery_of(now_at.get(receipt.file_id, receipt.path))].append(receipt)
    absent = []
    for delivery in sorted(filter(None, {*deliveries, *loaded})):
        absent += plan_latest(diff, paired, deliveries.get(delivery, ()), loaded[delivery], pairs, now_at)
    others = {path: content for path, content in files.items() if not delivery_of(path)}
    return others, [receipt for receipt in loose if not delivery_of(receipt.path)], absent


def plan_latest(
    diff: DiffBuilder,
    paired: PairedFiles,
    paths: Sequence[str],
    receipts: Sequence[Receipt],
    pairs: Mapping[str, Receipt],
    now_at: Mapping[int, str],
) -> list[Receipt]:
    """Leaves the table with only the latest of these files, which may be one that is gone.

    They are a snapshot's, or the versions of one delivery. Returns the receipt that is absent, if one is.
    """
    rank_of, is_snapshot = diff.rules.versions.rank_of, diff.mapping.mode == "snapshot"
    last = max(paths, key=rank_of, default=None)
    holder = previous = max(
        receipts,
        key=lambda r: (rank_of(now_at.get(r.file_id, r.path)), r.state in CURRENT_STATES, r.file_id),
        default=None,
    )
    absent = []
    if previous and previous.file_id not in now_at and _outlasts(diff, previous, last):
        last = previous.path
        absent = [previous] if previous.state in CURRENT_STATES else []
    elif last is None or last not in diff.files:
        return []
    else:
        holder = pairs.get(last, previous)
    if _hold_if_order_is_in_doubt(diff, last, paths, holder, now_at):
        return absent
    if last in paths and last in diff.files:
        _latest_file(diff, paired, last, holder)
    why = "a snapshot holds one file" if is_snapshot else f"an earlier version of {last}"
    diff.result.ignored |= {path: f"{last} comes later" for path in paths if path != last}
    diff.result.latest |= {path: last for path in paths if path != last}
    for receipt in receipts:
        if receipt is not holder:
            can_be_read = receipt.path in paths and receipt.path != last and receipt.state == "present"
            if receipt.state in CURRENT_STATES and (receipt.path == last or receipt.path in pairs):
                receipt = diff.set_state(receipt, "displaced")
            hold = _FROM_ANOTHER_MODE if is_snapshot else None if can_be_read else UNREADABLE
            diff.drop(Kind.DELETE, receipt, why, hold)
    return absent


def _latest_file(diff: DiffBuilder, paired: PairedFiles, path: str, holder: Receipt | None) -> None:
    if path not in diff.skipped:
        if holder:
            paired.plan(path, diff.files[path], holder)
        else:
            diff.add(diff.addition(path, diff.files[path]))
    elif holder and not holder.is_of(diff.files[path]):
        paired.became_duplicate(holder, path)


def _outlasts(diff: DiffBuilder, receipt: Receipt, last: str | None) -> bool:
    if last is None:
        return True
    rules = diff.rules
    is_later = rules.versions.rank_of(receipt.path) > rules.versions.rank_of(last)
    kept = diff.mapping.on_missing == "keep" or receipt.state not in ("present", "gone")
    return is_later and kept and not rules.initialize and rules.covers(receipt.path)


def _hold_if_order_is_in_doubt(
    diff: DiffBuilder, last: str, paths: Sequence[str], holder: Receipt | None, now_at: Mapping[int, str]
) -> bool:
    """Holds the one of two files that is not loaded, if their dates may put them the other way round."""
    loaded = [now_at.get(holder.file_id, holder.path)] if holder else []
    if not (doubt := diff.rules.versions.doubt_about(last, [*paths, *loaded])):
        return False
    path, other = (doubt.other, last) if last in loaded else (last, doubt.other)
    hold, action = doubt.hold_beside(other), _load(diff, Kind.REPLACE if holder else Kind.ADD, path, "new file")
    if action:
        diff.add(action._replace(receipt=holder, hold=hold))
    return action is not None


def _load(diff: DiffBuilder, kind: Kind, path: str, reason: str) -> Action | None:
    content = diff.files.get(path)
    return content and Action(kind, path, Effect.LOAD_WHOLE, reason, content, diff.rules.recipe(path))

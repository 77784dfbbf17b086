"""Which actions are destructive, and how a hold is remembered in a receipt."""

from dataclasses import dataclass
from typing import NamedTuple

import orjson

from reconciler import phrases
from reconciler.model import Action, Effect, Hold, HoldCause, Receipt

_FEW_ROWS = 10
_ABOUT_AS_LARGE = 0.9
_STORED_ABSENCE = "absent"


@dataclass(frozen=True)
class AbsenceHold:
    """The file is gone, and its deletion is held."""


class ShrinkHold(NamedTuple):
    """The content that was held, and the rows that it gave."""

    sha256: str
    size: int
    recipe: str
    rows: int
    path: str
    has_grown: bool = False
    """The content is not the one that was counted, but a later one that grew from no rows."""


def hold_of(receipt: Receipt) -> AbsenceHold | ShrinkHold | None:
    if not receipt.hold:
        return None
    return AbsenceHold() if receipt.hold == _STORED_ABSENCE else ShrinkHold(**orjson.loads(receipt.hold))


def with_hold(receipt: Receipt, hold: AbsenceHold | ShrinkHold | None) -> Receipt:
    if isinstance(hold, ShrinkHold):
        return receipt._replace(hold=orjson.dumps(hold._asdict()).decode())
    return receipt._replace(hold=_STORED_ABSENCE if hold else None)


def shrink_hold_of(receipt: Receipt) -> ShrinkHold | None:
    return hold if isinstance(hold := hold_of(receipt), ShrinkHold) else None


def without_absence(receipt: Receipt) -> Receipt:
    return with_hold(receipt, None) if isinstance(hold_of(receipt), AbsenceHold) else receipt


def shrinkage(before: int, after: int, max_percent: float) -> Hold | None:
    """Why going from `before` rows to `after` is destructive, if it is."""
    lost = before - after
    if max_percent >= 100 or lost <= 0 or (after and (lost <= _FEW_ROWS or lost * 100 <= before * max_percent)):
        return None
    left = f"{after:,}" if after else "none"
    return Hold(HoldCause.SHRINK, f"would leave {left} of its {phrases.count(before, 'row')}")


def judge_count(action: Action, rows: int, max_percent: float) -> tuple[str, Receipt] | None:
    """For a reload whose rows are counted: why it is held, and its receipt with that recorded."""
    receipt, content = action.receipt, action.content
    if receipt is None or content is None or action.effect is not Effect.LOAD_WHOLE:
        return None
    hold = shrinkage(receipt.row_count, rows, max_percent)
    if hold is None:
        return None
    return hold.reason, with_hold(receipt, ShrinkHold(content.sha256, content.size, action.recipe, rows, action.path))


def standing_hold(action: Action, max_percent: float) -> tuple[Hold, ShrinkHold] | None:
    """If a hold recorded earlier still applies to this reload: why, and what to record now."""
    receipt, content = action.receipt, action.content
    hold = shrink_hold_of(receipt) if receipt else None
    if receipt is None or content is None or hold is None:
        return None
    reason = shrinkage(receipt.row_count, hold.rows, max_percent)
    if reason is None or receipt.sha256 in content.grew_from:
        return None
    if (hold.sha256, hold.recipe) == (content.sha256, action.recipe) and not hold.has_grown:
        return reason, hold
    if content.sha256 == receipt.sha256 or not (
        hold.sha256 in content.grew_from or (hold.has_grown and hold.sha256 == content.sha256)
    ):
        return None
    reason = Hold(HoldCause.SHRINK, f"has only grown since it was cut to {phrases.count(hold.rows, 'row')}")
    if hold.rows or hold.has_grown:
        return reason, hold
    # Every good export starts with what a failed one leaves. One of about the usual size is taken for fresh.
    if content.size >= _ABOUT_AS_LARGE * receipt.size:
        return None
    return reason, hold._replace(sha256=content.sha256, size=content.size, has_grown=True)


def may_shrink(action: Action, max_percent: float) -> bool:
    """Whether a reload's size is reason enough to count its rows while planning."""
    receipt, content = action.receipt, action.content
    if receipt is None or content is None or action.effect is not Effect.LOAD_WHOLE or not receipt.row_count:
        return False
    return max_percent < 100 and content.size < receipt.size * (1 - max_percent / 200)

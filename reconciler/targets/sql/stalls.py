"""When to give up on a statement that its server says is at work, though it shows no progress."""

from collections import Counter
from collections.abc import Hashable

from reconciler.errors import TargetError
from reconciler.net.stalls import REMEDY, no_progress

_ACTIVE_TIMEOUTS = 12
"""A statement that froze looks like one that computes, so both get this many stall timeouts."""
_CUT_WHILE_ACTIVE: Counter[Hashable] = Counter()
"""By server. Each time doubles the wait, so that a process that tries again gets through a statement of any length."""


def stalled_at_work(server: Hashable, stall_timeout: float, without_progress: float) -> TargetError | None:
    """Returns the fault with which to cut the statement off, if it has had its time."""
    seconds = stall_timeout * _ACTIVE_TIMEOUTS * 2 ** _CUT_WHILE_ACTIVE[server]
    if without_progress < seconds:
        return None
    _CUT_WHILE_ACTIVE[server] += 1
    return TargetError(no_progress(seconds), REMEDY)

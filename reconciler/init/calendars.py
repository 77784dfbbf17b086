"""Finds how often files come, from the dates in their names."""

from collections.abc import Callable, Collection
from datetime import date, timedelta

_PERIODS: dict[str, Callable[[date], object]] = {
    "working_day": lambda day: day if day.weekday() < 5 else None,
    "day": lambda day: day,
    "week": lambda day: day.isocalendar()[:2],
    "month": lambda day: (day.year, day.month),
}
"""Each with the period that a day is in. Working days come first, as they ask for the fewest files of the two."""
_FEWEST_DATES = 3
_USUALLY = 0.8


def period_of(days: Collection[date]) -> str | None:
    """What `expect.every` would be, if each date has a period to itself and few periods have none."""
    if len(days) < _FEWEST_DATES:
        return None
    span = [min(days) + timedelta(count) for count in range((max(days) - min(days)).days + 1)]
    for name, period in _PERIODS.items():
        taken = set(map(period, days)) - {None}
        if len(days) == len(taken) >= _USUALLY * len(set(map(period, span)) - {None}):
            return name
    return None

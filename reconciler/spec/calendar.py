"""Calendar expressions such as `current_day - 2 * day`, and Java's date patterns such as `yyyy-MM-dd`."""

import re
from calendar import monthrange
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

from reconciler.columns.time_formats import WEEKDAYS
from reconciler.options import did_you_mean

_MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


def formatted(moment: datetime, pattern: str) -> str:
    """As Java's SimpleDateFormat does in English, with ISO weeks."""
    letters = re.sub(r"'[^']*'", "", pattern)
    used = set(letters)
    minute_for_month = "m" in used and used & set("yd") and not used & set("MHkKh")
    if "%" in used or ("Y" in used and "w" not in used) or {"D", "M"} <= used or minute_for_month:
        raise ValueError(f'"{pattern}" is not the pattern that you mean. Write it like yyyy-MM-dd HH:mm.')
    # A time that a clock change skips becomes the one that the clock showed instead.
    moment = moment.astimezone(UTC).astimezone(moment.tzinfo)
    return re.sub(r"'((?:[^']|'')*)'|([A-Za-z])\2*", lambda piece: _piece(moment, piece), pattern)


def _piece(moment: datetime, piece: re.Match[str]) -> str:
    letter, width = piece[2], len(piece[0])
    if letter is None:
        return piece[1].replace("''", "'") or "'"
    week_year, week, weekday = moment.isocalendar()
    numbers = {
        "y": moment.year, "Y": week_year, "M": moment.month, "w": week, "D": moment.timetuple().tm_yday,
        "d": moment.day, "u": weekday, "H": moment.hour, "k": moment.hour or 24, "K": moment.hour % 12,
        "h": moment.hour % 12 or 12, "m": moment.minute, "s": moment.second, "S": moment.microsecond // 1000,
    }  # fmt: skip
    if letter == "E" or (letter == "M" and width > 2):
        name = WEEKDAYS[weekday - 1] if letter == "E" else _MONTH_NAMES[moment.month - 1]
        return name if width > 3 else name[:3]
    if letter in numbers:
        return f"{numbers[letter] % 100 if letter in 'yY' and width == 2 else numbers[letter]:0{width}}"
    offset = f"{moment:%z}"
    if letter == "X":
        return "Z" if offset == "+0000" else (offset[:3], offset, f"{offset[:3]}:{offset[3:]}")[min(width, 3) - 1]
    if letter not in "aZz":
        raise ValueError(f'"{letter}" means nothing in a date pattern. Put plain text in single quotes.')
    return {"a": "AM" if moment.hour < 12 else "PM", "Z": offset, "z": moment.tzname() or ""}[letter]


_MOST_DATES = 100_000
_ELAPSED = {"millisecond": 0.001, "second": 1, "minute": 60, "hour": 3600}
_DAYS = {"day": 1, "week": 7}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_PERIODS = ("minute", "hour", *_DAYS, *_MONTHS)
_STEPS = {"previous": -1, "current": 0, "next": 1}
_ALIASES = {
    "time": "now",
    "today": "current_day",
    "yesterday": "previous_day",
    "tomorrow": "next_day",
    "first_day": "current_month",
}
_LETTERS = {"millisecond": "S", "second": "s", "minute": "m", "hour": "HkKha", "day": "dDEu", "week": "w", "month": "M"}
_OFFSET = re.compile(r"\s*([+-])\s*([0-9]{1,9})\s*\*\s*([a-z]+)\s*", re.IGNORECASE)


def shifted(moment: datetime, count: int, unit: str) -> datetime:
    """Days and longer keep the time of day across a clock change."""
    unit = unit.lower().removesuffix("s")
    if unit in _ELAPSED:
        return (moment.astimezone(UTC) + timedelta(seconds=count * _ELAPSED[unit])).astimezone(moment.tzinfo)
    if unit in _DAYS:
        return moment + timedelta(count * _DAYS[unit])
    if unit not in _MONTHS:
        raise ValueError(f'"{unit}" is not a unit. The units are: {", ".join([*_ELAPSED, *_DAYS, *_MONTHS])}.')
    year, month = divmod(moment.year * 12 + moment.month - 1 + count * _MONTHS[unit], 12)
    return moment.replace(year, month + 1, min(moment.day, monthrange(year, month + 1)[1]))


@dataclass(frozen=True)
class CalendarEvaluator:
    """Its methods raise `ValueError` or `OverflowError`. Weeks start on Monday."""

    now: datetime
    holidays: Collection[date] = ()

    def moment(self, expression: str) -> datetime:
        start, *offsets = _OFFSET.split(expression.strip())
        moment = self._named(start)
        for sign, count, unit, rest in zip(*[iter(offsets)] * 4, strict=True):
            if rest:
                raise ValueError(f'"{expression}" is not a time. Write it like current_day - 2 * day.')
            moment = shifted(moment, int(sign + count), unit)
        return moment

    def between(self, start: str, end: str, count: str, unit: str) -> Iterator[datetime]:
        """The end is included."""
        first, last = self.moment(start), self.now if end.lower() == "null" else self.moment(end)
        if not count.isdecimal() or not int(count):
            raise ValueError("the step between dates must be a whole number above 0.")
        for steps in range(_MOST_DATES + 1):
            if (moment := shifted(first, steps * int(count), unit)).timestamp() > last.timestamp():
                return
            yield moment
        raise ValueError(f"that makes more than {_MOST_DATES:,} dates, which is the limit.")

    def _named(self, text: str) -> datetime:
        word = _ALIASES.get(text.lower(), text.lower())
        which, _, period = word.partition("_")
        today = _start_of(self.now, "day")
        if word == "now":
            return self.now
        if which in _STEPS and period in _PERIODS:
            return shifted(_start_of(self.now, period), _STEPS[which], period)
        if period in ("working_day", "vacation_day") and which in (*_STEPS, "first", "last"):
            month = _start_of(self.now, "month")
            start, step = {"first": (month, 1), "last": (shifted(month, 1, "month") - timedelta(1), -1)}.get(
                which, (today + timedelta(_STEPS.get(which, 0)), 1 if which == "next" else -1)
            )
            while (start.weekday() < 5 and start.date() not in self.holidays) != (period == "working_day"):
                start += timedelta(step)
            return start
        for number, name in enumerate(WEEKDAYS):
            if word in (name.lower(), name[:3].lower()):
                return today - timedelta((today.weekday() - number) % 7)
        try:
            written = datetime.fromisoformat(text)
        except ValueError:
            periods = (*_PERIODS, "working_day", "vacation_day")
            known = [*_ALIASES, "now", *(f"{step}_{unit}" for step in _STEPS for unit in periods)]
            hint = (
                word.isidentifier() and did_you_mean(word, known)
            ) or " Write it like now, current_day - 2 * day or 2024-01-31."
            raise ValueError(f'"{text}" is not a time.{hint}') from None
        return written.astimezone(self.now.tzinfo) if written.tzinfo else written.replace(tzinfo=self.now.tzinfo)


def _start_of(moment: datetime, period: str) -> datetime:
    if period in _ELAPSED:
        finer = {"second": ("microsecond",), "minute": ("microsecond", "second")}
        fields: dict[str, Any] = dict.fromkeys(finer.get(period, ("microsecond", "second", "minute")), 0)
        return moment if period == "millisecond" else moment.replace(**fields)
    start = moment.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    if period in _DAYS:
        return start - timedelta(start.weekday() if period == "week" else 0)
    return start.replace(month=start.month - (start.month - 1) % _MONTHS[period], day=1)


def as_told_by(moment: datetime, patterns: Collection[str]) -> datetime:
    """Without what the patterns do not show, so that one name stands for one date whatever the clock says."""
    letters = set("".join(re.sub(r"'[^']*'", "", pattern) for pattern in patterns))
    start = _start_of(moment, next((period for period, own in _LETTERS.items() if letters & set(own)), "year"))
    return start if all(formatted(start, pattern) == formatted(moment, pattern) for pattern in patterns) else moment

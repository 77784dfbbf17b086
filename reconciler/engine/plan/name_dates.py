"""Finds the names whose dates do not sort, such as `12-31-2026` and `01-01-2027`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from itertools import accumulate, product

from reconciler.order import natural_key

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?<![a-z])(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
_GAP = "[-_./ ]"
_YEAR = r"((?:19|20)\d\d)"
_SHAPES: list[tuple[re.Pattern[str], Sequence[str]]] = [
    (re.compile(rf"(?<!\d){pattern}(?!\d)", re.IGNORECASE), readings)
    for pattern, readings in (
        (rf"{_YEAR}{_GAP}(\d\d?){_GAP}(\d\d?)", ("ymd",)),
        (rf"(\d\d?){_GAP}(\d\d?){_GAP}{_YEAR}", ("dmy", "mdy")),
        (rf"{_YEAR}(0\d|1[0-2])(\d\d)", ("ymd",)),
        (rf"(\d\d)(\d\d){_YEAR}", ("dmy", "mdy")),
        (rf"(\d\d){_GAP}(\d\d){_GAP}(\d\d)", ("ymd", "dmy", "mdy")),
        (rf"{_YEAR}{_GAP}?{_MONTH}{_GAP}?(\d\d?)", ("ymd",)),
        (rf"(\d\d?){_GAP}?{_MONTH}{_GAP}?(\d\d(?:\d\d)?)", ("dmy",)),
        (rf"{_MONTH}{_GAP}?(\d\d?),?{_GAP}{_YEAR}", ("mdy",)),
        (rf"{_MONTH}{_GAP}?{_YEAR}", ("my",)),
        (rf"{_YEAR}{_GAP}?{_MONTH}", ("ym",)),
        (rf"{_YEAR}{_GAP}(\d\d?)", ("ym",)),
        (rf"(\d\d?){_GAP}{_YEAR}", ("my",)),
        # Six digits are as often a serial number, so they count only with a year in the twenties or thirties.
        (r"(?=[23]\d[01]|[0-3]\d[0-3]\d[23])(\d\d)(\d\d)(\d\d)", ("ymd", "dmy", "mdy")),
    )
]
"""The first that a name has is taken, with the orders in which its parts can be read."""
_MONTH_AND_DAY = re.compile(rf"^\D*(0[1-9]|1[0-2]){_GAP}?(?:[012]\d|3[01])\D*$")
_AN_HOUR = 3600


def misordered(paths: Iterable[str]) -> dict[str, str]:
    """For each path that its date may put on the other side of another than its name does, that other path.

    Paths are compared if they have the same text before their dates.
    """
    series: dict[tuple[str, Sequence[str]], dict[str, Sequence[str]]] = defaultdict(dict)
    for path in sorted(set(paths), key=natural_key):
        for pattern, readings in _SHAPES:
            if found := pattern.search(path):
                series[path[: found.start()], readings][path] = found.groups()
                break
    others: dict[str, str] = {}
    for (_, readings), parts in series.items():
        for dates in _possible_dates(readings, list(parts.values())):
            others |= _inversions(list(zip(dates, parts, strict=True)))
    return others


def across_new_year(paths: Iterable[str], modified: Callable[[], Mapping[str, float]]) -> dict[str, str]:
    """Names without a year start again. Pairs those of a year's end with those of a start that came after them."""
    ends: dict[str, list[str]] = defaultdict(list)
    starts: dict[str, list[str]] = defaultdict(list)
    for found in filter(None, map(_MONTH_AND_DAY.search, sorted(set(paths)))):
        if not 3 < (month := int(found[1])) < 10 and found.string in modified():
            (starts if month <= 3 else ends)[found.string[: found.start(1)]].append(found.string)
    others: dict[str, str] = {}
    for series in ends.keys() & starts.keys():
        for end, start in product(ends[series], starts[series]):
            if modified()[start] > modified()[end] + _AN_HOUR:
                others |= {end: start, start: end}
    return others


def _possible_dates(readings: Sequence[str], parts: Sequence[Sequence[str]]) -> list[list[date]]:
    possible = {}
    for reading in readings:
        try:
            possible[reading] = [_date(dict(zip(reading, own, strict=True))) for own in parts]
        except ValueError:
            continue
    if "ymd" not in readings or len(readings) == 1:
        return list(possible.values())
    # Three pairs of digits can often be read every way. The wrong ways spread a feed over a longer time.
    spans = {reading: max(dates) - min(dates) for reading, dates in possible.items()}
    return [dates for reading, dates in possible.items() if spans[reading] == min(spans.values())]


def _date(parts: dict[str, str]) -> date:
    year, month = int(parts["y"]), parts["m"].lower()
    number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
    return date(year if year > 99 else 2000 + year, number, int(parts.get("d", 1)))


def _inversions(dated: Sequence[tuple[date, str]]) -> dict[str, str]:
    """The paths are in natural order."""
    found = {}
    passes: list[tuple[Sequence[tuple[date, str]], Callable[..., tuple[date, str]]]] = [
        (dated[::-1], min),
        (dated, max),
    ]
    for in_order, extreme in passes:
        for (day, path), (other_day, other) in zip(in_order, accumulate(in_order, extreme), strict=True):
            if other_day != day:
                found[path] = other
    return found

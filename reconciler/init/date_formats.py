"""The formats that would read some examples of dates and times."""

import re
from collections.abc import Iterable

from reconciler.columns.months import months_named
from reconciler.columns.time_formats import compile_format

_ORDERS = ("dmy", "mdy", "ymd")
_NUMERIC_DATE = re.compile(r"(\d\d?)([-/.])\d\d?\2(\d{4}|\d\d?)(?!\d)(.*)")
_POINTED_DATE = re.compile(r"(?=.*(?:\. |\.$))(\d{4}|\d\d?(?=.*\d{4}))\.( ?)\d\d?\.\2(?:\d{4}|\d\d?)\.?")
"""With a space after each point, or a point at the end, as in Hungarian, Czech and Croatian."""
_NAMED_DATE = re.compile(r"\d\d?([-/ ]?)([^\W\d_]+)\.?\1(\d{4}|\d\d)(?!\d)(.*)")
_CLOCK = re.compile(r"(,? +|[T:])\d\d?:\d\d(:\d\d)?([.,]\d+)?( ?[AaPp][Mm])?( ?(?:[+-][\d:]+|[A-Z]{1,5}))?")
TIME_OF_DAY = re.compile(r"\d\d:\d\d|\d\d?:\d\d(:\d\d(\.\d+)?|(:\d\d)? ?[AaPp][Mm])")
"""`1:10` may as well be a ratio or a score."""


def has_clock(shape: str) -> bool:
    return bool(re.search(r"\d:\d|\dT\d", shape))


def formats_by_order(examples: Iterable[str]) -> list[list[str]]:
    """For each order of day, month and year that could be meant, the formats that all the examples need."""
    orders: dict[str, dict[str, None]] = {order: {} for order in _ORDERS}
    for example in examples:
        patterns = patterns_of(example)
        orders = {order: formats | {patterns[order]: None} for order, formats in orders.items() if order in patterns}
    distinct = dict.fromkeys(tuple(sorted(formats, key=lambda name: name != "iso")) for formats in orders.values())
    return [list(formats) for formats in distinct]


def patterns_of(example: str) -> dict[str, str]:
    if not example.isdigit() and compile_format("iso").parts(example):
        return dict.fromkeys(_ORDERS, "iso")
    if pointed := _POINTED_DATE.fullmatch(example):
        pattern = f"%Y.{pointed[2]}%m.{pointed[2]}%d." if len(pointed[1]) == 4 else f"%d.{pointed[2]}%m.{pointed[2]}%Y."
        return dict.fromkeys(_ORDERS, pattern if example.endswith(".") else pattern[:-1])
    if (named := _NAMED_DATE.fullmatch(example)) and months_named(named[2]):
        mark, clock = named[1], _clock_pattern(named[4])
        pattern = f"%d{mark}%b{mark}{'%Y' if len(named[3]) == 4 else '%y'}{clock}"
        return {} if clock is None else dict.fromkeys(_ORDERS, pattern)
    numeric = _NUMERIC_DATE.fullmatch(example)
    if numeric is None or (clock := _clock_pattern(numeric[4])) is None:
        return {}
    first, mark, last = numeric[1], numeric[2], numeric[3]
    year = {4: "%Y", 2: "%y"}.get(len(last))
    patterns = {"dmy": f"%d{mark}%m{mark}{year}{clock}", "mdy": f"%m{mark}%d{mark}{year}{clock}"} if year else {}
    # Version numbers look like dates with points and short years, unless the day and month are padded.
    if mark == "." and len(last) < 4 and len(example) < len("01.01.24"):
        return {}
    if len(first) == 2 and len(last) <= 2:
        patterns["ymd"] = f"%y{mark}%m{mark}%d{clock}"
    return patterns


def _clock_pattern(rest: str) -> str | None:
    clock = _CLOCK.fullmatch(rest)
    if clock is None:
        return None if rest else ""
    gap, seconds, fraction, half, zone = (part or "" for part in clock.groups())
    return "".join(
        [
            re.sub(" +", " ", gap),
            "%I:%M" if half else "%H:%M",
            seconds and ":%S",
            fraction and f"{fraction[0]}%f",
            half and f"{half[:-2]}%p",
            zone and f"{' ' * zone.startswith(' ')}%z",
        ]
    )

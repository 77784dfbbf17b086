"""Date and time formats as regular expressions whose named groups are the parts of a time."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property

from reconciler.columns.months import months_named

NUMERIC_FORMATS = ("epoch_s", "epoch_ms", "excel")

_MONTH = r"(?P<month_name>(?:[^\W\d_]|[\u0300-\u036f]){2,14})\.?"
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_WEEKDAY = r"(?P<weekday>mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\.?"
_HALF = r"(?P<half>[ap])\.?m\.?"
_OFFSET = "[+-][0-9]{1,2}(?::?[0-9]{2})?"
_ZONE = rf"(?P<zone>(?:UTC|GMT)?{_OFFSET}|[a-z]{{1,5}}|[a-z]+(?:/[a-z0-9_+-]+)+)"

_SHORTHANDS = {"%T": "%H:%M:%S", "%R": "%H:%M", "%F": "%Y-%m-%d", "%D": "%m/%d/%y"}
_NUMBERS = {
    "Y": ("year", 4, 4),
    "y": ("short_year", 2, 2),
    "m": ("month", 1, 2),
    "d": ("day", 1, 2),
    "e": ("day", 1, 2),
    "j": ("day_of_year", 1, 3),
    "H": ("hour", 1, 2),
    "k": ("hour", 1, 2),
    "I": ("hour", 1, 2),
    "M": ("minute", 2, 2),
    "S": ("second", 2, 2),
}
_OTHERS = {
    **dict.fromkeys("fNL", "(?P<fraction>[0-9]+)"),
    **dict.fromkeys("bBh", _MONTH),
    **dict.fromkeys("aA", _WEEKDAY),
    **dict.fromkeys("zZ", _ZONE),
    "p": _HALF,
    "%": "%",
}

_CLOCK = (
    r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?"
    # The "Am" of America/Lima is no a.m.
    rf"(?:\s*{_HALF}(?![a-z]))?"
)
_THEN_TIME = rf"(?:(?:T|,?\s+){_CLOCK}(?:\s*{_ZONE})?)?"
_YEAR, _DAY = "(?P<year>[0-9]{4})", "(?P<day>[0-9]{1,2})"
_ONE_READING = (
    rf"{_YEAR}(?P<mark>[-/.])(?P<month>[0-9]{{1,2}})(?P=mark){_DAY}{_THEN_TIME}",
    rf"{_YEAR}(?P<month>[0-9]{{2}})(?P<day>[0-9]{{2}})(?:T(?P<hour>[0-9]{{2}})(?P<minute>[0-9]{{2}})"
    rf"(?:(?P<second>[0-9]{{2}})(?:[.,](?P<fraction>[0-9]+))?)?{_ZONE}?)?",
    rf"(?:{_WEEKDAY},?\s+)?{_DAY}(?:st|nd|rd|th|er|[.º°])?(?:\s+de\s+|\s+d['’]|[-/\s]*){_MONTH},?"
    rf"(?:\s+del?\s+|[-/\s]*){_YEAR}(?:\s*[гrр]?\.)?{_THEN_TIME}",
    rf"(?:{_WEEKDAY},?\s+)?{_MONTH}[-/\s]+{_DAY}(?:st|nd|rd|th)?[-/,\s]+{_YEAR}{_THEN_TIME}",
    rf"{_YEAR}(?:[-/\s]|\.\s*){_MONTH}[-/\s]{_DAY}\.?{_THEN_TIME}",
    rf"{_YEAR}[年년]\s*(?P<month>[0-9]{{1,2}})[月월]\s*{_DAY}[日일]{_THEN_TIME}",
)


@dataclass(frozen=True)
class TimeFormat:
    name: str
    patterns: tuple[str, ...]
    has_year: bool = True
    has_date: bool = False
    """Whether every value has a part of a date."""
    has_zone: bool = False
    """Whether every value names a zone, or counts from an instant."""

    @cached_property
    def regexes(self) -> list[re.Pattern[str]]:
        """Most loads never need them, since Arrow reads the usual spellings."""
        return [re.compile(pattern, re.IGNORECASE) for pattern in self.patterns]

    def parts(self, text: str) -> dict[str, str | None] | None:
        for regex in self.regexes:
            if match := regex.fullmatch(text):
                parts = match.groupdict()
                if "month_name" not in parts or months_named(parts["month_name"]):
                    return parts
        return None


TIME_OF_DAY = TimeFormat(
    "iso",
    tuple(rf"{clock}(?:\s*{_ZONE})?" for clock in (f"T?{_CLOCK}", rf"(?P<hour>[0-9]{{1,2}})\s*{_HALF}")),
)
"""The default spellings of a time that has no date."""


@cache
def compile_format(name: str) -> TimeFormat:
    """Raises `ValueError` with a message for the spec's author."""
    if name in NUMERIC_FORMATS:
        return TimeFormat(name, (r"(?P<number>-?[0-9]{1,20}(?:\.[0-9]+)?)",), has_zone=name != "excel")
    if name == "iso":
        return TimeFormat(name, _ONE_READING)
    if "%" not in name:
        raise ValueError(
            f'"{name}" is not a date format. Use a strftime pattern such as "%d.%m.%Y %H:%M", '
            "or iso, epoch_s, epoch_ms or excel."
        )
    if "%I" in name and "%p" not in name:
        raise ValueError(f'the format "{name}" has %I, the hour on a 12-hour clock, without %p. Did you mean %H?')
    try:
        regex = re.compile(_translate(name), re.IGNORECASE)
    except re.error:
        raise ValueError(f'the format "{name}" names one part twice. %m is the month and %M the minute.') from None
    parts = regex.groupindex
    if "minute" in parts and "hour" not in parts:
        raise ValueError(f'the format "{name}" has %M, the minute, without an hour. The month is %m.')
    return TimeFormat(
        name,
        (regex.pattern,),
        has_year="year" in parts or "short_year" in parts,
        has_date=not parts.keys() <= {"hour", "minute", "second", "fraction", "half", "zone"},
        has_zone="zone" in parts,
    )


@cache
def one_list_per_order(formats: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Splits up the formats that differ only in the order of day, month and year. The others are in each list."""
    look_alikes: dict[str, list[str]] = defaultdict(list)
    for name in formats:
        look_alikes[_layout(name)[0]].append(name)
    contested = [names for names in look_alikes.values() if len(set(map(_order, names))) > 1]
    lists = []
    for order in dict.fromkeys(_order(name) for names in contested for name in names):
        left_out = set()
        for names in contested:
            nearest = max(
                map(_order, names), key=lambda own: (own == order, _is_day_first(own) == _is_day_first(order))
            )
            left_out |= {name for name in names if _order(name) != nearest}
        lists.append(tuple(name for name in formats if name not in left_out))
    return list(dict.fromkeys(lists)) or [formats]


def with_day_and_month_swapped(name: str) -> str:
    return "".join({"%d": "%m", "%e": "%m", "%m": "%d"}.get(piece, piece) for piece in _pieces(name))


def _layout(name: str) -> tuple[str, str]:
    """What a format's values look like, and the order of the numbers of its date, such as `dmy`."""
    look, order = "", ""
    for piece in _pieces(name):
        if piece.startswith("%") and piece[-1] in "demyY":
            look += "9999" if piece[-1] == "Y" else "99"
            order += piece[-1].lower().replace("e", "d")
        else:
            look += " " if piece.isspace() else piece
    return look, order


def _order(name: str) -> str:
    return _layout(name)[1]


def _is_day_first(order: str) -> bool:
    return order.find("d") < order.find("m")


def _pieces(pattern: str) -> list[str]:
    expanded = re.sub("%.", lambda directive: _SHORTHANDS.get(directive[0], directive[0]), pattern.strip())
    return re.findall(r"%[-:]?.?|\s+|.", expanded, re.DOTALL)


def _translate(pattern: str) -> str:
    pieces = _pieces(pattern)
    is_number = [piece.startswith("%") and piece[-1] in _NUMBERS for piece in pieces]
    regex = ""
    for index, piece in enumerate(pieces):
        if is_number[index]:
            part, fewest, most = _NUMBERS[piece[-1]]
            # Numbers that touch can be told apart only by their widths.
            touching = sum(is_number[max(0, index - 1) : index + 2]) > 1
            regex += f"(?P<{part}>[0-9]{{{most if touching else fewest},{most}}})"
        elif piece.startswith("%"):
            if len(piece) == 1 or piece[-1] not in _OTHERS:
                known = " ".join(f"%{letter}" for letter in sorted({*_NUMBERS, *_OTHERS}, key=str.lower))
                raise ValueError(f'the format "{pattern}" has "{piece}", which is not one of: {known}.')
            regex += _OTHERS[piece[-1]]
        else:
            regex += r"\s+" if piece.isspace() else re.escape(piece)
    return regex

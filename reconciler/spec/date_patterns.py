"""Java's date patterns, such as `yyyy-MM-dd`."""

import re
from datetime import UTC, datetime

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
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

"""Makes sure that what `skip_footer` and `stop_at` leave out is a footer, and not the last records."""

import re
from collections.abc import Sequence

from reconciler import phrases
from reconciler.errors import FileError
from reconciler.formats import WantedColumns
from reconciler.model import TOTAL_LABEL

ROWS_JUDGED = 100
"""How many of the rows that are left out are looked at."""
_LONGEST_START = 200
_NO_VALUE = "\ufffd"
_FOOTER = re.compile(
    r"\W*(?:(?:end|eof|trailer|trl|footer|(?:(?:grand|total|row|record) )?(?:totals?|count|rows|records)|source|notes?)"
    r"(?: of \w+)?\s*(?:[:=].*|[\d\W]*)|[\d,]+ (?:rows?|records?|lines?)\b.*|)",
    re.IGNORECASE,
)
_REMEDIES = {
    "skip_footer": "If the file has lost its footer, ask for it again. If this is the footer, set footer_pattern to a "
    'regular expression that only a footer\'s start matches, such as "^TRAILER", or to "." for any.',
    "stop_at": "If the table goes on here, narrow stop_at. If such rows are to be left out, "
    'set footer_pattern: "." in the format.',
}


def is_as_declared(pattern: str | None, first: str, line: int) -> bool:
    """Whether `footer_pattern` vouches for a footer that starts so. Raises if it is set and does not."""
    if pattern and not re.search(pattern, first):
        raise FileError(
            f"the footer would start with {phrases.quoted(first)}, which does not match footer_pattern.",
            "If the file has lost its footer, ask for it again. If this is the footer, widen footer_pattern.",
            line=line,
            setting=("format", "footer_pattern"),
            excerpts=[phrases.quoted(first)],
        )
    return bool(pattern)


def has_typed_value(names: Sequence[str], cells: Sequence[str | None], wanted: WantedColumns) -> bool:
    """Whether it means anything that the cells fit the columns. It does not where any text would fit."""
    return not wanted.fits(names, [cell and _NO_VALUE for cell in cells])


def is_labelled_total(cells: Sequence[str | None]) -> bool:
    return bool(TOTAL_LABEL.match(next(filter(None, cells), "")))


def is_mostly_filled(names: Sequence[str], cells: Sequence[str | None]) -> bool:
    return sum(map(bool, cells)) > max(1, _width(names) / 2)


def _width(names: Sequence[str]) -> int:
    return sum(map(bool, names)) or len(names)


def says_it_is_footer(first: str) -> bool:
    """Where any text could be a record, only a line such as `END` or `(3 rows)` is taken for the start of a footer."""
    return bool(_FOOTER.fullmatch(first.strip()[:_LONGEST_START]))


def may_be_values(names: Sequence[str], first: str) -> bool:
    """Whether a footer that starts so could be more values of a table's only column."""
    return _width(names) == 1 and not says_it_is_footer(first)


def looks_like_row(names: Sequence[str], cells: Sequence[str | None], wanted: WantedColumns, first: str) -> bool:
    """A table's footer is expected to be notes and totals. `first` is the footer's first value."""
    if is_labelled_total(cells) or not wanted.fits(names, cells):
        return False
    return may_be_values(names, first) or is_mostly_filled(names, cells) or has_typed_value(names, cells, wanted)


def record_left_out(setting: str, line: int) -> FileError:
    message = f"{setting} would leave this out, but it looks like a record."
    return FileError(message, _REMEDIES[setting], line=line, setting=("format", setting))

"""Makes sure that what `skip_footer` and `stop_at` leave out is a footer, and not the last records."""

import re
from collections.abc import Sequence

from reconciler import phrases
from reconciler.errors import FileError
from reconciler.formats import WantedColumns
from reconciler.model import TOTAL_LABEL

ROWS_JUDGED = 100
"""How many of the rows that are left out are looked at."""
_NO_VALUE = "\ufffd"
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
    width = sum(map(bool, names)) or len(names)
    return sum(map(bool, cells)) > max(1, width / 2)


def looks_like_row(names: Sequence[str], cells: Sequence[str | None], wanted: WantedColumns) -> bool:
    """A table's footer is expected to be notes and totals."""
    if is_labelled_total(cells) or not wanted.fits(names, cells):
        return False
    return is_mostly_filled(names, cells) or has_typed_value(names, cells, wanted)


def record_left_out(setting: str, line: int) -> FileError:
    message = f"{setting} would leave this out, but it looks like a record."
    return FileError(message, _REMEDIES[setting], line=line, setting=("format", setting))

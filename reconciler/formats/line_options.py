"""The options of formats that have a record on each line."""

from typing import Literal

from reconciler.formats import Format
from reconciler.formats.text_options import TextOptions
from reconciler.options import Count, Name, Regex


class LineOptions(TextOptions):
    skip_rows: Count = 0
    """Physical lines to skip at the top."""
    skip_footer: Count = 0
    """Non-blank lines to leave out at the end."""
    footer_pattern: Regex | None = None
    """A regular expression that the footer's first line has to match. Without it, no line may look like a record."""
    comment: Name | None = None
    """Lines that start with this are skipped."""


class LinesOptions(LineOptions):
    type: Literal["lines"]
    pattern: Regex | None = None
    """A regular expression whose named groups are the columns. Without it, the one column is `line`."""

    def open(self) -> Format:
        from reconciler.formats.plain_lines import PlainLines

        return PlainLines(self)


class LtsvOptions(LineOptions):
    type: Literal["ltsv"]

    def open(self) -> Format:
        from reconciler.formats.ltsv import Ltsv

        return Ltsv(self)

"""The options of formats that lay a table out under a header."""

from typing import ClassVar, Literal

from reconciler.options import Count, Options, Regex


class TableOptions(Options):
    header: bool = True
    """Whether a row names the columns. Without one, they are matched by position."""
    trim: bool = True
    """Remove spaces and tabs around text that is not in quotes."""
    skip_rows: Count | None = None
    """Physical lines or sheet rows to skip at the top. Not needed where declared columns find the header."""
    skip_footer: Count = 0
    """Non-blank lines or rows to leave out at the end."""
    stop_at: Regex | None = None
    """The table ends before the first row whose first cell matches this regular expression."""
    footer_pattern: Regex | None = None
    """A regular expression that the footer's first value has to match. Without it, no row may look like a record."""
    repeated_header: Literal["skip", "load"] | None = None
    """What becomes of a row that repeats the header. Default: skipped, but bad in a table of one text column."""

    has_cells: ClassVar[bool] = True

    @property
    def by_position(self) -> bool:
        return not self.header

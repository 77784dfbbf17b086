"""Where one table lies in a grid, and what each of its rows is."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from reconciler.init.grids.cells import Kind
from reconciler.init.grids.headers import Header
from reconciler.init.grids.rows import Columns, Row, Strip
from reconciler.model import HEADINGS

_COLUMNS_ADDED = 6


@dataclass(eq=False)
class Layout:
    """One table in one strip."""

    strip: Strip
    header: Header | None
    body: Sequence[Row]
    """From under the header to the last record."""
    columns: Columns
    words_for_figures: Collection[str]
    """Those that stand in place of a figure, such as "withheld"."""
    headings: Sequence[Row] = ()
    strays: Sequence[Row] = ()
    """Rows of the body that have no label, and only words where the numbers are."""
    last_total: Row | None = None
    """The last row of the body, if that is a total which is not loaded."""
    subtotals: Sequence[Row] = ()
    """The records that are worked out from others, if it takes a `where` to leave them out."""
    above: Sequence[Row] = field(default_factory=list)
    """The rows since the table before, or the top."""
    below: Sequence[Row] = field(default_factory=list)
    """The rows up to the next table or its title, or the end."""

    @cached_property
    def records(self) -> list[Row]:
        others, own = {*self.headings, *self.strays}, [row.texts for row in self.header.rows] if self.header else []
        return [row for row in self.body if row not in others and row.texts not in own]

    @property
    def top(self) -> Row:
        return self.header.rows[0] if self.header else self.body[0]

    @property
    def bottom(self) -> Row:
        header = [*self.header.rows, *self.header.skipped] if self.header else []
        return (self.body or header)[-1]

    @property
    def names(self) -> tuple[str, ...]:
        return self.header.names if self.header else ("",) * len(self.top.texts)

    @property
    def first_column(self) -> int:
        """The first that is used. A table may have no records."""
        return (self.columns.used or self.top.filled)[0]

    @property
    def is_report(self) -> bool:
        """Whether it shows signs of being made for people, as a sheet or a table under titles does."""
        return self.top is not self.strip.rows[0] or self.strip.grid.sheet is not None

    @cached_property
    def labels(self) -> int:
        """How many columns come before the figures. Line numbers or codes may stand before the words."""
        kinds, used = self.columns.kind, self.columns.used
        if len(used) > 2 and kinds(used[0]) is Kind.NUMBER and kinds(used[1]) is Kind.TEXT:
            used = used[1:]
        figures = next((at for at in used[1:] if kinds(at) in (Kind.NUMBER, Kind.MARK)), None)
        return max(at for at in used if at < figures) + 1 if figures else used[0] + 1 if used else 0

    @cached_property
    def figures(self) -> list[int]:
        return [
            at for at in self.columns.used if at >= self.labels and self.columns.kind(at) in (Kind.NUMBER, Kind.MARK)
        ]

    @property
    def added_figures(self) -> list[int]:
        """The first few are enough to tell a total from a record."""
        return self.figures[:_COLUMNS_ADDED]

    @property
    def heading_levels(self) -> int:
        """How many headings stand right above each other, both at the top and again further down."""
        runs = itertools.groupby(self.body, set(self.headings).__contains__)
        first, *later = [len(list(rows)) if are_headings else 0 for are_headings, rows in runs] or [0]
        return max(1, min(first, max(later, default=0), len(HEADINGS)))

    @property
    def has_hollow_rows(self) -> bool:
        """Whether rows that only look blank, such as `"",""`, are among its records or right under them."""
        end = self.below[0].line if self.below else self.strip.grid.rows[-1].line + 1
        return len(self.columns.used) > 1 and any(self.top.line < line < end for line in self.strip.hollow_lines)

    def end_before(self, line: int) -> None:
        """Makes the rows from this line on part of the footer."""
        self.below = [*(row for row in self.body if row.line >= line), *self.below]
        self.body = [row for row in self.body if row.line < line]
        self.records = [row for row in self.records if row.line < line]

    @property
    def size(self) -> int:
        return len(self.records) * len(self.columns.used)


def with_surroundings(tables: Sequence[Layout]) -> None:
    """Gives the tables of one strip the rows between them."""
    ends = [0, *(table.bottom.line for table in tables)]
    starts = [*(table.top.line for table in tables), float("inf")]
    for number, table in enumerate(tables):
        table.above = [row for row in table.strip.rows if ends[number] < row.line < starts[number]]
        table.below = [row for row in table.strip.rows if ends[number + 1] < row.line < starts[number + 1]]

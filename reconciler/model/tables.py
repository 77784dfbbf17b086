"""A table's shape, and the records on their way to it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa


FILE_ID = "_file_id"
LINE = "_line"
MEMBER = "_member"
SHEET = "_sheet"
LINEAGE = (FILE_ID, LINE, MEMBER, SHEET)
"""The columns that say where a row came from."""
ROW = "_row"
PARENT_ROW = "_parent_row"
"""A child joins its parent where this equals the parent's `_row`, within one file."""
TABLE = "_table"
"""In a row that is sent: which of its mapping's tables it is of."""
SECTION = "section"
HEADING = "heading"
"""As a column's `cell`, these stand for the title of a row's section and the heading of its group."""
HEADINGS = (HEADING, *(f"{HEADING}_{level}" for level in range(2, 6)))
"""Of headings that stand right above each other, from the nearest up."""

TOTAL_WORDS = (
    *("total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "insgesamt", "totale", "totaal"),
    *("razem", "合計", "合计", "总计", "итого", "всего"),
)
TOTAL_LABEL = re.compile(rf"(?:{'|'.join(TOTAL_WORDS)})\b", re.IGNORECASE)
"""How a row of totals starts."""
NULL_WORDS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "+NaN", "-NaN", "\\N", "-", "--", ".")
"""What `init` takes for a missing value."""


class Delivery(NamedTuple):
    """A file that is about to be written to one table, as a file target or a send-only one has to know it."""

    file_id: int
    table: str
    path: str
    mtime: float
    is_raw: bool
    settings: Mapping[str, Any]
    """The table's `target_path`, `series` and the like that are set, with their placeholders filled in."""
    columns: Sequence[str] = ()
    """Once the file has been read: those that its rows would have had if it has none, as far as they are known."""
    mode: int | None = None
    """The original's permission bits, if its source has any."""
    has_tables: bool = False
    """Whether its mapping has `tables`, whose rows have to be told apart and joined."""
    sha256: str = ""
    timezone: str = "UTC"
    """The zone of its wall-clock times."""


class Merge(NamedTuple):
    key: tuple[str, ...]
    order_by: tuple[str, ...]
    parent: str | None = None
    """For a child without a key: the table whose winning rows it shows the children of."""


@dataclass(frozen=True)
class Table:
    """A table's shape: its data columns with their types as specs spell them."""

    name: str
    columns: Mapping[str, str] = field(default_factory=dict)
    merge: Merge | None = None
    partition_by: tuple[str, ...] = ()
    spellings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """How headers have spelled the undeclared columns."""
    private: Mapping[str, str] = field(default_factory=dict)
    """By name in lower case, the fingerprint of each masked column's key, and empty text for what is not loaded."""
    is_purging: bool = False
    """Whether its storage may still have values that a purge has taken out of it."""
    is_adopted: bool = False
    """Whether the user made it. Then it has the user's types, and `columns` are those that files fill."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Where rows need not have the same columns, so that `columns` cannot tell: the renames that have been made."""

    @property
    def spelled_columns(self) -> dict[str, tuple[str, ...]]:
        """Every column in lower case, with such spellings as are recorded."""
        return {name: self.spellings.get(name, ()) for name in map(str.lower, self.columns)}

    def find(self, column: str) -> str | None:
        """The table's own spelling of a column. Databases do not tell names apart by case."""
        return next((name for name in self.columns if name.lower() == column.lower()), None)


class BadRow(NamedTuple):
    """A record that cannot be loaded as it is, or one bad cell of it."""

    line: int
    raw: str
    reason: str
    remedy: str = ""
    column: str | None = None
    value: str | None = None
    loaded: bool = False
    """The row went in all the same, with this cell NULL."""
    row: int | None = None
    parent_row: int | None = None
    """Its own number and its parent's, as in `Batch`."""


class Reject(NamedTuple):
    """A bad row as the target keeps it. The fields are the columns of `_reconciler_rejects`."""

    file_id: int
    part: str | None
    """The archive's member or the sheet, or both with # between."""
    line: int
    column_name: str | None
    value: str | None
    reason: str
    raw: str
    loaded: bool
    table_name: str | None = None
    """None stands for the first table of the file's receipt."""


def part_name(outer: str | None, inner: str | None) -> str | None:
    """Names a sheet within a member, or a section within either."""
    return "#".join(filter(None, (outer, inner))) or None


@dataclass(frozen=True)
class Batch:
    """Records of a file as text, before columns are matched and cast."""

    names: tuple[str, ...]
    """The header as written; a nameless column has empty text."""
    cells: Sequence[pa.Array]
    lines: pa.Array
    raw: Callable[[int], str]
    """The text of the record at this index."""
    broken: Sequence[BadRow] = ()
    """Records that could not be split into cells."""
    picked: Mapping[str, int] = field(default_factory=dict)
    """Where in `cells`, beyond those that have `names`, the columns with a `path` or a `cell` are."""
    native: Callable[[int], pa.Array] | None = None
    """For the cells at a position: which ones the file typed itself, and so are spelled the standard way."""
    errors: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """By position, the indexes of cells that hold a spreadsheet's error."""
    sparse: bool = False
    """Whether `names` are only those seen so far, as each record names its own fields."""
    counts: Literal["line", "row", "record"] = "line"
    """What `lines` are numbers of."""
    sheet: str | None = None
    table: str | None = None
    """The table that it is for, in a mapping that has `tables`."""
    rows: pa.Array | None = None
    """In a parent or a child: each record's number among its table's in this read, from 1. Broken ones count."""
    parent_rows: pa.Array | None = None
    """In a child: the number of each record's parent."""
    section: str | None = None
    """Which of several stacked tables it is from."""

    @property
    def part(self) -> str | None:
        return part_name(self.sheet, self.section)

"""What readers hand to the loader, and which files are read and committed together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from reconciler import paged
from reconciler.errors import ReconcilerError
from reconciler.formats import RejectFrame
from reconciler.model import NO_STAMP, Action, BadRow, Content, Receipt, Reject, Stamp, TableCounts, Unwrapped
from reconciler.names import Spellings
from reconciler.targets.adoption import UserTable

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass
class Rows:
    """Typed rows with their lineage, and the bad rows that were among them."""

    table: str
    batch: pa.RecordBatch
    undeclared: Spellings
    rejects: Sequence[Reject] = ()
    bad: Sequence[BadRow] = ()
    """The same bad rows as the file has them, which may not be stored or shown."""
    unfiltered: pa.RecordBatch | None = None
    """For the checks: every record, with those that are bad or fail `where`."""
    unmasked: pa.RecordBatch | None = None
    """For the checks: the rows of `batch` while they still have the values of their private columns."""
    not_records: Collection[int] = ()
    """The indexes of the rows of totals, headings and notes."""


@dataclass(slots=True)
class ReadResult:
    """What reading one file came to."""

    rows: int = 0
    bad_rows: int = 0
    first_bad: BadRow | None = None
    resume: str | None = None
    frames: dict[tuple[str | None, str | None], RejectFrame] = field(default_factory=dict)
    """By the part of the file and the table, as a `Reject` names them, for those that need a file of rejects."""
    notes: set[str] = field(default_factory=set)
    columns: dict[str, Sequence[str]] = field(default_factory=dict)
    """By table, the columns of its last rows, or of its header if it has no rows."""
    tables: Mapping[str, TableCounts] | None = None
    """The counts for each table, if there are several. `rows` and `bad_rows` are then the totals."""
    numbered: dict[str, int] = field(default_factory=dict)
    """The last `_row` that each parent or child has used, from which the file's next part goes on."""

    unwrapped: Unwrapped | None = None
    has_open_end: bool = False
    """Whether it is text without a last line ending."""
    byte_sums: int | None = None
    """A checksum of all its rows, if it has any and its mapping holds repeats."""

    def set_counts(self, tables: Mapping[str, TableCounts]) -> None:
        self.rows, self.bad_rows = map(sum, zip(*tables.values(), strict=True))
        self.tables = tables if len(tables) > 1 else None

    @property
    def first_bad_line(self) -> int:
        return self.first_bad.line if self.first_bad else 0


class ExistingTable(NamedTuple):
    """The table as it was before a load."""

    columns: Mapping[str, tuple[str, ...]] = {}
    """In lower case, each with its recorded spellings."""
    is_in_use: bool = False
    """Whether it has rows of the mapping that were read with today's settings."""
    loaded: Sequence[FileLoad] = ()
    """Files that it has rows of, if it has columns whose spellings were never recorded."""
    others: Mapping[str, ExistingTable] = {}
    """The mapping's further tables, by name."""
    user_tables: Mapping[str, UserTable] = {}
    """The tables that the user made, by name."""

    def by_table(self, name: str) -> dict[str, ExistingTable]:
        """Returns all of the mapping's tables, given the name of this one."""
        return {**self.others, name: self}


class FileLoad(NamedTuple):
    action: Action
    content: Content
    file_id: int
    stamp: Stamp = NO_STAMP
    existing: ExistingTable = ExistingTable()
    settings: Sequence[object] | None = None
    """What its receipt is to carry. See `plan.reviews.past_settings`."""


LOADS = paged.named_tuples(FileLoad, action=paged.ACTIONS, content=paged.CONTENTS, stamp=paged.STAMPS)


class Loaded(NamedTuple):
    load: FileLoad
    result: ReadResult
    whole: bool = True


class Held(NamedTuple):
    load: FileLoad
    reason: str
    receipt: Receipt


class Failed(NamedTuple):
    load: FileLoad
    error: ReconcilerError


class Changed(NamedTuple):
    load: FileLoad


class PossibleDuplicate(NamedTuple):
    """Its rows may be those of another file, so it is not loaded until the two have been compared."""

    load: FileLoad
    byte_sums: int


Outcome = Loaded | Held | Failed | Changed | PossibleDuplicate


@dataclass
class WriteBatch:
    """A part of what one transaction writes.

    A small file comes within one batch, which has no rows of it unless it is loaded. A large file has a transaction
    to itself and comes in many, and what they brought is to be undone unless its outcome is `Loaded`.
    """

    loads: Sequence[FileLoad]
    clear: list[int] = field(default_factory=list)
    rows: list[Rows] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    size: int = 0
    chunks: list[tuple[int, bytes]] = field(default_factory=list)
    """The bytes of raw files, each piece with its file's id."""
    spellings: Mapping[str, Spellings] = field(default_factory=dict)
    """What files that were loaded earlier have shown, by table."""
    is_last: bool = False
    """Whether it ends its transaction."""


T = TypeVar("T")

SMALL_FILE = 1 << 20


class SizeLimit(NamedTuple):
    size: int
    files: int


WRITE_BATCH = SizeLimit(2 << 20, 1000)
TRANSACTION = SizeLimit(64 << 20, 10_000)


def in_groups(items: Iterable[T], size_of: Callable[[T], int], limit: SizeLimit) -> Iterator[list[T]]:
    """In order: runs of small files together, and each large file alone."""
    group: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        large = size > SMALL_FILE
        if group and (large or total + size > limit.size or len(group) == limit.files):
            yield group
            group, total = [], 0
        group.append(item)
        total += limit.size + 1 if large else size
    if group:
        yield group

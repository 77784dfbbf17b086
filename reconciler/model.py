"""The plain values that sources, formats, columns, targets and the engine share."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import orjson

if TYPE_CHECKING:
    import pyarrow as pa

    from reconciler.row_diff import RowDiff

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
BOOKKEEPING = "_reconciler"
"""The folder of a file target's own records, which no source lists."""
WITHDRAWN = "withdrawn"
"""The folder beside the ledger for downloads of files that their server no longer has."""
LISTINGS = "listings"
"""The folder beside the ledger for what sources remember to list faster. It can be deleted at any time."""

TOTAL_WORDS = (
    *("total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "insgesamt", "totale", "totaal"),
    *("razem", "合計", "合计", "总计", "итого", "всего"),
)
TOTAL_LABEL = re.compile(rf"(?:{'|'.join(TOTAL_WORDS)})\b", re.IGNORECASE)
"""How a row of totals starts."""
NULL_WORDS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "+NaN", "-NaN", "\\N", "-", "--", ".")
"""What `init` takes for a missing value."""


class Stamp(NamedTuple):
    """What a listing tells without reading. Tokens are compared for equality, never for order."""

    token: str
    """Empty where the source has nothing to vouch with."""
    size: int | None
    modified: float = 0
    """The latest that it can have been written to, by this machine's clock. 0 where files appear whole."""
    unsure_for: float = 0
    """For how many more seconds an edit might leave the token as it is, clocks being coarse."""
    mtime: float = 0
    """As the source gives it, for copies to keep. 0 if it gives none."""
    mode: int | None = None
    """The file's permission bits, so that no copy is more readable. None if the source has none."""


NO_STAMP = Stamp("", None)
"""The file is fetched and hashed in every run."""


HEAD_SIZE = 1024
SETTINGS = "settings"
"""In `Receipt.details` of a few receipts: the settings behind the recipes of their mapping."""
SHARED_RECIPE = "shared_recipe"
"""In `Receipt.details`, where values from the path are in the recipe: the recipe without them."""
OPEN_END = "open_end"
"""The detail of a receipt whose file is text without a last line ending."""
BYTE_SUMS = "sums"
"""The detail of a receipt that has a checksum of its rows, which the same rows in any order share."""


class Unwrapped(NamedTuple):
    """What a compressed, archived or encrypted file holds."""

    sha256: str
    size: int
    head: int | None
    member: str | None = None
    """Its name, if it is the one member of an archive."""


class Checksum(NamedTuple):
    """What a checksum file says of a file."""

    path: str
    digest: str


class ControlFile(NamedTuple):
    table: str
    path: str
    text: str


class Content(NamedTuple):
    """One version of a file: its first `size` bytes."""

    sha256: str
    size: int
    head: int | None
    """A checksum of the first bytes, which rules out most prefixes without reading. None if shorter."""
    stamp: str | None
    """The token that vouches for this content, if any does."""
    grew_from: tuple[str, ...] = ()
    """The SHA-256 of each earlier content that it was compared with and starts with."""
    compared_with: str = ""
    """A hash of those earlier contents, so that the same comparison is not made twice."""
    growing: bool = False
    unwrapped: Unwrapped | None = None
    """Unwrapping is slow, so a plan learns this only of a file that may be a loaded one in another wrapper."""
    checksums: tuple[Checksum, ...] = ()
    control_files: tuple[ControlFile, ...] = ()
    """These two are what its sidecars state. Only a content that has yet to be loaded has them."""

    @property
    def identity(self) -> str:
        """The hash by which the delivery is known."""
        return self.unwrapped.sha256 if self.unwrapped else self.sha256

    @property
    def unwrapped_size(self) -> int:
        return self.unwrapped.size if self.unwrapped else self.size

    @property
    def member(self) -> str | None:
        return self.unwrapped.member if self.unwrapped else None


@dataclass(frozen=True)
class Refuted:
    """Cached in place of a content once a file turns out not to hold what its stamp vouched for."""


class Unready(StrEnum):
    """Why a file's content cannot be known yet, so that it is left for the next run."""

    STILL_WRITTEN = "still being written"
    REMOVED = "removed while it was being read"


State = Literal[
    "present", "gone", "consuming", "consumed", "abandoned", "superseded", "displaced", "pending", "lost", "accepted"
]
"""
present     the file was there at the last apply
gone        it was absent at the last apply
consuming   loaded, and `after` is yet to remove it
consumed    `after` removed it; a later file of that name is a new file
abandoned   it may have been cut short, and left before `after` removed it; a file that starts with it replaces it
superseded  an earlier version of the path, kept by the mapping's mode
displaced   another file was renamed over it, and dropping its rows is held
pending     it was in the source, and did not load
lost        the target does not have its rows, and the source no longer has the file
accepted    it was lost, and `state rm` accepted that
"""

CURRENT_STATES: tuple[State, ...] = ("present", "gone", "consuming")
"""A path has at most one receipt in these states."""

UNLOADED_STATES: tuple[State, ...] = ("pending", "lost", "accepted")
"""A receipt in these states stands for no rows. The ledger keeps them apart, so none is taken for a loaded file."""

TRANSITIONS: Mapping[State, tuple[State, ...]] = {
    "present": ("gone", "consuming", "superseded", "displaced"),
    "gone": ("present", "consuming", "superseded", "displaced"),
    "consuming": ("present", "consumed", "abandoned", "displaced"),
    "displaced": ("present",),
    # A snapshot's one receipt comes back from these states too, when its content turns up again.
    "consumed": ("present",),
    "abandoned": ("present",),
    "superseded": ("present",),
    "pending": ("lost",),
    "lost": ("pending", "accepted"),
    "accepted": (),
}
"""The states that each state may change to. A load writes a new receipt, which starts as present or consuming."""


class Expiry(Enum):
    """Why a file has to be reloaded whatever its settings. The value is stored as a recipe that no settings give."""

    LOST = ""
    """The target has lost some of what the file gave."""
    CONVERTED = "converted"
    """Its values were converted to another type, so even going back to the old settings has to reload it."""


class TableCounts(NamedTuple):
    rows: int
    rejected: int


class Receipt(NamedTuple):
    """One loaded version of a path. The fields are the columns of `_reconciler_files`."""

    file_id: int
    mapping: str
    table_name: str
    """The first of the file's tables."""
    path: str
    state: State
    sha256: str
    size: int
    head: int | None
    stamp: str | None
    recipe: str
    origin: str
    """A hash of the source's location."""
    row_count: int
    """The total over all the file's tables, as `rejected_count` is."""
    rejected_count: int
    resume: str | None
    """The format's note on how to read on from `size`; None if the tail cannot be read alone."""
    hold: str | None
    """A hold that later plans have to remember. Use `hold_of` and `with_hold` of `engine.holds`."""
    arrived_at: str
    """When this content was first loaded."""
    loaded_at: str
    tables: str | None = None
    """The counts for each table, as JSON. A file with one table has None. Use `counts` and `with_counts`."""
    content_sha256: str | None = None
    """The hash of what the file holds once it is unwrapped, if that was recorded."""
    project: str | None = None
    details: str | None = None
    """A JSON object for further facts, which need no new format. Use `detail` and `with_details`."""

    def with_state(self, state: State) -> Receipt:
        """Every change of state goes through here."""
        if state == self.state:
            return self
        if state not in TRANSITIONS[self.state]:
            raise ValueError(f"a receipt cannot go from {self.state} to {state}")
        return self._replace(state=state)

    @property
    def identity(self) -> str:
        return self.content_sha256 or self.sha256

    @property
    def unwrapped(self) -> Unwrapped | None:
        return Unwrapped(self.content_sha256, *self.detail("unwrapped")) if self.content_sha256 else None

    @property
    def content(self) -> Content:
        return Content(self.sha256, self.size, self.head, self.stamp, unwrapped=self.unwrapped)

    def is_of(self, content: Content) -> bool:
        """Whether a file holds what was loaded, in any wrapper."""
        return self.sha256 == content.sha256 or self.identity == content.identity

    def is_start_of(self, content: Content) -> bool:
        return self.sha256 in content.grew_from or self.content_sha256 in content.grew_from

    def with_unwrapped(self, unwrapped: Unwrapped | None) -> Receipt:
        described = self.with_details(unwrapped=unwrapped and list(unwrapped[1:]))
        return described._replace(content_sha256=unwrapped.sha256 if unwrapped else None)

    def with_content(self, content: Content) -> Receipt:
        """For the same delivery in another wrapper, whose tail cannot be read alone."""
        wrapped = self._replace(sha256=content.sha256, size=content.size, head=content.head, stamp=content.stamp)
        return wrapped._replace(resume=None).with_unwrapped(content.unwrapped)

    @property
    def expiry(self) -> Expiry | None:
        return next((expiry for expiry in Expiry if expiry.value == self.recipe), None)

    def with_expiry(self, expiry: Expiry) -> Receipt:
        return self._replace(recipe=expiry.value)

    @property
    def counts(self) -> dict[str, TableCounts]:
        """The file's rows and rejected rows in each of its tables, starting with `table_name`."""
        if self.tables is None:
            return {self.table_name: TableCounts(self.row_count, self.rejected_count)}
        return {name: TableCounts(own["rows"], own["rejected"]) for name, own in orjson.loads(self.tables).items()}

    def with_counts(self, counts: Mapping[str, TableCounts]) -> Receipt:
        tables = None
        if len(counts) > 1:
            tables = orjson.dumps({name: own._asdict() for name, own in counts.items()}).decode()
        return self._replace(
            table_name=next(iter(counts)),
            row_count=sum(own.rows for own in counts.values()),
            rejected_count=sum(own.rejected for own in counts.values()),
            tables=tables,
        )

    def detail(self, key: str) -> Any:
        return orjson.loads(self.details or "{}").get(key)

    def with_details(self, **changes: Any) -> Receipt:
        """Sets these keys and keeps all the others. None removes a key."""
        details = orjson.loads(self.details or "{}") | changes
        for key, value in changes.items():
            if value is None:
                del details[key]
        return self._replace(details=orjson.dumps(details).decode() if details else None)


def as_rows(receipts: Collection[Receipt]) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
    """The columns and rows to store. An optional column is left out where it is never set, as binding NULL is slow."""
    fields = Receipt._fields
    optional = range(len(fields) - len(Receipt._field_defaults), len(fields))
    kept = [*range(optional.start), *(at for at in optional if any(map(itemgetter(at), receipts)))]
    return [fields[at] for at in kept], list(map(itemgetter(*kept), receipts))


@dataclass
class Commit:
    """What one transaction did to the receipts."""

    before: str
    after: str
    recorded: dict[int, Receipt] = field(default_factory=dict)
    forgotten: set[int] = field(default_factory=set)

    def record(self, receipts: Iterable[Receipt]) -> None:
        self.recorded.update((receipt.file_id, receipt) for receipt in receipts)

    def forget(self, file_ids: Iterable[int]) -> None:
        for file_id in file_ids:
            self.forgotten.add(file_id)
            self.recorded.pop(file_id, None)


class Effect(Enum):
    """What an action does to rows."""

    NOTHING = auto()
    LOAD_TAIL = auto()
    LOAD_WHOLE = auto()
    DROP = auto()


_LOADING = (Effect.LOAD_WHOLE, Effect.LOAD_TAIL)


class Kind(StrEnum):
    ADD = "add"
    REPLACE = "replace"
    EXTEND = "extend"
    MOVE = "move"
    DELETE = "delete"


class HoldCause(Enum):
    SHRINK = auto()
    """Too few of a file's rows would be left."""
    ABSENCE = auto()
    """Over half of the mapping's files went at once."""
    RELOCATION = auto()
    """The rows came from where the source was before."""
    UNREADABLE = auto()
    """The rows could not be loaded again."""
    DISPLACEMENT = auto()
    """An earlier plan held the rows of a file that another took the place of."""
    CHANGE_OF_MODE = auto()
    REPEAT = auto()
    """Another mapping has loaded the file into the table."""
    DUPLICATE = auto()
    """The table has the file's rows already."""
    REVISION = auto()
    """The table has most of the file's rows already."""
    ORDER = auto()
    """Nothing says whether the file is later than another."""
    FULL_RELOAD = auto()
    SCHEMA = auto()


class Hold(NamedTuple):
    """Why an action is left undone until `--allow-destroy`."""

    cause: HoldCause
    reason: str
    """As the report words it."""
    remedy: str = ""
    """The setting or the step that settles it for good."""


class Action(NamedTuple):
    """One line of a plan."""

    kind: Kind
    path: str
    effect: Effect
    reason: str
    content: Content | None = None
    recipe: str = ""
    receipt: Receipt | None = None
    """The receipt whose rows this changes."""
    supersedes: Receipt | None = None
    """An earlier version of the path that keeps its rows."""
    moved_from: str | None = None
    duplicate_of: str | None = None
    hold: Hold | None = None
    id: int = -1
    """Unique within the plan of its mapping. An action that is made only to read a file has none."""
    diff: RowDiff | None = None

    @property
    def full_reason(self) -> str:
        return f"{self.reason}, and {self.hold.reason}" if self.hold else self.reason

    @property
    def loads(self) -> bool:
        return self.effect in _LOADING

    @property
    def brings_new_content(self) -> bool:
        if self.content is None:
            return False
        return self.receipt is None or not self.receipt.is_of(self.content)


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

"""What readers hand to the loader."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from reconciler.errors import ReconcilerError
from reconciler.formats import Frame
from reconciler.model import NO_STAMP, Action, BadRow, Content, Receipt, Reject, Stamp
from reconciler.names import Spellings

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass
class Rows:
    """Typed rows with their lineage, and the bad rows that were among them."""

    batch: pa.RecordBatch
    undeclared: Spellings
    rejects: Sequence[Reject] = ()


@dataclass(slots=True)
class Tally:
    """What reading one file came to."""

    rows: int = 0
    bad_rows: int = 0
    first_bad: BadRow | None = None
    records: int = 0
    """Good, bad and filtered out alike."""
    resume: str | None = None
    frames: dict[str | None, Frame] = field(default_factory=dict)
    """By the part of the file, for those that have bad rows."""
    notes: set[str] = field(default_factory=set)
    columns: Sequence[str] = ()
    """Those of its last rows, or of its header alone."""

    @property
    def first_bad_line(self) -> int:
        return self.first_bad.line if self.first_bad else 0


class Existing(NamedTuple):
    """The table as it was before a load."""

    columns: Mapping[str, tuple[str, ...]] = {}
    """In lower case, each with its recorded spellings."""
    is_in_use: bool = False
    """Whether it has rows of the mapping that were read with today's settings."""
    loaded: Sequence[Job] = ()
    """Files that it has rows of, if it has columns whose spellings were never recorded."""


class Job(NamedTuple):
    action: Action
    content: Content
    file_id: int
    stamp: Stamp = NO_STAMP
    existing: Existing = Existing()


class Loaded(NamedTuple):
    job: Job
    tally: Tally
    whole: bool = True


class Held(NamedTuple):
    job: Job
    reason: str
    receipt: Receipt


class Failed(NamedTuple):
    job: Job
    error: ReconcilerError


class Changed(NamedTuple):
    job: Job


Outcome = Loaded | Held | Failed | Changed


@dataclass
class Parcel:
    """A share of one transaction's work.

    A small file comes within one parcel, which has no rows of it unless it is loaded. A large file has a transaction
    to itself and comes in many, and what they brought is to be undone unless its outcome is `Loaded`.
    """

    jobs: Sequence[Job]
    clear: list[int] = field(default_factory=list)
    rows: list[Rows] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    size: int = 0
    chunks: list[tuple[int, bytes]] = field(default_factory=list)
    """Of raw files, in place of rows: each with its file's id."""
    spellings: Spellings = field(default_factory=dict)
    """What files that were loaded earlier have shown."""
    is_last: bool = False
    """Of its transaction."""

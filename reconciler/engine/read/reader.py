"""What the reader of rows and the reader of raw bytes share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from reconciler.engine.feeds.downloads import FileName
from reconciler.engine.feeds.feed import Feed
from reconciler.engine.read.belonging import TableColumns
from reconciler.engine.read.hashing import unreadable
from reconciler.engine.read.parcels import Changed, Failed, Job, Outcome, Parcel
from reconciler.engine.session import Session
from reconciler.errors import ChangedError, FileError, SourceError

READ_FAULTS = (OSError, FileError, SourceError)

Files = Mapping[str, FileName | SourceError]


class Reader(ABC):
    def __init__(self, session: Session, feed: Feed, table: TableColumns, *, allow_destroy: bool) -> None:
        self._session = session
        self._feed = feed
        self._table = table
        self._max_shrink = 100 if allow_destroy else feed.mapping.max_shrink_percent

    @abstractmethod
    def read_small(self, jobs: list[Job], files: Files, *, is_last: bool) -> Iterator[Parcel]:
        """With `is_last`, these files end their transaction."""

    @abstractmethod
    def read_one(self, job: Job, file: FileName | SourceError) -> Iterator[Parcel]: ...


def outcome_of(job: Job, fault: OSError | FileError | SourceError) -> Outcome:
    if isinstance(fault, ChangedError | FileNotFoundError):
        return Changed(job)
    return Failed(job, unreadable(fault) if isinstance(fault, OSError) else fault)

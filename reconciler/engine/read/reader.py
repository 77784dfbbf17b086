"""What the reader of rows and the reader of raw bytes share."""

import struct
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from reconciler.engine.control import Control
from reconciler.engine.mappings import Feed
from reconciler.engine.mappings.downloads import FileName, Files
from reconciler.engine.read.batches import Changed, Failed, FileLoad, Outcome, WriteBatch
from reconciler.engine.read.hashes import unreadable
from reconciler.engine.read.table_columns import TableColumns
from reconciler.errors import ChangedError, FileError, SourceError

_BUCKETS = 16381
_PAIR = struct.Struct("qq")

READ_FAULTS = (OSError, FileError, SourceError)


class SeenSums:
    """The id of a file for each byte sum that the tables have. A dictionary would take seven times the memory."""

    def __init__(self, sums_and_ids: Iterable[tuple[int, int]]) -> None:
        self._buckets: dict[int, bytearray] = defaultdict(bytearray)
        for sums, file_id in sums_and_ids:
            self._buckets[sums % _BUCKETS] += _PAIR.pack(sums, file_id)

    def __bool__(self) -> bool:
        return bool(self._buckets)

    def is_of_another(self, sums: int, file_id: int) -> bool:
        """If no file has these sums yet, they are this one's from now on."""
        bucket, pair = self._buckets[sums % _BUCKETS], _PAIR.pack(sums, file_id)
        # The search for the bytes is quick, and nearly always finds nothing.
        owners = [owner for own, owner in _PAIR.iter_unpack(bucket) if own == sums] if pair[:8] in bucket else ()
        if not owners:
            bucket += pair
        return bool(owners) and file_id not in owners


Seen = SeenSums | None
"""None unless new files are to stop at a byte sum that the tables have."""


class Reader(ABC):
    def __init__(
        self, control: Control, feed: Feed, tables: Mapping[str, TableColumns], seen: Seen, *, allow_destroy: bool
    ) -> None:
        self._seen = seen
        self._control = control
        self._feed = feed
        self._tables = tables
        self._max_shrink = 100 if allow_destroy else feed.mapping.max_shrink_percent

    @abstractmethod
    def read_small(self, loads: list[FileLoad], files: Files, *, is_last: bool) -> Iterator[WriteBatch]:
        """With `is_last`, these files end their transaction."""

    @abstractmethod
    def read_one(self, load: FileLoad, file: FileName | SourceError) -> Iterator[WriteBatch]: ...


def outcome_of(load: FileLoad, fault: OSError | FileError | SourceError) -> Outcome:
    if isinstance(fault, ChangedError | FileNotFoundError):
        return Changed(load)
    return Failed(load, unreadable(fault) if isinstance(fault, OSError) else fault)

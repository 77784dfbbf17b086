"""What is known of a mapping's listed files: their stamps, their contents, and why any cannot be read."""

import sys
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass, field

from reconciler import limits, paged
from reconciler.errors import ReconcilerError
from reconciler.model import Content, Stamp
from reconciler.paged import CONTENTS, STAMPS


@dataclass
class Scan:
    stamps: MutableMapping[str, Stamp]
    passed_over: list[str]
    at_rest: int = 0
    """How many files were set aside as plainly unchanged. They are in none of the other fields."""
    files: MutableMapping[str, Content] = field(default_factory=dict)
    waiting: dict[str, str] = field(default_factory=dict)
    failed: dict[str, ReconcilerError] = field(default_factory=dict)
    known_absent: set[str] = field(default_factory=set)
    """Paths outside today's selection that were looked for, since their content turned up elsewhere."""
    markers: dict[str, Stamp] = field(default_factory=dict)
    """The ready markers and sidecars that were there, by their own paths."""
    unsaved: MutableMapping[str, Content] = field(default_factory=dict)
    """Hashes that an apply saves in the ledger only at its end, since a file that loads has a receipt instead."""
    unfinished: set[str] = field(default_factory=set)
    """Files that load, but that `after` leaves for now, since their writer may add to them."""
    later: Sequence[str] = ()
    """New files that are left to the next round of a backfill. They are in none of the other fields."""

    def choose_storage(self, receipts: int) -> None:
        """Comes before any content is known. Files stay in memory if they are few beside the receipts in memory."""
        is_paged = isinstance(self.stamps, paged.PagedDict)
        if len(self.stamps) > limits.FILES_IN_MEMORY + receipts:
            self.stamps = self.stamps if is_paged else paged.PagedDict(sorted(self.stamps.items()), STAMPS)
            self.files = paged.PagedDict((), CONTENTS)
        elif is_paged:
            self.stamps = dict(self.stamps.items())

    @property
    def unread(self) -> dict[str, int]:
        return {path: self.greatest_size(path) for path in paged.keys_not_in(self.stamps, self.files)}

    def greatest_size(self, path: str) -> int:
        size = self.stamps[path].size
        return sys.maxsize if size is None else size

    def wait(self, path: str, reason: str) -> None:
        self.files.pop(path, None)
        self.waiting[path] = reason

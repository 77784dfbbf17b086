"""What is known of a mapping's files once they are listed and hashed."""

import sys
from dataclasses import dataclass, field

from reconciler.errors import ReconcilerError
from reconciler.model import Content, Stamp


@dataclass
class Scan:
    stamps: dict[str, Stamp]
    passed_over: list[str]
    at_rest: int = 0
    """How many files were set aside as plainly unchanged. They are in none of the other fields."""
    files: dict[str, Content] = field(default_factory=dict)
    waiting: dict[str, str] = field(default_factory=dict)
    failed: dict[str, ReconcilerError] = field(default_factory=dict)
    known_absent: set[str] = field(default_factory=set)
    """Paths outside today's selection that were looked for, since their content turned up elsewhere."""
    markers: dict[str, Stamp] = field(default_factory=dict)
    """The ready markers that were there, by their own paths."""
    unfinished: set[str] = field(default_factory=set)
    """Files that load, but that `after` leaves for now, since their writer may add to them."""

    @property
    def unread(self) -> dict[str, int]:
        return {path: self.greatest_size(path) for path in self.stamps if path not in self.files}

    def greatest_size(self, path: str) -> int:
        size = self.stamps[path].size
        return sys.maxsize if size is None else size

    def wait(self, path: str, reason: str) -> None:
        self.files.pop(path, None)
        self.waiting[path] = reason

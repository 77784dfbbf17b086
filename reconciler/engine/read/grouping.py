"""Which files are read together, and which share a transaction."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

T = TypeVar("T")

SMALL_FILE = 1 << 20


class Room(NamedTuple):
    size: int
    files: int


PARCEL = Room(2 << 20, 1000)
TRANSACTION = Room(64 << 20, 10_000)


def in_groups(items: Iterable[T], size_of: Callable[[T], int], room: Room) -> Iterator[list[T]]:
    """In order: runs of small files together, and each large file alone."""
    group: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        large = size > SMALL_FILE
        if group and (large or total + size > room.size or len(group) == room.files):
            yield group
            group, total = [], 0
        group.append(item)
        total += room.size + 1 if large else size
    if group:
        yield group

"""The values of a large JSON document that are not in memory all at once."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from reconciler import limits

_PARTS_KEPT = 3


@dataclass(eq=False)
class Items:
    """Consecutive items of a list, or consecutive documents, that stay in the file until they are needed."""

    size: int
    read: Callable[[], bytes]
    parse: Callable[[bytes], list[Any]]
    count: int | None = None
    """Known once they have been parsed, which also shows that they are sound."""

    def values(self, data: bytes | None = None) -> list[Any]:
        values = self.parse(self.read() if data is None else data)
        self.count = len(values)
        return values

    def counted(self) -> int:
        return len(self.values()) if self.count is None else self.count


class LongList(Sequence[Any]):
    """An array. Each of its `parts` is either `Items` or one item that is long itself."""

    def __init__(self, parts: Sequence[Any], size: int) -> None:
        self.parts, self.size = parts, size
        self._looked_up = lru_cache(_PARTS_KEPT)(Items.values)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.pieces())

    def pieces(self) -> Iterator[list[Any]]:
        return (part.values() if isinstance(part, Items) else [part] for part in self.parts)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return sum(map(count_of, self.parts))

    def __getitem__(self, index: Any) -> Any:
        """A column's path asks for the same item for each record, so the latest parts are kept."""
        if isinstance(index, slice):
            return self.whole[index]
        left = index + len(self) if index < 0 else index
        for part in self.parts:
            if 0 <= left < count_of(part):
                if not isinstance(part, Items):
                    return part
                return self._looked_up(part)[left]
            left -= count_of(part)
        raise IndexError(index)

    @cached_property
    def whole(self) -> list[Any]:
        limits.check_document_size(self.size)
        return list(map(whole, self))


class LongObject(dict[str, Any]):
    """An object that has a `LongList` somewhere within it."""


def count_of(part: Any) -> int:
    return part.counted() if isinstance(part, Items) else 1


def is_long(value: Any) -> bool:
    return type(value) in (LongList, LongObject)


def whole(value: Any) -> Any:
    """Returns the value with all of its lists in memory, for what cannot do without them."""
    if type(value) is LongObject:
        return {name: whole(item) for name, item in value.items()}
    return value.whole if type(value) is LongList else value

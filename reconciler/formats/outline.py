"""What nested documents look like, for `init`: a node for each place in them, with counts of what is found there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

MOST_TEXTS = 300


class Kind(Enum):
    FIELD = auto()
    """A member of an object, or an element."""
    ATTRIBUTE = auto()
    ITEMS = auto()
    """The arrays that are the items of an array."""
    KEYS = auto()
    """All the members of an object whose keys are data."""
    INDEX = auto()
    """One item of an array whose items are not alike."""


@dataclass(eq=False, slots=True)
class Node:
    name: str = ""
    kind: Kind = Kind.FIELD
    prefix: str | None = None
    """None unless its namespace differs from its holder's."""
    within: dict[str | Kind, "Node"] = field(default_factory=dict)
    count: int = 0
    """How often it occurs. Of a list, this counts the items."""
    holders: int = 0
    """How many of its parent's occurrences have it."""
    files: int = 1
    values: int = 0
    """How many occurrences have a plain value."""
    texts: dict[str, None] = field(default_factory=dict)
    """The first few distinct values."""
    is_list: bool = False
    is_array: bool = False
    """Whether the list is a value of its own, as in JSON, rather than a repeated thing."""
    is_unwrapped: bool = False
    """Whether it has something that is not in an array."""
    is_partial: bool = False
    """Whether some of its occurrences were not looked at."""
    lengths: set[int] = field(default_factory=set)
    first: list[Any] = field(default_factory=list)
    """The items of the first array here, if they are all text."""
    is_ragged: bool = False
    """Whether some occurrence has arrays of different lengths."""
    is_columnar: bool = False
    is_markup: bool = False
    """Whether it is running text, in which elements are no fields."""
    has_twins: bool = False
    """Of an attribute: whether two like elements in one holder share a value of it."""

    @property
    def has_one_depth(self) -> bool:
        """It has not if it is an array in some places only, as in JSON that was made from XML."""
        return not (self.is_array and self.is_unwrapped)

    def note_all(self, values: Sequence[Any], text_of: Callable[[Any], str]) -> None:
        self.values += len(values)
        for value in dict.fromkeys(values) if len(self.texts) < MOST_TEXTS else ():
            self.texts[text_of(value)[:100]] = None
            if len(self.texts) == MOST_TEXTS:
                return

    def walk(self) -> Iterator["Node"]:
        yield self
        for inner in self.within.values():
            yield from inner.walk()

    def add(self, other: "Node", *, is_another_file: bool) -> None:
        """Takes in what was found at the same place elsewhere. `other` is of no use afterwards."""
        self.count += other.count
        self.holders += other.holders
        self.values += other.values
        self.files = self.files + other.files if is_another_file else max(self.files, other.files)
        if len(self.texts) < MOST_TEXTS:
            self.texts |= other.texts
        self.lengths |= other.lengths
        self.first = self.first or other.first
        for flag in ("is_list", "is_array", "is_unwrapped", "is_partial", "is_ragged", "is_markup", "has_twins"):
            setattr(self, flag, getattr(self, flag) or getattr(other, flag))
        for key, inner in other.within.items():
            if key in self.within:
                self.within[key].add(inner, is_another_file=is_another_file)
            else:
                self.within[key] = inner

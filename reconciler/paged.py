"""Lists and dictionaries with an item for each file, which go to a temporary file when they are too long for memory.

They are made for passes from start to end. Looking up keys in no order costs a page for each.
"""

import heapq
import os
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, MutableMapping, Sequence, ValuesView
from functools import lru_cache, partial
from itertools import chain, groupby, islice, pairwise, repeat
from operator import attrgetter, eq, itemgetter
from typing import Any, NamedTuple, TypeVar, overload

from reconciler import limits
from reconciler.errors import ReconcilerError
from reconciler.model import Action, Content, Receipt, Stamp

T = TypeVar("T")

_PAGES_CACHED = 8
_key_of = itemgetter(0)


class Codec(NamedTuple):
    """Turns a page's items into plain values and back. Those are pickled several times as fast as objects are."""

    pack: Callable[[Sequence[Any]], Any]
    unpack: Callable[[Any], Iterable[Any]]


PLAIN = Codec(list, iter)


def named_tuples(kind: type[Any], **nested: Codec) -> Codec:
    """`nested` has the codecs of the fields that are never None, and are not plain values."""
    by_field = [nested.get(name, PLAIN) for name in kind._fields]

    def pack(items: Sequence[Any]) -> Any:
        return [codec.pack(column) for codec, column in zip(by_field, zip(*items, strict=True), strict=False)]

    def unpack(columns: Any) -> Iterable[Any]:
        unpacked = (codec.unpack(column) for codec, column in zip(by_field, columns, strict=False))
        return map(tuple.__new__, repeat(kind), zip(*unpacked, strict=True))

    return Codec(pack, unpack)


def slotted(kind: type[Any]) -> Codec:
    """For a dataclass with slots. Filling one slot of all the objects at a time is quicker than their constructor."""
    slots = [getattr(kind, name) for name in kind.__slots__]

    def unpack(columns: Any) -> Iterable[Any]:
        items = list(map(object.__new__, repeat(kind, len(columns[0]))))
        for slot, column in zip(slots, columns, strict=True):
            deque(map(slot.__set__, items, column), 0)
        return items

    return Codec(lambda items: list(zip(*map(attrgetter(*kind.__slots__), items), strict=True)), unpack)


def or_none(codec: Codec) -> Codec:
    def unpack(packed: Any) -> Iterable[Any]:
        are_set, items = packed[0], iter(codec.unpack(packed[1]))
        return items if all(are_set) else [next(items) if is_set else None for is_set in are_set]

    return Codec(lambda items: (bytes(map(bool, items)), codec.pack([*filter(None, items)])), unpack)


STAMPS = named_tuples(Stamp)
CONTENTS = named_tuples(Content)
RECEIPTS = named_tuples(Receipt)
ACTIONS = named_tuples(Action, content=or_none(CONTENTS))


def chunks(items: Iterable[T], size: int | None = None) -> Iterator[list[T]]:
    """By default, each has as many items as memory may."""
    rest = iter(items)
    while chunk := list(islice(rest, size or limits.FILES_IN_MEMORY)):
        yield chunk


def _page_size() -> int:
    """A merge has a page of each sorted run in memory, so a page is a small part of a run."""
    return max(2, limits.FILES_IN_MEMORY // 40)


class _Page(NamedTuple):
    offset: int
    size: int


class _PageFile:
    """It has no name, so nothing is left of it, and nobody else can write what is unpickled."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._size = 0

    def write(self, value: Any) -> _Page:
        import pickle
        import tempfile

        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        try:
            if self._descriptor is None:
                with tempfile.TemporaryFile() as file:
                    self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)
            written = 0
            while written < len(data):
                written += os.pwrite(self._descriptor, data[written:], self._size + written)
        except OSError as error:
            raise ReconcilerError(
                f"cannot keep the plan in a temporary file: {error.strerror}.",
                "Set TMPDIR to a folder that has 2 KB of room for each file.",
            ) from error
        self._size += len(data)
        return _Page(self._size - len(data), len(data))

    def read(self, page: _Page) -> Any:
        import pickle

        assert self._descriptor is not None
        return pickle.loads(os.pread(self._descriptor, page.size, page.offset))

    def write_all(self, items: Iterable[Any], codec: Codec) -> list[_Page]:
        return [self.write(codec.pack(chunk)) for chunk in chunks(items, _page_size())]

    def read_all(self, pages: Iterable[_Page], codec: Codec) -> Iterator[Any]:
        return chain.from_iterable(map(codec.unpack, map(self.read, pages)))


class PagedList(Sequence[T]):
    """It can only be added to."""

    def __init__(self, items: Iterable[T] = (), codec: Codec = PLAIN) -> None:
        self._codec = codec
        self._file = _PageFile()
        self._pages: list[_Page] = []
        self._page_size = _page_size()
        self._last: list[T] = []
        self.extend(items)

    def extend(self, items: Iterable[T]) -> None:
        for chunk in chunks(items, self._page_size):
            self._last += chunk
            if self._pages or len(self._last) > limits.FILES_IN_MEMORY:
                whole = len(self._last) - len(self._last) % self._page_size
                self._pages += self._file.write_all(self._last[:whole], self._codec)
                self._last = self._last[whole:]

    def compact(self) -> Sequence[T]:
        """Once it is complete: a plain list, unless it has gone to disk."""
        return self if self._pages else self._last

    def __len__(self) -> int:
        return len(self._pages) * self._page_size + len(self._last)

    def __iter__(self) -> Iterator[T]:
        return chain(self._file.read_all(self._pages[:], self._codec), self._last)

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> list[T]: ...

    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            page_of = lru_cache(1)(self._page)
            return [page_of(at // self._page_size)[at % self._page_size] for at in range(len(self))[index]]
        number, at = divmod(range(len(self))[index], self._page_size)
        return self._page(number)[at]

    def _page(self, number: int) -> list[T]:
        if number < len(self._pages):
            return list(self._codec.unpack(self._file.read(self._pages[number])))
        start = (number - len(self._pages)) * self._page_size
        return self._last[start : start + self._page_size]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | PagedList) and len(self) == len(other) and all(map(eq, self, other))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or another process, gets a plain list."""
        return list, (), None, iter(self)


def collect(items: Iterable[T], codec: Codec = PLAIN, most: int | None = None) -> Sequence[T]:
    """Returns a plain list if the items are few."""
    rest, most = iter(items), most or limits.FILES_IN_MEMORY
    first = list(islice(rest, most + 1))
    return first if len(first) <= most else PagedList(chain(first, rest), codec)


def sort(items: Iterable[T], key: Callable[[T], Any] | None = None, codec: Codec = PLAIN) -> Iterator[T]:
    """It is stable. Long inputs are sorted in runs, which are then merged."""
    file, runs, last = _PageFile(), [], list[Any]()
    for chunk in chunks(items):
        runs.append(file.read_all(file.write_all(last, codec), codec))
        last = sorted(chunk, key=key)
    return heapq.merge(*runs, last, key=key) if len(runs) > 1 else iter(last)


def repeated(items: Iterable[T]) -> set[T]:
    """Returns those that come more than once."""
    listed = collect(items)
    if isinstance(listed, list) and len(set(listed)) == len(listed):
        return set()
    return {one for one, other in pairwise(sort(listed)) if one == other}


class PagedDict(MutableMapping[str, T]):
    """Its keys are in order, and no value is None. A loop over it does not see the changes that are made meanwhile."""

    def __init__(self, items: Iterable[tuple[str, T]] = (), codec: Codec = PLAIN) -> None:
        self._codec = codec
        self._file = _PageFile()
        self._pages: list[tuple[str, int, _Page, _Page]] = []
        """Each page's first key and length, and where its keys and its values are."""
        self._first_keys: list[str] = []
        self._runs: list[Iterator[tuple[str, T | None]]] = []
        """Changes that are on disk, but have yet to be merged into the pages."""
        self._changes: dict[str, T | None] = {}
        """The latest ones. None stands for a removal."""
        self._read = lru_cache(_PAGES_CACHED)(partial(_read_items, self._file, codec))
        for chunk in chunks(items):
            self._changes.update(chunk)
            self._make_room()

    def get(self, key: str, default: Any = None) -> Any:
        if key in self._changes:
            value = self._changes[key]
        else:
            if self._runs:
                self._merge()
            after = bisect_right(self._first_keys, key)
            value = self._read(self._pages[after - 1]).get(key) if after else None
        return default if value is None else value

    def __getitem__(self, key: str) -> T:
        value: T | None = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __contains__(self, key: Any) -> bool:
        return self.get(key) is not None

    def __setitem__(self, key: str, value: T) -> None:
        self._changes[key] = value
        if len(self._changes) >= limits.FILES_IN_MEMORY:
            self._make_room()

    def __delitem__(self, key: str) -> None:
        if self.pop(key) is None:
            raise KeyError(key)

    def pop(self, key: str, default: Any = None) -> Any:
        if (value := self.get(key)) is None:
            return default
        self[key] = None  # type: ignore[assignment]
        return value

    def __len__(self) -> int:
        return sum(length for _, length, _, _ in self._merge())

    def __iter__(self) -> Iterator[str]:
        return self._file.read_all([keys for _, _, keys, _ in self._merge()], PLAIN)

    def values(self) -> ValuesView[T]:
        return _Values(self)

    def items(self) -> ItemsView[str, T]:
        return _Items(self)

    def each_value(self) -> Iterator[T]:
        return self._file.read_all([values for _, _, _, values in self._merge()], self._codec)

    def _make_room(self) -> None:
        """Changes among the pages are merged only when something is read, which then touches each page once."""
        file, keys = self._file, sorted(self._changes)
        if not self._runs and (not self._pages or keys[0] >= self._first_keys[-1]):
            self._merge()
            return
        codec = PLAIN if self._codec is PLAIN else or_none(self._codec)
        values = file.read_all(file.write_all(map(self._changes.get, keys), codec), codec)
        self._runs.append(zip(file.read_all(file.write_all(keys, PLAIN), PLAIN), values, strict=True))
        self._changes = {}

    def _merge(self) -> list[tuple[str, int, _Page, _Page]]:
        """Writes anew the pages that have changed, and returns all."""
        if self._runs or self._changes:
            changes = heapq.merge(*self._runs, sorted(self._changes.items()), key=_key_of)
            old, first_keys, pages, done = self._pages, self._first_keys[1:], [], 0
            for number, own in groupby(changes, lambda change: bisect_right(first_keys, change[0])):
                items = self._read(old[number]).items() if old else ()
                pages += [*old[done:number], *self._write(heapq.merge(items, own, key=_key_of))]
                done = number + 1
            self._pages, self._runs, self._changes = pages + old[done:], [], {}
            self._first_keys = list(map(_key_of, self._pages))
        return self._pages

    def _write(self, items: Iterable[tuple[str, T | None]]) -> Iterator[tuple[str, int, _Page, _Page]]:
        for page in _latest_in_pages(items):
            if kept := {key: value for key, value in page.items() if value is not None}:
                keys, values = list(kept), self._codec.pack(list(kept.values()))
                yield keys[0], len(keys), self._file.write(keys), self._file.write(values)


def _latest_in_pages(items: Iterable[tuple[str, T]]) -> Iterator[dict[str, T]]:
    page: dict[str, T] = {}
    size = _page_size()
    for key, value in items:
        if len(page) >= size and key not in page:
            yield page
            page = {}
        page[key] = value
    yield page


def _read_items(file: _PageFile, codec: Codec, page: tuple[str, int, _Page, _Page]) -> dict[str, Any]:
    return dict(zip(file.read(page[2]), codec.unpack(file.read(page[3])), strict=True))


class _Values(ValuesView[T]):
    _mapping: PagedDict[T]

    def __iter__(self) -> Iterator[T]:
        return self._mapping.each_value()


class _Items(ItemsView[str, T]):
    _mapping: PagedDict[T]

    def __iter__(self) -> Iterator[tuple[str, T]]:
        return zip(self._mapping, self._mapping.each_value(), strict=True)


def collect_dict(items: Iterable[tuple[str, T]], codec: Codec = PLAIN) -> MutableMapping[str, T]:
    """Returns a plain dictionary if the items are few."""
    rest = iter(items)
    first = dict(islice(rest, limits.FILES_IN_MEMORY + 1))
    following = list(islice(rest, 1))
    return PagedDict(chain(first.items(), following, rest), codec) if following else first


def keys_not_in(mapping: Mapping[str, Any], other: Mapping[str, Any]) -> Iterator[str]:
    """Where both are on disk, it reads no values."""
    if not (isinstance(mapping, PagedDict) and isinstance(other, PagedDict)):
        yield from (key for key in mapping if key not in other)
        return
    theirs = iter(other)
    their_key = next(theirs, None)
    for key in mapping:
        while their_key is not None and their_key < key:
            their_key = next(theirs, None)
        if key != their_key:
            yield key


def sorted_keys(mapping: Mapping[str, Any]) -> Iterable[str]:
    return mapping if isinstance(mapping, PagedDict) else sorted(mapping)


def sorted_items(mapping: Mapping[str, T]) -> Iterable[tuple[str, T]]:
    return mapping.items() if isinstance(mapping, PagedDict) else sorted(mapping.items())


class IdSet:
    """A set of numbers that were counted up from 0, with a bit for each."""

    def __init__(self) -> None:
        self._bits: dict[int, int] = {}

    def add(self, number: int) -> None:
        self._bits[number >> 10] = self._bits.get(number >> 10, 0) | 1 << (number & 1023)

    def __contains__(self, number: int) -> bool:
        return bool(self._bits.get(number >> 10, 0) >> (number & 1023) & 1)

    def __len__(self) -> int:
        return sum(bits.bit_count() for bits in self._bits.values())

"""Flattens nested records into batches, a column for each key."""

import bisect
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from types import NoneType
from typing import Any

import orjson
import pyarrow as pa

from reconciler import limits
from reconciler.formats import WantedColumns
from reconciler.formats.fields import fields_of, parents_of
from reconciler.formats.options import Flattening
from reconciler.formats.records import OWN_VALUE, BrokenText, Key, as_cells, is_broken
from reconciler.model import BadRow, Batch
from reconciler.names import loosely

MayBeObject = Callable[[Key], bool]
_Columns = dict[Key, tuple[list[Any], set[type]]]
"""Each column's values, and their types."""
_NO_FIELDS: Mapping[str, Any] = {}
_LONGEST_NOTE = 4000


class Flattener:
    """Makes one file's batches. A column keeps its place from the first record that has it.

    `all_records` are the whole file's. They are gone through only if there turn out to be very many keys.
    `aliases` are the names of the columns that are not named by their keys.
    `may_be_object` tells whether the file may have an object under a key. While such a key has been only null, it has
    no column, so that the columns do not depend on where a batch ends.
    """

    def __init__(
        self,
        options: Flattening,
        wanted: WantedColumns,
        all_records: Iterator[Mapping[str, Any]],
        picked_keys: Sequence[Key] = (),
        note: str = "[]",
        aliases: Mapping[Key, str] | None = None,
        may_be_object: MayBeObject = lambda _: False,
    ) -> None:
        self._options = options
        self._wanted = wanted
        self._picked_keys = set(picked_keys)
        self._fields = fields_of(options)
        self._aliases = aliases or {}
        self._keys: dict[Key, None] = dict.fromkeys(filter(self._fields.takes, map(tuple, orjson.loads(note))))
        self._empty: dict[Key, None] = {}
        """The keys that have held only null or an empty object."""
        self._stand_ins: dict[str, Key] = {}
        """The declared columns that only those could hold, which are NULL rather than missing."""
        self._uncounted = all_records
        self._may_be_object = may_be_object
        self._withheld: dict[Key, None] = {}
        """The keys that have been null in all of a batch, and may be objects."""
        self._objects: set[Key] = set()

    @property
    def note(self) -> str | None:
        """A note with which another flattener can go on from here, or None if there is too much to keep."""
        text = orjson.dumps(list(self._keys)).decode()
        return text if len(text) < _LONGEST_NOTE and self.is_settled else None

    @property
    def is_settled(self) -> bool:
        """Whether the batches have just a column for each key."""
        return not (self._stand_ins or self._undecided)

    @property
    def _undecided(self) -> list[Key]:
        return [key for key in self._withheld if key not in self._keys and key not in self._objects]

    def end(self) -> bool:
        """Follows the last record. Returns whether keys that were never objects are still owed a batch."""
        self._keys |= dict.fromkeys(undecided := self._undecided)
        return bool(undecided)

    @property
    def keys(self) -> Collection[Key]:
        return self._keys

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(self._name_of, self._keys))

    def _name_of(self, key: Key) -> str:
        return self._aliases.get(key) or ".".join(filter(None, key))

    def has_room_for(self, rows: int) -> bool:
        """Whether that many records with no new key make one batch."""
        return rows <= 1 or rows * len(self._keys) <= limits.BATCH_CELLS

    def batches(
        self,
        records: Sequence[Mapping[str, Any]],
        lines: pa.Array,
        raw: Callable[[int], str],
        picked: Mapping[str, Sequence[Any]] = _NO_FIELDS,
        broken: Sequence[BadRow] = (),
    ) -> Iterator[Batch]:
        """One batch, unless the records have very many keys between them.

        Then the whole file's columns are counted before any more are built.
        """
        if (found := self._columns_that_fit(records)) is not None:
            try:
                batches: Iterable[Batch] = [self._batch(found, lines, raw, picked, broken)]
            except BrokenText as fault:
                batches = self._without_broken_text(fault, records, lines, raw, picked, broken)
            yield from batches
            return
        self._count_columns()
        half = len(records) // 2
        cut = bisect.bisect(broken, lines[half].as_py(), key=lambda row: row.line)
        first = {name: values[:half] for name, values in picked.items()}
        yield from self.batches(records[:half], lines[:half], raw, first, broken[:cut])
        rest = {name: values[half:] for name, values in picked.items()}
        yield from self.batches(records[half:], lines[half:], lambda index: raw(half + index), rest, broken[cut:])

    def _without_broken_text(
        self,
        fault: BrokenText,
        records: Sequence[Mapping[str, Any]],
        lines: pa.Array,
        raw: Callable[[int], str],
        picked: Mapping[str, Sequence[Any]],
        broken: Sequence[BadRow],
    ) -> Iterator[Batch]:
        """A record that has such text in a field that is read is a bad row."""
        kept, bad = [], list(broken)
        for index, record in enumerate(records):
            own = [values[index] for values in picked.values()]
            # The first look is the quick one.
            if is_broken([record, own]) and is_broken([[field[:2] for field in self._flatten([record], ())], own]):
                bad.append(BadRow(lines[index].as_py(), raw(index), fault.message, fault.remedy))
            else:
                kept.append(index)
        if len(kept) == len(records):
            raise fault
        return self.batches(
            [records[index] for index in kept],
            lines.take(pa.array(kept, pa.int64())),
            lambda index: raw(kept[index]),
            {name: [values[index] for index in kept] for name, values in picked.items()},
            sorted(bad, key=lambda row: row.line),
        )

    def _columns_that_fit(self, records: Sequence[Mapping[str, Any]]) -> _Columns | None:
        if not self.has_room_for(len(records)):
            return None
        found, width = {}, len(self._keys)
        for key, values, kinds in self._flatten(records, ()):
            found[key] = values, kinds
            width += key not in self._keys
            limits.check_columns(width)
            if len(records) > 1 and len(records) * width > limits.BATCH_CELLS:
                return None
        return found

    def _count_columns(self) -> None:
        """Refuses too many in time that follows the values, not rows times columns."""
        keys, is_taken, stays_whole = set(self._keys), cache(self._is_taken), cache(self._stays_whole)

        def count(record: Mapping[str, Any], above: Key) -> None:
            for name, value in record.items():
                if value is None or name == OWN_VALUE or not is_taken(key := (*above, name)):
                    continue
                if type(value) is dict and len(key) <= limits.DEPTH and not stays_whole(key):
                    count(value, key)
                elif key not in keys:
                    keys.add(key)
                    limits.check_columns(len(keys))

        for record in self._uncounted:
            count(record, ())

    def _batch(
        self,
        found: _Columns,
        lines: pa.Array,
        raw: Callable[[int], str],
        picked: Mapping[str, Sequence[Any]],
        broken: Sequence[BadRow],
    ) -> Batch:
        if is_broken([key for key in found if key not in self._keys]):
            raise BrokenText
        own, picks = {key: as_cells(*column) for key, column in found.items()}, list(map(as_cells, picked.values()))
        self._empty |= {key: None for key in found if key not in self._keys}
        self._keys.update(dict.fromkeys(found))
        self._find_stand_ins({key for key, column in own.items() if column.null_count < len(column)})
        objects = set(self._stand_ins.values())
        keys = [key for key in self._keys if key not in objects]
        absent = pa.nulls(len(lines), pa.string())
        cells = [*(own.get(key, absent) for key in keys), *(absent for _ in self._stand_ins)]
        sources = [*(found.get(key, ((), None))[0] for key in keys), *(() for _ in self._stand_ins), *picked.values()]
        return Batch(
            (*map(self._name_of, keys), *self._stand_ins),
            [*cells, *picks],
            lines,
            raw,
            broken,
            picked={name: position for position, name in enumerate(picked, len(cells))},
            native=lambda position: pa.array(
                [not isinstance(v, str) for v in sources[position]] or [False] * len(lines), pa.bool_()
            ),
            sparse=True,
        )

    def _find_stand_ins(self, filled: Collection[Key]) -> None:
        """An object that has been null so far may have any field. Once it has one, a misspelt column is caught."""
        stood_for, self._stand_ins = set(self._stand_ins.values()), {}
        self._empty = {key: None for key in self._empty if key not in filled}
        # No batch has had such an object for a column, and now that it has fields none will.
        for key in stood_for & self._empty.keys():
            if self._has_fields(key):
                self._keys.pop(key, None)
        found_in = self._wanted.found_in
        if not self._empty or found_in(self.names)[1] == self._wanted.declared:
            return
        objects = {key[:length] for key in self._keys for length in range(1, len(key))}
        empty = {loosely(self._name_of(key)): key for key in self._empty if key not in objects}
        # A prefix of XML may be left out of a column's name.
        empty |= {loosely(".".join(name.rpartition(":")[2] for name in key)): key for key in empty.values()}
        for name in self._wanted.names:
            for parent in sorted(parents_of(name) & empty.keys()):
                key, known = empty[parent], (*self.names, *self._stand_ins)
                if not found_in([self._name_of(key)])[1] and found_in((*known, name))[1] > found_in(known)[1]:
                    self._stand_ins[name] = key

    def _has_fields(self, key: Key) -> bool:
        return any(len(known) > len(key) and known[: len(key)] == key for known in self._keys)

    def _flatten(self, records: Sequence[Mapping[str, Any]], above: Key) -> Iterator[tuple[Key, list[Any], set[type]]]:
        if len(above) > limits.DEPTH:
            raise limits.too_deep()
        names = dict.fromkeys(itertools.chain.from_iterable(records))
        limits.check_columns(len(names))
        for name in names:
            key = (*above, name)
            if not self._is_taken(key):
                continue
            values = [record.get(name) for record in records]
            kinds = set(map(type, values))
            if kinds == {NoneType} and self._has_fields(key):
                continue
            if kinds == {NoneType} and self._is_withheld(key):
                self._withheld[key] = self._empty[key] = None
                continue
            if dict not in kinds or self._stays_whole(key):
                yield from self._whole(key, values, kinds)
                continue
            self._objects.add(key)
            nested = [value if type(value) is dict else _NO_FIELDS for value in values]
            own = [value.get(OWN_VALUE) if type(value) is dict else value for value in values]
            if own.count(None) < len(own):
                yield from self._whole(key, own, set(map(type, own)))
            elif not any(nested) and key not in self._keys:
                self._empty[key] = None
            yield from (column for column in self._flatten(nested, key) if column[0] != (*key, OWN_VALUE))

    def _whole(self, key: Key, values: list[Any], kinds: set[type]) -> Iterator[tuple[Key, list[Any], set[type]]]:
        """The column of values that are not flattened, unless nothing in it is included."""
        has_fields = dict in kinds or list in kinds
        if has_fields and not self._fields.takes_all(key):
            values = [self._fields.pruned(value, key) for value in values]
            kinds = set(map(type, values))
        if has_fields or self._fields.takes_value(key) or (kinds == {NoneType} and self._stays_whole(key)):
            yield key, values, kinds
        elif kinds == {NoneType} and key not in self._keys:
            self._empty[key] = None

    def _is_withheld(self, key: Key) -> bool:
        if key in self._keys or self._stays_whole(key) or not self._fields.takes_value(key):
            return False
        return not self._wanted.found_in([self._name_of(key)])[1] and self._may_be_object(key)

    def _is_taken(self, key: Key) -> bool:
        return key not in self._picked_keys and self._fields.takes(key)

    def _stays_whole(self, key: Key) -> bool:
        depth = self._options.depth
        return bool(depth and len(key) >= depth) or self._wanted.keeps_whole(self._aliases.get(key) or ".".join(key))

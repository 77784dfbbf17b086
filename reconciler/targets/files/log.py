"""The receipts of a folder, as numbered commits. Creating the next number is the commit point, and only one can.

A commit's head is small, so that a plan at a known generation reads nothing else. It names the files of changes
that add up to the receipts.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import orjson

from reconciler.errors import StalePlanError, TargetError
from reconciler.model import BOOKKEEPING, Receipt, Table
from reconciler.names import Spellings, from_stored
from reconciler.targets import too_new
from reconciler.targets.storage import Storage

FORMAT_VERSION = 2
_HEADS = f"{BOOKKEEPING}/log"
_CHANGES = f"{BOOKKEEPING}/changes"

_MOST_CHANGES = 50
# A number whose head is removed could be taken again, by an apply that stalled for this many commits of another.
_HEADS_KEPT = 20


class Output(NamedTuple):
    """A copy, or a part of a dataset. The last three fields are about a copy."""

    name: str
    sha256: str
    size: int
    table: str = ""
    target_path: str = ""
    write_as: str | None = None
    columns: tuple[str, ...] = ()
    """The header, if it is CSV."""


class Entry(NamedTuple):
    """A receipt, and what the folder has for it."""

    receipt: Receipt
    outputs: tuple[Output, ...] = ()
    rejects: tuple[tuple[str, str], ...] = ()
    """For each file of rejects: the member or sheet that they are from, and its name."""
    is_partial: bool = False
    """Some of its outputs were found removed when they had to be written again."""

    def outputs_in(self, table: str) -> list[Output]:
        return [output for output in self.outputs if output.table == table]

    def with_output(self, output: Output) -> "Entry":
        return Entry(self.receipt, (*self.outputs, output), *self[2:])

    def without(self, outputs: Collection[Output]) -> "Entry":
        return self._replace(outputs=tuple(output for output in self.outputs if output not in outputs))

    def names_from_the_top(self) -> list[str]:
        """The names of its outputs, with those of parents before those of their children."""
        return [output.name for table in self.receipt.counts for output in self.outputs_in(table)]


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, str] = field(default_factory=dict)
    partition_by: tuple[str, ...] = ()
    spellings: Spellings = field(default_factory=dict)
    private: Mapping[str, str] = field(default_factory=dict)
    is_purging: bool = False
    renamed: Mapping[str, str] = field(default_factory=dict)

    def as_table(self, name: str) -> Table:
        return Table(name, **vars(self))

    def stores_like(self, other: "Layout | None") -> bool:
        return other is not None and (self.columns, self.partition_by) == (other.columns, other.partition_by)


@dataclass(frozen=True)
class Head:
    type: str
    number: int = 0
    generation: str = ""
    next_file_id: int = 1
    tables: Mapping[str, Layout] = field(default_factory=dict)
    changes: Mapping[str, int] = field(default_factory=dict)
    """In order, each with how many entries it has."""
    format_version: int = FORMAT_VERSION

    @property
    def label(self) -> str:
        return label_of(self.number, self.generation)

    def rules_out(self, name: str) -> bool:
        """Whether a file of this name was made for a commit that has happened, or no longer can."""
        number = name.partition("-")[0]
        return number.isdecimal() and int(number) <= self.number


def label_of(number: int, generation: str) -> str:
    """How the names of a commit's files start."""
    return f"{number}-{generation}"


def _head_path(number: int) -> str:
    return f"{_HEADS}/{number:012}.json"


_FIELDS = {"entry": Entry._fields, "receipt": Receipt._fields, "output": Output._fields}
"""A file of changes names its fields once and then has only values. A field that it lacks gets its default."""
_FORMAT_1_FIELDS = {
    "entry": ("receipt", "outputs", "rejects", "target_path", "write_as", "columns", "is_partial"),
    "receipt": (
        *("file_id", "mapping", "table_name", "path", "state", "sha256", "size", "head", "stamp", "recipe", "origin"),
        *("row_count", "rejected_count", "resume", "hold", "arrived_at", "loaded_at"),
    ),
    "output": ("name", "sha256", "size"),
}
_FORMERLY_OF_AN_ENTRY = ("target_path", "write_as", "columns")
"""While a file had one table, its entry had these fields for its outputs."""

_Record = TypeVar("_Record", Receipt, Output)


def _record(kind: type[_Record], fields: tuple[str, ...], values: Sequence[Any]) -> _Record:
    if fields == kind._fields:
        return kind._make(values)
    return kind(**dict(zip(fields, values, strict=True)))


def _entry(fields: Mapping[str, tuple[str, ...]], values: Sequence[Any]) -> Entry:
    """JSON gives lists, where an entry has tuples."""
    stored = dict(zip(fields["entry"], values, strict=True))
    receipt = _record(Receipt, fields["receipt"], stored["receipt"])
    outputs = [_record(Output, fields["output"], output) for output in stored["outputs"]]
    if former := {name: stored.pop(name) for name in _FORMERLY_OF_AN_ENTRY if name in stored}:
        outputs = [output._replace(table=receipt.table_name, **former) for output in outputs]
    stored["outputs"] = tuple(output._replace(columns=tuple(output.columns)) for output in outputs)
    stored.update(receipt=receipt, rejects=tuple(map(tuple, stored["rejects"])))
    return Entry(**stored)


class Log:
    def __init__(self, storage: Storage, target_type: str) -> None:
        self._storage = storage
        self.head = Head(target_type)
        self._entries: dict[int, Entry] = {}
        self._owners: dict[str, int] = {}
        self._replayed: list[str] = []
        """The changes that those two add up."""
        self._file_ids: dict[str, list[int]] = {}
        """Those that each of the changes concerns."""

    def _numbers(self) -> list[int]:
        return sorted(int(name[:12]) for name in self._storage.list(_HEADS) if re.fullmatch(r"\d{12}\.json", name))

    def refresh(self) -> Head:
        numbers = self._numbers()
        self.head = self._read_head(numbers[-1]) if numbers else Head(self.head.type)
        return self.head

    def _read_head(self, number: int) -> Head:
        with self._intact(path := _head_path(number)):
            stored = orjson.loads(self._storage.read(path) or b"")
            if stored["format_version"] > FORMAT_VERSION:
                raise too_new(self._storage.name)
            if stored["type"] != self.head.type:
                raise TargetError(f"{self._storage.name} belongs to a {stored['type']} target.", "Choose another path.")
            tables = {
                name: Layout(
                    t["columns"],
                    tuple(t["partition_by"]),
                    from_stored(t.get("spellings", {})),
                    t.get("private", {}),
                    t.get("is_purging", False),
                    t.get("renamed", {}),
                )
                for name, t in stored["tables"].items()
            }
            return Head(**stored | {"tables": tables})

    @contextmanager
    def _intact(self, path: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError) as error:
            raise TargetError(
                f"{path} in {self._storage.name} is damaged or missing.",
                "Restore the folder from a backup, or move it away to load everything again.",
            ) from error

    def entries(self) -> Mapping[int, Entry]:
        """By file id. The head moves on, if a checkpoint has removed its changes meanwhile."""
        while self._replayed != list(self.head.changes):
            self._replay(self.head)
        return self._entries

    def receipts(self, file_ids: Collection[int]) -> list[Receipt]:
        entries = self.entries()
        return [entries[file_id].receipt for file_id in file_ids if file_id in entries]

    def owners(self) -> Mapping[str, int]:
        """The file id of each output, by name."""
        self.entries()
        return self._owners

    def changed_since(self, label: str) -> set[int] | None:
        """Returns the ids of the files that later commits have changed, or None if the log does not go back so far."""
        self.entries()
        if (name := f"{label}.json") not in self._replayed:
            return None
        later = self._replayed[self._replayed.index(name) + 1 :]
        return {file_id for changes in later for file_id in self._file_ids[changes]}

    def _replay(self, head: Head) -> None:
        if list(head.changes)[: len(self._replayed)] != self._replayed:
            self._entries, self._owners, self._replayed = {}, {}, []
        for name in list(head.changes)[len(self._replayed) :]:
            data = self._storage.read(path := f"{_CHANGES}/{name}")
            if data is None and self.refresh() != head:
                return
            with self._intact(path):
                stored = orjson.loads(data or b"")
                self._apply(name, self._decode(stored), stored["forgotten"])
            self._replayed.append(name)

    def _decode(self, changes: Mapping[str, Any]) -> dict[int, Entry]:
        stored = changes.get("fields", _FORMAT_1_FIELDS)
        fields = {kind: tuple(stored[kind]) for kind in _FIELDS}
        # The next checkpoint would lose a field that this release does not know.
        if any(set(fields[kind]) - {*known, *_FORMERLY_OF_AN_ENTRY} for kind, known in _FIELDS.items()):
            raise too_new(self._storage.name)
        entries = (_entry(fields, values) for values in changes["entries"])
        return {entry.receipt.file_id: entry for entry in entries}

    def _apply(self, name: str, changed: Mapping[int, Entry], forgotten: Collection[int]) -> None:
        self._file_ids[name] = [*changed, *forgotten]
        for file_id in self._entries.keys() & self._file_ids[name]:
            for output in self._entries.pop(file_id).outputs:
                del self._owners[output.name]
        self._entries.update(changed)
        self._owners.update((output.name, i) for i, entry in changed.items() for output in entry.outputs)

    def draft(
        self, generation: str, tables: Mapping[str, Layout], changed: Mapping[int, Entry], forgotten: Collection[int]
    ) -> Head:
        """Writes the changes, or a checkpoint in their place. They count once the head is published."""
        old, entries, changes = self.head, self.entries(), dict(self.head.changes)
        next_file_id = max(old.next_file_id, max(changed, default=0) + 1)
        is_long = len(changes) >= _MOST_CHANGES or sum(changes.values()) > 2 * len(entries) + _MOST_CHANGES
        # Earlier changes name partitions by values that may have been purged.
        if is_long or any(layout.is_purging for layout in tables.values()):
            changed = {i: entry for i, entry in {**entries, **changed}.items() if i not in forgotten}
            changes, forgotten = {}, ()
        name = f"{label_of(old.number + 1, generation)}.json"
        stored = {"fields": _FIELDS, "entries": list(changed.values()), "forgotten": list(forgotten)}
        self._storage.write(f"{_CHANGES}/{name}", orjson.dumps(stored, default=tuple))
        changes[name] = len(changed) + len(forgotten)
        return Head(old.type, old.number + 1, generation, next_file_id, tables, changes)

    def publish(self, head: Head, changed: Mapping[int, Entry], forgotten: Collection[int]) -> None:
        is_next = max(self._numbers(), default=0) + 1 == head.number
        if not (is_next and self._storage.create(_head_path(head.number), orjson.dumps(head))):
            raise self.stale()
        self._apply(f"{head.label}.json", changed, forgotten)
        self.head, self._replayed = head, list(head.changes)

    def stale(self) -> StalePlanError:
        return StalePlanError(f"{self._storage.name} was changed by another apply meanwhile.", "Apply again.")

    def sweep(self) -> None:
        """Remove what a checkpoint has made needless, and the changes of commits that never happened."""
        for name in self._storage.list(_CHANGES):
            if name not in self.head.changes and self.head.rules_out(name):
                self._storage.delete(f"{_CHANGES}/{name}")
        if self._storage.is_local:
            for name in self._storage.list(_HEADS):
                if name.endswith(".tmp"):
                    self._storage.delete(f"{_HEADS}/{name}")
        for number in self._numbers()[:-_HEADS_KEPT]:
            self._storage.delete(_head_path(number))

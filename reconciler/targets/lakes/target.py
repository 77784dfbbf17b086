"""A lake as a target: what it holds, and the recovery from a crash or from someone else's rollback."""

import zlib
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import pyarrow as pa

from reconciler.errors import TargetError
from reconciler.model import Expiry, Reject, Table
from reconciler.targets import Inventory, Target, TargetState
from reconciler.targets.lakes import commits, merged, records, rollbacks
from reconciler.targets.lakes.base import Lake, stored_name
from reconciler.targets.lakes.head import REJECTS
from reconciler.targets.lakes.snapshot import Snapshot, rows_table
from reconciler.targets.lakes.transaction import LakeTransaction, cannot_purge
from reconciler.targets.plain_values import arrow_type_of
from reconciler.targets.purges import PurgingTarget
from reconciler.targets.shapes import LINEAGE_TYPES

T = TypeVar("T")


class LakeTarget(Target, PurgingTarget):
    def __init__(self, lake: Lake) -> None:
        self._lake = lake

    def _consistently(self, read: Callable[[Snapshot], T]) -> T:
        """Tables are opened one after another, so it starts again if an apply has committed in between."""
        while True:
            snapshot = Snapshot(self._lake)
            try:
                snapshot.require_receipts()
                found = read(snapshot)
            except TargetError:
                if snapshot.is_current() and snapshot.is_finished == Snapshot(self._lake).is_finished:
                    raise
            else:
                if snapshot.is_current():
                    return found

    def _finished(self) -> Snapshot:
        while not (snapshot := self._consistently(lambda snapshot: snapshot)).is_finished:
            commits.finish(self._lake, snapshot.head, {})
        return snapshot

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self._lake.lock():
            snapshot = self._finished()
            if snapshot.meta:
                commits.sweep(self._lake, snapshot.head.number)
            if found := rollbacks.find(snapshot, snapshot.head.shapes):
                rollbacks.mend(snapshot, found)
                snapshot = self._finished()
                found = rollbacks.find(snapshot, snapshot.head.shapes)
            if not found:
                rollbacks.restart_histories(snapshot)
            yield

    def read_state(self, tables: Collection[str], known_generation: str | None) -> TargetState:
        return self._consistently(partial(_state, tables, known_generation))

    def begin(self, generation: str, lock_timeout: float) -> LakeTransaction:
        snapshot = self._finished()
        if snapshot.head.generation != generation:
            raise commits.stale(self._lake)
        return LakeTransaction(snapshot)

    def count_filled(self, table: str, columns: Collection[str]) -> Mapping[int | None, int]:
        snapshot = Snapshot(self._lake)
        found = snapshot.find(table)
        return snapshot.count_by_file(rows_table(found), columns) if found else {}

    def inventory(self, table: str, deep: bool) -> Inventory:
        return self._consistently(partial(_inventory, table, deep))

    def read_rows(self, table: Table, file_ids: Collection[int]) -> Generator[pa.RecordBatch, None, None]:
        snapshot = Snapshot(self._lake)
        if found := snapshot.find(table.name):
            columns = {**table.columns, **LINEAGE_TYPES}
            schema = pa.schema({name: arrow_type_of(kind) for name, kind in columns.items()})
            yield from filter(len, snapshot.view(rows_table(found)).read(schema, file_ids))

    def select(self, query: str) -> Sequence[Sequence[object]]:
        raise TargetError(f"{self._lake.name} answers no queries.", "Name a target that is a SQL database.")

    def rejects(self, file_id: int) -> Iterator[Reject]:
        batches = Snapshot(self._lake).view(REJECTS).read(records.REJECT_SCHEMA, [file_id])
        rejects = pa.Table.from_batches(batches, records.REJECT_SCHEMA)
        for rows in rejects.sort_by([("part", "ascending"), ("line", "ascending")]).to_batches(10_000):
            yield from records.rejects_in(rows)

    def read_notices(self, mapping: str) -> str | None:
        return self._lake.read_notices(mapping)

    def write_notices(self, mapping: str, text: str) -> None:
        self._lake.write_notices(mapping, text)

    def erase(self, table: Table) -> None:
        raise cannot_purge(table.name)

    def close(self) -> None:
        self._lake.close()


def _state(names: Collection[str], known_generation: str | None, snapshot: Snapshot) -> TargetState:
    """After a rollback, the receipts read as the next apply will mend them, under a generation of their own."""
    head, rolled_back = snapshot.head, rollbacks.find(snapshot, names)
    undone = set[int]().union(*rolled_back.values())
    generation = head.generation
    if rolled_back:
        generation += f" {zlib.crc32(repr((sorted(rolled_back), sorted(undone))).encode())}"
    if not names and known_generation and known_generation.partition(" ")[0] == head.generation:
        generation = known_generation
    receipts = None
    if generation != known_generation:
        receipts = [own.with_expiry(Expiry.LOST) if own.file_id in undone else own for own, _ in snapshot.receipts()]
    tables = {name: found for name in names if (found := snapshot.find(name))}
    return TargetState(
        generation,
        head.next_file_id,
        tables,
        foreign={name for name in names if snapshot.is_foreign(name)},
        empty={name for name, found in tables.items() if snapshot.view(rows_table(found)).is_empty()},
        damaged={name for name, found in tables.items() if found.columns.keys() != head.shapes[name].columns.keys()},
        receipts=receipts,
        retyped={name: retyped for name, found in tables.items() if (retyped := snapshot.retyped(found))},
        merge_faults={name: fault for name in tables if (fault := merged.fault_of(snapshot, name))},
        undone={*head.undone, *undone},
    )


def _inventory(name: str, deep: bool, snapshot: Snapshot) -> Inventory:
    if (found := snapshot.find(name)) is None:
        return Inventory({})
    rows, undone = snapshot.count_by_file(rows_table(found)), rollbacks.find(snapshot, [name]).get(name, ())
    faults = dict.fromkeys(undone, ("values_changed", "its table was rolled back or edited"))
    if not (found.merge and snapshot.is_intact(name)):
        return Inventory(rows, faults)
    shown = snapshot.count_by_file(stored_name(name))
    merge_fault = merged.fault_of(snapshot, name) or merged.compare(snapshot, name, shown, deep=deep)
    return Inventory(rows, faults, shown=shown, merge_fault=merge_fault)

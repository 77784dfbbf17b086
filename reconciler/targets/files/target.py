"""A folder as a target: its lock, its receipts, and the recovery from a crash."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import orjson

from reconciler.errors import TargetError
from reconciler.model import Receipt, Reject, Table
from reconciler.targets import DeliveryTransaction, Survey
from reconciler.targets.files import staging
from reconciler.targets.files.log import Log
from reconciler.targets.files.names import Listings
from reconciler.targets.files.staging import Steps, content_of
from reconciler.targets.sharing import Share
from reconciler.targets.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa


class FolderTarget(ABC):
    def __init__(self, storage: Storage, target_type: str) -> None:
        self._storage = storage
        self._log = Log(storage, target_type)

    @abstractmethod
    def _transaction(self, share: Share | None) -> DeliveryTransaction: ...

    def _foreign_and_empty(self, tables: Collection[str]) -> tuple[Collection[str], Collection[str]]:
        return (), ()

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self._storage.lock():
            staging.finish_last_commit(self._storage, self._log.refresh())
            staging.sweep(self._storage, self._log.head)
            self._log.sweep()
            yield

    def survey(self, tables: Collection[str], known_generation: str | None) -> Survey:
        receipts = None
        if self._log.refresh().generation != known_generation:
            receipts = [entry.receipt for entry in self._log.entries().values()]
        head = self._log.head
        foreign, empty = self._foreign_and_empty(tables)
        layouts = {name: head.tables[name] for name in tables if name in head.tables}
        ours = {name: Table(name, layout.columns, None, layout.partition_by) for name, layout in layouts.items()}
        return Survey(head.generation, head.next_file_id, ours, foreign, empty, (), receipts)

    def _faults(self, table: str, deep: bool) -> dict[int, tuple[str, str]]:
        """Hashing a remote file is a download, so it waits for `deep`."""
        storage, listings, faults = self._storage, Listings(self._storage), {}
        unplaced = Steps.left_by(storage, self._log.head).place
        for file_id, entry in self._log.entries().items():
            if entry.is_partial and entry.receipt.table_name == table:
                faults[file_id] = ("copy_removed", "some of its rows are no longer in the target")
            for name, sha256, size in entry.outputs if entry.receipt.table_name == table else ():
                if name in unplaced:
                    continue
                if not listings.has(name):
                    faults[file_id] = ("copy_removed", f'"{name}" is no longer in the target')
                elif listings.size_of(name) != size or (
                    (deep or storage.is_local) and content_of(storage, name) != sha256
                ):
                    faults[file_id] = ("copy_altered", f'"{name}" in the target has been changed')
        return faults

    def encode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows

    def begin(self, generation: str, lock_timeout: float) -> DeliveryTransaction:
        self._log.refresh()
        transaction = self._transaction(None)
        head = self._log.head
        if head.generation != generation:
            raise self._log.stale()
        staging.finish_last_commit(self._storage, head)
        return transaction

    def begin_share(self, share: Share, lock_timeout: float) -> DeliveryTransaction:
        share.require_team(self._log.refresh().generation, self._storage.name)
        return self._transaction(share)

    def receipts(self, file_ids: Collection[int]) -> list[Receipt]:
        self._log.refresh()
        return self._log.receipts(file_ids)

    def select(self, query: str) -> Sequence[Sequence[object]]:
        raise TargetError(f"{self._storage.name} answers no queries.", "Name a target that is a SQL database.")

    def rejects(self, file_id: int) -> Iterator[Reject]:
        self._log.refresh()
        entry = self._log.entries().get(file_id)
        if not (entry and entry.rejects):
            return
        unplaced = Steps.left_by(self._storage, self._log.head).place
        for _, name in sorted(entry.rejects, key=lambda rejects: rejects[0]):
            if name in unplaced and self._storage.sha256(name) is None:
                name = unplaced[name][1]
            with self._storage.local_copy(name) as file, file.open("rb") as lines:
                yield from (Reject(**orjson.loads(line)) for line in lines)

    def close(self) -> None:
        self._storage.close()

"""A folder as a target: its lock, its receipts, and the recovery from a crash."""

from __future__ import annotations

import itertools
import tempfile
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter

import orjson

from reconciler import phrases
from reconciler.errors import StoppedError, TargetError
from reconciler.model import Receipt, Reject, Table
from reconciler.targets import Capabilities, DeliveryTransaction, Target, TargetState
from reconciler.targets.cluster_tasks import ClusterTask
from reconciler.targets.files import notices, receipt_parts, staging
from reconciler.targets.files.lease import Lease
from reconciler.targets.files.log import Log, Output
from reconciler.targets.files.names import Listings
from reconciler.targets.files.staging import Steps, contents_of
from reconciler.targets.files.transaction import FolderTransaction
from reconciler.targets.purges import PurgingTarget
from reconciler.targets.storage import Storage

FOLDER = Capabilities(is_database=False, why_unshared=None, needs_cluster_lock=True)


class FolderTarget(Target, PurgingTarget):
    _receipts_format = receipt_parts.PARQUET

    def __init__(self, storage: Storage, target_type: str) -> None:
        self._storage = storage
        self._log = Log(storage, target_type)
        self._shown: str | None = None
        """While it is locked: the last commit that the table of receipts is known to show."""

    @abstractmethod
    def _transaction(self, task: ClusterTask | None) -> FolderTransaction: ...

    def _foreign_and_empty(self, tables: Collection[str]) -> tuple[Collection[str], Collection[str]]:
        return (), ()

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self._storage.lock() if self._storage.is_local else Lease(self._storage).held():
            left = staging.finish_last_commit(self._storage, self._log.refresh())
            staging.sweep(self._storage, self._log.head, left)
            self._log.sweep()
            self._shown = ""
            yield
            # For a command that makes no report. If this fails, the next apply does it or says why not.
            with suppress(TargetError, StoppedError):
                self._show_receipts()

    def _show_receipts(self) -> None:
        if self._shown not in (None, self._log.head.label):
            receipt_parts.bring_up_to_date(self._storage, self._log, self._receipts_format)
            self._shown = self._log.head.label

    def read_notices(self, mapping: str) -> str | None:
        return notices.read(self._storage, mapping)

    def write_notices(self, mapping: str, text: str) -> None:
        notices.write(self._storage, mapping, text)

    def report(self, mapping: str, loaded: int, failed: int, error: str | None) -> None:
        """Keeps a mapping in trouble for as long as a step for one of its files fails."""
        left = staging.finish_last_commit(self._storage, self._log.head)
        self._show_receipts()
        if not left:
            return
        entries, owners = self._log.entries(), self._log.owners()
        mappings = left.mappings | {name: entries[owners[name]].receipt.mapping for name in left.place.keys() & owners}
        if names := sorted(name for name in {*left.place, *left.remove} if mappings.get(name, mapping) == mapping):
            fault = left.fault_of(names[0])
            others = f" The same goes for {phrases.count(len(names) - 1, 'other file')}." if names[1:] else ""
            raise TargetError(fault.message + others, fault.remedy)

    def read_state(self, tables: Collection[str], known_generation: str | None) -> TargetState:
        receipts = None
        if self._log.refresh().generation != known_generation:
            receipts = [entry.receipt for entry in self._log.entries().values()]
        head = self._log.head
        foreign, empty = self._foreign_and_empty(tables)
        ours = {name: head.tables[name].as_table(name) for name in tables if name in head.tables}
        return TargetState(head.generation, head.next_file_id, ours, foreign, empty, (), receipts)

    def _unplaced(self) -> Collection[str]:
        steps = Steps.left_by(self._storage, self._log.head)
        if not steps:
            return ()
        waiting = {f"{staging.STAGING}/{name}" for name in self._storage.list(staging.STAGING)}
        waiting.update(parked for _, parked in steps.park.values())
        return {name for name, (_, staged) in steps.place.items() if staged in waiting}

    def _faults(self, table: str, deep: bool) -> dict[int, tuple[str, str]]:
        """Hashing a remote file takes a request, and maybe a download, so it waits for `deep`."""
        storage, listings, faults = self._storage, Listings(self._storage), {}
        unplaced = self._unplaced()
        names = [output.name for entry in self._log.entries().values() for output in entry.outputs_in(table)]
        listings.prepare(names)
        contents = contents_of(storage, names if deep or storage.is_local else ())
        for file_id, entry in self._log.entries().items():
            if entry.is_partial and table in entry.receipt.counts:
                faults[file_id] = ("copy_removed", "some of its rows are no longer in the target")
            for name, sha256, size, *_ in entry.outputs_in(table):
                if name in unplaced:
                    faults[file_id] = ("copy_removed", f'"{name}" has yet to be put in place, which an apply does')
                elif not listings.has(name):
                    faults[file_id] = ("copy_removed", f'"{name}" is no longer in the target')
                elif listings.size_of(name) != size or contents.get(name, sha256) != sha256:
                    faults[file_id] = ("copy_altered", f'"{name}" in the target has been changed')
        return faults

    def begin(self, generation: str, lock_timeout: float) -> DeliveryTransaction:
        self._log.refresh()
        transaction = self._transaction(None)
        if self._log.head.generation != generation:
            raise self._log.stale()
        transaction.finish_last_commit()
        return transaction

    def begin_task(self, task: ClusterTask, lock_timeout: float) -> DeliveryTransaction:
        task.require_same_apply(self._log.refresh().generation, self._storage.name)
        return self._transaction(task)

    def receipts(self, file_ids: Collection[int]) -> list[Receipt]:
        self._log.refresh()
        return self._log.receipts(file_ids)

    def _outputs_of(self, table: str, file_ids: Collection[int]) -> Iterator[tuple[int, Output, str]]:
        """Yields each output that is still there, with its file's id, and where it is until it is in place."""
        entries, listings = self._log.entries(), Listings(self._storage)
        steps, unplaced = Steps.left_by(self._storage, self._log.head), self._unplaced()
        for file_id in (file_id for file_id in file_ids if file_id in entries):
            for output in entries[file_id].outputs_in(table):
                if output.name in unplaced and self._storage.has(staged := steps.place[output.name][1]):
                    yield file_id, output, staged
                elif listings.has(output.name):
                    yield file_id, output, output.name

    def select(self, query: str) -> Sequence[Sequence[object]]:
        raise TargetError(f"{self._storage.name} answers no queries.", "Name a target that is a SQL database.")

    def rejects(self, file_id: int) -> Iterator[Reject]:
        self._log.refresh()
        entry = self._log.entries().get(file_id)
        if not (entry and entry.rejects):
            return
        unplaced = Steps.left_by(self._storage, self._log.head).place
        for _, files in itertools.groupby(sorted(entry.rejects, key=itemgetter(0)), itemgetter(0)):
            lines = (line for _, name in files for line in self._lines_of(name, unplaced))
            # Each table gave its rejects a batch at a time.
            yield from (Reject(**orjson.loads(line)) for line in (_by_line(lines) if entry.receipt.tables else lines))

    def _lines_of(self, name: str, unplaced: Mapping[str, tuple[str, str]]) -> Iterator[bytes]:
        if name in unplaced and self._storage.sha256(name) is None:
            name = unplaced[name][1]
        with self._storage.local_copy(name) as file, file.open("rb") as lines:
            yield from lines

    def erase(self, table: Table) -> None:
        if left := staging.finish_last_commit(self._storage, self._log.refresh()):
            raise left.fault_of(min({*left.place, *left.remove}))
        self._log.sweep()

    def close(self) -> None:
        self._storage.close()


def _by_line(rejects: Iterable[bytes]) -> Iterator[bytes]:
    """Only their places are kept in memory, as a large file can have millions."""
    with tempfile.TemporaryFile() as spool:
        places = []
        for reject in rejects:
            places.append((orjson.loads(reject)["line"], spool.tell()))
            spool.write(reject)
        for _, offset in sorted(places):
            spool.seek(offset)
            yield spool.readline()

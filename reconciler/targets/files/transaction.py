"""Stages files, commits their receipts, and then puts the files in place."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import orjson

from reconciler.errors import StalePlanError, TargetError
from reconciler.model import BOOKKEEPING, CURRENT_STATES, Commit, Delivery, Expiry, Receipt, Reject, Table
from reconciler.targets.cluster_tasks import ClusterTask, Overtaken, new_generation, require_exclusive
from reconciler.targets.files.log import Entry, Layout, Log, label_of
from reconciler.targets.files.names import Names
from reconciler.targets.files.staging import StagedFile, Staging, Steps, finish_last_commit
from reconciler.targets.purges import PURGED, Purge
from reconciler.targets.renames import Renames, with_renamed_columns
from reconciler.targets.storage import Metadata, Storage

if TYPE_CHECKING:
    import pyarrow as pa

REJECTS = f"{BOOKKEEPING}/rejects"


class FolderTransaction(ABC):
    def __init__(self, storage: Storage, log: Log, task: ClusterTask | None) -> None:
        self.notes: list[str] = []
        self.undelivered: Mapping[int, TargetError] = {}
        self._storage = storage
        self._log = log
        self._entries = log.entries()
        self._task = task
        self._before = log.head.tables
        self._tables = dict(self._before)
        self._commit = Commit(log.head.generation, new_generation(task))
        self._staging = Staging(storage, label_of(log.head.number + 1, self._commit.after))
        self._names = Names(storage)
        self._announced: dict[int, dict[str, Delivery]] = defaultdict(dict)
        """By file id and table."""
        self._cleared: dict[int, set[str]] = defaultdict(set)
        """By file id, the tables that it was cleared from."""
        self._repaired: Collection[int] = ()
        self._rejects: dict[int, list[tuple[str, StagedFile]]] = {}
        self._open_rejects: tuple[tuple[int, str], StagedFile] | None = None
        self._purges: dict[str, Purge] = {}
        self._renames: dict[str, Renames] = {}
        self._may_have_committed = False
        self._has_carried_steps = False

    def finish_last_commit(self) -> None:
        left = finish_last_commit(self._storage, self._log.head)
        self._names.carry(left)
        self._has_carried_steps = bool(left)

    def _metadata(self, file_id: int) -> Metadata:
        """For a file with this one's content, which others may read only if they may read the original."""
        delivery = next(iter(self._announced.get(file_id, {}).values()), None)
        if delivery is None:
            # The original is not at hand, and may have been private.
            return Metadata(mode=0o600)
        if delivery.mode is None:
            return Metadata(delivery.mtime)
        return Metadata(delivery.mtime, delivery.mode & 0o066 | 0o600)

    @abstractmethod
    def shape(self, table: Table, *, lossy: bool = False) -> None: ...

    @abstractmethod
    def write(self, table: str, rows: pa.RecordBatch) -> None: ...

    @abstractmethod
    def put(self, file_id: int, data: bytes) -> None: ...

    @abstractmethod
    def _discard(self, table: str, file_id: int) -> None:
        """What this transaction was given for the file in that table."""

    @abstractmethod
    def _arrange(self, changed: dict[int, Entry]) -> None:
        """Finish the staged files and claim their names. Brings the entries' outputs up to date."""

    @abstractmethod
    def _close_writers(self) -> None: ...

    @abstractmethod
    def _finish_writing(self) -> None:
        """Stage all that is buffered."""

    def _set_layout(self, table: str, layout: Layout) -> None:
        if layout != self._before.get(table):
            require_exclusive(self._task)
        self._tables[table] = layout

    def _note(self, note: str) -> None:
        self.notes.append(note)

    def _kept(self, file_id: int, table: str) -> Entry | None:
        """Returns the file's entry, if this transaction keeps or extends its outputs in that table."""
        return None if table in self._cleared.get(file_id, ()) else self._entries.get(file_id)

    def _load_again(self, changed: dict[int, Entry], file_id: int) -> None:
        """For a file whose outputs this commit cannot put right. With no recipe, the next plan has it."""
        changed[file_id] = changed[file_id]._replace(is_partial=True)
        if (receipt := changed[file_id].receipt).state in CURRENT_STATES:
            self._commit.recorded[file_id] = receipt = receipt.with_expiry(Expiry.LOST)
            changed[file_id] = changed[file_id]._replace(receipt=receipt)

    def announce(self, files: Sequence[Delivery]) -> None:
        for file in files:
            self._announced[file.file_id][file.table] = file

    def repair(self, file_ids: Collection[int]) -> None:
        self._repaired = file_ids

    def purge(self, purge: Purge) -> None:
        self._purges[purge.shape.name] = purge
        self._tables.pop(purge.shape.name, None)
        self.shape(purge.shape, lossy=True)

    def rename_columns(self, table: str, renames: Renames) -> None:
        self._renames[table] = renames
        shape = with_renamed_columns(self._tables.pop(table).as_table(table), renames)
        self.shape(replace(shape, renamed={**shape.renamed, **renames}))

    def drop_if_empty(self, table: str) -> None:
        recorded, forgotten = self._commit.recorded, self._commit.forgotten
        staying = (recorded.get(i, entry.receipt) for i, entry in self._entries.items() if i not in forgotten)
        if not any(table in receipt.counts for receipt in staying):
            self._tables.pop(table, None)

    def clear(self, table: str, file_ids: Collection[int]) -> None:
        for file_id in file_ids:
            self._cleared[file_id].add(table)
            self._close_rejects()
            self._rejects.pop(file_id, None)
            self._discard(table, file_id)

    def reject(self, rejects: Sequence[Reject]) -> None:
        for reject in rejects:
            origin = reject.file_id, reject.part or ""
            if not self._open_rejects or self._open_rejects[0] != origin:
                self._close_rejects()
                self._open_rejects = origin, self._staging.open(Metadata(mode=self._metadata(reject.file_id).mode))
                self._rejects.setdefault(reject.file_id, []).append((origin[1], self._open_rejects[1]))
            self._open_rejects[1].write(orjson.dumps(reject._asdict(), option=orjson.OPT_APPEND_NEWLINE))

    def _close_rejects(self) -> None:
        if self._open_rejects:
            self._open_rejects[1].close()
            self._open_rejects = None

    def record(self, receipts: Sequence[Receipt]) -> None:
        self._commit.record(receipts)

    def forget(self, file_ids: Collection[int]) -> None:
        self._commit.forget(file_ids)

    def commit(self) -> Commit:
        if self._task is None:
            return self._publish()
        self._finish_writing()
        self._close_rejects()
        self._staging.finish()
        with self._task.lock():
            self._catch_up(self._task)
            return self._publish()

    def _catch_up(self, task: ClusterTask) -> None:
        """With what the other workers have committed since this began, which concerns other files."""
        self._log.refresh()
        self._entries, head = self._log.entries(), self._log.head
        task.require_same_apply(head.generation, self._storage.name)
        task.require_same(self._log.receipts(task.file_ids))
        if head.tables != self._before:
            raise Overtaken
        self.finish_last_commit()

    def _publish(self) -> Commit:
        storage, log, steps, forgotten = self._storage, self._log, self._names.steps, self._commit.forgotten
        changed = self._changed_entries()
        self._arrange(changed)
        self._purge_rejects(changed)
        self._arrange_rejects(changed)
        self._put_in_sequence(changed)
        for name in self._names.left_alone:
            self._note(f'"{name}" was changed by someone else, and is left alone')
        self._staging.finish()
        self._staging.discard(but={staged for _, staged in steps.place.values()})
        label = label_of(log.head.number + 1, self._commit.after)
        owners = log.owners()
        for name in owners.keys() & {*steps.park, *steps.remove}:
            steps.mappings.setdefault(name, self._entries[owners[name]].receipt.mapping)
        steps.store(storage, label)
        head = log.draft(self._commit.after, self._tables, changed, forgotten)
        storage.flush()
        self._may_have_committed = True
        try:
            log.publish(head, changed, forgotten)
        except StalePlanError:
            self._may_have_committed = False
            raise
        self._tell(steps.take(storage, label, again=self._has_carried_steps))
        if len(head.changes) == 1:
            log.sweep()
        return self._commit

    def _tell(self, left: Steps) -> None:
        owners = self._log.owners()
        self.undelivered = {owners[name]: left.fault_of(name) for name in left.place if name in owners}
        for name in sorted(left.remove.keys() - left.place.keys()):
            self._note(left.fault_of(name).message.rstrip("."))

    def _going(self, file_id: int) -> Entry:
        """Returns a file's entry with only the outputs that are cleared or forgotten."""
        entry = self._entries[file_id]
        if file_id in self._commit.forgotten:
            return entry
        return entry._replace(outputs=tuple(o for o in entry.outputs if not self._kept(file_id, o.table)))

    def _changed_entries(self) -> dict[int, Entry]:
        changed = {}
        file_ids = (self._cleared.keys() | self._commit.forgotten) & self._entries.keys()
        outputs = {file_id: self._going(file_id).outputs for file_id in file_ids}
        self._names.prepare_to_vacate(output.name for going in outputs.values() for output in going)
        for file_id, going in outputs.items():
            entry = self._entries[file_id]
            for output in going:
                self._names.vacate(output, even_if_altered=file_id in self._repaired)
            for _, name in entry.rejects:
                self._remove_rejects(name)
            if file_id not in self._commit.forgotten:
                staying = entry.without(set(going)).outputs
                changed[file_id] = Entry(entry.receipt, staying, is_partial=bool(staying) and entry.is_partial)
        for file_id, receipt in self._commit.recorded.items():
            kept = changed.get(file_id) or self._entries.get(file_id)
            changed[file_id] = kept._replace(receipt=receipt) if kept else Entry(receipt)
        return changed

    def _put_in_sequence(self, changed: Mapping[int, Entry]) -> None:
        """Orders the steps for each file that has several tables. A part that only grows is replaced in one step."""
        steps, sequences = self._names.steps, []
        for file_id in sorted(changed.keys() | self._commit.forgotten):
            old, new = self._entries.get(file_id), changed.get(file_id)
            if (old and old.receipt.tables) or (new and new.receipt.tables):
                going = self._going(file_id).names_from_the_top() if old else []
                for name in old.names_from_the_top() if old else ():
                    if name in steps.park:
                        steps.park[name] = steps.park.pop(name)
                coming = [name for name in new.names_from_the_top() if name in steps.place] if new else []
                if going or coming:
                    sequences.append((going, coming[::-1]))
        steps.sequences[:0] = sequences

    def _remove_rejects(self, name: str) -> None:
        if not self._names.withdraw(name):
            self._names.steps.remove[name] = self._storage.sha256(name) or ""

    def _purge_rejects(self, changed: dict[int, Entry]) -> None:
        for file_id in {file_id for purge in self._purges.values() for file_id in purge.file_ids}:
            entry = changed.get(file_id) or self._entries[file_id]
            changed[file_id] = entry._replace(rejects=())
            for _, name in entry.rejects:
                self._remove_rejects(name)
                if self._storage.has(location := self._names.location(name)):
                    with self._storage.local_copy(location) as file, file.open("rb") as lines:
                        for line in lines:
                            self.reject([Reject(**orjson.loads(line))._replace(value=None, reason=PURGED, raw="")])

    def _arrange_rejects(self, changed: dict[int, Entry]) -> None:
        self._close_rejects()
        for file_id in self._rejects.keys() & changed.keys():
            for part, draft in self._rejects[file_id]:
                name = f"{REJECTS}/{draft.path.rpartition('/')[2]}.jsonl"
                self._names.steps.place[name] = (draft.output.sha256, draft.path)
                changed[file_id] = changed[file_id]._replace(rejects=(*changed[file_id].rejects, (part, name)))

    def rollback(self) -> None:
        """After a commit that failed midway, the log tells the next apply whether the staged files are needed."""
        if not self._may_have_committed:
            with suppress(TargetError):
                self._close_writers()
            self._staging.discard(but=set())

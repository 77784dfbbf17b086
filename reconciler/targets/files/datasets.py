"""The Parquet target: a folder for each table, whose parts all have one schema."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

from reconciler.errors import TargetError
from reconciler.model import Table
from reconciler.targets import Inventory
from reconciler.targets.cluster_tasks import ClusterTask
from reconciler.targets.files.log import Entry, Layout, Log
from reconciler.targets.files.partitions import PART, folder_of
from reconciler.targets.files.staging import Steps
from reconciler.targets.files.target import FolderTarget
from reconciler.targets.files.transaction import FolderTransaction
from reconciler.targets.renames import renamed, with_renamed_keys
from reconciler.targets.shapes import keeping_columns
from reconciler.targets.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa

    from reconciler.targets.files.parts import PartWriter


class ParquetTarget(FolderTarget):
    def _transaction(self, task: ClusterTask | None) -> DatasetTransaction:
        return DatasetTransaction(self._storage, self._log, task)

    def _foreign_and_empty(self, tables: Collection[str]) -> tuple[Collection[str], Collection[str]]:
        foreign, empty, head = set(), set(), self._log.head
        unfinished = Steps.left_by(self._storage, head)
        being_written = {name.partition("/")[0] for name in (*unfinished.place, *unfinished.remove)}
        top = self._storage.list("")
        for table in (table for table in tables if folder_of(table) not in being_written):
            has_files = top.get(folder_of(table)) is not None and not self._storage.list(folder_of(table))
            for name in self._files_in(folder_of(table)):
                has_files = True
                if table in head.tables and PART.fullmatch(posixpath.basename(name)):
                    break
            else:
                empty.add(table)
                if has_files:
                    foreign.add(table)
        return foreign, empty

    def _files_in(self, folder: str) -> Iterator[str]:
        """Leaves out the files that readers pass over."""
        for name, size in self._storage.list(folder).items():
            if not name.startswith((".", "_")):
                yield from self._files_in(f"{folder}/{name}") if size is None else [f"{folder}/{name}"]

    def inventory(self, table: str, deep: bool) -> Inventory:
        ours = {*self._log.owners(), *Steps.left_by(self._storage, self._log.head).remove}
        foreign = sorted(set(self._files_in(folder_of(table))) - ours)
        return Inventory(faults=self._faults(table, deep), foreign_files=foreign)

    def read_rows(self, table: Table, file_ids: Collection[int]) -> Generator[pa.RecordBatch, None, None]:
        from reconciler.targets.files.parts import read_part

        for _, output, location in self._outputs_of(table.name, file_ids):
            yield from read_part(self._storage, output.name, self._log.head.tables[table.name], location)

    def count_filled(self, table: str, columns: Collection[str]) -> Mapping[int | None, int]:
        from reconciler.targets.files.parts import count_filled, read_part

        counts: Counter[int | None] = Counter()
        for file_id, entry in self._log.entries().items():
            for output in entry.outputs_in(table):
                if self._storage.sha256(output.name) == output.sha256:
                    for rows in read_part(self._storage, output.name, self._log.head.tables[table]):
                        counts[file_id] += count_filled(rows, list(columns))
        return +counts


class DatasetTransaction(FolderTransaction):
    def __init__(self, storage: Storage, log: Log, task: ClusterTask | None) -> None:
        super().__init__(storage, log, task)
        self._writers: dict[str, PartWriter] = {}
        self._carried: set[str] = set()
        self._incomplete: set[int] = set()

    def put(self, file_id: int, data: bytes) -> None:
        raise TargetError("a Parquet dataset takes rows, not raw files.")

    def shape(self, table: Table, *, lossy: bool = False) -> None:
        from reconciler.targets.files.parts import PartWriter

        name, old = table.name, self._tables.get(table.name, Layout()).as_table(table.name)
        new, keys = keeping_columns(old, table), tuple(old.find(key) or key for key in table.partition_by)
        self._set_layout(name, Layout(new.columns, keys, new.spellings, table.private, table.is_purging))
        if name not in self._writers:
            self._writers[name] = PartWriter(self._staging, name, partial(self._carry, name))
        self._writers[name].set_layout(self._tables[name], lossy=lossy)

    def write(self, table: str, rows: pa.RecordBatch) -> None:
        self._writers[table].add(rows)

    def _carry(self, table: str, file_id: int, only: str | None = None) -> None:
        """Write again the rows that a file has in one of its parts, or in all."""
        kept = self._kept(file_id, table)
        if kept is None:
            return
        for output in kept.outputs_in(table):
            if only in (None, output.name) and output.name not in self._carried:
                from reconciler.targets.files.parts import read_part

                self._carried.add(output.name)
                if self._names.take_over(output):
                    location = self._names.location(output.name)
                    for rows in read_part(self._storage, output.name, self._before[table], location):
                        self._add_stored(table, rows)
                else:
                    self._incomplete.add(file_id)

    def _add_stored(self, table: str, rows: pa.RecordBatch) -> None:
        types = self._before[table].columns
        if renames := self._renames.get(table):
            rows, types = rows.rename_columns(renamed(rows.schema.names, renames)), with_renamed_keys(types, renames)
        if purge := self._purges.get(table):
            from reconciler.targets.files.rows import conformed

            rows, types = conformed(rows, types, purge.shape.columns, lossy=True), purge.shape.columns
            for name, rewrite in purge.rewritten.items():
                rows = rows.set_column(rows.schema.get_field_index(name), name, rewrite(rows[name]))
        self._writers[table].add_stored(rows, types)

    def _discard(self, table: str, file_id: int) -> None:
        if writer := self._writers.get(table):
            writer.discard(file_id)

    def _finish_writing(self) -> None:
        for writer in self._writers.values():
            writer.stage_all()

    def _close_writers(self) -> None:
        for writer in self._writers.values():
            writer.close()

    def _arrange(self, changed: dict[int, Entry]) -> None:
        self._forget_lost_parts(changed)
        for table, writer in self._writers.items():
            writer.share_out()
            self._names.prepare_to_claim(writer.names)
            reshaped = table in self._purges or not self._tables[table].stores_like(self._before.get(table))
            for file_id, entry in ({**self._entries, **changed} if reshaped else dict(changed)).items():
                if table not in entry.receipt.counts or file_id in self._commit.forgotten:
                    continue
                if reshaped:
                    self._carry(table, file_id)
                outputs = [own for own in entry.outputs if own.table != table or own.name not in self._carried]
                for name, draft in writer.finish(file_id).items():
                    outputs.append(self._names.claim(name, draft.output._replace(table=table)))
                changed[file_id] = entry._replace(outputs=tuple(outputs))
                if file_id in self._incomplete and file_id not in self._cleared:
                    self._load_again(changed, file_id)
            if writer.has_empty_key:
                self._note("empty text in a partition_by column is stored as NULL, as a folder cannot name it")
        self._close_writers()

    def _forget_lost_parts(self, changed: dict[int, Entry]) -> None:
        """When one of a file's tables is lost, its receipt stays, and counts no rows in that table."""
        for file_id, entry in changed.items():
            if entry.receipt.tables and entry.outputs:
                counts = entry.receipt.counts
                lost = {output for output in entry.outputs if not counts[output.table].rows}
                self._carried.update(output.name for output in lost)
                changed[file_id] = entry.without(lost)

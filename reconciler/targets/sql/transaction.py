"""An atomic commit: rows, rejects, receipts and the shapes of tables change in one transaction of the database."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

from reconciler.model import FILE_ID, Commit, Receipt, Reject, Table
from reconciler.targets.cluster_tasks import ClusterTask, new_generation, require_exclusive
from reconciler.targets.sql import bookkeeping
from reconciler.targets.sql.bookkeeping import COMMITTING
from reconciler.targets.sql.counts import CountedInserts, delete_all
from reconciler.targets.sql.database import Database
from reconciler.targets.sql.dialect import RECEIPTS, REJECTS
from reconciler.targets.sql.tables import SqlTables

if TYPE_CHECKING:
    import pyarrow as pa


class SqlTransaction:
    def __init__(self, database: Database, generation: str, task: ClusterTask | None = None) -> None:
        self._database = database
        self._task = task
        self._tables = SqlTables(database, partial(require_exclusive, task))
        self._commit = Commit(generation, new_generation(task))
        self._gathered: list[pa.RecordBatch] = []
        self._gathered_for = ""
        self._gathered_bytes = 0
        self._unchecked: dict[str, CountedInserts] = {}

    def restore_types(self, table: str) -> None:
        self._tables.restoring.add(table)

    def shape(self, table: Table, *, lossy: bool = False) -> None:
        if not self._tables.has_shape(table):
            self._finish_inserts()
            self._tables.shape(table, lossy=lossy)

    def drop_if_empty(self, table: str) -> None:
        self._finish_inserts()
        self._tables.drop_if_empty(table)

    def clear(self, table: str, file_ids: Collection[int]) -> None:
        if not file_ids:
            return
        self._finish_inserts()
        delete_all(self._database, REJECTS, "file_id", file_ids)
        if rows := self._tables.rows_table_of(table):
            delete_all(self._database, rows, FILE_ID, file_ids)

    def write(self, table: str, rows: pa.RecordBatch) -> None:
        if self._gathered and (table, rows.schema) != (self._gathered_for, self._gathered[0].schema):
            self._flush()
        self._gathered.append(rows)
        self._gathered_for = table
        self._gathered_bytes += rows.get_total_buffer_size()
        if self._gathered_bytes >= self._database.least_insert:
            self._flush()

    def _flush(self) -> None:
        batches, self._gathered, self._gathered_bytes = self._gathered, [], 0
        if not batches:
            return
        table, columns = self._tables.place_of(self._gathered_for, batches[0].schema.names)
        if table not in self._unchecked:
            self._unchecked[table] = CountedInserts(self._database, table)
        self._unchecked[table].insert(columns, batches)

    def _finish_inserts(self) -> None:
        self._flush()
        while self._unchecked:
            self._unchecked.popitem()[1].require_stored()

    def reject(self, rejects: Sequence[Reject]) -> None:
        bookkeeping.write_rejects(self._database, rejects)

    def record(self, receipts: Sequence[Receipt]) -> None:
        self._commit.record(receipts)

    def forget(self, file_ids: Collection[int]) -> None:
        delete_all(self._database, RECEIPTS, "file_id", file_ids)
        self._commit.forget(file_ids)

    def commit(self) -> Commit:
        self._finish_inserts()
        self._tables.require_same_types()
        bookkeeping.write_receipts(self._database, self._commit.recorded)
        self._tables.build_indexes()
        if self._task:
            self._database.hold(COMMITTING)
            self._task.require_same_apply(bookkeeping.read_generation(self._database), self._database.name)
        bookkeeping.advance(self._database, self._commit)
        self._database.commit()
        return self._commit

    def rollback(self) -> None:
        self._database.rollback()

"""A SQL database as a target: what it holds, and the start of each transaction."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from reconciler.errors import TargetError
from reconciler.model import Receipt, Reject, Table
from reconciler.targets import Inventory, Target, TargetState, Transaction, receipts_table
from reconciler.targets.cluster_tasks import ClusterTask
from reconciler.targets.purges import PurgingTarget
from reconciler.targets.shapes import rows_table
from reconciler.targets.sql import bookkeeping, notices
from reconciler.targets.sql.bookkeeping import COMMITTING, RECEIPTS_VERSION, Meta
from reconciler.targets.sql.database import Database
from reconciler.targets.sql.dialect import RECEIPTS, REJECTS
from reconciler.targets.sql.tables import SqlTables
from reconciler.targets.sql.transaction import SqlTransaction

if TYPE_CHECKING:
    import pyarrow as pa


class SqlTarget(Target, PurgingTarget):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._may_lack_view = False

    @property
    def database(self) -> Database:
        """For a send-only target that keeps its record here."""
        return self._database

    def lock(self) -> AbstractContextManager[None]:
        return self._database.lock()

    def read_state(self, tables: Collection[str], known_generation: str | None) -> TargetState:
        database = self._database
        if not database.exists():
            return TargetState()
        with self._reading() as stored:
            meta = bookkeeping.read_meta(database)
            _, generation, next_file_id = meta or Meta()
            receipts: list[Receipt] | None = []
            if generation == known_generation:
                receipts = None
            elif meta:
                receipts = bookkeeping.read_receipts(database)
            found = stored.read_state(tables)
            return replace(found, generation=generation, next_file_id=next_file_id, receipts=receipts)

    def encode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return self._database.encode(rows)

    def begin(self, generation: str, lock_timeout: float) -> Transaction:
        self._begin_at(generation, lock_timeout)
        return SqlTransaction(self._database, generation)

    def _begin_at(self, generation: str, lock_timeout: float) -> None:
        """Opens a transaction of the database, in which the bookkeeping tables exist and have today's format."""
        database = self._database
        self._may_lack_view = True
        with self._database.rolled_back_on_error():
            database.begin(write=True, lock_timeout=lock_timeout)
            database.hold(COMMITTING)
            meta = bookkeeping.require_generation(database, generation)
            if meta is None:
                bookkeeping.create(database)
            elif meta.format_version < RECEIPTS_VERSION:
                # It commits by itself, so that readers of the receipts do not wait for the whole load.
                bookkeeping.migrate(database)
                database.commit()
                self._begin_at(generation, lock_timeout)

    def begin_task(self, task: ClusterTask, lock_timeout: float) -> Transaction:
        database = self._database
        with self._database.rolled_back_on_error():
            database.begin(write=True, lock_timeout=lock_timeout)
            # Of two runs of one task, the second waits here, and then finds the receipts changed.
            database.hold(f"group {task.apply_id} {task.group}")
            generation = bookkeeping.read_generation(database)
            task.require_same_apply(generation, database.name)
            task.require_same(self.receipts(task.file_ids))
        return SqlTransaction(database, generation, task)

    @contextmanager
    def _reading(self) -> Iterator[SqlTables]:
        with self._database.reading():
            yield SqlTables(self._database)

    def _inspecting(self) -> AbstractContextManager[SqlTables]:
        """One statement counts a table's rows, so it needs no transaction."""
        return nullcontext(SqlTables(self._database))

    def receipts(self, file_ids: Collection[int]) -> list[Receipt]:
        if not file_ids or self._database.describe(RECEIPTS) is None:
            return []
        return bookkeeping.read_receipts(self._database, file_ids)

    def count_filled(self, table: str, columns: Collection[str]) -> Mapping[int | None, int]:
        with self._inspecting() as tables:
            return tables.count_by_file(table, self._database.dialect.any_filled(columns))

    def require_retypable(self, table: Table, columns: Collection[str]) -> None:
        self._database.require_retypable(table.name, rows_table(table), columns)

    def inventory(self, table: str, deep: bool) -> Inventory:
        with self._inspecting() as tables:
            return tables.inventory(table, deep)

    def read_rows(self, table: Table, file_ids: Collection[int]) -> Generator[pa.RecordBatch, None, None]:
        with self._reading() as tables:
            yield from tables.read_rows(table, file_ids)

    def select(self, query: str) -> Sequence[Sequence[object]]:
        if not self._database.exists():
            raise TargetError(f"{self._database.name} does not exist yet.")
        with self._reading():
            return self._database.select(query)

    def rejects(self, file_id: int) -> Iterator[Reject]:
        return bookkeeping.read_rejects(self._database, file_id)

    def checkpoint(self) -> None:
        # The commit is safe in the log, and `close` tries again.
        with suppress(TargetError):
            self._database.checkpoint()

    def report(self, mapping: str, loaded: int, failed: int, error: str | None) -> None:
        """Makes the view of the receipts after an apply that wrote. No load fails for a user who may not make one."""
        database, view = self._database, receipts_table.NAME
        if not self._may_lack_view:
            return
        self._may_lack_view = False
        with suppress(TargetError), self._database.rolled_back_on_error():
            if database.describe(view) is None and database.describe(RECEIPTS):
                database.begin(write=True)
                database.execute(database.dialect.create_receipts_view(view))
                database.copy_access(RECEIPTS, view)
                database.commit()

    def read_notices(self, mapping: str) -> str | None:
        if not self._database.exists():
            return None
        with self._reading():
            return notices.read(self._database, mapping)

    def write_notices(self, mapping: str, text: str) -> None:
        with self._database.rolled_back_on_error():
            self._database.begin(write=True)
            notices.write(self._database, mapping, text)
            self._database.commit()

    def erase(self, table: Table) -> None:
        self._database.erase({table.name, rows_table(table), REJECTS})

    def close(self) -> None:
        self._database.close()

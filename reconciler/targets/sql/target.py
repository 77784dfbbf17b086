"""A SQL database as a target: what it holds, and the start of each transaction."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from reconciler.errors import StalePlanError, TargetError
from reconciler.model import Receipt, Reject, Table
from reconciler.targets import Inventory, Survey, Target, Transaction
from reconciler.targets.sharing import Share
from reconciler.targets.sql import bookkeeping
from reconciler.targets.sql.bookkeeping import COMMITTING, RECEIPTS_VERSION, Meta
from reconciler.targets.sql.counts import require_visible
from reconciler.targets.sql.database import Database
from reconciler.targets.sql.dialect import RECEIPTS
from reconciler.targets.sql.tables import SqlTables, rows_table
from reconciler.targets.sql.transaction import SqlTransaction

if TYPE_CHECKING:
    import pyarrow as pa


class SqlTarget(Target):
    def __init__(self, database: Database) -> None:
        self._database = database

    def lock(self) -> AbstractContextManager[None]:
        return self._database.lock()

    def survey(self, tables: Collection[str], known_generation: str | None) -> Survey:
        database = self._database
        if not database.exists():
            return Survey()
        database.begin(write=False)
        try:
            meta = bookkeeping.read_meta(database)
            _, generation, next_file_id = meta or Meta()
            receipts: list[Receipt] | None = []
            if generation == known_generation:
                receipts = None
            elif meta:
                receipts = bookkeeping.read_receipts(database)
            found = SqlTables(database).survey(tables)
            return replace(found, generation=generation, next_file_id=next_file_id, receipts=receipts)
        finally:
            database.rollback()

    def encode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return self._database.encode(rows)

    def begin(self, generation: str, lock_timeout: float) -> Transaction:
        database = self._database
        with self._beginning(lock_timeout, COMMITTING):
            meta = bookkeeping.read_meta(database)
            if (meta or Meta()).generation != generation:
                raise StalePlanError(f"{database.name} was changed by another apply meanwhile.", "Apply again.")
            if meta is None:
                bookkeeping.create(database)
            elif meta.format_version < RECEIPTS_VERSION:
                # It commits by itself, so that readers of the receipts do not wait for the whole load.
                bookkeeping.migrate(database)
                database.commit()
                return self.begin(generation, lock_timeout)
        return SqlTransaction(database, generation)

    def begin_share(self, share: Share, lock_timeout: float) -> Transaction:
        database = self._database
        # Of two runs of one task, the second waits here, and then finds the receipts changed.
        with self._beginning(lock_timeout, f"group {share.team} {share.group}"):
            generation = bookkeeping.read_generation(database)
            share.require_team(generation, database.name)
            share.require_same(self.receipts(share.file_ids))
        return SqlTransaction(database, generation, share)

    @contextmanager
    def _beginning(self, lock_timeout: float, lock: str) -> Iterator[None]:
        try:
            self._database.begin(write=True, lock_timeout=lock_timeout)
            self._database.hold(lock)
            yield
        except BaseException:
            with suppress(TargetError):
                self._database.rollback()
            raise

    def receipts(self, file_ids: Collection[int]) -> list[Receipt]:
        if not file_ids or self._database.describe(RECEIPTS) is None:
            return []
        return bookkeeping.read_receipts(self._database, file_ids)

    def count_filled(self, table: str, columns: Collection[str]) -> Mapping[int | None, int]:
        return self._count_by_file(table, self._database.dialect.any_filled(columns))

    def inventory(self, table: str, deep: bool) -> Inventory:
        return Inventory(self._count_by_file(table, None))

    def _count_by_file(self, table: str, where: str | None) -> dict[int | None, int]:
        name = SqlTables(self._database).rows_table_of(table) or table
        require_visible(self._database, name)
        return dict(self._database.query(self._database.dialect.count_by_file(name, where)))

    def values(self, table: Table, columns: Sequence[str]) -> Iterator[Sequence[object]]:
        types = {name: table.columns.get(name, "integer") for name in columns}
        yield from self._database.stream(self._database.dialect.select_plainly(rows_table(table), types))

    def select(self, query: str) -> Sequence[Sequence[object]]:
        if not self._database.exists():
            raise TargetError(f"{self._database.name} does not exist yet.")
        self._database.begin(write=False)
        try:
            return self._database.select(query)
        finally:
            self._database.rollback()

    def rejects(self, file_id: int) -> Iterator[Reject]:
        return bookkeeping.read_rejects(self._database, file_id)

    def close(self) -> None:
        self._database.close()

"""The record of what a send-only target has been sent: receipts, rejects, and the state of its series."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from reconciler.errors import TargetError
from reconciler.files import database_files
from reconciler.model import Commit, Receipt, Reject, Table
from reconciler.targets import TargetState, receipts_table
from reconciler.targets.purges import Purge
from reconciler.targets.sending.series_state import Tables
from reconciler.targets.sql.dialect import REJECTS
from reconciler.targets.sql.tables import SqlTables
from reconciler.targets.sql.target import SqlTarget
from reconciler.targets.sql.transaction import SqlTransaction
from reconciler.targets.sqlite.database import SqliteDatabase

_PRIVATE = "private_"
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS newest (metric TEXT PRIMARY KEY, time INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS sends (file TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS minute_sums (file_id, series, field, tags, minute, sum, count)",
    "CREATE INDEX IF NOT EXISTS minute_sums_by_minute ON minute_sums (series, field, tags, minute)",
    "CREATE INDEX IF NOT EXISTS minute_sums_by_file ON minute_sums (file_id)",
    "CREATE TEMP TABLE IF NOT EXISTS changed_minutes (series, field, tags, minute)",
)


class RecordTransaction(Protocol):
    """The part of a `Transaction` that needs no rows. Of a table's shape it keeps only what is private."""

    def shape(self, table: Table) -> None: ...

    def purge(self, purge: Purge) -> None: ...

    def clear(self, table: str, file_ids: Collection[int]) -> None: ...

    def reject(self, rejects: Sequence[Reject]) -> None: ...

    def record(self, receipts: Sequence[Receipt]) -> None: ...

    def forget(self, file_ids: Collection[int]) -> None: ...

    def commit(self) -> Commit: ...

    def rollback(self) -> None: ...


class Record(Protocol):
    """Its methods are those of a `Target`."""

    tables: Tables
    """To be used within a transaction."""

    def lock(self) -> AbstractContextManager[None]: ...

    def read_state(self, tables: Collection[str], known_generation: str | None) -> TargetState: ...

    def begin(self, generation: str, lock_timeout: float) -> RecordTransaction: ...

    def rejects(self, file_id: int) -> Iterator[Reject]: ...

    def erase(self, table: Table) -> None: ...

    def close(self) -> None: ...


def _stored(table: Table) -> Table:
    """An empty table beside the receipts records the private columns, so that its rejects are purged only once."""
    return Table(_PRIVATE + table.name, private=table.private, is_purging=table.is_purging)


class _LocalTransaction(SqlTransaction):
    def shape(self, table: Table, *, lossy: bool = False) -> None:
        super().shape(_stored(table))

    def purge(self, purge: Purge) -> None:
        super().purge(purge._replace(shape=_stored(purge.shape)))


class _LocalTarget(SqlTarget):
    def begin(self, generation: str, lock_timeout: float) -> _LocalTransaction:
        self._begin_at(generation, lock_timeout)
        with self._database.rolled_back_on_error():
            for statement in _SCHEMA:
                self._database.execute(statement)
            if self._database.describe(receipts_table.NAME) is None:
                self._database.execute(self._database.dialect.create_receipts_view(receipts_table.NAME))
        return _LocalTransaction(self._database, generation)


class LocalRecord(Record):
    """A SQLite file beside the ledger."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._database = SqliteDatabase(file, f"{file.parent.name}/{file.name}")
        self._target = _LocalTarget(self._database)
        self.tables = Tables(self._database, "")

    def lock(self) -> AbstractContextManager[None]:
        return self._target.lock()

    def read_state(self, tables: Collection[str], known_generation: str | None) -> TargetState:
        names = {_PRIVATE + name: name for name in tables}
        state = self._target.read_state(names, known_generation)
        shapes = {names[own]: replace(table, name=names[own]) for own, table in state.tables.items()}
        return TargetState(state.generation, state.next_file_id, shapes, receipts=state.receipts)

    def begin(self, generation: str, lock_timeout: float) -> RecordTransaction:
        return self._target.begin(generation, lock_timeout)

    def rejects(self, file_id: int) -> Iterator[Reject]:
        return self._target.rejects(file_id)

    def erase(self, table: Table) -> None:
        self._target.erase(_stored(table))

    def close(self) -> None:
        self._target.close()

    # For the record that takes its place

    def exists(self) -> bool:
        return self._database.exists()

    def recorded_tables(self) -> list[str]:
        return [name.removeprefix(_PRIVATE) for name in SqlTables(self._database).recorded] if self.exists() else []

    def all_rejects(self) -> Iterator[Reject]:
        return (Reject(*row) for row in self.rows_of(REJECTS, Reject._fields))

    def rows_of(self, table: str, columns: Sequence[str]) -> Iterator[Sequence[Any]]:
        """An older release made fewer tables, and left out some last columns."""
        if self.exists() and (relation := self._database.describe(table)):
            stored = [column for column in columns if column in relation.columns]
            yield from self._database.query(self._database.dialect.select(table, stored))

    def remove(self) -> None:
        self.close()
        try:
            for file in database_files(self._file):
                with suppress(FileNotFoundError):
                    file.unlink()
        except OSError as error:
            raise TargetError(f"cannot remove {self._database.name}: {error.strerror}.", "Delete it.") from error

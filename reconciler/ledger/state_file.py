"""Opens and locks the ledger's file, and translates its faults."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reconciler import locking
from reconciler.errors import LedgerError
from reconciler.ledger.migrations import create, is_current, migrate

if TYPE_CHECKING:
    from sqlite_utils import Database

_BUSY_SECONDS = 60


@contextmanager
def translated(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise LedgerError(
                f'the ledger "{path}" is damaged: {cause}.',
                "Delete it. The next run rebuilds it from the receipts in the targets; only the history is lost.",
            ) from error
        raise LedgerError(
            f'cannot use the ledger "{path}": {cause}.',
            "Check that its folder is writable and has space, or name another ledger with --state.",
        ) from error


@contextmanager
def lock_ledger(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with translated(path):
            stack.enter_context(locking.exclusive(path, "the ledger"))
        yield


class StateFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with translated(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = connection = sqlite3.connect(path, isolation_level=None, timeout=_BUSY_SECONDS)
            try:
                if not is_current(connection):
                    with self._writing():
                        if self._rows("SELECT 1 FROM sqlite_master"):
                            migrate(self._db, path)
                        else:
                            create(connection)
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA synchronous = NORMAL")
            except BaseException:
                connection.close()
                raise

    @cached_property
    def _db(self) -> Database:
        """sqlite-utils is slow to import, so whatever a plan or an apply needs uses the connection itself."""
        from sqlite_utils import Database

        return Database(self._connection, recursive_triggers=False, execute_plugins=False)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with translated(self._path), self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def _rows(self, sql: str, *values: object) -> list[Any]:
        with translated(self._path):
            return self._connection.execute(sql, values).fetchall()

    def _each_row(self, sql: str, values: Sequence[object] | Mapping[str, object]) -> Iterator[Any]:
        """For rows that may be too many for memory. They have to be read to the end before anything is written."""
        with translated(self._path):
            yield from self._connection.execute(sql, values)

    def _records(self, table: str, where: str, *values: object, order_by: str, limit: int | None = None) -> list[Any]:
        with translated(self._path):
            return list(self._db.table(table).rows_where(where, values, order_by=order_by, limit=limit))

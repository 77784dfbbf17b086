"""Commits to MySQL, whose tables can share a transaction but whose DDL commits by itself.

A load is one transaction of the database. New tables and columns are made ahead of it, and go again if it fails.
Whatever needs other DDL goes through the journal. Either need can show in mid-transaction, so the calls so far are
kept, to be made again after a rollback.
"""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from reconciler.errors import StoppedError, TargetError
from reconciler.model import Commit, Receipt, Reject, Table
from reconciler.targets import Transaction
from reconciler.targets.mysql.database import MysqlDatabase, WouldCommit
from reconciler.targets.purges import Purge
from reconciler.targets.renames import Renames
from reconciler.targets.shapes import rows_table
from reconciler.targets.sql.journal_entries import keep_made_ahead
from reconciler.targets.sql.journaled import JournaledSqlTarget
from reconciler.targets.sql.store import SqlStore
from reconciler.targets.sql.transaction import SqlTransaction

if TYPE_CHECKING:
    import pyarrow as pa

_IN_MEMORY = 16 << 20


class _Calls:
    """The calls that a transaction has had. Those that outgrow memory go to a temporary file that has no name."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "Free some space there, or set TMPDIR to another folder."
            raise TargetError(f"cannot keep rows in the temporary folder: {error.strerror}.", remedy) from error

    def add(self, method: str, arguments: Sequence[Any], options: dict[str, Any]) -> None:
        with self._translated():
            pickle.dump((method, arguments, options), self._file, pickle.HIGHEST_PROTOCOL)

    def repeat_on(self, transaction: Transaction) -> None:
        with self._translated():
            end = self._file.seek(0, 2)
            self._file.seek(0)
            while self._file.tell() < end:
                method, arguments, options = pickle.load(self._file)
                getattr(transaction, method)(*arguments, **options)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


class _Packed:
    """It is unpickled as its batch. A slice of a batch would by itself be pickled with all the other rows."""

    def __init__(self, rows: pa.RecordBatch) -> None:
        self._rows = rows

    def __reduce__(self) -> tuple[Any, ...]:
        import pyarrow as pa

        return pa.ipc.read_record_batch, (self._rows.serialize(), self._rows.schema)


class MysqlTransaction:
    def __init__(self, database: MysqlDatabase, generation: str, lock_timeout: float, target: MysqlTarget) -> None:
        self._database = database
        self._generation = generation
        self._lock_timeout = lock_timeout
        self._begin_again: Callable[[], None] = partial(target.begin_again, generation, lock_timeout)
        self._begin_journaled = partial(JournaledSqlTarget.begin, target, generation, lock_timeout)
        self._journaled: Transaction | None = None
        self._calls = _Calls()
        self._made_ahead: dict[str, Table] = {}
        self._unindexed: set[str] = set()
        self._restoring: set[str] = set()
        self._checked: set[str] = set()
        self._has_rows = False
        self._is_behind = False
        """Whether the calls so far were rolled back, and are still to be made again."""
        self._direct = self._start()

    def _start(self) -> SqlTransaction:
        self._database.refuse_ddl()
        direct = SqlTransaction(self._database, self._generation)
        direct.tables.restoring = self._restoring
        if self._made_ahead:
            keep_made_ahead(self._database)
        for table in self._made_ahead.values():
            direct.tables.record(table)
        return direct

    def _call(self, method: str, *arguments: Any, **options: Any) -> None:
        if self._journaled:
            getattr(self._journaled, method)(*arguments, **options)
            return
        self._calls.add(method, (arguments[0], _Packed(arguments[1])) if method == "write" else arguments, options)
        if not self._is_behind:
            with self._journaled_if_needed():
                getattr(self._direct, method)(*arguments, **options)

    @contextmanager
    def _journaled_if_needed(self) -> Iterator[None]:
        try:
            yield
        except WouldCommit:
            self._turn_to_journal()

    def _turn_to_journal(self) -> Transaction:
        if self._journaled is None:
            self._database.rollback()
            self._journaled = self._begin_journaled()
            self._calls.repeat_on(self._journaled)
        return self._journaled

    def _catch_up(self) -> None:
        if self._is_behind and not self._journaled:
            self._is_behind = False
            with self._journaled_if_needed():
                self._calls.repeat_on(self._direct)

    def _require_transactions(self, name: str) -> None:
        if name not in self._checked:
            for stored in {name, rows_table(self._direct.tables.recorded.get(name) or Table(name))}:
                self._database.require_transactions(stored)
            self._checked.add(name)

    @contextmanager
    def _apart(self) -> Iterator[SqlStore]:
        """For DDL. The calls so far are rolled back first."""
        self._begin_again()
        yield SqlStore(self._database, self._lock_timeout)
        self._begin_again()
        self._direct, self._is_behind = self._start(), True

    def shape(self, table: Table, *, lossy: bool = False) -> None:
        self._require_transactions(table.name)
        tables = self._direct.tables
        if not (self._journaled or tables.has_shape(table)) and (additions := tables.additions_for(table)):
            with self._apart() as store:
                store.make_ahead(additions)
                self._made_ahead[table.name] = additions.shape
            if additions.columns is None:
                self._unindexed.add(table.name)
        self._call("shape", table, lossy=lossy)

    def write(self, table: str, rows: pa.RecordBatch) -> None:
        # Once rows were rolled back, they wait for the commit. So many new columns cost no more than one.
        if not self._has_rows:
            self._catch_up()
        self._has_rows = True
        self._call("write", table, rows)

    def clear(self, table: str, file_ids: Collection[int]) -> None:
        if file_ids:
            self._require_transactions(table)
            if table in self._unindexed and self._has_rows and not self._journaled:
                # Without its index, the whole table would be read for each file.
                with self._apart() as store:
                    store.index_made_ahead()
                self._unindexed.clear()
            self._call("clear", table, list(file_ids))

    def purge(self, purge: Purge) -> None:
        self._turn_to_journal()
        self._call("purge", purge)

    def rename_columns(self, table: str, renames: Renames) -> None:
        self._turn_to_journal()
        self._call("rename_columns", table, renames)

    def restore_types(self, table: str) -> None:
        self._restoring.add(table)
        self._call("restore_types", table)

    def merge_again(self, table: str) -> None:
        self._call("merge_again", table)

    def drop_if_empty(self, table: str) -> None:
        self._call("drop_if_empty", table)

    def reject(self, rejects: Sequence[Reject]) -> None:
        if rejects:
            self._call("reject", list(rejects))

    def record(self, receipts: Sequence[Receipt]) -> None:
        self._call("record", list(receipts))

    def forget(self, file_ids: Collection[int]) -> None:
        self._call("forget", list(file_ids))

    def commit(self) -> Commit:
        try:
            self._catch_up()
            if not self._journaled:
                with suppress(WouldCommit):
                    commit = self._direct.commit()
                    self._index_new_tables()
                    return commit
            return self._turn_to_journal().commit()
        finally:
            self._calls.close()

    def _index_new_tables(self) -> None:
        """The rows are committed whatever happens here, and the next transaction tries again."""
        if self._unindexed:
            with suppress(TargetError, StoppedError):
                SqlStore(self._database, self._lock_timeout).discard()

    def rollback(self) -> None:
        self._calls.close()
        self._database.rollback()
        SqlStore(self._database, self._lock_timeout).discard()


class MysqlTarget(JournaledSqlTarget):
    _database: MysqlDatabase

    def begin(self, generation: str, lock_timeout: float) -> Transaction:
        self._begin_with_journal(generation, lock_timeout)
        return MysqlTransaction(self._database, generation, lock_timeout, self)

    def begin_again(self, generation: str, lock_timeout: float) -> None:
        """Rolls back, and keeps what was made ahead."""
        self._begin_at(generation, lock_timeout)

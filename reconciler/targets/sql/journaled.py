"""A SQL database as a target that commits through the journal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from reconciler.errors import TargetError
from reconciler.targets import Transaction
from reconciler.targets.cluster_tasks import ClusterTask
from reconciler.targets.journal import JournaledTransaction, recover
from reconciler.targets.sql import bookkeeping
from reconciler.targets.sql.database import JournaledDatabase
from reconciler.targets.sql.dialect import JOURNAL
from reconciler.targets.sql.store import SqlStore
from reconciler.targets.sql.tables import SqlTables
from reconciler.targets.sql.target import SqlTarget
from reconciler.targets.sql.unfinished import TablesOnceFinished


class JournaledSqlTarget(SqlTarget):
    """It takes one writer at a time, so its database's `lock` has to keep every other apply out."""

    _database: JournaledDatabase

    def __init__(self, database: JournaledDatabase) -> None:
        super().__init__(database)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """An apply that has nothing else to do also finishes the last commit."""
        with super().lock():
            if self._database.exists():
                self._recover(0)
            yield

    def _recover(self, lock_timeout: float) -> None:
        with self._database.rolled_back_on_error():
            self._database.begin(write=True, lock_timeout=lock_timeout)
            # This refuses a newer format, whose intents may mean something else.
            bookkeeping.read_meta(self._database)
            recover(SqlStore(self._database, lock_timeout))

    def begin(self, generation: str, lock_timeout: float) -> Transaction:
        self._begin_with_journal(generation, lock_timeout)
        return JournaledTransaction(SqlStore(self._database, lock_timeout), generation)

    def _begin_with_journal(self, generation: str, lock_timeout: float) -> None:
        database = self._database
        self._recover(lock_timeout)
        self._begin_at(generation, lock_timeout)
        if database.describe(JOURNAL) is None:
            with self._database.rolled_back_on_error():
                database.execute(database.dialect.create_table(JOURNAL, {"kind": "text", "content": "text"}))

    def begin_task(self, task: ClusterTask, lock_timeout: float) -> Transaction:
        raise TargetError(f"{self._database.name} takes one writer at a time.", "Apply without a cluster.")

    @contextmanager
    def _reading(self) -> Iterator[SqlTables]:
        with super()._reading():
            yield TablesOnceFinished(self._database)

    def _inspecting(self) -> AbstractContextManager[SqlTables]:
        """An apply may finish the intent meanwhile, and drop its staged rows."""
        return self._reading()

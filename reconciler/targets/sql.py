"""The table target that all SQL databases share: receipts, rejects and the generation token."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from reconciler.errors import StalePlanError, TargetError
from reconciler.model import CURRENT_STATES, FILE_ID, Commit, Receipt, Reject, Table
from reconciler.targets import Inventory, Survey, Transaction
from reconciler.targets.database import Database
from reconciler.targets.sharing import Share, new_generation, require_solitude
from reconciler.targets.sql_tables import RECEIPTS, TABLES, SqlTables, storage

if TYPE_CHECKING:
    import pyarrow as pa

RECEIPTS_VERSION = 1
META = "_reconciler_meta"
REJECTS = "_reconciler_rejects"

_ALL_RECEIPTS = f"SELECT {', '.join(Receipt._fields)} FROM {RECEIPTS}"
_COMMITTING = "commit"
"""The lock under which the generation is checked and changed. It holds even where a pooler has lost the apply's."""
_ESCAPE = "\uffff"
"""Not a character. Where text cannot hold a NUL, a rejected row has this and a 0 for one, and two of it for itself."""


def _bookkeeping(database: Database) -> Iterator[str]:
    yield f"""CREATE TABLE {META} (
        format_version INTEGER NOT NULL, generation TEXT NOT NULL, next_file_id BIGINT NOT NULL)"""
    yield f"INSERT INTO {META} VALUES ({RECEIPTS_VERSION}, '', 1)"
    yield f"CREATE TABLE {TABLES} (name TEXT PRIMARY KEY, shape TEXT NOT NULL)"
    yield f"""CREATE TABLE {RECEIPTS} (
        file_id {database.sql_type("integer")} PRIMARY KEY, mapping TEXT NOT NULL, table_name TEXT NOT NULL,
        path TEXT NOT NULL, state TEXT NOT NULL, sha256 TEXT NOT NULL, size BIGINT NOT NULL, head BIGINT, stamp TEXT,
        recipe TEXT NOT NULL, origin TEXT NOT NULL, row_count BIGINT NOT NULL, rejected_count BIGINT NOT NULL,
        resume TEXT, hold TEXT, arrived_at TEXT NOT NULL, loaded_at TEXT NOT NULL)"""
    yield f"""CREATE TABLE {REJECTS} (
        file_id BIGINT NOT NULL, part TEXT, line BIGINT NOT NULL, column_name TEXT, value TEXT,
        reason TEXT NOT NULL, raw TEXT NOT NULL, loaded BOOLEAN NOT NULL)"""
    if database.indexing != "never":
        current = f"WHERE state IN {CURRENT_STATES}"
        yield f"CREATE UNIQUE INDEX {RECEIPTS}_path ON {RECEIPTS} (mapping, table_name, path) {current}"
        yield f"CREATE INDEX {REJECTS}_file ON {REJECTS} (file_id, line)"


def _escaped(row: Sequence[object]) -> list[object]:
    return [v.replace(_ESCAPE, _ESCAPE * 2).replace("\0", f"{_ESCAPE}0") if isinstance(v, str) else v for v in row]


def _unescaped(row: Sequence[object]) -> list[object]:
    return [re.sub(f"{_ESCAPE}(.)", lambda m: m[1].replace("0", "\0"), v) if isinstance(v, str) else v for v in row]


def _meta(database: Database) -> tuple[str, int] | None:
    """The generation and the next file id."""
    if database.describe(META) is None:
        return None
    [(version, *meta)] = database.query(f"SELECT * FROM {META}")
    if version > RECEIPTS_VERSION:
        raise TargetError(f"{database.name} was written by a newer release.", "Upgrade reconciler.")
    return meta[0], meta[1]


def _generation(database: Database) -> str:
    return (_meta(database) or ("", 1))[0]


def _listed(file_ids: Collection[int]) -> str:
    return ",".join(f"{file_id:d}" for file_id in file_ids)


class SqlTarget:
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
            meta = _meta(database)
            generation, next_file_id = meta or ("", 1)
            receipts: list[Receipt] | None = []
            if generation == known_generation:
                receipts = None
            elif meta:
                receipts = list(map(Receipt._make, database.query(_ALL_RECEIPTS)))
            found = SqlTables(database).survey(tables)
            return Survey(generation, next_file_id, *found, receipts)
        finally:
            database.rollback()

    def encode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return self._database.encode(rows)

    def begin(self, generation: str, patience: float) -> Transaction:
        database = self._database
        with self._beginning(patience, _COMMITTING):
            meta = _meta(database)
            if (meta[0] if meta else "") != generation:
                raise StalePlanError(f"{database.name} was changed by another apply meanwhile.", "Apply again.")
            if meta is None:
                database.create_schema()
                for statement in _bookkeeping(database):
                    database.execute(statement)
        return SqlTransaction(database, generation)

    def begin_share(self, share: Share, patience: float) -> Transaction:
        database = self._database
        # Of two runs of one task, the second waits here, and then finds the receipts changed.
        with self._beginning(patience, f"file {share.file_ids[0]}"):
            generation = _generation(database)
            share.require_team(generation, database.name)
            share.require_same(self.receipts(share.file_ids))
        return SqlTransaction(database, generation, share)

    @contextmanager
    def _beginning(self, patience: float, lock: str) -> Iterator[None]:
        try:
            self._database.begin(write=True, patience=patience)
            self._database.hold(lock)
            yield
        except BaseException:
            with suppress(TargetError):
                self._database.rollback()
            raise

    def receipts(self, file_ids: Collection[int]) -> list[Receipt]:
        if self._database.describe(RECEIPTS) is None:
            return []
        return list(map(Receipt._make, self._database.query(f"{_ALL_RECEIPTS} WHERE file_id IN ({_listed(file_ids)})")))

    def count_filled(self, table: str, columns: Collection[str]) -> Mapping[int | None, int]:
        quote = self._database.quote
        storage = quote(SqlTables(self._database).storage_of(table) or table)
        filled = " OR ".join(f"{quote(column)} IS NOT NULL" for column in columns)
        return dict(self._database.query(f"SELECT {FILE_ID}, count(*) FROM {storage} WHERE {filled} GROUP BY 1"))

    def inventory(self, table: str, deep: bool) -> Inventory:
        rows = self._database.quote(SqlTables(self._database).storage_of(table) or table)
        return Inventory(dict(self._database.query(f"SELECT {FILE_ID}, count(*) FROM {rows} GROUP BY 1")))

    def values(self, table: Table, columns: Sequence[str]) -> Iterator[Sequence[object]]:
        database = self._database
        selected = (database.plainly(database.quote(name), table.columns.get(name, "integer")) for name in columns)
        yield from database.stream(f"SELECT {', '.join(selected)} FROM {database.quote(storage(table))}")

    def select(self, query: str) -> Sequence[Sequence[object]]:
        if not self._database.exists():
            raise TargetError(f"{self._database.name} does not exist yet.")
        self._database.begin(write=False)
        try:
            return self._database.select(query)
        finally:
            self._database.rollback()

    def rejects(self, file_id: int) -> Iterator[Reject]:
        query = f"SELECT {', '.join(Reject._fields)} FROM {REJECTS} WHERE file_id = ? ORDER BY part, line"
        rows = self._database.stream(query, [file_id])
        return map(Reject._make, rows if self._database.holds_nul else map(_unescaped, rows))

    def close(self) -> None:
        self._database.close()


class SqlTransaction:
    def __init__(self, database: Database, generation: str, share: Share | None = None) -> None:
        self._database = database
        self._share = share
        self._tables = SqlTables(database, partial(require_solitude, share))
        self._commit = Commit(generation, new_generation(share))
        self._gathered: list[pa.RecordBatch] = []
        self._gathered_for = ""
        self._gathered_bytes = 0

    def shape(self, table: Table, *, lossy: bool = False) -> None:
        if not self._tables.has_shape(table):
            self._flush()
            self._tables.shape(table, lossy=lossy)

    def drop_if_empty(self, table: str) -> None:
        self._flush()
        self._tables.drop_if_empty(table)

    def clear(self, table: str, file_ids: Collection[int]) -> None:
        if not file_ids:
            return
        self._flush()
        self._delete(REJECTS, "file_id", file_ids)
        if storage := self._tables.storage_of(table):
            self._delete(storage, FILE_ID, file_ids)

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
        if batches:
            self._database.insert(*self._tables.place_of(self._gathered_for, batches[0].schema.names), batches)

    def reject(self, rejects: Sequence[Reject]) -> None:
        self._insert(REJECTS, Reject._fields, rejects if self._database.holds_nul else list(map(_escaped, rejects)))

    def record(self, receipts: Sequence[Receipt]) -> None:
        self._commit.recorded.update((receipt.file_id, receipt) for receipt in receipts)

    def forget(self, file_ids: Collection[int]) -> None:
        self._delete(RECEIPTS, "file_id", file_ids)
        self._commit.forgotten.update(file_ids)
        for file_id in file_ids:
            self._commit.recorded.pop(file_id, None)

    def _insert(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self._database.insert_values(table, columns, rows)

    def _delete(self, table: str, column: str, file_ids: Collection[int]) -> None:
        if file_ids:
            self._database.execute(f"DELETE FROM {self._database.quote(table)} WHERE {column} IN ({_listed(file_ids)})")

    def commit(self) -> Commit:
        self._flush()
        self._delete(RECEIPTS, "file_id", self._commit.recorded)
        self._insert(RECEIPTS, Receipt._fields, list(self._commit.recorded.values()))
        self._tables.build_indexes()
        if self._share:
            self._database.hold(_COMMITTING)
            self._share.require_team(_generation(self._database), self._database.name)
        following = max(self._commit.recorded, default=0) + 1
        self._database.execute(f"UPDATE {META} SET generation = ?", [self._commit.after])
        self._database.execute(f"UPDATE {META} SET next_file_id = ? WHERE next_file_id < ?", [following] * 2)
        self._database.commit()
        return self._commit

    def rollback(self) -> None:
        self._database.rollback()

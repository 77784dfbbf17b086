"""A SQLite database, on the standard driver."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from reconciler.column_types import ColumnType
from reconciler.errors import TargetError
from reconciler.targets.adoption import UserColumn
from reconciler.targets.conversion import convert, misfit
from reconciler.targets.sql.database import (
    IN_USE,
    LEAST_LOCK_TIMEOUT,
    NO_SPACE,
    NOT_WRITABLE,
    DatabaseFile,
    Relation,
    lock_seconds,
)
from reconciler.targets.sql.dialect import SCRATCH, Dialect, quote
from reconciler.targets.sql.user_columns import NUMBER

if TYPE_CHECKING:
    import pyarrow as pa

_OLD = f"{SCRATCH}retyped"
_TYPES = {"integer": "INTEGER", "boolean": "INTEGER", "float": "REAL"}
_USERS_TYPES = {"INTEGER": "integer", "TEXT": "text", "BLOB": None, "REAL": "float"}
_NAMED_TYPES = {
    **dict.fromkeys(("NUMERIC", "DECIMAL", "NUMBER"), "float"),
    **dict.fromkeys(("DATETIME", "TIMESTAMP"), "datetime"),
    **dict.fromkeys(("BOOLEAN", "BOOL"), "boolean"),
    "DATE": "date",
    "TIME": "time",
}
_REMEDIES = {
    sqlite3.SQLITE_BUSY: IN_USE,
    sqlite3.SQLITE_FULL: NO_SPACE,
    sqlite3.SQLITE_IOERR: "Check that the disk works and has space, and apply again.",
    sqlite3.SQLITE_READONLY: "Make the file and its folder writable, and apply again.",
    sqlite3.SQLITE_CANTOPEN: NOT_WRITABLE,
    sqlite3.SQLITE_NOTADB: "Check the target's path.",
    sqlite3.SQLITE_CORRUPT: "Restore it from a backup, or move it away to load the files afresh.",
}


class SqliteDialect(Dialect):
    insertion_order = "_rowid_"

    def holds(self, stored: str, column_type: str) -> bool:
        """SQLite takes a type's name as a hint to convert what is stored: 007 to 7, or a float to 15 digits."""
        affinity = _affinity(stored)
        if affinity == "BLOB" or column_type == "boolean" or ColumnType.parse(column_type).is_time:
            return True
        if column_type == "integer":
            return affinity != "REAL"
        if column_type == "float":
            return affinity != "TEXT"
        return affinity == "TEXT"

    def sql_type(self, column_type: str) -> str:
        return _TYPES.get(column_type, "TEXT")

    def plainly(self, column: str, column_type: str) -> str:
        # A cast makes a number of any text, and Arrow an integer of any float. Either would hide an edit.
        if column_type in ("integer", "boolean"):
            return f"CASE typeof({column}) WHEN 'real' THEN CAST({column} AS TEXT) ELSE {column} END"
        return column

    def greatest_first(self, column: str, column_type: str) -> str:
        if ColumnType.parse(column_type).digits is None:
            return f"{column} DESC"
        # All of a column's values have the same number of places, so length and then text give their order.
        negative = f"{column} LIKE '-%'"
        return (
            f"CASE WHEN {negative} THEN -length({column}) ELSE length({column}) END DESC, "
            f"CASE WHEN {negative} THEN {column} END, {column} DESC"
        )

    def look_up(self, column: str, pairs: Iterable[tuple[int | str, int]], alias: str) -> str:
        # The plus takes the column's affinity away, with which SQLite would read all the pairs for each row.
        return super().look_up(f"+{column}", pairs, alias)


class SqliteDatabase(DatabaseFile):
    dialect = SqliteDialect()
    least_insert = 2 << 20
    _open: sqlite3.Connection | None = None

    @property
    def _connection(self) -> sqlite3.Connection:
        if self._open is None:
            self._open = self._connect()
        return self._open

    def _connect(self) -> sqlite3.Connection:
        # The lock is taken on another thread than the target's own, but never while that one works.
        connection = sqlite3.connect(
            self._path, timeout=LEAST_LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        try:
            # `after` deletes source files on the strength of a commit.
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA legacy_alter_table = ON")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._unusable(error.strerror, NOT_WRITABLE) from error
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
            if "too many columns" in str(error):
                remedy = "A table takes up to 1,998. Declare those that you need, and set extra_columns: ignore."
                raise self._refused(error, remedy) from error
            if code in (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG):
                raise self._refused(error) from error
            raise self._unusable(error, _REMEDIES.get(code, "")) from error

    def begin(self, *, write: bool, lock_timeout: float = 0) -> None:
        self.execute(f"PRAGMA busy_timeout = {lock_seconds(lock_timeout) * 1000:.0f}")
        self.execute(f"PRAGMA query_only = {not write}")
        if write and list(self.query("PRAGMA page_count")) == [(0,)]:
            # In WAL mode readers neither block a load nor wait for it. An existing file keeps its owner's mode.
            self.execute("PRAGMA page_size = 65536")
            self.execute("PRAGMA journal_mode = WAL")
        self.execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def checkpoint(self) -> None:
        self.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def rollback(self) -> None:
        with self._translated():
            self._connection.rollback()

    def query(self, sql: str, values: Sequence[Any] = ()) -> Iterator[tuple[Any, ...]]:
        with self._translated():
            cursor = self._connection.execute(sql, values)
            while rows := cursor.fetchmany(1000):
                yield from rows

    def select(self, sql: str) -> Sequence[Sequence[object]]:
        # These two get past query_only.
        barred = (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_PRAGMA)
        self._connection.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_DENY if action in barred else sqlite3.SQLITE_OK
        )
        try:
            return list(self.query(sql))
        finally:
            self._connection.set_authorizer(None)

    def insert_values(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> int:
        statement = f"INSERT INTO {self.dialect.into(table, columns)} VALUES ({','.join('?' * len(columns))})"
        with self._translated():
            return self._connection.executemany(statement, rows).rowcount

    def insert(self, table: str, columns: Sequence[str], batches: Sequence[pa.RecordBatch]) -> int:
        from reconciler.targets.sqlite.inserts import statements

        most = self._connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
        with self._translated():
            inserts = statements(partial(self.dialect.into, table), columns, batches, most)
            return sum(self._connection.execute(sql, values).rowcount for sql, values in inserts)

    def has_triggers(self, table: str) -> bool:
        # ON CONFLICT REPLACE deletes rows without counting them, as a trigger may.
        acts = "type = 'trigger' OR sql LIKE '%CONFLICT%REPLACE%'"
        query = f"SELECT 1 FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND ({acts})"
        return bool(list(self.query(query, [table])))

    def describe(self, name: str) -> Relation | None:
        query = "SELECT type FROM sqlite_master WHERE name = ? COLLATE NOCASE AND type != 'trigger'"
        for (kind,) in list(self.query(query, [name])):
            # A view's columns cannot be asked for once the table under it is gone.
            return Relation(kind == "view", self._columns(name) if kind == "table" else {})
        return None

    def _columns(self, table: str) -> dict[str, str]:
        return dict(self.query("SELECT name, upper(type) FROM pragma_table_info(?)", [table]))

    def user_columns(self, table: str) -> list[UserColumn]:
        query = 'SELECT name, upper(type), "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?)'
        return [
            _user_column(name, stored)._replace(
                is_nullable=not is_required,
                has_default=default is not None or bool(is_key and stored == "INTEGER"),
                is_generated=bool(is_hidden),
            )
            for name, stored, is_required, default, is_key, is_hidden in self.query(query, [table])
        ]

    def retype(self, table: str, changes: Mapping[str, tuple[str, str]], *, lossy: bool) -> None:
        """SQLite cannot change a column's type, so the table is made anew, with its indexes and triggers."""
        misfits: list[TargetError] = []

        def converted(column: str, value: Any) -> Any:
            new = convert(value, *changes[column])
            if new is None and value is not None and not misfits:
                misfits.append(TargetError(*misfit(column, value, changes[column][1])))
            return new

        schema = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY type != 'table'"
        (create,), *attached = self.query(schema, [table])
        columns = self._columns(table)
        for column, (_, new_type) in changes.items():
            create = _redeclared(create, column, columns[column], self.dialect.declared_type(new_type))
        selected = [f"_reconciler_convert(?, {quote(name)})" if name in changes else quote(name) for name in columns]
        self._connection.create_function("_reconciler_convert", 2, converted)
        self.execute(self.dialect.rename_table(table, _OLD))
        self.execute(create)
        self.execute(
            f"INSERT INTO {quote(table)} SELECT {', '.join(selected)} FROM {_OLD}",
            [name for name in columns if name in changes],
        )
        if misfits and not lossy:
            raise misfits[0]
        self.execute(self.dialect.drop_table(_OLD))
        for (statement,) in attached:
            self.execute(statement)

    def drop_column(self, table: str, column: str) -> None:
        """Its indexes go with it, as they do in Postgres."""
        query = "SELECT i.name FROM pragma_index_list(?) AS i, pragma_index_info(i.name) AS c WHERE c.name = ?"
        for (index,) in list(self.query(f"{query} AND i.origin = 'c'", [table, column])):
            self.execute(self.dialect.drop_index(index, table))
        super().drop_column(table, column)

    def erase(self, tables: Collection[str]) -> None:
        """Any free page may have old values, so the whole file is written again. Then its log is emptied."""
        self.execute("PRAGMA query_only = false")
        self.execute("VACUUM")
        [(is_busy, *_)] = self.query("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy:
            raise TargetError(
                f"the purged values are still in the files of {self.name}, since it is being read.", IN_USE
            )

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None


def _redeclared(create: str, column: str, old: str, new: str) -> str:
    """A CREATE TABLE with another type for a column. Whoever rebuilt the table may have quoted names in any way."""
    names = "|".join(map(re.escape, (quote(column), f"[{column}]", f"`{column}`", f"'{column}'", column)))
    gap = r"(?:\s|--.*\n|/\*.*?\*/)*"
    found = re.search(rf"([(,]{gap}(?:{names}))(?!\w){gap}{re.escape(old)}", create, re.IGNORECASE)
    if found is None:
        remedy = f"Rebuild the table with {quote(column)} {new}, and run `reconciler apply --repair --deep`."
        raise TargetError(f'the column "{column}" cannot be found in its table\'s definition.', remedy)
    return f"{create[: found.end(1)]} {new}{'' if old else ' '}{create[found.end() :]}"


def _user_column(name: str, stored: str) -> UserColumn:
    """SQLite keeps to no length or precision, and a decimal is a float."""
    if (affinity := _affinity(stored)) != "NUMERIC":
        return UserColumn(name, stored, _USERS_TYPES[affinity])
    if kind := _NAMED_TYPES.get(stored.partition("(")[0].strip()):
        return UserColumn(name, stored, kind)
    # Under any other name, a text that looks like a number is stored as one.
    return UserColumn(name, stored, unfit=rf"^\s*{NUMBER}\s*$")


def _affinity(stored: str) -> str:
    """These are SQLite's own rules, in their order."""
    rules = {"INTEGER": "INT", "TEXT": "CHAR|CLOB|TEXT", "BLOB": "BLOB|^$", "REAL": "REAL|FLOA|DOUB"}
    return next((affinity for affinity, sign in rules.items() if re.search(sign, stored)), "NUMERIC")

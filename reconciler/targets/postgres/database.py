"""A PostgreSQL database, on psycopg. Rows go in by COPY.

A pooler may give each transaction another server connection. So every statement runs in a transaction, which makes
its own settings and leaves nothing behind.
"""

from __future__ import annotations

import os
import platform
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.types.string import TextLoader
from pydantic import SecretStr

from reconciler.errors import TargetError
from reconciler.targets.adoption import UserColumn
from reconciler.targets.postgres.connection import WatchedConnection
from reconciler.targets.postgres.dependents import copy_grants, view_replaced, views_set_aside, views_to_set_aside
from reconciler.targets.postgres.dialect import PostgresDialect
from reconciler.targets.postgres.locks import lock_key, pooled_lock, session_lock
from reconciler.targets.sql.database import (
    CONNECTION_LOST,
    IN_USE,
    NO_SPACE,
    NOT_ALLOWED,
    NOT_PRIMARY,
    Database,
    Relation,
    lock_seconds,
)
from reconciler.targets.sql.dialect import TABLES, quote
from reconciler.targets.sql.retype import conversions
from reconciler.targets.sql.user_columns import user_column

if TYPE_CHECKING:
    import pyarrow as pa

# A machine that has vanished is given two minutes.
_DEFAULTS = {
    "connect_timeout": 15,
    "keepalives_idle": 60,
    "keepalives_interval": 10,
    "keepalives_count": 6,
}
_SETTINGS = {"TimeZone": "UTC", "DateStyle": "ISO, YMD", "extra_float_digits": "3"}
_KEEPALIVES = {"tcp_keepalives_idle": "60", "tcp_keepalives_interval": "10"}
"""So that the server ends the lock of a machine that vanished."""
_SET = "SELECT pg_backend_pid(), set_config(name, value, ?) FROM unnest(?::text[], ?::text[]) AS wanted (name, value)"
_REFUSALS = ("22", "23", "54", "P0", "42701")
"""SQLSTATEs: bad data, a constraint, a limit, a trigger's exception, and two columns of one name."""
_REMEDIES = {
    "55P03": IN_USE,
    "53100": NO_SPACE,
    "42501": NOT_ALLOWED,
    "25006": NOT_PRIMARY,
    "2BP01": "Drop what depends on it, apply, and create that again.",
    "40": "Apply again.",
}
_FIRST_FETCH, _FETCHED_BYTES = 100, 2 << 20

_TYPES = "SELECT attname, atttypid::regtype::text FROM pg_attribute WHERE attrelid = to_regclass(?)"
# An unqualified name is looked for in pg_catalog first.
_RELATION = """
SELECT relkind = 'v', array(
    SELECT ARRAY[attname::text, upper(
        CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) ELSE format_type(atttypid, atttypmod) END)]
    FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace WHERE relname = ? AND nspname IN (?, 'pg_catalog')
"""
_USER_COLUMNS = """
SELECT attname::text,
    CASE typtype
        WHEN 'd' THEN format_type(typbasetype, typtypmod)
        WHEN 'e' THEN (
            SELECT concat('enum(', string_agg(concat(chr(39), replace(enumlabel, chr(39), repeat(chr(39), 2)), chr(39)),
                ', ' ORDER BY enumsortorder), ')')
            FROM pg_enum WHERE enumtypid = t.oid)
        ELSE format_type(atttypid, atttypmod) END,
    NOT (attnotnull OR typnotnull), atthasdef OR attidentity <> '' OR typdefault IS NOT NULL,
    attgenerated <> '' OR attidentity = 'a'
FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_UNIDENTIFIED = """
SELECT relname FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
WHERE nspname = ? AND relkind = 'r' AND relreplident = 'd' AND pg_has_role(relowner, 'USAGE')
    AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
    AND (nspname, relname) IN (SELECT schemaname, tablename FROM pg_publication_tables
        JOIN pg_publication USING (pubname) WHERE pubupdate OR pubdelete)
ORDER BY relname
"""
_FEWEST_TO_VACUUM = 1000
# A fifth of the rows is autovacuum's own default.
_IS_BLOATED = "SELECT 1 FROM pg_class WHERE oid = to_regclass(?) AND reltuples / 5 <= ?"
_TRIGGERS = """
SELECT FROM pg_trigger WHERE NOT tgisinternal
    AND (tgrelid = to_regclass(?) OR tgrelid IN (SELECT relid FROM pg_partition_tree(to_regclass(?)))) LIMIT 1
"""


class PostgresDatabase(Database):
    dialect: PostgresDialect = PostgresDialect()
    least_insert = 8 << 20

    def __init__(self, url: SecretStr, schema: str) -> None:
        self._url = url
        self._schema = schema
        self.name = f'the Postgres schema "{schema}"'
        self._begun = 0
        self._has_identified_rows = False
        self._replaced: Counter[str] = Counter()
        """By table, the rows that were replaced since it was last vacuumed."""
        self._open: WatchedConnection | None = None

    @property
    def _connection(self) -> WatchedConnection:
        """It is never made again, since the lock would have gone with the first."""
        if self._open is None:
            self._open = self._connect()
        return self._open

    def _connect(self) -> WatchedConnection:
        try:
            given = conninfo_to_dict(self._url.get_secret_value())
        except (psycopg.Error, UnicodeError):
            given = None
        # Outside the handler, as the library's error quotes the URL.
        if given is None or not str(given.get("port", "0")).replace(",", "").isdecimal():
            remedy = "Check its port and its parameters' names. In a password, write % as %25."
            raise TargetError("the url is not one that Postgres can read.", remedy)
        holder = {"fallback_application_name": f"reconciler process {os.getpid()} on {platform.node()}"}
        settings: dict[str, Any] = {**_DEFAULTS, **holder, **given, "client_encoding": "UTF8"}
        try:
            connection = WatchedConnection.connect(autocommit=True, prepare_threshold=None, **settings)
        except (psycopg.Error, UnicodeError) as error:
            cause = _first_line(error).removeprefix("connection failed: ")
            remedy = "Check the url's user and password." if "password" in cause else "Check the url and the server."
            raise TargetError(f"cannot connect to Postgres: {cause}.", remedy) from None
        connection.settings = settings
        connection.adapters.register_loader("json", TextLoader)
        return connection

    @cached_property
    def _is_direct(self) -> bool:
        """A pooler has no one server process to name to its client, so it makes up an id."""
        return self.query("SELECT pg_backend_pid()") == [(self._connection.info.backend_pid,)]

    @contextmanager
    def _in_transaction(self) -> Iterator[psycopg.Connection[tuple[Any, ...]]]:
        """In the open transaction, or else in one that only reads and ends with the block."""
        with self._translated():
            if self._connection.info.transaction_status != TransactionStatus.IDLE:
                yield self._connection
                return
            own = self._begun + 1
            try:
                self.begin(write=False)
                yield self._connection
            finally:
                # A stream that its reader dropped may be closed late, when another transaction is open.
                if self._begun == own:
                    self.rollback()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if self._open is not None and self._connection.fault:
                raise self._connection.fault from None
            state, cause = error.sqlstate or "", error.diag.message_primary or _first_line(error)
            if detail := error.diag.message_detail:
                cause += f" ({' '.join(detail.split()).rstrip('.')[:200]})"
            if state.startswith(_REFUSALS):
                raise self._refused(cause) from error
            lost = CONNECTION_LOST if isinstance(error, psycopg.OperationalError) else ""
            remedy = _REMEDIES.get(state) or _REMEDIES.get(state[:2], lost)
            if "replica identity" in cause:
                remedy = "Have its owner give it a primary key, or set REPLICA IDENTITY FULL on it."
            raise self._unusable(cause, remedy) from error

    def exists(self) -> bool:
        return bool(self.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", [self._schema]))

    def lock(self) -> AbstractContextManager[None]:
        key = lock_key("apply", self._schema)
        if not self._is_direct:
            info = self._connection.info
            return pooled_lock(self, key, (info.host, info.port, info.dbname))
        # Outside a transaction, whose rollback would undo them.
        with self._translated():
            self._connection.execute(*_bound(_SET, [False, list(_KEEPALIVES), list(_KEEPALIVES.values())]))
        return session_lock(self, key)

    def begin(self, *, write: bool, lock_timeout: float = 0) -> None:
        self.rollback()
        if write:
            self._vacuum()
        self._begun += 1
        mode = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
        self._connection.backend = None
        with self._translated():
            self._connection.execute(f"BEGIN ISOLATION LEVEL {mode}")
        settings = _SETTINGS | {
            # Unless it is named, pg_temp comes first, and another client of a pool may have left a table there.
            "search_path": f"{quote(self._schema)}, pg_temp",
            "lock_timeout": f"{lock_seconds(lock_timeout) * 1000:.0f}",
            **_KEEPALIVES,
        }
        self._connection.backend = self.query(_SET, [True, list(settings), list(settings.values())])[0][0]
        if write:
            # `after` deletes source files on the strength of a commit.
            self.execute(
                "SELECT set_config('synchronous_commit', 'on', true) "
                "WHERE current_setting('synchronous_commit') = 'off'"
            )
            self._identify_rows()

    def _identify_rows(self) -> None:
        """Gives a replica identity to the published tables that 0.1.0 made without one."""
        if self._has_identified_rows:
            return
        found = [name for (name,) in self.query(_UNIDENTIFIED, [self._schema])]
        if found and self.describe(TABLES):
            shapes = self.query(self.dialect.select(TABLES, ["name", "shape"]))
            made = {self.dialect.spelling(name) for name, shape in shapes if not orjson.loads(shape).get("is_adopted")}
            found = [name for name in found if name in made or name.startswith("_reconciler_")]
            for name in found:
                self.execute(self.dialect.identify_rows(name))
        # Until there is none to mend, since this transaction may be rolled back.
        self._has_identified_rows = not found

    def commit(self) -> None:
        self._connection.is_committing = True
        try:
            with self._translated():
                reply = self._connection.execute("COMMIT").statusmessage
        finally:
            self._connection.is_committing = False
        if reply != "COMMIT":
            raise TargetError(f"{self.name} rolled the transaction back.", "Apply again.")

    def hold(self, purpose: str) -> None:
        # Only reconciler takes these, so the wait is for work that is going on.
        [(before,)] = self.query("SHOW lock_timeout")
        self.execute("SET LOCAL lock_timeout = 0")
        self.execute("SELECT pg_advisory_xact_lock(?)", [lock_key(purpose, self._schema)])
        self.execute("SELECT set_config('lock_timeout', ?, true)", [before])

    def create_schema(self) -> None:
        if not self.exists():
            self.execute(f"CREATE SCHEMA {quote(self._schema)}")
        # The search path passes over a schema that the user may not use, and new tables would be temporary.
        if self.query("SELECT has_schema_privilege(?, 'USAGE')", [self._schema]) != [(True,)]:
            raise self._unusable("the user lacks USAGE on it", NOT_ALLOWED)

    def rollback(self) -> None:
        if self._open is not None and not self._connection.closed:
            with self._translated():
                self._connection.rollback()

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._in_transaction() as connection:
            cursor = connection.execute(*_bound(sql, values))
            return [] if cursor.description is None else cursor.fetchall()

    def stream(self, sql: str, values: Sequence[Any] = ()) -> Iterator[tuple[Any, ...]]:
        with self._in_transaction() as connection, connection.cursor(f"rows_{os.urandom(4).hex()}") as cursor:
            cursor.itersize = 5000
            yield from cursor.execute(*_bound(sql, values))

    def read_batches(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        from reconciler.targets.postgres.values import from_records

        with self._in_transaction() as connection, connection.cursor(f"rows_{os.urandom(4).hex()}") as cursor:
            cursor.execute(sql)
            count = _FIRST_FETCH
            while rows := cursor.fetchmany(count):
                records = "\n".join([text for (text,) in rows]).encode()
                count = max(1, _FETCHED_BYTES * len(rows) // len(records))
                yield from_records(records, schema)

    def select(self, sql: str) -> Sequence[Sequence[object]]:
        # A cursor can be declared only for one query, which rules out a COMMIT and what might follow it.
        with self._translated(), self._connection.cursor("items") as cursor:
            return cursor.execute(sql).fetchall()

    def encode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        from reconciler.targets.postgres.values import with_binary

        return with_binary(rows)

    def insert(self, table: str, columns: Sequence[str], batches: Sequence[pa.RecordBatch]) -> int:
        from reconciler.targets.postgres.values import BINARY, as_binary, as_csv

        columns = [column for column in columns if column != BINARY]
        # So that no one changes a type between the look and the COPY.
        self.execute(f"LOCK TABLE {self.dialect.quote(table)} IN ROW EXCLUSIVE MODE")
        types = dict(self.query(_TYPES, [self.dialect.quote(table)]))
        binary = as_binary(batches, [types.get(self.dialect.spelling(column), "") for column in columns])
        pieces = binary or list(map(as_csv, batches))
        statement = f"COPY {self.dialect.into(table, columns)} FROM STDIN (FORMAT {'binary' if binary else 'csv'})"
        with self._translated(), self._connection.cursor() as cursor:
            with cursor.copy(statement) as copy:
                for piece in pieces:
                    copy.write(piece)
            return cursor.rowcount

    def insert_values(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> int:
        with self._translated(), self._connection.cursor() as cursor:
            with cursor.copy(f"COPY {self.dialect.into(table, columns)} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            return cursor.rowcount

    def has_triggers(self, table: str) -> bool:
        return bool(self.query(_TRIGGERS, [self.dialect.quote(table)] * 2))

    def hides_rows(self, table: str) -> bool:
        return self.query("SELECT row_security_active(to_regclass(?))", [self.dialect.quote(table)]) == [(True,)]

    def describe(self, name: str) -> Relation | None:
        found = self.query(_RELATION, [self.dialect.spelling(name), self._schema])
        return next((Relation(is_view, dict(columns)) for is_view, columns in found), None)

    def user_columns(self, table: str) -> list[UserColumn]:
        return [
            user_column(name, stored)._replace(is_nullable=nullable, has_default=default, is_generated=generated)
            for name, stored, nullable, default, generated in self.query(_USER_COLUMNS, [self.dialect.quote(table)])
        ]

    def keep_insertion_order(self, table: str, *, is_needed: bool) -> None:
        """A row's place does not tell, since new rows fill the gaps that old ones left."""
        relation, column = self.describe(table), self.dialect.insertion_order
        if relation and is_needed != (column in relation.columns):
            change = f"ADD {column} BIGINT GENERATED ALWAYS AS IDENTITY (CACHE 1000)" if is_needed else f"DROP {column}"
            self.execute(f"ALTER TABLE {self.dialect.quote(table)} {change}")

    def analyze(self, table: str, columns: Collection[str] = ()) -> None:
        self.execute(f"ANALYZE {self.dialect.into(table, columns) if columns else self.dialect.quote(table)}")

    def note_replaced(self, table: str, rows: int) -> None:
        self._replaced[table] += rows

    def _vacuum(self) -> None:
        """Autovacuum comes by once a minute, so a backlog would leave a table with the space of every version.

        VACUUM runs in no transaction, so behind a pooler it could not be watched.
        """
        for table, replaced in list(self._replaced.items()):
            name = f"{quote(self._schema)}.{self.dialect.quote(table)}"
            if replaced >= _FEWEST_TO_VACUUM and self._is_direct and self.query(_IS_BLOATED, [name, replaced]):
                del self._replaced[table]
                # These options keep it from waiting for anyone, and no load fails for want of it.
                with suppress(TargetError), self._translated():
                    self._connection.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {name}")

    def require_retypable(self, name: str, rows_table: str, columns: Collection[str]) -> None:
        views_to_set_aside(self, name, rows_table, columns)

    def retyping(self, name: str, rows_table: str, columns: Collection[str]) -> AbstractContextManager[None]:
        return views_set_aside(self, name, rows_table, columns)

    def replacing_view(self, name: str) -> AbstractContextManager[None]:
        return view_replaced(self, name)

    def copy_access(self, table: str, copy: str) -> None:
        copy_grants(self, table, copy)

    def retype(self, table: str, changes: Mapping[str, tuple[str, str]], *, lossy: bool) -> None:
        for name, (old, new) in changes.items():
            column, kind = self.dialect.quote(name), self.dialect.declared_type(new)
            with conversions(self, table, name, old, new, lossy=lossy) as differing:
                # USING takes no subquery, but a function may have one.
                found = f"SELECT new_text FROM {differing} WHERE old_text = $1"
                self.execute(f"CREATE INDEX ON {differing} USING hash (old_text)")
                self.execute(
                    "CREATE OR REPLACE FUNCTION pg_temp.converted(text) RETURNS text LANGUAGE sql STRICT "
                    f"AS 'SELECT CASE WHEN EXISTS ({found}) THEN ({found}) ELSE $1 END'"
                )
                converted = f"CAST(pg_temp.converted(CAST({column} AS TEXT)) AS {kind})"
                self.execute(f"ALTER TABLE {self.dialect.quote(table)} ALTER {column} TYPE {kind} USING {converted}")
                self.execute("DROP FUNCTION pg_temp.converted(text)")

    def erase(self, tables: Collection[str]) -> None:
        """Rewriting a table leaves out its dead rows and dropped columns. Its statistics have common values too."""
        names = ", ".join(f"{quote(self._schema)}.{self.dialect.quote(table)}" for table in sorted(tables))
        # VACUUM runs in no transaction, and so would wait for other programs without a limit.
        self.begin(write=True)
        try:
            self.execute(f"LOCK TABLE {names}")
        finally:
            self.rollback()
        with self._translated():
            self._connection.execute(f"VACUUM (FULL, ANALYZE) {names}")

    def close(self) -> None:
        if self._open is not None:
            self._connection.close()


def _bound(sql: str, values: Sequence[Any]) -> tuple[str, Sequence[Any] | None]:
    """Without values, psycopg leaves a `%` alone."""
    return (sql.replace("?", "%s"), values) if values else (sql, None)


def _first_line(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")

"""PostgreSQL's dialect, on psycopg. Rows go in by COPY."""

from __future__ import annotations

import hashlib
import os
import platform
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import TextLoader
from pydantic import SecretStr

from reconciler.errors import LockedError, RefusedError, TargetError
from reconciler.targets.postgres.dependents import views_set_aside
from reconciler.targets.postgres.names import spelling
from reconciler.targets.sql.database import IN_USE, LEAST_LOCK_TIMEOUT, NO_SPACE, Database, Relation, quote
from reconciler.targets.sql.retyping import conversions

if TYPE_CHECKING:
    import pyarrow as pa

# A statement may rightly take hours, so it is the connection that is timed: a silent peer is given two minutes.
_DEFAULTS = {
    "connect_timeout": 15,
    "keepalives_idle": 60,
    "keepalives_interval": 10,
    "keepalives_count": 6,
}
_SESSION = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "extra_float_digits": "3",
    "lock_timeout": f"{LEAST_LOCK_TIMEOUT}s",
    # So that the server ends the lock of a machine that vanished.
    "tcp_keepalives_idle": "60",
    "tcp_keepalives_interval": "10",
}
_REFUSALS = ("22", "23", "54", "P0", "42701")
"""SQLSTATEs: bad data, a constraint, a limit, a trigger's exception, and two columns of one name."""
_REMEDIES = {
    "55P03": IN_USE,
    "53100": NO_SPACE,
    "42501": "Grant the user that right, or set another schema.",
    "25006": "Only a primary server that takes writes can be applied to.",
    "2BP01": "Drop what depends on it, apply, and create that again.",
    "40": "Apply again.",
}
_LOST = "Check that the server is running, and apply again. Nothing will be loaded twice."
_HOLDER = """
SELECT application_name, pid FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND datname = current_database() AND (classid::int8 << 32 | objid::int8) = ?
"""
_TYPES = "SELECT attname, atttypid::regtype::text FROM pg_attribute WHERE attrelid = to_regclass(?)"
# An unqualified name is looked for in pg_catalog first.
_RELATION = """
SELECT relkind = 'v', array(
    SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace WHERE relname = ? AND nspname IN (?, 'pg_catalog')
"""


class PostgresDatabase(Database):
    insertion_order = "_reconciler_order"
    indexing = "at commit"
    holds_nul = False
    least_insert = 8 << 20

    def __init__(self, url: SecretStr, schema: str) -> None:
        self._url = url
        self._schema = schema
        self.name = f'the Postgres schema "{schema}"'

    @cached_property
    def _connection(self) -> psycopg.Connection[tuple[Any, ...]]:
        """Never made again, since the lock would have gone with the first."""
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
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
        except (psycopg.Error, UnicodeError) as error:
            cause = _first_line(error).removeprefix("connection failed: ")
            remedy = "Check the url's user and password." if "password" in cause else "Check the url and the server."
            raise TargetError(f"cannot connect to Postgres: {cause}.", remedy) from None
        try:
            connection.adapters.register_loader("json", TextLoader)
            session = _SESSION | {"search_path": quote(self._schema)}
            connection.execute(
                "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) AS wanted (name, value)",
                [list(session), list(session.values())],
            )
        except psycopg.Error:
            connection.close()
            raise
        return connection

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            state, cause = error.sqlstate or "", error.diag.message_primary or _first_line(error)
            if detail := error.diag.message_detail:
                cause += f" ({' '.join(detail.split()).rstrip('.')[:200]})"
            if state.startswith(_REFUSALS):
                raise RefusedError(f"{self.name} refused the rows: {cause}.") from error
            lost = _LOST if isinstance(error, psycopg.OperationalError) else ""
            remedy = _REMEDIES.get(state) or _REMEDIES.get(state[:2], lost)
            raise TargetError(f"cannot use {self.name}: {cause}.", remedy) from error

    def exists(self) -> bool:
        return bool(self.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", [self._schema]))

    def _lock_key(self, purpose: str) -> int:
        return int.from_bytes(hashlib.sha256(f"reconciler {purpose} {self._schema}".encode()).digest()[:7])

    @contextmanager
    def lock(self) -> Iterator[None]:
        """On the connection that writes, so that it outlasts the last commit of a process that was killed."""
        key = self._lock_key("apply")
        if self.query("SELECT pg_try_advisory_lock(?)", [key]) != [(True,)]:
            holders = [f"{name or 'a client'} (server process {pid})" for name, pid in self.query(_HOLDER, [key])]
            raise LockedError(
                f"{self.name} is locked by {next(iter(holders), 'another process')}.",
                "Wait for it with --lock-timeout. The lock ends with its connection, so it never needs removing.",
            )
        try:
            yield
        finally:
            with suppress(TargetError):
                self.execute("SELECT pg_advisory_unlock(?)", [key])

    def begin(self, *, write: bool, lock_timeout: float = 0) -> None:
        if not write:
            self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            return
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        self.execute(f"SET LOCAL lock_timeout = {min(max(lock_timeout, LEAST_LOCK_TIMEOUT), 1e6) * 1000:.0f}")
        # `after` deletes source files on the strength of a commit.
        self.execute(
            "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
        )

    def hold(self, purpose: str) -> None:
        # Only reconciler takes these, so the wait is for work that is going on.
        [(before,)] = self.query("SHOW lock_timeout")
        self.execute("SET LOCAL lock_timeout = 0")
        self.execute("SELECT pg_advisory_xact_lock(?)", [self._lock_key(purpose)])
        self.execute("SELECT set_config('lock_timeout', ?, true)", [before])

    def create_schema(self) -> None:
        if not self.exists():
            self.execute(f"CREATE SCHEMA {quote(self._schema)}")

    def rollback(self) -> None:
        if "_connection" in vars(self) and not self._connection.closed:
            with self._translated():
                self._connection.rollback()

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._translated():
            cursor = self._connection.execute(*_bound(sql, values))
            return [] if cursor.description is None else cursor.fetchall()

    def stream(self, sql: str, values: Sequence[Any] = ()) -> Iterator[tuple[Any, ...]]:
        with self._translated(), self._connection.cursor(f"rows_{os.urandom(4).hex()}", withhold=True) as cursor:
            cursor.itersize = 5000
            yield from cursor.execute(*_bound(sql, values))

    def select(self, sql: str) -> Sequence[Sequence[object]]:
        # A cursor can be declared only for one query, which rules out a COMMIT and what might follow it.
        with self._translated(), self._connection.cursor("items") as cursor:
            return cursor.execute(sql).fetchall()

    def encode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        from reconciler.targets.postgres.values import with_binary

        return with_binary(rows)

    def insert(self, table: str, columns: Sequence[str], batches: Sequence[pa.RecordBatch]) -> None:
        from reconciler.targets.postgres.values import BINARY, as_binary, as_csv

        columns = [column for column in columns if column != BINARY]
        # So that no one changes a type between the look and the COPY.
        self.execute(f"LOCK TABLE {self.quote(table)} IN ROW EXCLUSIVE MODE")
        types = dict(self.query(_TYPES, [self.quote(table)]))
        binary = as_binary(batches, [types.get(spelling(column), "") for column in columns])
        pieces = binary or list(map(as_csv, batches))
        with self._copying(f"{self.into(table, columns)} FROM STDIN (FORMAT {'binary' if binary else 'csv'})") as copy:
            for piece in pieces:
                copy.write(piece)

    def insert_values(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        with self._copying(f"{self.into(table, columns)} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    @contextmanager
    def _copying(self, what: str) -> Iterator[psycopg.Copy]:
        with self._translated(), self._connection.cursor() as cursor, cursor.copy(f"COPY {what}") as copy:
            yield copy

    def spelling(self, name: str) -> str:
        return spelling(name)

    def describe(self, name: str) -> Relation | None:
        return next(map(Relation._make, self.query(_RELATION, [spelling(name), self._schema])), None)

    def comparable(self, column: str, column_type: str) -> str:
        return f'{column}::text COLLATE "C"' if column_type in ("text", "json") else column

    def keep_insertion_order(self, table: str, *, is_needed: bool) -> None:
        """A row's place does not tell, since new rows fill the gaps that old ones left."""
        relation, column = self.describe(table), self.insertion_order
        if relation and is_needed != (column in relation.columns):
            change = f"ADD {column} BIGINT GENERATED ALWAYS AS IDENTITY (CACHE 1000)" if is_needed else f"DROP {column}"
            self.execute(f"ALTER TABLE {self.quote(table)} {change}")

    def rebuilding(self, name: str, rows_table: str, columns: Collection[str] | None) -> AbstractContextManager[None]:
        return views_set_aside(self, name, rows_table, columns)

    def retype(self, table: str, changes: Mapping[str, tuple[str, str]], *, lossy: bool) -> None:
        for name, (old, new) in changes.items():
            column, kind = self.quote(name), self.sql_type(new)
            with conversions(self, table, name, old, new, lossy=lossy) as differing:
                # USING takes no subquery, but a function may have one.
                found = f"SELECT new_text FROM {differing} WHERE old_text = $1"
                self.execute(f"CREATE INDEX ON {differing} USING hash (old_text)")
                self.execute(
                    "CREATE OR REPLACE FUNCTION pg_temp.converted(text) RETURNS text LANGUAGE sql STRICT "
                    f"AS 'SELECT CASE WHEN EXISTS ({found}) THEN ({found}) ELSE $1 END'"
                )
                converted = f"CAST(pg_temp.converted(CAST({column} AS TEXT)) AS {kind})"
                self.execute(f"ALTER TABLE {self.quote(table)} ALTER {column} TYPE {kind} USING {converted}")

    def close(self) -> None:
        if "_connection" in vars(self):
            self._connection.close()


def _bound(sql: str, values: Sequence[Any]) -> tuple[str, Sequence[Any] | None]:
    """Without values, psycopg leaves a `%` alone."""
    return (sql.replace("?", "%s"), values) if values else (sql, None)


def _first_line(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")

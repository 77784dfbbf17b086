"""A MySQL database, on PyMySQL. Rows go in by LOAD DATA LOCAL, or by INSERT where the server has that turned off."""

from __future__ import annotations

import hashlib
import math
import re
import ssl
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pymysql
from pymysql.constants import CR, ER

from reconciler.errors import LockedError, RefusedError, StoppedError, TargetError
from reconciler.targets.adoption import UserColumn
from reconciler.targets.mysql.connection import WatchedConnection
from reconciler.targets.mysql.dialect import MysqlDialect
from reconciler.targets.mysql.user_columns import mysql_column
from reconciler.targets.sql.counts import require_stored
from reconciler.targets.sql.database import (
    CONNECTION_LOST,
    IN_USE,
    LOCKED,
    NO_SPACE,
    NOT_PRIMARY,
    JournaledDatabase,
    Relation,
    lock_seconds,
)
from reconciler.targets.sql.dialect import META, quote
from reconciler.targets.sql.merged import KEY_INDEX
from reconciler.targets.sql.retype import conversions

if TYPE_CHECKING:
    import pyarrow as pa

    from reconciler.targets.mysql import Server

_SQL_MODE = "ANSI_QUOTES,NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO"
_SETTINGS = (
    f"sql_mode = '{_SQL_MODE}', time_zone = '+00:00', completion_type = 0, sql_safe_updates = 0, "
    # A value that was rounded gets only a note.
    "sql_notes = 1, max_error_count = 64, "
    "sql_select_limit = 18446744073709551615, max_sort_length = 16384, sort_buffer_size = 16777216, "
    # The server waits this long for us, while we download, parse or compare.
    "net_read_timeout = 3600, net_write_timeout = 3600, wait_timeout = GREATEST(@@wait_timeout, 3600)"
)
_DDL = ("CREATE", "ALTER", "DROP", "RENAME", "OPTIMIZE")
_TEMPORARY = re.compile(r'CREATE TEMPORARY TABLE ("(?:[^"]|"")*")')
_STATEMENT_BYTES = 1 << 20
_FETCHED_ROWS = 1000
_UNSAFE_FOR_BINARY_LOG = 1592
"""The one warning that says nothing of the values."""
_REFUSALS = ("01", "22", "23", "45")
"""SQLSTATEs: a warning that strict mode made an error, bad data, a constraint, and a trigger's signal."""
_TOO_WIDE = (ER.TOO_BIG_ROWSIZE, ER.TOO_MANY_FIELDS)
_REFUSING_CODES = (ER.DUP_FIELDNAME, ER.NO_DEFAULT_FOR_FIELD, ER.TRUNCATED_WRONG_VALUE_FOR_FIELD, 1526, 3819)
"""The last two are for a row that fits no partition, and for MySQL's CHECK."""

_REMEDIES = {
    ER.LOCK_WAIT_TIMEOUT: IN_USE,
    ER.LOCK_DEADLOCK: "Apply again.",
    ER.TABLE_DEF_CHANGED: "Try again.",
    ER.OPTION_PREVENTS_STATEMENT: NOT_PRIMARY,
    **dict.fromkeys((ER.DISK_FULL, ER.RECORD_FILE_FULL), NO_SPACE),
    **dict.fromkeys((ER.DBACCESS_DENIED_ERROR, ER.TABLEACCESS_DENIED_ERROR), "Grant the user that right."),
    **dict.fromkeys((0, CR.CR_SERVER_GONE_ERROR, CR.CR_SERVER_LOST), CONNECTION_LOST),
}
_OWN = "table_schema = ? AND table_name = ?"
_COLUMNS = f"""
SELECT column_name, column_type, collation_name, is_nullable, column_default, column_comment
FROM information_schema.columns WHERE {_OWN} ORDER BY ordinal_position
"""
_FOREIGN_KEYS = """
SELECT constraint_name FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL AND
    (table_schema = ? AND table_name = BINARY ? OR referenced_table_schema = ? AND referenced_table_name = BINARY ?)
"""


class WouldCommit(Exception):
    """A statement was not run, because the server would have committed the open transaction first."""


class MysqlDatabase(JournaledDatabase):
    least_insert = 8 << 20

    def __init__(self, server: Server, tls: Callable[[], ssl.SSLContext | None]) -> None:
        self._server, self._tls = server, tls
        self.name = f'the MySQL database "{server.database}"'
        self._open: WatchedConnection | None = None
        self._is_selected = False
        self._temporary: set[str] = set()
        """Quoted. Unlike other databases' temporary tables, they outlast a rollback."""
        self._streaming: Any = None
        self._loading: tuple[str, int] | None = None
        """The table and the number of rows of a LOAD DATA that the server may still be working on."""
        self._refuses_ddl = False

    # The connection

    @property
    def _connection(self) -> WatchedConnection:
        """It is never made again, since the lock would have gone with the first."""
        if self._open is None:
            self._open = self._connect()
            self.execute(f"SET NAMES utf8mb4 COLLATE {self.dialect.collation}, {_SETTINGS}")
        return self._open

    def _connect(self) -> WatchedConnection:
        try:
            return WatchedConnection(self._server, self._tls())
        except (pymysql.Error, UnicodeError, RuntimeError) as error:
            code, cause = _parts(error)
            remedy = "Check the url and the server."
            if isinstance(original := getattr(error, "original_exception", None), ssl.SSLCertVerificationError):
                cause = f"the certificate of {self._server.host} is not trusted: {original.verify_message.rstrip('.')}"
                remedy = "If it is signed by a private authority or by itself, set ca_file."
            elif code == CR.CR_SSL_CONNECTION_ERROR:
                cause, remedy = (
                    "the server offers no TLS",
                    "Turn it on there. On a network that you trust, set tls: false.",
                )
            elif code == ER.ACCESS_DENIED_ERROR:
                remedy = "Check the url's user and password."
            raise TargetError(f"cannot connect to MySQL: {cause}.", remedy) from None

    @cached_property
    def dialect(self) -> MysqlDialect:  # type: ignore[override]
        return MysqlDialect(is_mariadb="MariaDB" in self._connection.driver.get_server_info())

    @contextmanager
    def _translated(self) -> Iterator[WatchedConnection]:
        connection = self._connection
        try:
            yield connection
        except pymysql.Error as error:
            if connection.fault:
                raise connection.fault from None
            code, cause = _parts(error)
            if code in _TOO_WIDE:
                remedy = "Declare the columns that you need, and set extra_columns: ignore."
                raise self._refused("it takes no row this wide", remedy) from error
            if code in _REFUSING_CODES or (getattr(error, "sqlstate", None) or "").startswith(_REFUSALS):
                raise self._refused(cause) from error
            raise self._unusable(cause, _REMEDIES.get(code, "")) from error
        except RuntimeError as error:
            # This is how the driver answers a request for a file.
            connection.close()
            raise TargetError(f"{self.name} asked for a file of this machine, and got none.") from error

    def close(self) -> None:
        if self._open is not None:
            with suppress(TargetError, StoppedError):
                self._end_statement()
            self._open.close()

    # Statements

    def _send(self, sql: str) -> tuple[list[tuple[Any, ...]], int]:
        """Returns the rows, and how many were changed."""
        self._end_statement()
        with self._translated() as connection, connection.waiting(is_commit=sql == "COMMIT"):
            cursor = connection.driver.cursor()
            cursor.execute(sql)
        if cursor.warning_count and sql.startswith(("INSERT", "UPDATE")):
            self._refuse_warnings(cursor.warning_count)
        return list(cursor.fetchall()), cursor.rowcount

    def _refuse_warnings(self, count: int) -> None:
        """The server cuts, clamps, rounds and skips with only a warning, even in strict mode."""
        causes = [text for _, code, text in self.query("SHOW WARNINGS") if code != _UNSAFE_FOR_BINARY_LOG]
        if causes or count > 1:
            # Its numbers of rows count from the start of a statement, not of a file.
            cause = re.sub(r" at row \d+$", "", causes[0]) if causes else "it gave a warning"
            raise RefusedError(f"{self.name} would not store the rows as they are: {cause}.")

    def _bound(self, sql: str, values: Sequence[Any]) -> str:
        return sql.replace("?", "%s") % tuple(map(self._connection.driver.escape, values)) if values else sql

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        if created := _TEMPORARY.match(sql):
            self._temporary.add(created[1])
        elif (dropped := sql.removeprefix("DROP TABLE ")) in self._temporary:
            self._temporary.remove(dropped)
            sql = f"DROP TEMPORARY TABLE IF EXISTS {dropped}"
        elif self._refuses_ddl and sql.startswith(_DDL):
            raise WouldCommit
        return self._send(self._bound(sql, values))[0]

    def stream(self, sql: str, values: Sequence[Any] = ()) -> Iterator[tuple[Any, ...]]:
        self._end_statement()
        with self._translated() as connection:
            cursor = self._streaming = connection.driver.cursor(pymysql.cursors.SSCursor)
            with connection.waiting():
                cursor.execute(self._bound(sql, values))
            while rows := self._fetch(cursor):
                yield from rows

    def _fetch(self, cursor: Any) -> Sequence[tuple[Any, ...]]:
        with self._translated() as connection, connection.waiting():
            rows: Sequence[tuple[Any, ...]] = cursor.fetchmany(_FETCHED_ROWS)
            return rows

    def _end_statement(self) -> None:
        if self._loading:
            (table, given), self._loading = self._loading, None
            with self._translated() as connection:
                stored, warnings = connection.end_load()
            if warnings:
                self._refuse_warnings(warnings)
            require_stored(self, table, stored, given)
        # The server sends all the rows, even if their reader has had enough.
        cursor, self._streaming = self._streaming, None
        while cursor and self._connection.driver.open and self._fetch(cursor):
            pass

    def select(self, sql: str) -> Sequence[Sequence[object]]:
        self.execute("SET sql_mode = DEFAULT")
        try:
            # Only a query can stand there, and only without INTO OUTFILE.
            self._send(f"SELECT 1 FROM ({sql.strip().rstrip(';')}\n) AS q LIMIT 0")
            return self._send(sql)[0]
        finally:
            self.execute(f"SET sql_mode = '{_SQL_MODE}'")

    # Locks and transactions

    def exists(self) -> bool:
        query = "SELECT 1 FROM information_schema.schemata WHERE schema_name = ?"
        if not self._is_selected and self.query(query, [self._server.database]):
            self.execute(f"USE {quote(self._server.database)}")
            self._is_selected = True
        return self._is_selected

    def create_schema(self) -> None:
        if not self.exists():
            self.execute(f"CREATE DATABASE {quote(self._server.database)} CHARACTER SET utf8mb4")
            self.exists()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """On the connection that writes, so that it outlasts the last statement of a process that was killed."""
        key = f"reconciler {hashlib.sha256(self._server.database.lower().encode()).hexdigest()[:40]}"
        [(is_taken, holder)] = self.query("SELECT GET_LOCK(?, 0), IS_USED_LOCK(?)", [key, key])
        if not is_taken:
            raise LockedError(f"{self.name} is locked by another apply (connection {holder}).", LOCKED)
        try:
            yield
        finally:
            with suppress(TargetError, StoppedError):
                self.execute("SELECT RELEASE_LOCK(?)", [key])

    def begin(self, *, write: bool, lock_timeout: float = 0) -> None:
        self.rollback()
        self.exists()
        seconds = math.ceil(lock_seconds(lock_timeout))
        # With autocommit off, another transaction starts after each statement that commits by itself.
        self.execute(f"SET autocommit = 0, lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}")
        self.execute(f"SET SESSION TRANSACTION ISOLATION LEVEL {'READ COMMITTED' if write else 'REPEATABLE READ'}")
        self.execute("START TRANSACTION" if write else "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")

    def refuse_ddl(self) -> None:
        """Until the transaction ends, a statement that would commit it raises `WouldCommit`."""
        self._refuses_ddl = True

    def hold(self, purpose: str) -> None:
        if self.describe(META):
            self.execute(f"SELECT 1 FROM {META} FOR UPDATE")

    def commit(self) -> None:
        self.execute("COMMIT")
        self._after_transaction()

    def rollback(self) -> None:
        if self._open is not None and self._open.driver.open:
            with suppress(TargetError):
                self._end_statement()
            self.execute("ROLLBACK")
            for table in list(self._temporary):
                self.execute(f"DROP TABLE {table}")
            self._after_transaction()

    def _after_transaction(self) -> None:
        self._refuses_ddl = False
        self.execute("SET autocommit = 1")

    # Rows

    @cached_property
    def _takes_files(self) -> bool:
        return self.query("SELECT @@local_infile") == [(1,)]

    @cached_property
    def _longest_statement(self) -> int:
        return int(self.query("SELECT @@max_allowed_packet")[0][0]) - 2

    def insert(self, table: str, columns: Sequence[str], batches: Sequence[pa.RecordBatch]) -> int:
        """The next rows are prepared while the server stores these, so a refusal comes with the next statement."""
        from reconciler.targets.mysql.values import FORMAT, as_csv

        if not self._takes_files:
            rows = (row for batch in batches for row in zip(*(own.to_pylist() for own in batch.columns), strict=True))
            return self.insert_values(table, columns, rows)
        into = f"{self.dialect.quote(table)} {FORMAT} ({self.dialect.names(columns)})"
        self._end_statement()
        with self._translated() as connection:
            connection.load(f"LOAD DATA LOCAL INFILE 'rows' INTO TABLE {into}", as_csv(batches))
        self._loading = table, (count := sum(map(len, batches)))
        return count

    def insert_values(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> int:
        start = f"INSERT INTO {self.dialect.into(table, columns)} VALUES "
        room = self._longest_statement - len(start.encode())
        return sum(self._send(start + ",".join(some))[1] for some in self._packed(rows, room))

    def _packed(self, rows: Iterable[Sequence[Any]], room: int) -> Iterator[list[str]]:
        """Yields rows as SQL, as many at a time as suit one statement."""
        some, size, escape = list[str](), 0, self._connection.driver.escape
        for row in rows:
            try:
                text = f"({','.join(map(escape, row))})"
            except pymysql.ProgrammingError as error:
                raise RefusedError(f"{self.name} has no value for a number that is not finite.") from error
            if (length := len(text.encode()) + 1) > room:
                remedy = "Raise the server's max_allowed_packet."
                raise RefusedError(f"a row of {length:,} bytes is more than {self.name} takes at once.", remedy)
            if some and size + length > min(room, _STATEMENT_BYTES):
                yield some
                some, size = [], 0
            some.append(text)
            size += length
        if some:
            yield some

    # Tables

    def _about(self, table: str, query: str, *more: str) -> list[tuple[Any, ...]]:
        return self.query(query, [self._server.database, self.dialect.spelling(table), *more])

    def table_names(self) -> list[str]:
        return [name for (name,) in self.query("SHOW TABLES")] if self.exists() else []

    def describe(self, name: str) -> Relation | None:
        for (kind,) in self._about(name, f"SELECT table_type FROM information_schema.tables WHERE {_OWN}"):
            # Each table numbers its own rows, so no copy may take that column along.
            rows = (row for row in self._about(name, _COLUMNS) if row[0] != self.dialect.insertion_order)
            return Relation(kind == "VIEW", {} if kind == "VIEW" else {row[0]: self._type(*row[1:3]) for row in rows})
        return None

    def _type(self, declared: str, collation: str | None) -> str:
        """It leaves out what every table of ours has, and an integer's width on a screen."""
        kind = re.sub(r"^(\w*int)\((?!1\))\d+\)", r"\1", declared)
        return (kind if collation in (None, self.dialect.collation) else f"{kind} COLLATE {collation}").upper()

    def user_columns(self, table: str) -> list[UserColumn]:
        columns = "column_name, column_type, character_set_name, is_nullable, column_default, extra"
        query = f"SELECT {columns} FROM information_schema.columns WHERE {_OWN} ORDER BY ordinal_position"
        return [
            mysql_column(name, stored, charset)._replace(
                is_nullable=nullable == "YES",
                has_default=default not in (None, "NULL") or "auto_increment" in extra,
                is_generated=" GENERATED" in extra,
            )
            for name, stored, charset, nullable, default, extra in self._about(table, query)
        ]

    def _indexes(self, table: str) -> set[str]:
        query = f"SELECT index_name FROM information_schema.statistics WHERE {_OWN}"
        return {name for (name,) in self._about(table, query)}

    def has_index(self, index: str, table: str) -> bool:
        return self.dialect.spelling(index) in self._indexes(table)

    def has_triggers(self, table: str) -> bool:
        query = "SELECT 1 FROM information_schema.triggers WHERE event_object_schema = ? AND event_object_table = ?"
        return bool(self._about(table, query))

    def require_transactions(self, table: str) -> None:
        query = f"SELECT engine FROM information_schema.tables WHERE {_OWN} AND engine <> 'InnoDB'"
        for (engine,) in self._about(table, query):
            raise TargetError(
                f'"{table}" in {self.name} has the engine {engine}, so its rows could not change with their receipts.',
                "Convert it with ALTER TABLE ... ENGINE = InnoDB.",
            )

    def copy_definition(self, table: str, name: str) -> None:
        for (key,) in self._about(table, _FOREIGN_KEYS, self._server.database, self.dialect.spelling(table)):
            raise TargetError(
                f'"{table}" has to be rebuilt for this change, and would lose the foreign key "{key}".',
                "Drop it, apply, and create it again.",
            )
        self.execute(f"CREATE TABLE {self.dialect.quote(name)} LIKE {self.dialect.quote(table)}")
        for index in self._indexes(name):
            if index.startswith(KEY_INDEX):
                self.execute(self.dialect.drop_index(index, name))

    def keep_insertion_order(self, table: str, *, is_needed: bool) -> None:
        column = self.dialect.insertion_order
        if is_needed != any(row[0] == column for row in self._about(table, _COLUMNS)):
            change = f"ADD {column} BIGINT NOT NULL AUTO_INCREMENT UNIQUE" if is_needed else f"DROP {column}"
            self.execute(f"ALTER TABLE {self.dialect.quote(table)} {change}")

    def retype(self, table: str, changes: Mapping[str, tuple[str, str]], *, lossy: bool) -> None:
        """Each column is text in between. The table is a copy that no reader sees yet."""
        for name, (old, new) in changes.items():
            self._redeclare(table, name, "text")
            with conversions(self, table, name, old, new, lossy=lossy) as differing:
                self.execute(self.dialect.replace_texts(table, name, differing))
            self._redeclare(table, name, new)

    def _redeclare(self, table: str, column: str, column_type: str) -> None:
        """MODIFY drops whatever it is not told again."""
        dialect = self.dialect
        [(nullable, default, comment)] = (
            r[3:] for r in self._about(table, _COLUMNS) if r[0] == dialect.spelling(column)
        )
        kept = f"{'NULL' if nullable == 'YES' else 'NOT NULL'} COMMENT {dialect.literal(comment)}"
        kept += "" if default is None else f" DEFAULT {default}"
        kind = dialect.declared_type(column_type)
        kind += f" COLLATE {dialect.collation}" if kind == "LONGTEXT" else ""
        self.execute(f"ALTER TABLE {dialect.quote(table)} MODIFY {dialect.quote(column)} {kind} {kept}")

    def erase(self, tables: Collection[str]) -> None:
        """A table that is written anew has none of its old pages."""
        for table in sorted(tables):
            self.begin(write=True)
            self.execute(f"ALTER TABLE {self.dialect.quote(table)} FORCE")
            self.commit()


def _parts(error: Exception) -> tuple[int, str]:
    code, cause = error.args if len(error.args) == 2 else (0, str(error))
    return code, " ".join(cause.split()).rstrip(".") or "the connection is closed"

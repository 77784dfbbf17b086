"""A DuckDB database. Its file has many readers or one writer, so it is opened for no more than is needed."""

from __future__ import annotations

import shutil
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reconciler import limits
from reconciler.errors import TargetError
from reconciler.files import flush_folder
from reconciler.targets.adoption import UserColumn
from reconciler.targets.sql.database import IN_USE, LEAST_LOCK_TIMEOUT, NO_SPACE, NOT_WRITABLE, DatabaseFile, Relation
from reconciler.targets.sql.dialect import Dialect, quote
from reconciler.targets.sql.retype import conversions
from reconciler.targets.sql.user_columns import user_column

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    # Older clients can open it, and it is no slower.
    "storage_compatibility_version": "v1.2.0",
    # An insert of one batch gains nothing from more.
    "threads": 1,
    # Compressing a row group as soon as it is full keeps memory low, and the parser from waiting on a burst.
    "write_buffer_row_group_count": 1,
}
_MINE = "database_name = current_database() AND schema_name = 'main'"
_RELATIONS = (
    f"SELECT table_name, false FROM duckdb_tables() WHERE {_MINE} "
    f"UNION ALL SELECT view_name, true FROM duckdb_views() WHERE {_MINE}"
)
_COMMENTS = (
    f"SELECT NULL, comment FROM duckdb_views() WHERE {_MINE} AND view_name = ? AND comment IS NOT NULL UNION ALL "
    f"SELECT column_name, comment FROM duckdb_columns() WHERE {_MINE} AND table_name = ? AND comment IS NOT NULL"
)
_INCOMING = "_reconciler_incoming"
_COPY = "_reconciler_copy"
_BATCH_ROWS = 1 << 15
_LOCKED = "Could not set lock"
_IN_USE = (_LOCKED, "different configuration", "already attached")
_WRITING: set[Path] = set()
"""The databases that this process has locked."""
_REMEDIES = {
    _LOCKED: IN_USE,
    "already open": IN_USE,
    "different configuration": "This process has it open already. Close that connection first.",
    "No space left": NO_SPACE,
    "Permission denied": NOT_WRITABLE,
    "Read-only file system": NOT_WRITABLE,
    "not a valid DuckDB": "Check the target's path.",
    "depend": "Drop the index or constraint that is in the way, apply, and create it again.",
}


def files_beside(path: Path) -> list[Path]:
    endings = (".wal", ".wal.checkpoint", ".wal.recovery", ".tmp")
    return [_draft(path), *(path.with_name(path.name + ending) for ending in endings)]


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.new")


def _trim_cache(connection: DuckDBPyConnection) -> None:
    """DuckDB keeps what it has written, up to its memory limit. A low limit for good would fail wide tables."""
    import duckdb

    # Outside the transaction, which a failure would end.
    with connection.cursor() as other, suppress(duckdb.OutOfMemoryException):
        other.execute(f"SET memory_limit = '{limits.DUCKDB_CACHE}B'; RESET memory_limit")


class DuckdbDialect(Dialect):
    insertion_order = "rowid"
    # It skips row groups by their least and greatest `_file_id`.
    indexing = "never"

    def among(self, column: str, file_ids: Collection[int]) -> list[str]:
        # A long list is slow to plan, and the files of one load have consecutive ids.
        if len(ids := set(file_ids)) > 1 and max(ids) - min(ids) < len(ids):
            return [f"{self.quote(column)} BETWEEN {min(ids):d} AND {max(ids):d}"]
        return super().among(column, ids)


class DuckdbDatabase(DatabaseFile):
    dialect = DuckdbDialect()
    least_insert = 4 << 20

    def __init__(self, path: Path, shown: str) -> None:
        super().__init__(path, shown)
        self._open: DuckDBPyConnection | None = None
        self._is_writable = False
        self._inserted = 0
        self._relations: list[tuple[str, bool]] | None = None
        """Listing them takes milliseconds, so the list is kept until a statement may have changed it."""

    @contextmanager
    def _translated(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except OSError as error:
            raise self._unusable(error.strerror, NOT_WRITABLE) from error
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].split(" Error: ", 1)[-1].partition(" See also")[0].rstrip(".!")
            if isinstance(error, duckdb.ConstraintException):
                raise self._refused(cause) from error
            remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in cause), "")
            raise self._unusable(cause, remedy) from error

    def _connection(self, *, write: bool = False, lock_timeout: float = 0) -> DuckDBPyConnection:
        if self._open is None or (write and not self._is_writable):
            self.close()
            if write and not self._path.exists():
                self._create()
            self._open, self._is_writable = self._connect(write, lock_timeout), write
        return self._open

    def _create(self) -> None:
        """Under another name, since a file whose header a crash cut short could never be opened."""
        import duckdb

        draft = _draft(self._path)
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        duckdb.connect(draft, config=_SETTINGS).close()
        draft.rename(self._path)

    def _connect(self, write: bool, lock_timeout: float) -> DuckDBPyConnection:
        import duckdb

        deadline = time.monotonic() + max(lock_timeout, LEAST_LOCK_TIMEOUT)
        settings = _SETTINGS | {"temp_directory": f"{self._path}.tmp"}
        while True:
            try:
                # Without the prefix, a path to a CSV file would open a database in memory, and loads would vanish.
                connection = duckdb.connect(f"duckdb:{self._path}", read_only=not write, config=settings)
                return connection.execute("SET enable_progress_bar = false")
            except (duckdb.IOException, duckdb.ConnectionException, duckdb.BinderException) as error:
                # Another mapping of the loop may load for a long time, and that is no fault.
                is_ours = self._path in _WRITING and not write
                if not any(sign in str(error) for sign in _IN_USE) or (time.monotonic() > deadline and not is_ours):
                    raise
            time.sleep(0.05)

    @contextmanager
    def lock(self) -> Iterator[None]:
        with super().lock(), ExitStack() as stack:
            _WRITING.add(self._path)
            stack.callback(_WRITING.discard, self._path)
            # The next apply must find the file free.
            stack.callback(self.close)
            yield

    def begin(self, *, write: bool, lock_timeout: float = 0) -> None:
        self._relations = None
        with self._translated():
            self._connection(write=write, lock_timeout=lock_timeout).execute("BEGIN" if write else "BEGIN READ ONLY")

    def rollback(self) -> None:
        import duckdb

        self._relations = None
        # A commit that fails has rolled back already.
        with self._translated(), suppress(duckdb.TransactionException):
            if self._open and self._is_writable:
                self._open.rollback()
            else:
                self.close()

    def query(self, sql: str, values: Sequence[Any] = ()) -> Iterator[tuple[Any, ...]]:
        if not sql.startswith(("SELECT", "DESCRIBE", "INSERT", "UPDATE", "DELETE")):
            self._relations = None
        with self._translated():
            result = self._connection().execute(sql, values)
            while rows := result.fetchmany(2048):
                yield from rows

    def read_batches(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with self._translated():
            for rows in self._connection().sql(sql).to_arrow_reader(_BATCH_ROWS):
                yield rows.rename_columns(schema.names).cast(schema)

    def select(self, sql: str) -> Sequence[Sequence[object]]:
        import duckdb

        # The connection is closed afterwards, as nothing else gives it back its access to files.
        with self._translated(), closing(self):
            connection = self._connection().execute("SET TimeZone = 'UTC'; SET enable_external_access = false")
            if [statement.type for statement in connection.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
                raise TargetError("the query has to be one SELECT.")
            # Through Arrow, as the driver's own timestamps need pytz.
            table: pa.Table = connection.sql(sql).to_arrow_table()
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    def encode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """DuckDB reads Arrow's own types."""
        return rows

    def insert(self, table: str, columns: Sequence[str], batches: Sequence[pa.RecordBatch]) -> int:
        import pyarrow as pa

        rows = pa.Table.from_batches(batches).rename_columns([f"c{index}" for index in range(len(columns))])
        with self._translated():
            connection = self._connection()
            connection.register(_INCOMING, rows.__arrow_c_stream__())
            [(stored,)] = self.query(f"INSERT INTO {self.dialect.into(table, columns)} SELECT * FROM {_INCOMING}")
            connection.unregister(_INCOMING)
            self._inserted += rows.nbytes
            if self._inserted > limits.DUCKDB_CACHE:
                self._inserted = 0
                _trim_cache(connection)
        return int(stored)

    def insert_values(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> int:
        import pyarrow as pa

        batch = pa.record_batch(list(map(pa.array, zip(*rows, strict=True))), list(columns))
        return self.insert(table, columns, [batch])

    def has_triggers(self, table: str) -> bool:
        return bool(list(self.query(f"SELECT 1 FROM duckdb_triggers() WHERE {_MINE} AND table_name = ?", [table])))

    def describe(self, name: str) -> Relation | None:
        if self._relations is None:
            self._relations = list(self.query(_RELATIONS))
        for spelled, is_view in self._relations:
            # Only ASCII letters are the same in either case.
            if spelled.encode().lower() == name.encode().lower():
                columns = () if is_view else self.query(f"DESCRIBE {quote(spelled)}")
                return Relation(is_view, {column: kind.upper() for column, kind, *_ in columns})
        return None

    def user_columns(self, table: str) -> list[UserColumn]:
        columns = "column_name, data_type, is_nullable, column_default IS NOT NULL, is_generated"
        query = f"SELECT {columns} FROM duckdb_columns() WHERE {_MINE} AND lower(table_name) = lower(?)"
        return [
            user_column(name, stored)._replace(is_nullable=nullable, has_default=default, is_generated=generated)
            for name, stored, nullable, default, generated in self.query(query, [table])
        ]

    @contextmanager
    def replacing_view(self, name: str) -> Iterator[None]:
        comments = list(self.query(_COMMENTS, [name, name]))
        with super().replacing_view(name):
            yield
        for column, text in comments:
            place = f"COLUMN {quote(name)}.{quote(column)}" if column else f"TABLE {quote(name)}"
            self.execute(f"COMMENT ON {place} IS {self.dialect.literal(text)}")

    def retype(self, table: str, changes: Mapping[str, tuple[str, str]], *, lossy: bool) -> None:
        """ALTER cannot look values up, so the rows leave and come back."""
        self.execute("SET TimeZone = 'UTC'")
        for name, (old, new) in changes.items():
            column, kind = quote(name), self.dialect.declared_type(new)
            with conversions(self, table, name, old, new, lossy=lossy) as differing:
                text = f"CAST(r.{column} AS TEXT)"
                value = f"CAST(CASE WHEN c.old_text IS NULL THEN {text} ELSE c.new_text END AS {kind})"
                self.execute(
                    f"CREATE TEMP TABLE _reconciler_new AS SELECT r.* REPLACE ({value} AS {column}) "
                    f"FROM {quote(table)} AS r LEFT JOIN {differing} AS c ON c.old_text = {text} ORDER BY r.rowid"
                )
            self.execute(f"DELETE FROM {quote(table)}")
            self.execute(f"ALTER TABLE {quote(table)} ALTER {column} TYPE {kind} USING TRY_CAST({column} AS {kind})")
            self.execute(f"INSERT INTO {quote(table)} SELECT * FROM _reconciler_new")
            self.execute("DROP TABLE _reconciler_new")

    def erase(self, tables: Collection[str]) -> None:
        """DuckDB never blanks the blocks that it frees, so the database is copied to a file that takes its place."""
        file = self._path.resolve()
        draft = _draft(file)
        with self._translated(), closing(self):
            connection = self._connection(write=True)
            for leftover in (draft, *files_beside(draft)[1:-1]):
                leftover.unlink(missing_ok=True)
            [(name,)] = self.query("SELECT current_database()")
            connection.execute(f"CHECKPOINT; ATTACH {self.dialect.literal(f'duckdb:{draft}')} AS {_COPY}")
            shutil.copymode(file, draft)
            connection.execute(f"COPY FROM DATABASE {quote(name)} TO {_COPY}; CHECKPOINT {_COPY}; DETACH {_COPY}")
            # While the old file is still open, so that nobody else writes to it in between.
            draft.replace(file)
            flush_folder(file.parent)

    def close(self) -> None:
        connection, self._open, self._relations = self._open, None, None
        if connection:
            with self._translated():
                connection.close()

"""A connection to a SQL database, which each SQL target implements."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from reconciler import locking
from reconciler.errors import RefusedError, TargetError
from reconciler.files import in_project
from reconciler.options import Name
from reconciler.targets import Capabilities, TargetOptions
from reconciler.targets.adoption import UserColumn
from reconciler.targets.sql.dialect import Dialect
from reconciler.targets.sql.user_columns import user_column

if TYPE_CHECKING:
    import pyarrow as pa

LEAST_LOCK_TIMEOUT = 5
"""Seconds for which another program's lock is waited on, whatever --lock-timeout says."""
IN_USE = "Another program is using it. Close that, or wait for it with --lock-timeout."
NOT_WRITABLE = "Check the target's path, and that the file and its folder are writable."
NOT_ALLOWED = "Grant the user that right, or set another schema."
NO_SPACE = "Free some space and apply again."
CONNECTION_LOST = "Check that the server is running, and apply again. Nothing will be loaded twice."
NOT_PRIMARY = "Only a primary server that takes writes can be applied to."
LOCKED = "Wait for it with --lock-timeout. The lock ends with its connection, so it never needs removing."


def lock_seconds(lock_timeout: float) -> float:
    """How long to wait for another program's lock, within what any database takes."""
    return min(max(lock_timeout, LEAST_LOCK_TIMEOUT), 1e6)


class Relation(NamedTuple):
    is_view: bool
    columns: Mapping[str, str]
    """The columns in order, as the database spells them. Their types are in capitals, unlike those of specs."""


class Database(ABC):
    """One connection. Library errors become `TargetError`s."""

    name: str
    """How messages refer to it."""
    dialect: Dialect
    least_insert: ClassVar[int] = 1 << 20
    """Smaller batches are gathered up to this many bytes, since a statement costs as much as thousands of rows."""

    def _unusable(self, cause: object, remedy: str) -> TargetError:
        return TargetError(f"cannot use {self.name}: {cause}.", remedy)

    def _refused(self, cause: object, remedy: str = "") -> RefusedError:
        return RefusedError(f"{self.name} refused the rows: {cause}.", remedy)

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def begin(self, *, write: bool, lock_timeout: float = 0) -> None: ...

    def hold(self, purpose: str) -> None:  # noqa: B027
        """Waits for a lock that lasts as long as the transaction, in a database that has several writers at once."""

    def create_schema(self) -> None:  # noqa: B027
        """Creates the target's schema, in a database that has schemas."""

    def commit(self) -> None:
        self.execute("COMMIT")

    def checkpoint(self) -> None:  # noqa: B027
        """Moves what is committed from the log to the file, in a database that would do so when it is closed."""

    @abstractmethod
    def rollback(self) -> None: ...

    @contextmanager
    def rolled_back_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(TargetError):
                self.rollback()
            raise

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Whatever is read within it is of one moment."""
        self.begin(write=False)
        try:
            yield
        finally:
            self.rollback()

    @abstractmethod
    def query(self, sql: str, values: Sequence[Any] = ()) -> Iterable[tuple[Any, ...]]: ...

    def stream(self, sql: str, values: Sequence[Any] = ()) -> Iterable[tuple[Any, ...]]:
        """Yields more rows than memory should hold. No other statement runs until they are read."""
        return self.query(sql, values)

    def read_batches(self, sql: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Streams a query of `Dialect.select_plainly`. A column with a value that does not suit its type is text."""
        from reconciler.targets.sql.batches import as_batches

        return as_batches(self.stream(sql), schema)

    @abstractmethod
    def select(self, sql: str) -> Sequence[Sequence[object]]:
        """Runs a user's query within a transaction that only reads. It can change nothing outside that either."""

    def execute(self, sql: str, values: Sequence[Any] = ()) -> None:
        list(self.query(sql, values))

    def encode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """The columns keep their names and places. By default they get the plain values that any driver takes."""
        from reconciler.targets.plain_values import as_plain

        return as_plain(rows)

    @abstractmethod
    def insert(self, table: str, columns: Sequence[str], batches: Sequence[pa.RecordBatch]) -> int:
        """The batches come from `encode`, and have one schema. Returns how many rows the database says it stored."""

    @abstractmethod
    def insert_values(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> int: ...

    @abstractmethod
    def has_triggers(self, table: str) -> bool:
        """Whether an insert can store other rows than it counts."""

    def hides_rows(self, table: str) -> bool:
        """Whether row-level security applies to this user."""
        return False

    @abstractmethod
    def describe(self, name: str) -> Relation | None: ...

    def user_columns(self, table: str) -> list[UserColumn]:
        """Describes a table that the user made. A database adds what it knows of defaults and NOT NULL."""
        relation = self.describe(table)
        return [user_column(name, stored) for name, stored in (relation.columns if relation else {}).items()]

    def has_index(self, index: str, table: str) -> bool:
        return self.describe(index) is not None

    def keep_insertion_order(self, table: str, *, is_needed: bool) -> None:  # noqa: B027
        """Adds or drops the dialect's `insertion_order` column, in a database whose tables do not all have it."""

    def analyze(self, table: str, columns: Collection[str] = ()) -> None:  # noqa: B027
        """Tells the query planner, if it has to be told, about a table that was just filled, or only these columns."""

    def note_replaced(self, table: str, rows: int) -> None:  # noqa: B027
        """Up to this many rows were replaced, which matters to a database that does not reuse their space at once."""

    def require_retypable(self, name: str, rows_table: str, columns: Collection[str]) -> None:  # noqa: B027
        """Raises if it is plain beforehand that `retyping` would. It only reads."""

    def retyping(self, name: str, rows_table: str, columns: Collection[str]) -> AbstractContextManager[None]:
        """Within it, these columns may change their type. Users' views go on referring to the same names."""
        return nullcontext()

    def replacing_view(self, name: str) -> AbstractContextManager[None]:
        """Within it, a table with the same columns is made in the view's place. What users built on it carries over."""
        self.execute(self.dialect.drop_view(name))
        return nullcontext()

    def copy_access(self, table: str, copy: str) -> None:  # noqa: B027
        """Gives a new table that is to get another's rows the same readers, in a database that has users."""

    @abstractmethod
    def retype(self, table: str, changes: Mapping[str, tuple[str, str]], *, lossy: bool) -> None:
        """Convert columns, each from its old type to its new one, exactly or not at all."""

    def drop_column(self, table: str, column: str) -> None:
        self.execute(self.dialect.drop_column(table, column))

    @abstractmethod
    def erase(self, tables: Collection[str]) -> None:
        """Removes from the storage what these tables no longer have, as far as it can. No transaction is open."""

    @abstractmethod
    def close(self) -> None: ...


class JournaledDatabase(Database):
    """A database whose DDL commits by itself. Its bookkeeping tables have to be able to share a commit."""

    @abstractmethod
    def table_names(self) -> list[str]: ...

    @abstractmethod
    def copy_definition(self, table: str, name: str) -> None:
        """Creates an empty table with the same columns, constraints and indexes."""


class DatabaseFileOptions(TargetOptions):
    path: Name
    """The database file. It and its folder are created when first written to."""

    capabilities = Capabilities(keeps_records=True, why_unshared="it is a file that only one process can write to")

    def address(self, project: Path) -> str:
        return os.path.realpath(in_project(project, self.path))


class DatabaseFile(Database):
    """A database that is a file on this machine."""

    def __init__(self, path: Path, shown: str) -> None:
        self._path = path
        self.name = f'the database "{shown}"'

    def exists(self) -> bool:
        try:
            return self._path.exists()
        except OSError as error:
            raise self._unusable(error.strerror, NOT_WRITABLE) from error

    @contextmanager
    def lock(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(locking.exclusive(self._path, self.name))
            except OSError as error:
                raise self._unusable(error.strerror, NOT_WRITABLE) from error
            yield

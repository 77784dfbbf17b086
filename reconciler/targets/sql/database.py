"""A connection to a SQL database, which each SQL target implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from reconciler.targets.sql.dialect import Dialect

if TYPE_CHECKING:
    import pyarrow as pa

LEAST_LOCK_TIMEOUT = 5
"""Seconds for which another program's lock is waited on, whatever --lock-timeout says."""
IN_USE = "Another program is using it. Close that, or wait for it with --lock-timeout."
NO_SPACE = "Free some space and apply again."


class Relation(NamedTuple):
    is_view: bool
    columns: Mapping[str, str]
    """The columns in order, as the database spells them. Their types are in capitals, unlike those of specs."""


class Database(ABC):
    """One connection. Library errors become `TargetError`s."""

    name: str
    """How messages refer to it."""
    dialect: ClassVar[Dialect]
    least_insert: ClassVar[int] = 1 << 20
    """Smaller batches are gathered up to this many bytes, since a statement costs as much as thousands of rows."""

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
        self.execute(self.dialect.commit())

    @abstractmethod
    def rollback(self) -> None: ...

    @abstractmethod
    def query(self, sql: str, values: Sequence[Any] = ()) -> Iterable[tuple[Any, ...]]: ...

    def stream(self, sql: str, values: Sequence[Any] = ()) -> Iterable[tuple[Any, ...]]:
        """Yields more rows than memory should hold. No other statement runs until they are read."""
        return self.query(sql, values)

    @abstractmethod
    def select(self, sql: str) -> Sequence[Sequence[object]]:
        """Runs a user's query within a transaction that only reads. It can change nothing outside that either."""

    def execute(self, sql: str, values: Sequence[Any] = ()) -> None:
        list(self.query(sql, values))

    def encode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """The columns keep their names and places."""
        return rows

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

    def keep_insertion_order(self, table: str, *, is_needed: bool) -> None:  # noqa: B027
        """Adds or drops the dialect's `insertion_order` column, in a database whose tables do not all have it."""

    def rebuilding(self, name: str, rows_table: str, columns: Collection[str] | None) -> AbstractContextManager[None]:
        """Within it, these columns may change their type or, with None, the table or view may be replaced.

        Users' views go on referring to the same names.
        """
        return nullcontext()

    @abstractmethod
    def retype(self, table: str, changes: Mapping[str, tuple[str, str]], *, lossy: bool) -> None:
        """Convert columns, each from its old type to its new one, exactly or not at all."""

    @abstractmethod
    def close(self) -> None: ...

"""What differs between SQL databases. This package does everything else."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from reconciler.model import decimal_digits
from reconciler.targets.sql.stored_types import holds

if TYPE_CHECKING:
    import pyarrow as pa

LEAST_LOCK_TIMEOUT = 5
"""Seconds for which another program's lock is waited on, whatever --lock-timeout says."""
IN_USE = "Another program is using it. Close that, or wait for it with --lock-timeout."
NO_SPACE = "Free some space and apply again."

_TYPES = {"integer": "BIGINT", "float": "DOUBLE PRECISION", "timestamp": "TIMESTAMPTZ"}


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Relation(NamedTuple):
    is_view: bool
    columns: Mapping[str, str]
    """In order, as the database spells them, with their types. Those are in capitals, unlike the types of specs."""


class Database(ABC):
    """One connection. Library errors become `TargetError`s.

    Statements use `?` for values. One that has values has no user's name in it, since a name may have a `?` too.
    """

    name: str
    """How messages refer to it."""
    insertion_order: ClassVar[str]
    """A hidden column that tells apart records from one line."""
    indexing: ClassVar[Literal["at once", "at commit", "never"]]
    """When a new table gets its index on `_file_id`."""
    least_insert: ClassVar[int] = 1 << 20
    """Smaller batches are gathered up to this many bytes, since a statement costs as much as thousands of rows."""
    holds_nul: ClassVar[bool] = True

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def begin(self, *, write: bool, lock_timeout: float = 0) -> None: ...

    def hold(self, purpose: str) -> None:  # noqa: B027
        """Waits for a lock that lasts as long as the transaction. For a database that has several writers at once."""

    def create_schema(self) -> None:  # noqa: B027
        """For a database in which the target is one of several schemas."""

    def commit(self) -> None:
        self.execute("COMMIT")

    @abstractmethod
    def rollback(self) -> None: ...

    @abstractmethod
    def query(self, sql: str, values: Sequence[Any] = ()) -> Iterable[tuple[Any, ...]]: ...

    def stream(self, sql: str, values: Sequence[Any] = ()) -> Iterable[tuple[Any, ...]]:
        """For more rows than memory should hold. No other statement runs until they are read."""
        return self.query(sql, values)

    @abstractmethod
    def select(self, sql: str) -> Sequence[Sequence[object]]:
        """A user's query, within a transaction that only reads. It can change nothing outside that either."""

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

    def spelling(self, name: str) -> str:
        """What the database calls a table or a column."""
        return name

    def quote(self, name: str) -> str:
        return quote(self.spelling(name))

    def into(self, table: str, columns: Iterable[str]) -> str:
        return f"{self.quote(table)} ({', '.join(map(self.quote, columns))})"

    @abstractmethod
    def describe(self, name: str) -> Relation | None: ...

    def sql_type(self, column_type: str) -> str:
        """The others have the same name in SQL as in specs."""
        is_known = column_type in ("text", "boolean", "date", "json") or decimal_digits(column_type)
        return column_type.upper() if is_known else _TYPES[column_type]

    def holds(self, stored: str, column_type: str) -> bool:
        """Whether a type from `describe` holds every value of a spec's type."""
        return holds(stored, column_type)

    def comparable(self, column: str, column_type: str) -> str:
        """A quoted column as something that can be grouped and sorted. Text goes by code point."""
        return column

    def plainly(self, column: str, column_type: str) -> str:
        """A quoted column as the type that it was made with, but JSON as text, and times in UTC without a zone."""
        typed = f"CAST({column} AS {self.sql_type('text' if column_type == 'json' else column_type)})"
        return f"timezone('UTC', {typed})" if column_type == "timestamp" else typed

    def greatest_first(self, column: str, column_type: str) -> str:
        """ORDER BY terms that sort a quoted column by its declared type."""
        return f"{self.comparable(column, column_type)} DESC NULLS LAST"

    def replace_view(self, name: str, select: str) -> None:
        """One that exists has the same columns, or the first of them."""
        self.execute(f"CREATE OR REPLACE VIEW {self.quote(name)} AS {select}")

    def keep_insertion_order(self, table: str, *, is_needed: bool) -> None:  # noqa: B027
        """For a database whose tables do not have that column anyway."""

    def rebuilding(self, name: str, rows_table: str, columns: Collection[str] | None) -> AbstractContextManager[None]:
        """Within it, these columns may change their type or, with None, the table or view may be replaced.

        Users' views go on referring to the same names.
        """
        return nullcontext()

    def rename_table(self, old: str, new: str) -> None:
        self.execute(f"ALTER TABLE {self.quote(old)} RENAME TO {self.quote(new)}")

    @abstractmethod
    def retype(self, table: str, changes: Mapping[str, tuple[str, str]], *, lossy: bool) -> None:
        """Convert columns, each from its old type to its new one, exactly or not at all."""

    @abstractmethod
    def close(self) -> None: ...

"""Checks that statements did all that they were asked to. A trigger, a rule or a policy can skip rows in silence."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from reconciler import phrases
from reconciler.errors import RefusedError
from reconciler.model import FILE_ID
from reconciler.targets.sql.database import Database

if TYPE_CHECKING:
    import pyarrow as pa

SKIPPED = "Drop or disable the trigger, rule or constraint that is in the way, and apply again."


def require_visible(database: Database, table: str) -> None:
    if database.hides_rows(table):
        raise RefusedError(
            f'row-level security can hide rows of "{table}" in {database.name} from this user.',
            "Give the user BYPASSRLS, or load as the table's owner with NO FORCE ROW LEVEL SECURITY on the table.",
        )


def require_stored(database: Database, table: str, stored: int, given: int) -> None:
    if stored != given:
        rows = phrases.count(stored, "row")
        raise RefusedError(f'"{table}" in {database.name} stored {rows} of the {given:,} that it was given.', SKIPPED)


def insert_all(database: Database, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    if rows:
        require_visible(database, table)
        require_stored(database, table, database.insert_values(table, columns, rows), len(rows))


def insert_from(database: Database, table: str, source: str, columns: Sequence[str], id_column: str) -> None:
    """Copies all the rows of another table."""
    require_visible(database, table)
    dialect = database.dialect
    same_files = [dialect.among_those_in(id_column, source)]
    before = count_where(database, table, same_files)
    database.execute(dialect.copy_rows(source, table, columns))
    [(given,)] = database.query(dialect.count(source))
    require_stored(database, table, count_where(database, table, same_files) - before, given)


def delete_all(database: Database, table: str, column: str, file_ids: Collection[int]) -> None:
    delete_where(database, table, database.dialect.among(column, file_ids))


def delete_where(database: Database, table: str, conditions: Sequence[str]) -> None:
    """It looks at what is left. The number deleted would not tell, as someone may have removed rows by hand."""
    if not conditions:
        return
    require_visible(database, table)
    for where in conditions:
        database.execute(database.dialect.delete(table, where))
    if left := count_where(database, table, conditions):
        rows = phrases.count(left, "row")
        raise RefusedError(f'"{table}" in {database.name} kept {rows} that had to be deleted.', SKIPPED)


def has_rows(database: Database, table: str, where: str | None = None) -> bool:
    return bool(list(database.query(database.dialect.select_any(table, where))))


def count_where(database: Database, table: str, conditions: Sequence[str | None]) -> int:
    return sum(count for where in conditions for (count,) in database.query(database.dialect.count(table, where)))


class CountedInserts:
    """A run of inserts into one table.

    Where the table has a trigger, the number that a statement returns is no guide: the trigger may have passed rows
    on to a child table, or deleted them afterwards. So there the files' rows are counted before and after.
    """

    def __init__(self, database: Database, table: str) -> None:
        require_visible(database, table)
        self._database = database
        self._table = table
        self._recounts = database.has_triggers(table)
        self._file_ids: set[int] = set()
        self._given = self._returned = self._before = 0

    def insert(self, columns: Sequence[str], batches: Sequence[pa.RecordBatch]) -> None:
        if self._recounts:
            new = {file_id for batch in batches for file_id in batch[FILE_ID].unique().to_pylist()} - self._file_ids
            self._before += self._count(new)
            self._file_ids |= new
        self._returned += self._database.insert(self._table, columns, batches)
        self._given += sum(batch.num_rows for batch in batches)

    def _count(self, file_ids: Collection[int]) -> int:
        return count_where(self._database, self._table, self._database.dialect.among(FILE_ID, file_ids))

    def require_stored(self) -> None:
        stored = self._returned
        if self._recounts:
            stored = self._count(self._file_ids) - self._before
        require_stored(self._database, self._table, stored, self._given)

"""How a SQL database's tables read while a commit through the journal is unfinished."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from reconciler.model import FILE_ID, Table
from reconciler.targets.journal import unfinished
from reconciler.targets.shapes import rows_table
from reconciler.targets.sql.database import Database
from reconciler.targets.sql.journal_entries import (
    INTENT,
    NEW_TABLE,
    Merged,
    Prepared,
    read_entries,
    removed_rows,
)
from reconciler.targets.sql.tables import SqlTables

if TYPE_CHECKING:
    import pyarrow as pa


class TablesOnceFinished(SqlTables):
    """Reads the tables as they will be when the recorded intent is finished, so that a plan meanwhile is right."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        intents = read_entries(database, INTENT)
        self._replacements = {own.table: own for intent in intents for own in unfinished(intent)}
        self._prepared = {name: Prepared(**own.prepared) for name, own in self._replacements.items()}
        self._made_ahead = read_entries(database, NEW_TABLE)

    def _look_up(self, name: str) -> Table | None:
        return None if name in self._made_ahead else super()._look_up(name)

    def _stored_in(self, table: Table) -> str:
        rebuilt = self._prepared.get(table.name, Prepared()).rebuilt
        return rebuilt if rebuilt and self._database.describe(rebuilt) else rows_table(table)

    def _is_foreign(self, name: str) -> bool:
        own = self._replacements.get(name)
        is_swapped = own and (self._prepared[name].rebuilt or (own.merged and Merged(**own.merged).rebuilt))
        return not (is_swapped or name in self._made_ahead) and super()._is_foreign(name)

    def _can_check_merge(self, name: str) -> bool:
        return name not in self._replacements and super()._can_check_merge(name)

    def _changes_in_place(self, name: str) -> bool:
        return name in self._prepared and not self._prepared[name].rebuilt

    def _is_empty(self, table: Table) -> bool:
        if self._changes_in_place(table.name):
            return not self.count_by_file(table.name)
        return super()._is_empty(table)

    def count_by_file(self, name: str, *conditions: str) -> dict[int | None, int]:
        counts = Counter(super().count_by_file(name, *conditions))
        if self._changes_in_place(name):
            for removed in removed_rows(self._database, self._replacements[name]):
                counts -= Counter(super().count_by_file(name, *conditions, removed))
            if staged := self._prepared[name].staged:
                counts += Counter(dict(self._database.query(self._dialect.count_by_file(staged, conditions))))
        return dict(counts)

    def read_rows(self, table: Table, file_ids: Collection[int]) -> Iterator[pa.RecordBatch]:
        if not self._changes_in_place(table.name):
            yield from super().read_rows(table, file_ids)
            return
        dialect, replacement = self._dialect, self._replacements[table.name]
        tails = {file_id: line for file_id, line in replacement.tails.items() if file_id in file_ids}
        kept = dialect.among(FILE_ID, set(file_ids).difference(replacement.files, tails))
        kept += [dialect.before_line(file_id, line) for file_id, line in tails.items()]
        yield from self._read(self._stored_in(table), table, kept)
        if staged := self._prepared[table.name].staged:
            yield from self._read(staged, table, dialect.among(FILE_ID, file_ids))

"""A table that the user made. It gains `_file_id` and `_line`, and rows without a `_file_id` are the user's."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from reconciler.errors import TargetError
from reconciler.model import Table
from reconciler.names import to_record
from reconciler.targets.adoption import UserTable
from reconciler.targets.shapes import LINEAGE_TYPES
from reconciler.targets.sql.counts import has_rows
from reconciler.targets.sql.database import Database, Relation

_INTEGERS = ("BIGINT", "INTEGER", "INT")


class AdoptedTable:
    """`recorded` is its shape once it has been adopted: the columns that files have filled, with the user's types."""

    def __init__(self, database: Database, name: str, relation: Relation, recorded: Table | None) -> None:
        self._database = database
        self._name = name
        self._relation = relation
        self._recorded = recorded
        self.missing_lineage = [column for column in LINEAGE_TYPES if column not in relation.columns]

    @cached_property
    def definition(self) -> UserTable:
        columns = [column for column in self._database.user_columns(self._name) if column.name not in LINEAGE_TYPES]
        if self._database.has_triggers(self._name):
            # A trigger may fill in any column.
            columns = [column._replace(is_nullable=True) for column in columns]
        return UserTable(self._name, columns, self._obstacle())

    def _obstacle(self) -> str | None:
        name, present = self._name, [column for column in LINEAGE_TYPES if column not in self.missing_lineage]
        for column in present:
            if self._relation.columns[column] not in _INTEGERS:
                return f'the column "{column}" of "{name}" is {self._relation.columns[column]}.\nMake it BIGINT.'
        if self._recorded and self.missing_lineage and has_rows(self._database, name):
            return (
                f'"{name}" has lost its column "{self.missing_lineage[0]}", so loaded rows cannot be told from yours.\n'
                "Delete the loaded rows that it still has, run `reconciler destroy` for the mapping, and apply again."
            )
        if (
            not self._recorded
            and present
            and has_rows(self._database, name, self._database.dialect.any_filled(present))
        ):
            return (
                f'"{name}" already has values in "{present[0]}", and its rows would be taken for those of files.\n'
                f"To keep them as your own, set {' and '.join(present)} to NULL."
            )
        return None

    def find(self) -> Table | None:
        return None if self.missing_lineage or not self._recorded else self._with(self._recorded, {})

    def shape_after(self, wanted: Table) -> Table:
        if obstacle := self.definition.obstacle:
            raise TargetError(*obstacle.split("\n"))
        return self._with(wanted, wanted.columns)

    def _with(self, table: Table, added: Mapping[str, str]) -> Table:
        base = self._recorded or Table(self._name)
        named = {**base.columns, **{base.find(name) or name: kind for name, kind in added.items()}}
        columns = {name: own.type or kind for name, kind in named.items() if (own := self.definition.find(name))}
        return replace(table, columns=columns, spellings=to_record(base.spellings, table.spellings, columns))

    def spelling(self, column: str) -> str:
        own = None if column in LINEAGE_TYPES else self.definition.find(column)
        return own.name if own else column

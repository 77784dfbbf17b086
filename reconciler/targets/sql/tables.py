"""Creates and alters the tables that hold users' rows, and only those that reconciler made."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import orjson

from reconciler.errors import RefusedError, TargetError
from reconciler.model import FILE_ID, LINE, Merge, Table
from reconciler.names import from_stored, to_record
from reconciler.targets import Retyped, TargetState
from reconciler.targets.sql.counts import insert_all, require_visible
from reconciler.targets.sql.database import Database
from reconciler.targets.sql.dialect import TABLES

LINEAGE_TYPES = {FILE_ID: "integer", LINE: "integer"}


def rows_table(table: Table) -> str:
    """The name of the table that stores the rows. A merged table is a view that picks from all the rows loaded."""
    return f"_reconciler_rows_{table.name}" if table.merge else table.name


def _changed_types(old: Table, new: Table) -> dict[str, tuple[str, str]]:
    return {name: (kind, new.columns[name]) for name, kind in old.columns.items() if new.columns[name] != kind}


class SqlTables:
    """It caches what it finds, so it lives for one transaction."""

    def __init__(self, database: Database, before_altering: Callable[[], None] = lambda: None) -> None:
        self._database = database
        self._before_altering = before_altering
        self._existing: dict[str, Table | None] = {}
        self._dialect = database.dialect
        self._shaped: dict[str, Table] = {}
        """What each table was last made to match."""
        self._unindexed: set[str] = set()
        self.restoring: set[str] = set()
        """The tables in which `shape` may undo someone else's change of type."""

    @cached_property
    def recorded(self) -> dict[str, Table]:
        if self._database.describe(TABLES) is None:
            return {}
        rows = self._database.query(self._dialect.select(TABLES, ("name", "shape")))
        return {name: _decode(name, shape) for name, shape in rows}

    def read_state(self, names: Collection[str]) -> TargetState:
        tables = {name: table for name in names if (table := self.find(name))}
        foreign = {name for name in names if self._is_foreign(name)}
        empty, damaged = set(), set()
        retyped = {name: found for name, table in tables.items() if (found := self._retyped(table))}
        for name, table in tables.items():
            if self._is_empty(table):
                empty.add(name)
            if table.columns.keys() != self.recorded[name].columns.keys():
                damaged.add(name)
            if self.lacks_view(table):
                tables[name] = replace(table, merge=Merge((), ()))
        return TargetState(tables=tables, foreign=foreign, empty=empty, damaged=damaged, retyped=retyped)

    def lacks_view(self, table: Table) -> bool:
        return table.merge is not None and self._database.describe(table.name) is None

    def _stored_in(self, table: Table) -> str:
        return rows_table(table)

    def count_by_file(self, name: str, *conditions: str) -> dict[int | None, int]:
        table = self.find(name)
        stored = self._stored_in(table) if table else name
        require_visible(self._database, stored)
        return dict(self._database.query(self._dialect.count_by_file(stored, conditions)))

    def values(self, table: Table, columns: Sequence[str]) -> Iterator[Sequence[Any]]:
        yield from self._database.stream(self._dialect.select_plainly(self._stored_in(table), table, columns))

    def find(self, name: str) -> Table | None:
        if name not in self._existing:
            self._existing[name] = self._look_up(name)
        return self._existing[name]

    def _look_up(self, name: str) -> Table | None:
        """A column whose real type would lose values has that type, as the database spells it."""
        database, table = self._database, self.recorded.get(name)
        relation = database.describe(self._stored_in(table)) if table else None
        if not (table and relation) or relation.is_view or not {FILE_ID, LINE} <= set(relation.columns):
            return None
        columns = {}
        for column, kind in table.columns.items():
            if (stored := relation.columns.get(self._dialect.spelling(column))) is not None:
                columns[column] = kind if self._dialect.holds(stored, kind) else stored
        return replace(table, columns=columns, spellings=to_record(table.spellings, {}, columns))

    def _retyped(self, table: Table) -> list[Retyped]:
        made = self.recorded[table.name].columns
        return [Retyped(name, made[name], kind) for name, kind in table.columns.items() if kind != made[name]]

    def _require_types(self, table: Table | None) -> None:
        if table and (retyped := self._retyped(table)):
            raise RefusedError(f"{retyped[0].describe(table.name)}.", Retyped.REMEDY)

    def require_same_types(self) -> None:
        """This runs at the end of a transaction, since someone else can alter a table until its first write."""
        for name in self._shaped:
            self.require_own_types(name)

    def require_own_types(self, name: str) -> None:
        self._require_types(self._look_up(name))

    def _is_foreign(self, name: str) -> bool:
        relation, recorded = self._database.describe(name), self.recorded.get(name)
        if relation and recorded and recorded.merge:
            return not relation.is_view
        return relation is not None and self.find(name) is None

    def rows_table_of(self, name: str) -> str | None:
        table = self.find(name)
        return rows_table(table) if table else None

    def place_of(self, name: str, columns: Sequence[str]) -> tuple[str, Sequence[str]]:
        """Returns the table that stores these rows, and its own spelling of their columns."""
        if (table := self.find(name)) is None:
            return name, columns
        return rows_table(table), [c if c in table.columns else table.find(c) or c for c in columns]

    def has_shape(self, wanted: Table) -> bool:
        """Whether this transaction has given the table this shape already."""
        return self._shaped.get(wanted.name) == wanted

    def shape(self, wanted: Table, *, lossy: bool) -> None:
        self._shape(wanted, lossy)
        self._shaped[wanted.name] = wanted

    def shape_after(self, wanted: Table, staged: Table | None = None) -> Table:
        """The shape that the table has to get. It keeps every column that it has, or that a staged shape has."""
        name = wanted.name
        if self._is_foreign(name):
            raise TargetError(f'"{name}" in {self._database.name} was not made by reconciler, so it is left alone.')
        old = self.find(name)
        if name not in self.restoring:
            self._require_types(old)
        if staged:
            base = staged
        elif old:
            base = replace(old, columns={column: self.recorded[name].columns[column] for column in old.columns})
        else:
            base = Table(name)
        columns = dict(base.columns)
        for column, kind in wanted.columns.items():
            columns[base.find(column) or column] = kind
        return replace(wanted, columns=columns, spellings=to_record(base.spellings, wanted.spellings, columns))

    def can_change_in_place(self, new: Table) -> bool:
        """Whether the table is intact, and this shape needs no more than new columns and a new view."""
        old = self.find(new.name)
        if old is None or old.columns != self.recorded[new.name].columns:
            return False
        return rows_table(old) == rows_table(new) and not _changed_types(old, new)

    def _shape(self, wanted: Table, lossy: bool) -> None:
        database, name = self._database, wanted.name
        new, old = self.shape_after(wanted), self.find(name)
        if new == old == self.recorded[name] and database.describe(name):
            return
        self._before_altering()
        retyped = _changed_types(old, new) if old else {}
        is_rebuilt = old is not None and bool(retyped or rows_table(old) != rows_table(new))
        affected = None if new.merge or (old and old.merge) else retyped
        with database.rebuilding(name, rows_table(old), affected) if old and is_rebuilt else nullcontext():
            if old is None or is_rebuilt:
                self._drop_view(name)
            if old is None:
                self._create(new)
            else:
                if rows_table(old) != rows_table(new):
                    database.execute(self._dialect.rename_table(rows_table(old), rows_table(new)))
                self.alter_columns(rows_table(new), old, new, lossy=lossy)
            database.keep_insertion_order(rows_table(new), is_needed=new.merge is not None)
            self.replace_view(new)
        self.record(new)

    def record(self, table: Table) -> None:
        self._forget(table.name)
        insert_all(self._database, TABLES, ("name", "shape"), [(table.name, _encode(table))])
        self._existing[table.name] = self.recorded[table.name] = table

    def _forget(self, name: str) -> None:
        self._database.execute(self._dialect.delete(TABLES, self._dialect.equals("name")), [name])

    def _is_empty(self, table: Table) -> bool:
        rows = self._stored_in(table)
        if list(self._database.query(self._dialect.select_any(rows))):
            return False
        return not self._database.hides_rows(rows)

    def drop_if_empty(self, name: str) -> None:
        if (existing := self.find(name)) and not self._is_empty(existing):
            return
        if not self._is_foreign(name):
            self._drop_view(name)
        if table := self.rows_table_of(name):
            self._database.execute(self._dialect.drop_table(table))
        self._forget(name)
        self._existing[name] = None
        self._shaped.pop(name, None)

    def _drop_view(self, name: str) -> None:
        if name in self.recorded and self.recorded[name].merge:
            self._database.execute(self._dialect.drop_view(name))

    def _create(self, table: Table) -> None:
        self._database.execute(self._dialect.create_table(rows_table(table), {**table.columns, **LINEAGE_TYPES}))
        if self._dialect.indexing == "at once":
            self.create_index(table.name, rows_table(table))
        elif self._dialect.indexing == "at commit":
            self._unindexed.add(table.name)

    def build_indexes(self) -> None:
        for table in filter(None, map(self.find, sorted(self._unindexed))):
            self.create_index(table.name, rows_table(table))

    def create_index(self, name: str, stored: str) -> None:
        # The index follows a table that a user renames, so its name may be taken.
        index, number = f"_reconciler_file_id_{name}", 1
        while self._database.describe(f"{index}_{number}"):
            number += 1
        self._database.execute(self._dialect.create_index(f"{index}_{number}", stored, FILE_ID))

    def alter_columns(self, stored: str, old: Table, new: Table, *, lossy: bool) -> None:
        if retyped := _changed_types(old, new):
            self._database.retype(stored, retyped, lossy=lossy)
        for name in self.new_columns(stored, old, new):
            self._database.execute(self._dialect.add_column(stored, name, new.columns[name]))

    def new_columns(self, stored: str, old: Table, new: Table) -> list[str]:
        """Refuses a column whose name someone else has taken."""
        added, relation = [name for name in new.columns if name not in old.columns], self._database.describe(stored)
        for name in added:
            if relation and self._dialect.spelling(name).lower() in map(str.lower, relation.columns):
                raise RefusedError(
                    f'the table "{new.name}" has a column "{name}" that reconciler did not make.',
                    "Rename that one, or give the file's column another name with `from`.",
                )
        return added

    def replace_view(self, table: Table) -> None:
        """Makes the view of a merged table. Other tables have none."""
        rows = rows_table(table)
        if table.merge and (relation := self._database.describe(rows)):
            # New columns come last in the table. Only in that order can a view change under users' own views.
            ours = set(map(self._dialect.spelling, (*table.columns, FILE_ID, LINE)))
            shown = [name for name in relation.columns if name in ours]
            select = self._dialect.select_merged(rows, table, table.merge, shown)
            for statement in self._dialect.replace_view(table.name, select):
                self._database.execute(statement)


def _encode(table: Table) -> str:
    merge = table.merge and table.merge._asdict()
    return orjson.dumps({"columns": table.columns, "merge": merge, "spellings": table.spellings}).decode()


def _decode(name: str, text: str) -> Table:
    shape = orjson.loads(text)
    merge = shape["merge"] and Merge(tuple(shape["merge"]["key"]), tuple(shape["merge"]["order_by"]))
    return Table(name, shape["columns"], merge, spellings=from_stored(shape.get("spellings", {})))

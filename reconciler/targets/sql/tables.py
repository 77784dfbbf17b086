"""Creates and alters the tables that hold users' rows. One that reconciler did not make gains at most its lineage."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from reconciler.column_types import ColumnType
from reconciler.errors import RefusedError, TargetError
from reconciler.model import FILE_ID, LINE, ROW, Merge, Table
from reconciler.names import from_stored, to_record
from reconciler.targets import Inventory, MergeFault, Retyped, TargetState
from reconciler.targets.purges import Purge, without_columns
from reconciler.targets.renames import Renames, with_renamed_columns
from reconciler.targets.shapes import (
    LINEAGE_TYPES,
    changed_types,
    foreign_column,
    foreign_table,
    keeping_columns,
    retyped_columns,
    rows_table,
)
from reconciler.targets.sql.adopted import AdoptedTable
from reconciler.targets.sql.counts import (
    count_where,
    delete_where,
    has_rows,
    insert_all,
    require_stored,
    require_visible,
)
from reconciler.targets.sql.database import Database
from reconciler.targets.sql.dialect import EVERY_ROW, FORMER_VIEW, TABLES
from reconciler.targets.sql.merge_statements import Rows
from reconciler.targets.sql.merged import MergedTable, stored_types
from reconciler.targets.sql.purge import purge_columns

if TYPE_CHECKING:
    import pyarrow as pa


class Additions(NamedTuple):
    """A change of shape that makes only a new table or new columns."""

    shape: Table
    columns: Mapping[str, Sequence[str]] | None
    """By stored table. None if the whole table is new."""


class SqlTables:
    """It caches what it finds, so it lives for one transaction."""

    def __init__(self, database: Database, before_altering: Callable[[], None] = lambda: None) -> None:
        self._database = database
        self._before_altering = before_altering
        self._existing: dict[str, Table | None] = {}
        self._adopted: dict[str, AdoptedTable | None] = {}
        self._dialect = database.dialect
        self._shaped: dict[str, Table] = {}
        """What each table was last made to match."""
        self._unindexed: list[tuple[str, str]] = []
        self.to_fill: set[str] = set()
        """The merged tables whose rows all have to be picked afresh."""
        self.restoring: set[str] = set()
        """The tables in which `shape` may undo someone else's change of type."""

    @cached_property
    def _records(self) -> dict[str, dict[str, Any]]:
        if self._database.describe(TABLES) is None:
            return {}
        rows = self._database.query(self._dialect.select(TABLES, ("name", "shape")))
        return {name: orjson.loads(shape) for name, shape in rows}

    @cached_property
    def recorded(self) -> dict[str, Table]:
        return {name: _decode(name, record) for name, record in self._records.items()}

    def read_state(self, names: Collection[str]) -> TargetState:
        tables = {name: table for name in names if (table := self.find(name))}
        foreign = {name for name in names if self._is_foreign(name)}
        empty, damaged = set(), set()
        retyped = {name: found for name, table in tables.items() if (found := self._retyped(table))}
        for name, table in tables.items():
            if self._is_empty(table):
                empty.add(name)
            if not table.is_adopted and table.columns.keys() != self.recorded[name].columns.keys():
                damaged.add(name)
        faults = {name: fault for name in tables if (fault := self.merge_fault(name))}
        users = foreign | {name for name, table in tables.items() if table.is_adopted}
        return TargetState(
            tables=tables,
            foreign=foreign,
            empty=empty,
            damaged=damaged,
            retyped=retyped,
            merge_faults=faults,
            user_tables={name: own.definition for name in users if (own := self._as_adopted(name))},
        )

    def _is_adopted(self, name: str) -> bool:
        return name in self.recorded and self.recorded[name].is_adopted

    def _as_adopted(self, name: str) -> AdoptedTable | None:
        if name not in self._adopted:
            relation, recorded = self._database.describe(name), self.recorded[name] if self._is_adopted(name) else None
            is_table = relation and relation.columns and not relation.is_view
            self._adopted[name] = (
                AdoptedTable(self._database, name, relation, recorded) if relation and is_table else None
            )
        return self._adopted[name]

    def _to_adopt(self, wanted: Table) -> AdoptedTable | None:
        name = wanted.name
        if not (wanted.is_adopted or (self._is_adopted(name) and self.find(name))):
            return None
        adopted = self._as_adopted(name)
        if not (adopted and wanted.is_adopted and (self._is_adopted(name) or self._is_foreign(name))):
            raise TargetError(f'"{name}" in {self._database.name} has changed since the plan.', "Apply again.")
        return adopted

    def _loaded_rows(self, name: str) -> list[str]:
        """The conditions that leave out the user's own rows."""
        return [self._dialect.any_filled([FILE_ID])] if self._is_adopted(name) else []

    def _spellings(self, table: Table, columns: Iterable[str]) -> list[str]:
        if table.is_adopted and (adopted := self._as_adopted(table.name)):
            return list(map(adopted.spelling, columns))
        return [c if c in table.columns else table.find(c) or c for c in columns]

    def merged(self, table: Table) -> MergedTable:
        return MergedTable(self._database, table, [Rows(rows_table(table))])

    def was_made_as_view(self, name: str) -> bool:
        """Earlier releases made a merged table a view. It is left as one until the table is written to."""
        record = self._records.get(name)
        return bool(record and record["merge"] and not record.get("is_table"))

    def is_intact(self, name: str) -> bool:
        """Whether the loaded rows have their columns and types, and the table's name is still reconciler's."""
        table = self.find(name)
        return table is not None and table.columns == self.recorded[name].columns and not self._is_foreign(name)

    def has_merged_table(self, name: str) -> bool:
        relation, recorded = self._database.describe(name), self.recorded.get(name)
        return bool(recorded and recorded.merge and relation and not relation.is_view) and not self._is_foreign(name)

    def _can_check_merge(self, name: str) -> bool:
        return name in self.recorded and self.recorded[name].merge is not None and self.is_intact(name)

    def merge_fault(self, name: str) -> MergeFault | None:
        if not self._can_check_merge(name) or (self.was_made_as_view(name) and self._database.describe(name)):
            return None
        return self.merged(self.recorded[name]).fault()

    def needs_mending(self, name: str) -> bool:
        return self.was_made_as_view(name) or self.merge_fault(name) is not None

    def inventory(self, name: str, deep: bool) -> Inventory:
        rows = self.count_by_file(name)
        if not self._can_check_merge(name):
            return Inventory(rows)
        table, fault = self.recorded[name], self.merge_fault(name)
        if self._database.describe(name) is None:
            return Inventory(rows, shown={})
        require_visible(self._database, name)
        parent = table.merge and table.merge.parent
        if not fault and (not parent or (self.has_merged_table(parent) and ROW in self.recorded[parent].columns)):
            fault = self.merged(table).compare(deep=deep)
        shown = dict(self._database.query(self._dialect.count_by_file(name, ())))
        return Inventory(rows, shown=shown, merge_fault=fault)

    def _stored_in(self, table: Table) -> str:
        return rows_table(table)

    def count_by_file(self, name: str, *conditions: str) -> dict[int | None, int]:
        table = self.find(name)
        stored = self._stored_in(table) if table else name
        require_visible(self._database, stored)
        return dict(self._database.query(self._dialect.count_by_file(stored, [*conditions, *self._loaded_rows(name)])))

    def read_rows(self, table: Table, file_ids: Collection[int]) -> Iterator[pa.RecordBatch]:
        require_visible(self._database, self._stored_in(table))
        return self._read(self._stored_in(table), table, self._dialect.among(FILE_ID, file_ids))

    def _read(self, stored: str, table: Table, conditions: Sequence[str]) -> Iterator[pa.RecordBatch]:
        import pyarrow as pa

        from reconciler.targets.plain_values import arrow_type_of

        columns = {**table.columns, **LINEAGE_TYPES}
        names = self._spellings(table, columns)
        # Two mappings may know one column of the user's by different names.
        spelled = dict(zip(names, columns.values(), strict=True))
        read = pa.schema({name: arrow_type_of(kind) for name, kind in spelled.items()})
        for where in conditions:
            for rows in self._database.read_batches(self._dialect.select_plainly(stored, spelled, where), read):
                yield rows.select(names).rename_columns(list(columns))

    def find(self, name: str) -> Table | None:
        if name not in self._existing:
            self._existing[name] = self._look_up(name)
        return self._existing[name]

    def _look_up(self, name: str) -> Table | None:
        """A column whose real type would lose values has that type, as the database spells it."""
        database, table = self._database, self.recorded.get(name)
        if self._is_adopted(name):
            return adopted.find() if (adopted := self._as_adopted(name)) else None
        relation = database.describe(self._stored_in(table)) if table else None
        if not (table and relation) or relation.is_view or not {FILE_ID, LINE} <= set(relation.columns):
            return None
        columns = {}
        for column, kind in table.columns.items():
            if (stored := relation.columns.get(self._dialect.spelling(column))) is not None:
                columns[column] = kind if self._dialect.holds(stored, kind) else stored
        return replace(table, columns=columns, spellings=to_record(table.spellings, {}, columns))

    def _retyped(self, table: Table) -> list[Retyped]:
        return [] if table.is_adopted else retyped_columns(self.recorded[table.name], table)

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
        if relation and self.was_made_as_view(name):
            return not relation.is_view
        if relation and recorded and recorded.merge:
            return relation.is_view or not {FILE_ID, LINE} <= set(relation.columns)
        return relation is not None and self.find(name) is None

    def rows_table_of(self, name: str) -> str | None:
        table = self.find(name)
        return rows_table(table) if table else None

    def place_of(self, name: str, columns: Sequence[str]) -> tuple[str, Sequence[str]]:
        """Returns the table that stores these rows, and its own spelling of their columns."""
        if (table := self.find(name)) is None:
            return name, columns
        return rows_table(table), self._spellings(table, columns)

    def has_shape(self, wanted: Table) -> bool:
        """Whether this transaction has given the table this shape already."""
        return self._shaped.get(wanted.name) == wanted

    def shape(self, wanted: Table, *, lossy: bool) -> None:
        self._shape(wanted, lossy)
        self._shaped[wanted.name] = wanted

    def purge(self, purge: Purge) -> None:
        self._shape(self.ready_for(purge), lossy=True)
        table = self.recorded[purge.shape.name]
        for stored in dict.fromkeys((rows_table(table), table.name)):
            purge_columns(self._database, stored, purge)
        self.record(without_columns(table, purge.dropped))

    def rename_columns(self, name: str, renames: Renames) -> None:
        self._shape(self.ready_for_renames(name, renames), lossy=False)
        table = self.recorded[name]
        for stored in dict.fromkeys((rows_table(table), name)):
            self.rename_stored_columns(stored, renames)
        self.record(with_renamed_columns(table, renames))

    def ready_for_renames(self, name: str, renames: Renames) -> Table:
        """Returns the table's shape so far. Refuses a new name that someone else has taken."""
        if (table := self.find(name)) is None or table.is_adopted or not renames.keys() <= table.columns.keys():
            raise TargetError(f'"{name}" in {self._database.name} has changed since the plan.', "Apply again.")
        for stored in {rows_table(table), name}:
            self.new_columns(stored, table, with_renamed_columns(table, renames))
        self.restoring.add(name)
        return replace(table, columns={column: self.recorded[name].columns[column] for column in table.columns})

    def rename_stored_columns(self, stored: str, renames: Renames) -> None:
        relation = self._database.describe(stored)
        for old, new in renames.items():
            if relation and self._dialect.spelling(old) in relation.columns:
                self._database.execute(self._dialect.rename_column(stored, old, new))

    def ready_for(self, purge: Purge) -> Table:
        """Returns the shape that a purge needs first. It gives back their types to columns that others have retyped."""
        if self._is_adopted(purge.shape.name):
            raise TargetError(f'"{purge.shape.name}" was adopted, so no purge alters it.')
        self.restoring.add(purge.shape.name)
        columns = {name: kind for name, kind in purge.shape.columns.items() if ColumnType.parse(kind).is_known}
        return replace(purge.shape, columns=columns)

    def mend(self, table: Table) -> None:
        """Readies an intact merged table for a transaction that has only removed or renamed its files."""
        if table.name not in self._shaped:
            self._shape(table, lossy=False)

    def shape_after(self, wanted: Table, staged: Table | None = None) -> Table:
        """The shape that the table has to get. It keeps every column that it has, or that a staged shape has."""
        name = wanted.name
        if adopted := self._to_adopt(wanted):
            return adopted.shape_after(wanted)
        if self._is_foreign(name):
            raise foreign_table(name, self._database.name)
        old = self.find(name)
        if name not in self.restoring:
            self._require_types(old)
        if staged:
            base = staged
        elif old:
            base = replace(old, columns={column: self.recorded[name].columns[column] for column in old.columns})
        else:
            base = Table(name)
        return keeping_columns(base, wanted)

    def can_change_in_place(self, new: Table) -> bool:
        """Whether the table is intact, and this shape needs no more than new columns or another key."""
        old = self.find(new.name)
        if old is None or old.columns != self.recorded[new.name].columns:
            return False
        return rows_table(old) == rows_table(new) and not changed_types(old, new)

    def additions_for(self, wanted: Table) -> Additions | None:
        """Returns None if this shape needs nothing new, or needs more than that."""
        name, new = wanted.name, self.shape_after(wanted)
        if adopted := self._to_adopt(wanted):
            return Additions(new, {name: adopted.missing_lineage}) if adopted.missing_lineage else None
        if (old := self.find(name)) is None:
            was_merged = name in self.recorded and self.recorded[name].merge
            return None if new.merge or was_merged else Additions(new, None)
        if new.columns.keys() == old.columns.keys() or old.merge != new.merge:
            return None
        if not self.can_change_in_place(new) or self.needs_mending(name):
            return None
        return Additions(new, {stored: self.new_columns(stored, old, new) for stored in (rows_table(old), name)})

    def _shape(self, wanted: Table, lossy: bool) -> None:
        database, name = self._database, wanted.name
        new, old = self.shape_after(wanted), self.find(name)
        if new == old == self.recorded[name] and not self.needs_mending(name):
            return
        self._before_altering()
        if adopted := self._to_adopt(wanted):
            for column in adopted.missing_lineage:
                database.execute(self._dialect.add_column(name, column, LINEAGE_TYPES[column]))
            self.record(new)
            return
        if old is None:
            self._drop_merged(name)
            self._create(name, rows_table(new), {**new.columns, **LINEAGE_TYPES})
        else:
            self._alter(old, new, lossy)
        database.keep_insertion_order(rows_table(new), is_needed=new.merge is not None)
        if old is None and new.merge:
            self._make_merged_table(new)
        self.record(new)

    def _alter(self, old: Table, new: Table, lossy: bool) -> None:
        """The table that users know stays the same table throughout, so that what they built on it stays too."""
        name, made, retyped = new.name, self.recorded[new.name], changed_types(old, new)
        if old.merge != new.merge:
            self.require_no_foreign_values(made)
        if old.merge:
            if retyped or old.merge != new.merge or not self.is_intact(name) or self.needs_mending(name):
                self._make_merged_table(made)
            self.new_columns(name, made, new)
        if rows_table(old) != rows_table(new):
            self._move_rows(old, new)
        changing = {*retyped, *(self.merged(made).misfit_columns() if old.merge and new.merge else ())}
        with self._database.retyping(name, rows_table(new), changing) if changing else nullcontext():
            self.alter_columns(rows_table(new), old, new, lossy=lossy)
            if new.merge:
                self.merged(new).align(name, retyped)

    def _make_merged_table(self, table: Table) -> None:
        """Makes it unless it is there, and has it filled and indexed at the commit."""
        database, name = self._database, table.name
        self.to_fill.add(name)
        self.merged(table).drop_key_indexes()
        relation = database.describe(name)
        if relation is None or relation.is_view:
            with database.replacing_view(name) if relation else nullcontext():
                self._create(name, name, stored_types(database, rows_table(table), table))

    def _move_rows(self, old: Table, new: Table) -> None:
        """Copies the loaded rows to where they are stored from now on, as merging starts or ends."""
        database, dialect, source, place = self._database, self._dialect, rows_table(old), rows_table(new)
        types = stored_types(database, source, old)
        require_visible(database, source)
        if new.merge:
            self._create(new.name, place, types)
            database.copy_access(source, place)
            database.keep_insertion_order(place, is_needed=True)
            self.to_fill.add(new.name)
        else:
            self.merged(old).align(place)
            delete_where(database, place, [EVERY_ROW])
        select = dialect.select(source, types, order_by=[dialect.insertion_order] if old.merge else ())
        database.execute(dialect.insert_selected(place, types, select))
        require_stored(database, place, count_where(database, place, [None]), count_where(database, source, [None]))
        if old.merge:
            database.execute(dialect.drop_table(source))

    def require_no_foreign_values(self, table: Table) -> None:
        """Another choice of rows writes them all again, and only the columns that reconciler made are carried over."""
        database, dialect = self._database, self._dialect
        ours = {*map(dialect.spelling, (*table.columns, FILE_ID, LINE)), dialect.insertion_order}
        for stored in {table.name, rows_table(table)}:
            relation = database.describe(stored)
            for column in relation.columns.keys() - ours if relation else ():
                if has_rows(database, stored, dialect.any_filled([column])):
                    raise TargetError(
                        f'"{stored}" has a column "{column}" that reconciler did not make, and would lose its values.',
                        "Save them and drop the column, apply, and add it again.",
                    )

    def record(self, table: Table) -> None:
        self._forget(table.name)
        record = _encode(table)
        insert_all(self._database, TABLES, ("name", "shape"), [(table.name, orjson.dumps(record).decode())])
        self._existing[table.name] = self.recorded[table.name] = table
        self._records[table.name] = record
        self._adopted.pop(table.name, None)

    def _forget(self, name: str) -> None:
        self._database.execute(self._dialect.delete(TABLES, self._dialect.equals("name")), [name])

    def _is_empty(self, table: Table) -> bool:
        rows = self._stored_in(table)
        if has_rows(self._database, rows, *self._loaded_rows(table.name)):
            return False
        return not self._database.hides_rows(rows)

    def drop_if_empty(self, name: str) -> None:
        if (existing := self.find(name)) and not self._is_empty(existing):
            return
        if self.has_merged_table(name) and count_where(self._database, name, [self._dialect.is_null(FILE_ID)]):
            return
        if not self._is_adopted(name):
            self._drop_merged(name)
            if table := self.rows_table_of(name):
                self._database.execute(self._dialect.drop_table(table))
        self._forget(name)
        self._existing[name] = None
        self._shaped.pop(name, None)

    def _drop_merged(self, name: str) -> None:
        database, dialect = self._database, self._dialect
        if name not in self.recorded or self._is_foreign(name):
            return
        if database.describe(FORMER_VIEW + name):
            database.execute(dialect.drop_view(FORMER_VIEW + name))
        if self.recorded[name].merge and (relation := database.describe(name)):
            database.execute(dialect.drop_view(name) if relation.is_view else dialect.drop_table(name))

    def _create(self, name: str, stored: str, columns: Mapping[str, str]) -> None:
        self._database.execute(self._dialect.create_table(stored, columns))
        if self._dialect.indexing == "at once":
            self.create_index(name, stored)
        elif self._dialect.indexing == "at commit":
            self._unindexed.append((name, stored))

    def build_indexes(self) -> None:
        for name, stored in self._unindexed:
            if self._database.describe(stored):
                self.create_index(name, stored)

    def create_index(self, name: str, stored: str) -> None:
        # The index follows a table that a user renames, so its name may be taken.
        index, number = f"_reconciler_file_id_{name}", 1
        while self._database.describe(f"{index}_{number}"):
            number += 1
        if not self._database.has_index(index := f"{index}_{number}", stored):
            self._database.execute(self._dialect.create_index(index, stored, FILE_ID))

    def alter_columns(self, stored: str, old: Table, new: Table, *, lossy: bool) -> None:
        if retyped := changed_types(old, new):
            self._database.retype(stored, retyped, lossy=lossy)
        for name in self.new_columns(stored, old, new):
            self._database.execute(self._dialect.add_column(stored, name, new.columns[name]))

    def new_columns(self, stored: str, old: Table, new: Table) -> list[str]:
        """Refuses a column whose name someone else has taken."""
        added, relation = [name for name in new.columns if name not in old.columns], self._database.describe(stored)
        for name in added:
            if relation and self._dialect.spelling(name).lower() in map(str.lower, relation.columns):
                raise foreign_column(new.name, name)
        return added


def _encode(table: Table) -> dict[str, Any]:
    record: dict[str, Any] = {"columns": table.columns, "merge": None, "spellings": table.spellings}
    record |= {"private": table.private, "is_purging": table.is_purging}
    record |= {"is_adopted": True} if table.is_adopted else {}
    return record | {"merge": table.merge._asdict(), "is_table": True} if table.merge else record


def _decode(name: str, record: Mapping[str, Any]) -> Table:
    rule = record["merge"]
    merge = rule and Merge(tuple(rule["key"]), tuple(rule["order_by"]), rule.get("parent"))
    spellings = from_stored(record.get("spellings", {}))
    flags = {flag: record.get(flag, False) for flag in ("is_purging", "is_adopted")}
    return Table(name, record["columns"], merge, (), spellings, record.get("private", {}), **flags)

"""Creates and alters the tables that hold users' rows, and only those that reconciler made."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import orjson

from reconciler.errors import RefusedError, TargetError
from reconciler.model import FILE_ID, LINE, MEMBER, Merge, Table
from reconciler.names import from_stored, to_record
from reconciler.targets import Retyped, Survey
from reconciler.targets.sql.bookkeeping import RECEIPTS, TABLES
from reconciler.targets.sql.counts import insert_all
from reconciler.targets.sql.database import Database


def rows_table(table: Table) -> str:
    """Where its rows are. A merged table is a view that picks from all the rows loaded."""
    return f"_reconciler_rows_{table.name}" if table.merge else table.name


class SqlTables:
    """Lives for one transaction."""

    def __init__(self, database: Database, before_altering: Callable[[], None] = lambda: None) -> None:
        self._database = database
        self._before_altering = before_altering
        self._existing: dict[str, Table | None] = {}
        self._quote = database.quote
        self._shaped: dict[str, Table] = {}
        """What each table was last made to match."""
        self._unindexed: set[str] = set()
        self.restoring: set[str] = set()
        """The tables in which `shape` may undo someone else's change of type."""

    @cached_property
    def _recorded(self) -> dict[str, Table]:
        if self._database.describe(TABLES) is None:
            return {}
        return {name: _decode(name, shape) for name, shape in self._database.query(f"SELECT name, shape FROM {TABLES}")}

    def survey(self, names: Collection[str]) -> Survey:
        """The part of a survey that is about tables."""
        tables = {name: table for name in names if (table := self._find(name))}
        foreign = {name for name in names if self._is_foreign(name)}
        empty, damaged = set(), set()
        retyped = {name: found for name, table in tables.items() if (found := self._retyped(table))}
        for name, table in tables.items():
            if self._is_empty(table):
                empty.add(name)
            if table.columns.keys() != self._recorded[name].columns.keys():
                damaged.add(name)
            if table.merge and self._database.describe(name) is None:
                tables[name] = replace(table, merge=Merge((), ()))
        return Survey(tables=tables, foreign=foreign, empty=empty, damaged=damaged, retyped=retyped)

    def _find(self, name: str) -> Table | None:
        if name not in self._existing:
            self._existing[name] = self._look_up(name)
        return self._existing[name]

    def _look_up(self, name: str) -> Table | None:
        """A column whose real type would lose values has that type, as the database spells it."""
        database, table = self._database, self._recorded.get(name)
        relation = database.describe(rows_table(table)) if table else None
        if not (table and relation) or relation.is_view or not {FILE_ID, LINE} <= set(relation.columns):
            return None
        columns = {}
        for column, kind in table.columns.items():
            if (stored := relation.columns.get(database.spelling(column))) is not None:
                columns[column] = kind if database.holds(stored, kind) else stored
        return replace(table, columns=columns, spellings=to_record(table.spellings, {}, columns))

    def _retyped(self, table: Table) -> list[Retyped]:
        made = self._recorded[table.name].columns
        return [Retyped(name, made[name], kind) for name, kind in table.columns.items() if kind != made[name]]

    def _require_types(self, table: Table | None) -> None:
        if table and (retyped := self._retyped(table)):
            raise RefusedError(f"{retyped[0].describe(table.name)}.", Retyped.REMEDY)

    def require_same_types(self) -> None:
        """For the end of a transaction: until its first write, someone else could still alter a table."""
        for name in self._shaped:
            self._require_types(self._look_up(name))

    def _is_foreign(self, name: str) -> bool:
        relation, recorded = self._database.describe(name), self._recorded.get(name)
        if relation and recorded and recorded.merge:
            return not relation.is_view
        return relation is not None and self._find(name) is None

    def rows_table_of(self, name: str) -> str | None:
        table = self._find(name)
        return rows_table(table) if table else None

    def place_of(self, name: str, columns: Sequence[str]) -> tuple[str, Sequence[str]]:
        """Where rows go: the table that stores them, and its own spelling of their columns."""
        if (table := self._find(name)) is None:
            return name, columns
        return rows_table(table), [c if c in table.columns else table.find(c) or c for c in columns]

    def has_shape(self, wanted: Table) -> bool:
        """Whether this transaction has seen to it already."""
        return self._shaped.get(wanted.name) == wanted

    def shape(self, wanted: Table, *, lossy: bool) -> None:
        self._shape(wanted, lossy)
        self._shaped[wanted.name] = wanted

    def _shape(self, wanted: Table, lossy: bool) -> None:
        database, name = self._database, wanted.name
        if self._is_foreign(name):
            raise TargetError(f'"{name}" in {database.name} was not made by reconciler, so it is left alone.')
        old = self._find(name)
        if name not in self.restoring:
            self._require_types(old)
        columns = {column: self._recorded[name].columns[column] for column in old.columns} if old else {}
        for column, kind in wanted.columns.items():
            columns[(old and old.find(column)) or column] = kind
        spellings = to_record(old.spellings if old else {}, wanted.spellings, columns)
        new = replace(wanted, columns=columns, spellings=spellings)
        if new == old == self._recorded[name] and database.describe(name):
            return
        self._before_altering()
        retyped = {c: (kind, columns[c]) for c, kind in (old.columns if old else {}).items() if columns[c] != kind}
        is_rebuilt = old is not None and bool(retyped or rows_table(old) != rows_table(new))
        affected = None if new.merge or (old and old.merge) else retyped
        with database.rebuilding(name, rows_table(old), affected) if old and is_rebuilt else nullcontext():
            if old is None or is_rebuilt:
                self._drop_view(name)
            if old is None:
                self._create(new)
            else:
                self._alter(old, new, retyped, lossy)
            database.keep_insertion_order(rows_table(new), is_needed=new.merge is not None)
            if new.merge:
                database.replace_view(name, self._winners(new, new.merge))
        database.execute(f"DELETE FROM {TABLES} WHERE name = ?", [name])
        insert_all(database, TABLES, ("name", "shape"), [(name, _encode(new))])
        self._existing[name] = self._recorded[name] = new

    def _is_empty(self, table: Table) -> bool:
        rows = rows_table(table)
        if list(self._database.query(f"SELECT 1 FROM {self._quote(rows)} LIMIT 1")):
            return False
        return not self._database.hides_rows(rows)

    def drop_if_empty(self, name: str) -> None:
        if (existing := self._find(name)) and not self._is_empty(existing):
            return
        if not self._is_foreign(name):
            self._drop_view(name)
        if table := self.rows_table_of(name):
            self._database.execute(f"DROP TABLE {self._quote(table)}")
        self._database.execute(f"DELETE FROM {TABLES} WHERE name = ?", [name])
        self._existing[name] = None
        self._shaped.pop(name, None)

    def _drop_view(self, name: str) -> None:
        if name in self._recorded and self._recorded[name].merge:
            self._database.execute(f"DROP VIEW IF EXISTS {self._quote(name)}")

    def _create(self, table: Table) -> None:
        database = self._database
        columns = [f"{self._quote(name)} {database.sql_type(kind)}" for name, kind in table.columns.items()]
        columns += [f"{name} {database.sql_type('integer')}" for name in (FILE_ID, LINE)]
        database.execute(f"CREATE TABLE {self._quote(rows_table(table))} ({', '.join(columns)})")
        if database.indexing != "never":
            self._unindexed.add(table.name)
        if database.indexing == "at once":
            self._index(table)

    def build_indexes(self) -> None:
        for table in filter(None, map(self._find, sorted(self._unindexed))):
            self._index(table)

    def _index(self, table: Table) -> None:
        database = self._database
        self._unindexed.remove(table.name)
        # The index follows a table that a user renames, so its name may be taken.
        index, number = f"_reconciler_file_id_{table.name}", 1
        while database.describe(f"{index}_{number}"):
            number += 1
        database.execute(
            f"CREATE INDEX {self._quote(f'{index}_{number}')} ON {self._quote(rows_table(table))} ({FILE_ID})"
        )

    def _alter(self, old: Table, new: Table, retyped: Mapping[str, tuple[str, str]], lossy: bool) -> None:
        database = self._database
        if rows_table(old) != rows_table(new):
            database.rename_table(rows_table(old), rows_table(new))
        if retyped:
            database.retype(rows_table(new), retyped, lossy=lossy)
        relation = database.describe(rows_table(new))
        for name, kind in new.columns.items():
            if name not in old.columns:
                if relation and database.spelling(name).lower() in map(str.lower, relation.columns):
                    raise RefusedError(
                        f'the table "{new.name}" has a column "{name}" that reconciler did not make.',
                        "Rename that one, or give the file's column another name with `from`.",
                    )
                database.execute(
                    f"ALTER TABLE {self._quote(rows_table(new))} ADD {self._quote(name)} {database.sql_type(kind)}"
                )

    def _winners(self, table: Table, merge: Merge) -> str:
        database = self._database

        def typed(name: str) -> tuple[str, str]:
            own = table.find(name) or name
            return f"r.{self._quote(own)}", table.columns.get(own, "text")

        order = [database.greatest_first(*typed(name)) for name in merge.order_by]
        order += [database.greatest_first("f.path", "text"), f"r.{FILE_ID} DESC"]
        order += [database.greatest_first(*typed(MEMBER))] if MEMBER in table.columns else []
        order += [f"r.{LINE} DESC", f"r.{database.insertion_order} DESC"]
        key = ", ".join(database.comparable(*typed(name)) for name in merge.key)
        # In the table's order, where new columns come last: only so can a view change under users' own.
        relation, ours = (
            database.describe(rows_table(table)),
            set(map(database.spelling, (*table.columns, FILE_ID, LINE))),
        )
        shown = [self._quote(name) for name in (relation.columns if relation else ()) if name in ours]
        return (
            f"SELECT {', '.join(shown)} FROM (SELECT {', '.join(f'r.{name}' for name in shown)}, "
            f"row_number() OVER (PARTITION BY {key} ORDER BY {', '.join(order)}) AS _reconciler_rank "
            f"FROM {self._quote(rows_table(table))} AS r LEFT JOIN {RECEIPTS} AS f ON f.file_id = r.{FILE_ID}"
            ") AS ranked WHERE _reconciler_rank = 1"
        )


def _encode(table: Table) -> str:
    merge = table.merge and table.merge._asdict()
    return orjson.dumps({"columns": table.columns, "merge": merge, "spellings": table.spellings}).decode()


def _decode(name: str, text: str) -> Table:
    shape = orjson.loads(text)
    merge = shape["merge"] and Merge(tuple(shape["merge"]["key"]), tuple(shape["merge"]["order_by"]))
    return Table(name, shape["columns"], merge, spellings=from_stored(shape.get("spellings", {})))

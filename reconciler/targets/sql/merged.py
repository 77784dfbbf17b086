"""A merged table holds the winners among all the rows that were loaded, which are stored in a table beside it."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from reconciler import phrases
from reconciler.model import FILE_ID, LINE, MEMBER, ROW, Table
from reconciler.targets import MergeFault
from reconciler.targets.merging import Change, file_places, member_places, parent_of, precedence
from reconciler.targets.sql import bookkeeping
from reconciler.targets.sql.counts import count_where, delete_where, has_rows, require_stored, require_visible
from reconciler.targets.sql.database import Database
from reconciler.targets.sql.dialect import EVERY_ROW, SCRATCH
from reconciler.targets.sql.merge_statements import ARRIVAL, MergeStatements, Places, Rows

KEY_INDEX = "_reconciler_key_"
_CONTENDERS = f"{SCRATCH}contenders"


class Outcome(NamedTuple):
    """The tables that say how a merged table has to change."""

    entering: str
    """The rows that it gains. They take the place of any that have their key."""
    leaving: str | None
    """The rows that it loses, where that is not implied or children have to know."""


def stored_types(database: Database, stored: str, table: Table) -> dict[str, str]:
    """The table's columns and its lineage, in the order and with the types that they have in a stored table."""
    relation = database.describe(stored)
    ours = {database.dialect.spelling(name): name for name in (*table.columns, FILE_ID, LINE)}
    return {ours[name]: kind for name, kind in (relation.columns if relation else {}).items() if name in ours}


class MergedTable:
    """`rows` are all that were loaded. `paths` are those of the files whose receipts are not written yet."""

    def __init__(
        self, database: Database, table: Table, rows: Sequence[Rows], paths: Mapping[int, str] | None = None
    ) -> None:
        self._database = database
        self._dialect = database.dialect
        self._sql = MergeStatements(database.dialect, table)
        self._rows = rows
        self._paths = paths or {}
        self.table = table
        self.parent = parent_of(table)

    @cached_property
    def _types(self) -> dict[str, str]:
        return stored_types(self._database, self._rows[0].table, self.table)

    @property
    def _deciding(self) -> list[str]:
        return list(dict.fromkeys([*self._sql.key, *precedence(self.table), LINE]))

    @property
    def _identifying(self) -> set[str]:
        return {*self._sql.key, FILE_ID, ROW}

    # Its shape

    def create(self, name: str) -> None:
        self._database.execute(self._dialect.create_table(name, self._types))

    def misfit_columns(self) -> list[str]:
        return self._misfits(stored_types(self._database, self.table.name, self.table))

    def _misfits(self, own: Mapping[str, str]) -> list[str]:
        """Someone may widen a column, unless its values have to be compared with those of the loaded rows."""
        return [
            name
            for name, kind in self._types.items()
            if own.get(name, kind) != kind
            and (name in self._deciding or not self._dialect.holds(own[name], self.table.columns[name]))
        ]

    def align(self, name: str, retyped: Collection[str] = ()) -> None:
        """Gives it the columns of the loaded rows. A change of type empties it."""
        own = stored_types(self._database, name, self.table)
        if changing := [column for column in own if column in retyped or column in self._misfits(own)]:
            self._database.execute(self._dialect.delete(name))
            self._database.retype(name, {column: (own[column], self._types[column]) for column in changing}, lossy=True)
        for column, kind in self._types.items():
            if column not in own:
                self._database.execute(self._dialect.add_column(name, column, kind))

    def _key_indexes(self) -> dict[str, str]:
        tables = () if self._dialect.indexing == "never" else (self.table.name, self._rows[0].table)
        return {KEY_INDEX + table: table for table in tables}

    def create_key_indexes(self) -> None:
        for index, table in self._key_indexes().items():
            if not self._database.has_index(index, table):
                self._database.execute(self._sql.create_key_index(index, table))
            self._database.analyze(table)

    def drop_key_indexes(self) -> None:
        for index, table in self._key_indexes().items():
            if self._database.has_index(index, table):
                self._database.execute(self._dialect.drop_index(index, table))

    # What others have done to it

    def fault(self) -> MergeFault | None:
        """Finds what shows without reading the rows."""
        database, name = self._database, self.table.name
        if database.describe(name) is None:
            return MergeFault("missing_table", f'"{name}" was dropped')
        own = stored_types(database, name, self.table)
        for column in self._types:
            if column not in own:
                return MergeFault("missing_column", f'"{name}" has lost its column "{column}"')
        for column in self._misfits(own):
            return MergeFault("column_retyped", f'the column "{column}" of "{name}" was changed to {own[column]}')
        if not self._has_any(Rows(name)) and not database.hides_rows(name) and self._should_have_rows():
            return MergeFault("rows_missing", f'"{name}" was emptied')
        return None

    def _has_any(self, rows: Rows) -> bool:
        return has_rows(self._database, *rows)

    def _should_have_rows(self) -> bool:
        if self.parent is None:
            return any(map(self._has_any, self._rows))
        parents = self._database.describe(self.parent)
        return bool(parents and ROW in parents.columns) and any(map(self._has_any, self._children_of(self.parent)))

    def compare(self, *, deep: bool) -> MergeFault | None:
        """Checks that it shows the winners and, with `deep`, that every value is as it was loaded."""
        name, columns = self.table.name, list(self._types) if deep else self._deciding
        own = stored_types(self._database, name, self.table)
        casts = {column: kind for column, kind in own.items() if kind != self._types[column]}
        query = self._sql.count_differences(name, self._winners(columns, self.parent), columns, casts)
        [(missing, extra)] = self._database.query(query)
        if not (missing or extra):
            return None
        if missing and extra:
            wrong = phrases.count(int(max(missing, extra)), "row")
            return MergeFault("values_changed", f'"{name}" differs from the latest of the loaded rows in {wrong}')
        if missing:
            return MergeFault("rows_missing", f'"{name}" lacks {phrases.count(int(missing), "row")}')
        return MergeFault("rows_added", f'"{name}" has {phrases.count(int(extra), "row")} too many')

    # Picking its rows

    def _places(self, contenders: Sequence[Rows]) -> Places:
        database = self._database
        file_ids = {file_id for (file_id,) in database.query(self._sql.distinct(FILE_ID, contenders))}
        paths = bookkeeping.read_paths(database, file_ids - self._paths.keys())
        paths |= {file_id: self._paths[file_id] for file_id in file_ids & self._paths.keys()}
        members = database.query(self._sql.distinct(MEMBER, contenders)) if MEMBER in self._types else ()
        return {FILE_ID: file_places(paths), MEMBER: member_places({member for (member,) in members})}

    def _children_of(self, parents: str) -> list[Rows]:
        return [rows.only(self._sql.has_parent_in(parents)) for rows in self._rows]

    def _winners(self, columns: Sequence[str], parents: str | None) -> str:
        if parents:
            return self._sql.union(self._dialect.names(columns), self._children_of(parents))
        return self._sql.winners(columns, self._sql.contenders(columns, self._rows), self._places(self._rows))

    def _insert(self, table: str, columns: Sequence[str], select: str) -> None:
        self._database.execute(self._dialect.insert_selected(table, columns, select))

    def _insert_winners(self, table: str, columns: Sequence[str], select: str) -> None:
        """Without an index, the order of the rows is what lets a look-up by key skip most of them."""
        order = f" ORDER BY {self._dialect.names(self._sql.key)}" if self._dialect.indexing == "never" else ""
        self._insert(table, columns, select + order)

    def fill(self, name: str, parents: str | None) -> None:
        """Picks all the rows afresh. A child follows the table of `parents`."""
        database, columns = self._database, list(self._types)
        require_visible(database, self._rows[0].table)
        delete_where(database, name, [EVERY_ROW])
        self._insert_winners(name, columns, self._winners(columns, parents))
        if parents:
            given = sum(count_where(database, rows.table, [rows.where]) for rows in self._children_of(parents))
        else:
            [(given,)] = database.query(self._sql.count_keys(self._rows))
        require_stored(database, name, count_where(database, name, [None]), given)

    def _with_keys_of(self, rows: Rows) -> list[str]:
        """Conditions that together match the keys of these rows. Each goes in a statement of its own."""
        return [self._sql.has_key_of(rows, gaps) for gaps in list(self._database.query(self._sql.select_gaps(rows)))]

    def _create_scratch(self, name: str, columns: Mapping[str, str], selects: Sequence[str], is_kept: bool) -> None:
        create = self._dialect.create_table if is_kept else self._dialect.create_temporary_table
        self._database.execute(create(name, columns))
        for select in selects:
            self._insert(name, list(columns), select)
        self._database.analyze(name, [column for column in columns if column in self._identifying])

    def decide(self, change: Change, parent: Outcome | None, outcome: Outcome, *, is_kept: bool) -> None:
        """Fills the outcome's tables, and changes no other. With `is_kept` they outlast the connection."""
        name, columns = self.table.name, list(self._types)
        require_visible(self._database, self._rows[0].table)
        if parent and parent.leaving:
            self._create_scratch(outcome.entering, self._types, [self._winners(columns, parent.entering)], is_kept)
            losing = [self._sql.has_parent_in(parent.leaving)]
        else:
            self._gather_contenders(change, is_kept)
            contenders = self._dialect.select(_CONTENDERS, [*columns, ARRIVAL])
            winners = self._sql.winners(columns, contenders, self._places([Rows(_CONTENDERS)]))
            self._create_scratch(outcome.entering, self._types, [winners], is_kept)
            self._database.execute(self._dialect.drop_table(_CONTENDERS))
            losing = self._with_keys_of(Rows(outcome.entering)) if outcome.leaving else []
        if outcome.leaving:
            named = {column: kind for column, kind in self._types.items() if column in self._identifying}
            selects = [self._dialect.select(name, named, where) for where in losing]
            self._create_scratch(outcome.leaving, named, selects, is_kept)

    def _gather_contenders(self, change: Change, is_kept: bool) -> None:
        """A key's earlier rows are read only if the row that it showed is one of those that changed."""
        dialect, shown = self._dialect, Rows(self.table.name)
        changed = dialect.among(FILE_ID, change.files)
        conditions = [*changed, *(dialect.from_line(*tail) for tail in change.tails.items())]
        unchanged = dialect.not_among(FILE_ID, change.files)
        conditions += [f"{unchanged} AND {key}" for own in changed for key in self._with_keys_of(shown.only(own))]
        columns = list(self._types)
        selects = [self._sql.contenders(columns, [rows.only(where) for rows in self._rows]) for where in conditions]
        self._create_scratch(_CONTENDERS, self._types | {ARRIVAL: "integer"}, selects, is_kept)
        for key in self._with_keys_of(Rows(_CONTENDERS)):
            self._insert(
                _CONTENDERS, self._deciding, dialect.select(shown.table, self._deciding, f"{unchanged} AND {key}")
            )

    def withdraw(self, file_ids: Collection[int]) -> None:
        delete_where(self._database, self.table.name, self._dialect.among(FILE_ID, file_ids))

    def make_room(self, file_ids: Collection[int], outcome: Outcome) -> Sequence[str]:
        """Deletes the old winners. Returns the conditions that find the new ones."""
        self.withdraw(file_ids)
        if self.parent and outcome.leaving:
            delete_where(self._database, self.table.name, self._with_keys_of(Rows(outcome.leaving)))
        if keys := self._with_keys_of(Rows(outcome.entering)):
            delete_where(self._database, self.table.name, keys)
        return keys

    def install(self, file_ids: Collection[int], outcome: Outcome) -> None:
        """Changes the merged table alone. Doing it twice does no harm."""
        database, name = self._database, self.table.name
        if keys := self.make_room(file_ids, outcome):
            # If someone has dropped a column since a crash, the next plan finds that damage.
            columns = list(stored_types(database, name, self.table))
            self._insert_winners(name, columns, self._dialect.select(outcome.entering, columns))
            given = count_where(database, outcome.entering, [None])
            require_stored(database, name, count_where(database, name, keys), given)
            database.note_replaced(name, given)


def decide_family(family: Sequence[MergedTable], change: Change, *, is_kept: bool) -> list[tuple[MergedTable, Outcome]]:
    """Works out how a table and those that follow its winners have to change."""
    outcomes: dict[str, Outcome] = {}
    for merged in family:
        name = merged.table.name
        outcomes[name] = Outcome(f"{SCRATCH}entering_{name}", f"{SCRATCH}leaving_{name}" if len(family) > 1 else None)
        merged.decide(change, outcomes.get(merged.parent or ""), outcomes[name], is_kept=is_kept)
    return list(zip(family, outcomes.values(), strict=True))

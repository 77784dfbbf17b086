"""The text of every statement that this package runs. A database overrides the methods in which it differs."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal

from reconciler.column_types import ColumnType
from reconciler.model import CURRENT_STATES, FILE_ID, LINE
from reconciler.targets import receipts_table

META = "_reconciler_meta"
RECEIPTS = "_reconciler_files"
REJECTS = "_reconciler_rejects"
TABLES = "_reconciler_tables"
JOURNAL = "_reconciler_journal"
SCRATCH = "_reconciler_scratch_"
"""The names of tables that are needed only until a commit is complete start with this."""
FORMER_VIEW = "_reconciler_view_"
"""With a table's name, this is the view that it once was, where that had to stay for users' objects."""
EVERY_ROW = "1 = 1"

_TYPES = {"integer": "BIGINT", "float": "DOUBLE PRECISION", "datetime": "TIMESTAMP", "timestamp": "TIMESTAMPTZ"}
_TEXT = ("TEXT", "VARCHAR", "CHARACTER VARYING", "CITEXT")
_HOLDERS = {
    "integer": ("BIGINT",),
    "float": ("DOUBLE", "DOUBLE PRECISION", "NUMERIC"),
    "boolean": ("BOOLEAN",),
    "date": ("DATE", "TIMESTAMP", "TIMESTAMP WITHOUT TIME ZONE"),
    "time": ("TIME", "TIME WITHOUT TIME ZONE", "TIME(6) WITHOUT TIME ZONE"),
    "datetime": ("TIMESTAMP", "TIMESTAMP WITHOUT TIME ZONE", "TIMESTAMP(6) WITHOUT TIME ZONE"),
    "timestamp": ("TIMESTAMP WITH TIME ZONE", "TIMESTAMP(6) WITH TIME ZONE"),
    "json": ("JSON", "JSONB"),
}
_WHOLE_DIGITS = {"SMALLINT": 4, "INTEGER": 9, "BIGINT": 18, "HUGEINT": 38}
"""How many digits a number may have for the type to hold it, whatever they are."""


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Dialect:
    """The SQL that most databases have in common.

    Methods take names as they are and quote them. Values are marked with `?`. A statement that has values never has
    a user's name in it, since a name may have a `?` too.
    """

    insertion_order: ClassVar[str]
    """A hidden column that tells apart records from one line."""
    indexing: ClassVar[Literal["at once", "at commit", "never"]] = "at once"
    """When a new table gets its index on `_file_id`."""
    longest_list: ClassVar[int] = 10_000
    """The most file ids in one IN list."""
    row_keyword = ""
    """What stands before each row of a VALUES list in a query."""

    # Names and types

    def spelling(self, name: str) -> str:
        """What the database calls a table or a column."""
        return name

    def quote(self, name: str) -> str:
        return quote(self.spelling(name))

    def names(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def into(self, table: str, columns: Iterable[str]) -> str:
        return f"{self.quote(table)} ({self.names(columns)})"

    def sql_type(self, column_type: str) -> str:
        if column_type in ("text", "boolean", "date", "time", "json") or ColumnType.parse(column_type).digits:
            return column_type.upper()
        return _TYPES[column_type]

    def declared_type(self, column_type: str) -> str:
        """A type from `Database.describe` is declared as it is."""
        return column_type if column_type == column_type.upper() else self.sql_type(column_type)

    def literal(self, value: int | str) -> str:
        return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else f"{value:d}"

    def holds(self, stored: str, column_type: str) -> bool:
        """Whether a type from `Database.describe` holds every value of a spec's type. An unknown type does not."""
        if stored in _TEXT or stored in _HOLDERS.get(column_type, ()):
            return True
        digits = ColumnType.parse(column_type).exact_digits
        if digits is None:
            return False
        whole, places = digits[0] - digits[1], digits[1]
        if match := re.fullmatch(r"(?:NUMERIC|DECIMAL)\((\d+),(\d+)\)", stored):
            return int(match[2]) >= places and int(match[1]) - int(match[2]) >= whole
        return stored == "NUMERIC" or (places == 0 and _WHOLE_DIGITS.get(stored, 0) >= whole)

    def escape(self, row: Sequence[Any]) -> Sequence[Any]:
        """Makes a rejected row fit to store, in a database whose text cannot hold every character."""
        return row

    def unescape(self, row: Sequence[Any]) -> Sequence[Any]:
        return row

    # Expressions on a quoted column

    def comparable(self, column: str, column_type: str) -> str:
        """The column as something that can be grouped and sorted. Text goes by code point."""
        return column

    def matchable(self, column: str, column_type: str) -> str:
        """The column as something that can be indexed and tested for equality."""
        return column

    def look_up(self, column: str, pairs: Iterable[tuple[int | str, int]], alias: str) -> str:
        """A join after which `found` under the alias is the number that is paired with the column's value."""
        values = ",".join(f"{self.row_keyword}({self.literal(known)},{found:d})" for known, found in pairs)
        pairs_table = f"(WITH pairs (known, found) AS (VALUES {values}) SELECT * FROM pairs)"
        return f"LEFT JOIN {pairs_table} AS {alias} ON {alias}.known = {column}"

    def cast(self, term: str, stored: str) -> str:
        """`stored` is a type as `Database.describe` gives it."""
        return f"CAST({term} AS {stored})"

    def plainly(self, column: str, column_type: str) -> str:
        """The column as the type that it was made with, in the form that `Database.read_batches` takes."""
        is_text = column_type == "json" or not ColumnType.parse(column_type).is_known
        return f"CAST({column} AS {self.sql_type('text' if is_text else column_type)})"

    def greatest_first(self, column: str, column_type: str) -> str:
        """ORDER BY terms that sort the column by its declared type."""
        return f"{self.comparable(column, column_type)} DESC NULLS LAST"

    # Conditions

    def among(self, column: str, file_ids: Collection[int]) -> list[str]:
        """Conditions that together pick these files' rows. Each goes in a statement of its own."""
        ids, step = [f"{file_id:d}" for file_id in set(file_ids)], self.longest_list
        return [f"{self.quote(column)} IN ({','.join(ids[at : at + step])})" for at in range(0, len(ids), step)]

    def not_among(self, column: str, file_ids: Collection[int]) -> str:
        return (
            f"({self.is_null(column)} OR NOT ({' OR '.join(self.among(column, file_ids))}))" if file_ids else EVERY_ROW
        )

    def is_null(self, column: str) -> str:
        return f"{self.quote(column)} IS NULL"

    def among_those_in(self, column: str, table: str) -> str:
        return f"{self.quote(column)} IN ({self.select(table, [column])})"

    def from_line(self, file_id: int, line: int) -> str:
        return f"{FILE_ID} = {file_id:d} AND {LINE} >= {line:d}"

    def before_line(self, file_id: int, line: int) -> str:
        return f"{FILE_ID} = {file_id:d} AND {LINE} < {line:d}"

    def equals(self, column: str) -> str:
        return f"{self.quote(column)} = ?"

    def any_filled(self, columns: Iterable[str]) -> str:
        return " OR ".join(f"{self.quote(column)} IS NOT NULL" for column in columns)

    # Rows

    def from_rows(self, table: str, where: str | None) -> str:
        return f"FROM {self.quote(table)}" if where is None else f"FROM {self.quote(table)} WHERE {where}"

    def select(self, table: str, columns: Iterable[str], where: str | None = None, order_by: Sequence[str] = ()) -> str:
        query = f"SELECT {self.names(columns)} {self.from_rows(table, where)}"
        return f"{query} ORDER BY {self.names(order_by)}" if order_by else query

    def select_plainly(self, table: str, columns: Mapping[str, str], where: str) -> str:
        selected = (self.plainly(self.quote(name), kind) for name, kind in columns.items())
        return f"SELECT {', '.join(selected)} {self.from_rows(table, where)}"

    def select_any(self, table: str, where: str | None = None) -> str:
        return f"SELECT 1 {self.from_rows(table, where)} LIMIT 1"

    def count(self, table: str, where: str | None = None) -> str:
        return f"SELECT count(*) {self.from_rows(table, where)}"

    def count_by_file(self, table: str, conditions: Sequence[str]) -> str:
        where = " AND ".join(f"({condition})" for condition in conditions) or None
        return f"SELECT {FILE_ID}, count(*) {self.from_rows(table, where)} GROUP BY {FILE_ID}"

    def lines_by_file(self, table: str, where: str | None = None) -> str:
        return f"SELECT {FILE_ID}, min({LINE}), max({LINE}) {self.from_rows(table, where)} GROUP BY {FILE_ID}"

    def copy_rows(self, source: str, table: str, columns: Sequence[str]) -> str:
        return self.insert_selected(table, columns, self.select(source, columns))

    def insert_selected(self, table: str, columns: Iterable[str], select: str) -> str:
        return f"INSERT INTO {self.into(table, columns)} {select}"

    def update(self, table: str, column: str) -> str:
        return f"UPDATE {self.quote(table)} SET {self.quote(column)} = ?"

    def raise_next_file_id(self) -> str:
        return f"UPDATE {META} SET next_file_id = ? WHERE next_file_id < ?"

    def delete(self, table: str, where: str | None = None) -> str:
        return f"DELETE {self.from_rows(table, where)}"

    # Tables and views

    def _declared(self, columns: Mapping[str, str]) -> str:
        return ", ".join(f"{self.quote(name)} {self.declared_type(kind)}" for name, kind in columns.items())

    def create_table(self, table: str, columns: Mapping[str, str]) -> str:
        return f"CREATE TABLE {self.quote(table)} ({self._declared(columns)})"

    def create_index(self, index: str, table: str, column: str) -> str:
        return f"CREATE INDEX {self.quote(index)} ON {self.into(table, [column])}"

    def create_key_index(self, index: str, table: str, columns: Mapping[str, str]) -> str:
        terms = (self.matchable(self.quote(name), kind) for name, kind in columns.items())
        return f"CREATE INDEX {self.quote(index)} ON {self.quote(table)} ({', '.join(terms)})"

    def drop_index(self, index: str, table: str) -> str:
        return f"DROP INDEX {self.quote(index)}"

    def add_column(self, table: str, column: str, column_type: str) -> str:
        return f"ALTER TABLE {self.quote(table)} ADD {self._declared({column: column_type})}"

    def rename_table(self, old: str, new: str) -> str:
        return f"ALTER TABLE {self.quote(old)} RENAME TO {self.quote(new)}"

    def rename_tables(self, new_names: Mapping[str, str]) -> list[str]:
        """A database that can do this in one statement should, so that readers never miss a table."""
        return [self.rename_table(old, new) for old, new in new_names.items()]

    def drop_column(self, table: str, column: str) -> str:
        return f"ALTER TABLE {self.quote(table)} DROP {self.quote(column)}"

    def rename_column(self, table: str, old: str, new: str) -> str:
        return f"ALTER TABLE {self.quote(table)} RENAME COLUMN {self.quote(old)} TO {self.quote(new)}"

    def drop_table(self, table: str) -> str:
        return f"DROP TABLE {self.quote(table)}"

    def drop_view(self, view: str) -> str:
        return f"DROP VIEW IF EXISTS {self.quote(view)}"

    # Changes of type

    def create_temporary_table(self, table: str, columns: Mapping[str, str]) -> str:
        return f"CREATE TEMP TABLE {self.quote(table)} ({self._declared(columns)})"

    def number_distinct_texts(self, numbered: str, table: str, column: str) -> str:
        """Makes a temporary table with each of a column's values as `old_text`, and a serial number `n`."""
        values = self.from_rows(table, self.any_filled([column]))
        texts = f"SELECT DISTINCT CAST({self.quote(column)} AS TEXT) AS old_text {values}"
        return f"CREATE TEMP TABLE {numbered} AS SELECT row_number() OVER () AS n, old_text FROM ({texts}) AS t"

    def select_distinct_texts(self, numbered: str, first: int, count: int) -> str:
        return self.select(numbered, ["old_text"], f"n >= {first:d} AND n < {first + count:d}")

    # Purges

    def replace_texts(self, table: str, column: str, pairs: str) -> str:
        """`pairs` is a table of `old_text` and `new_text`."""
        name, own = self.quote(table), self.quote(column)
        return f"UPDATE {name} SET {own} = {pairs}.new_text FROM {pairs} WHERE {pairs}.old_text = {name}.{own}"

    def count_unreplaced(self, table: str, column: str, pairs: str) -> str:
        values = self.select(table, [column], self.any_filled([column]))
        return f"SELECT count(*) FROM ({values} EXCEPT {self.select(pairs, ['new_text'])}) AS t"

    def blank_rejects(self, table: str, where: str) -> str:
        return f"UPDATE {table} SET raw = '', value = NULL, reason = ? WHERE {where}"

    # Bookkeeping

    def create_meta(self, name: str) -> str:
        return f"""CREATE TABLE {name} (
            format_version INTEGER NOT NULL, generation TEXT NOT NULL, next_file_id BIGINT NOT NULL)"""

    def create_bookkeeping(self) -> list[str]:
        """Makes the tables of shapes, receipts and rejects."""
        statements = [
            f"CREATE TABLE {TABLES} (name TEXT PRIMARY KEY, shape TEXT NOT NULL)",
            f"""CREATE TABLE {RECEIPTS} (
                file_id {self.sql_type("integer")} PRIMARY KEY, mapping TEXT NOT NULL, table_name TEXT NOT NULL,
                path TEXT NOT NULL, state TEXT NOT NULL, sha256 TEXT NOT NULL, size BIGINT NOT NULL, head BIGINT,
                stamp TEXT, recipe TEXT NOT NULL, origin TEXT NOT NULL, row_count BIGINT NOT NULL,
                rejected_count BIGINT NOT NULL, resume TEXT, hold TEXT, arrived_at TEXT NOT NULL,
                loaded_at TEXT NOT NULL, tables TEXT, content_sha256 TEXT, project TEXT, details TEXT)""",
            self.create_rejects(REJECTS),
        ]
        if self.indexing != "never":
            current = f"WHERE state IN {CURRENT_STATES}"
            statements += [
                f"CREATE UNIQUE INDEX {RECEIPTS}_path ON {RECEIPTS} (mapping, table_name, path) {current}",
                f"CREATE INDEX {REJECTS}_file ON {REJECTS} (file_id, line)",
            ]
        return statements

    def create_receipts_view(self, view: str, table: str = RECEIPTS) -> str:
        terms = []
        for name, kind in receipts_table.COLUMNS.items():
            field = self.quote(receipts_table.field_of(name))
            terms.append(f"{self.as_timestamp(field) if kind == 'timestamp' else field} AS {self.quote(name)}")
        return f"CREATE VIEW {self.quote(view)} AS SELECT {', '.join(terms)} FROM {self.quote(table)}"

    def as_timestamp(self, column: str) -> str:
        """A receipt's time, such as 2024-01-31T09:00:00.250Z, as a `timestamp` column would have it."""
        if (kind := self.sql_type("timestamp")) != _TYPES["timestamp"]:
            # The type has no zone, and has the clock of UTC.
            column = f"replace(replace(replace({column}, 'T', ' '), '.000Z', ''), 'Z', '000')"
        return f"CAST({column} AS {kind})"

    def create_rejects(self, name: str) -> str:
        return f"""CREATE TABLE {name} (
            file_id BIGINT NOT NULL, part TEXT, line BIGINT NOT NULL, column_name TEXT, value TEXT,
            reason TEXT NOT NULL, raw TEXT NOT NULL, loaded BOOLEAN NOT NULL, table_name TEXT)"""

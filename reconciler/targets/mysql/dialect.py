"""Where MySQL's SQL differs. Sessions set ANSI_QUOTES and NO_BACKSLASH_ESCAPES, so quoting is the standard's."""

import hashlib
import re
from collections.abc import Iterable, Mapping

from reconciler.model import Receipt, Reject
from reconciler.targets.receipts_table import FIELD_TYPES
from reconciler.targets.sql.dialect import RECEIPTS, REJECTS, TABLES, Dialect

_LONGEST_NAME = 64
_DIGITS = 8
_UNFIT = re.compile(r"[\0\U00010000-\U0010ffff]|\s$")
_RESERVED = frozenset(("db_row_id", "db_trx_id", "db_roll_ptr", "fts_doc_id"))
_TEXTS = ("text", "json")
_TYPES = {
    "text": "LONGTEXT",
    "json": "LONGTEXT",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "boolean": "TINYINT(1)",
    "time": "TIME(6)",
    "datetime": "DATETIME(6)",
    "timestamp": "DATETIME(6)",
}
_INDEXED_CHARACTERS = 700
"""An index entry takes 3,072 bytes, and a character up to four."""


class MysqlDialect(Dialect):
    insertion_order = "_reconciler_order"

    def __init__(self, *, is_mariadb: bool) -> None:
        self.collation = "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin"
        """Under any other, some texts are equal though they differ in case, accents or trailing spaces."""
        self.row_keyword = "" if is_mariadb else "ROW"
        self._settings = f"ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4 COLLATE {self.collation}"

    # Names and types

    def spelling(self, name: str) -> str:
        """Stored tables have these spellings, so they can never change."""
        if name.lower() in _RESERVED:
            return f"{name}_"
        if len(name) <= _LONGEST_NAME and not _UNFIT.search(name):
            return name
        start = _UNFIT.sub("_", name)[: _LONGEST_NAME - _DIGITS - 1]
        return f"{start}_{hashlib.sha256(name.encode()).hexdigest()[:_DIGITS]}"

    def sql_type(self, column_type: str) -> str:
        return _TYPES.get(column_type) or column_type.upper()

    def holds(self, stored: str, column_type: str) -> bool:
        if stored in ("LONGTEXT", self.sql_type(column_type)) or (column_type, stored) == ("date", "DATETIME(6)"):
            return True
        if column_type == "boolean":
            return stored in ("TINYINT", "SMALLINT", "INT", "BIGINT")
        return column_type.startswith(("integer", "decimal")) and super().holds(stored, column_type)

    # Expressions

    def comparable(self, column: str, column_type: str) -> str:
        # The server sorts rows into groups by the start of a long text alone.
        return f"UNHEX(SHA2({column}, 256))" if column_type in _TEXTS else column

    def greatest_first(self, column: str, column_type: str) -> str:
        return f"CAST({column} AS BINARY) DESC" if column_type in _TEXTS else f"{column} DESC"

    def cast(self, term: str, stored: str) -> str:
        kind = "CHAR" if "TEXT" in stored else "SIGNED" if "INT" in stored else stored
        return f"CAST({term} AS {kind})"

    def plainly(self, column: str, column_type: str) -> str:
        if column_type in ("integer", "boolean", "float"):
            return self.cast(column, self.sql_type(column_type))
        return self.cast(self.cast(column, "DATE") if column_type == "date" else column, "TEXT")

    # Rows

    def delete(self, table: str, where: str | None = None) -> str:
        # In the plain form, MariaDB runs a subquery again for each row of the table.
        named = f"{self.quote(table)} " if where and " IN (SELECT " in where else ""
        return f"DELETE {named}{self.from_rows(table, where)}"

    # Tables

    def create_table(self, table: str, columns: Mapping[str, str]) -> str:
        return f"{super().create_table(table, columns)} {self._settings}"

    def create_key_index(self, index: str, table: str, columns: Mapping[str, str]) -> str:
        """Of a text only the start can be indexed. The server compares the rest in the row."""
        length = min(_INDEXED_CHARACTERS // len(columns), 191)
        terms = (self.quote(name) + (f"({length})" if kind in _TEXTS else "") for name, kind in columns.items())
        return f"CREATE INDEX {self.quote(index)} ON {self.quote(table)} ({', '.join(terms)})"

    def drop_index(self, index: str, table: str) -> str:
        return f"{super().drop_index(index, table)} ON {self.quote(table)}"

    def rename_tables(self, new_names: Mapping[str, str]) -> list[str]:
        return [
            "RENAME TABLE " + ", ".join(f"{self.quote(old)} TO {self.quote(new)}" for old, new in new_names.items())
        ]

    # Changes of type, and purges

    def create_temporary_table(self, table: str, columns: Mapping[str, str]) -> str:
        index = ", KEY (old_text(191))" if list(columns.items()) == [("old_text", "text"), ("new_text", "text")] else ""
        return f"CREATE TEMPORARY TABLE {self.quote(table)} ({self._declared(columns)}{index}) {self._settings}"

    def number_distinct_texts(self, numbered: str, table: str, column: str) -> str:
        """The column is text by now."""
        name = self.quote(column)
        values = self.from_rows(table, self.any_filled([column]))
        texts = f"SELECT any_text AS old_text FROM (SELECT {name} AS any_text, row_number() OVER "
        texts += f"(PARTITION BY {self.comparable(name, 'text')}) AS copy {values}) AS v WHERE copy = 1"
        return (
            f"CREATE TEMPORARY TABLE {self.quote(numbered)} (PRIMARY KEY (n)) {self._settings} "
            f"SELECT row_number() OVER () AS n, old_text FROM ({texts}) AS t"
        )

    def replace_texts(self, table: str, column: str, pairs: str) -> str:
        own = f"t.{self.quote(column)}"
        return f"UPDATE {self.quote(table)} AS t JOIN {pairs} AS p ON p.old_text = {own} SET {own} = p.new_text"

    # Bookkeeping

    def create_meta(self, name: str) -> str:
        columns = "format_version INT NOT NULL, generation TEXT NOT NULL, next_file_id BIGINT NOT NULL"
        return f"CREATE TABLE {name} ({columns}) {self._settings}"

    def _create_records(self, name: str, fields: Iterable[str], key: str) -> str:

        columns = self._declared({field: FIELD_TYPES.get(field, "text") for field in fields})
        return f"CREATE TABLE {name} ({columns}, {key}) {self._settings}"

    def create_bookkeeping(self) -> list[str]:
        return [
            f"CREATE TABLE {TABLES} (name VARCHAR({_INDEXED_CHARACTERS}) PRIMARY KEY, shape LONGTEXT) {self._settings}",
            self._create_records(RECEIPTS, Receipt._fields, "PRIMARY KEY (file_id)"),
            self.create_rejects(REJECTS),
        ]

    def create_rejects(self, name: str) -> str:
        return self._create_records(name, Reject._fields, "KEY (file_id, line)")

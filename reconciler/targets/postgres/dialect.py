"""Where PostgreSQL's SQL differs."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from reconciler.targets.sql.dialect import Dialect

LONGEST_NAME = 63
_DIGITS = 8
_SYSTEM_COLUMNS = frozenset(("xmin", "xmax", "cmin", "cmax", "ctid", "tableoid"))
_ESCAPE = "\uffff"
"""Text cannot hold a NUL. A rejected row has this noncharacter and a 0 for one, and has the noncharacter doubled."""
_ESCAPED = re.compile(f"{_ESCAPE}(.)")


class PostgresDialect(Dialect):
    insertion_order = "_reconciler_order"
    indexing = "at commit"

    def spelling(self, name: str) -> str:
        """Postgres would cut some names short, and refuse others. Stored tables have these spellings for good."""
        if name in _SYSTEM_COLUMNS:
            return f"{name}_"
        data = name.encode()
        if len(data) <= LONGEST_NAME:
            return name
        start = data[: LONGEST_NAME - _DIGITS - 1].decode(errors="ignore")
        return f"{start}_{hashlib.sha256(data).hexdigest()[:_DIGITS]}"

    def identify_rows(self, table: str) -> str:
        """Postgres deletes and updates no rows of a published table unless it can name them to subscribers."""
        return f"ALTER TABLE {self.quote(table)} REPLICA IDENTITY FULL"

    def create_table(self, table: str, columns: Mapping[str, str]) -> str:
        return f"{super().create_table(table, columns)}; {self.identify_rows(table)}"

    def create_meta(self, name: str) -> str:
        return f"{super().create_meta(name)}; {self.identify_rows(name)}"

    def create_rejects(self, name: str) -> str:
        return f"{super().create_rejects(name)}; {self.identify_rows(name)}"

    def comparable(self, column: str, column_type: str) -> str:
        return f'{column}::text COLLATE "C"' if column_type in ("text", "json") else column

    def matchable(self, column: str, column_type: str) -> str:
        return f"({column}::text)" if column_type == "json" else column

    def literal(self, value: int | str) -> str:
        # Only this form means the same whatever `standard_conforming_strings` is.
        return "E" + super().literal(value.replace("\\", "\\\\")) if isinstance(value, str) else super().literal(value)

    def select_plainly(self, table: str, columns: Mapping[str, str], where: str) -> str:
        """Each row is one text, which Arrow reads much faster than the driver makes an object of each value."""
        cells = (
            self.plainly(self.quote(name), kind) + ("::int" if kind == "boolean" else "")
            for name, kind in columns.items()
        )
        return f"SELECT ROW(0, {', '.join(cells)}, 0)::text {self.from_rows(table, where)}"

    def escape(self, row: Sequence[Any]) -> Sequence[Any]:
        return [v.replace(_ESCAPE, _ESCAPE * 2).replace("\0", f"{_ESCAPE}0") if isinstance(v, str) else v for v in row]

    def unescape(self, row: Sequence[Any]) -> Sequence[Any]:
        return [_ESCAPED.sub(lambda m: m[1].replace("0", "\0"), v) if isinstance(v, str) else v for v in row]

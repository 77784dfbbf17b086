"""Converts stored values when a column's type changes. Databases' own casts round, and differ from each other."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from reconciler.errors import TargetError
from reconciler.targets.conversion import convert, misfit
from reconciler.targets.sql.database import Database

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "boolean": lambda text: int(text == "true"),
    "float": float,
    "decimal": lambda text: f"{Decimal(text):f}",
    "timestamp": lambda text: convert(text, "text", "timestamp"),
}
"""To the plain value that `convert` takes."""
_PAGE = 100_000


@contextmanager
def conversions(database: Database, table: str, column: str, old: str, new: str, *, lossy: bool) -> Iterator[str]:
    """For a database with types, in UTC: a temporary table that says which values to cast from another text.

    It has `old_text`, as the database writes the value, and `new_text`, which is NULL if the value does not fit.
    """
    distinct, differing, name = "_reconciler_distinct", "_reconciler_differing", database.quote(column)
    texts = f"SELECT DISTINCT CAST({name} AS TEXT) AS old_text FROM {database.quote(table)} WHERE {name} IS NOT NULL"
    database.execute(f"CREATE TEMP TABLE {distinct} AS SELECT row_number() OVER () AS n, old_text FROM ({texts}) AS t")
    database.execute(f"CREATE TEMP TABLE {differing} (old_text TEXT, new_text TEXT)")
    first, read = 1, _FROM_TEXT.get(old.partition("(")[0], str)
    while page := list(database.query(f"SELECT old_text FROM {distinct} WHERE n >= {first} AND n < {first + _PAGE}")):
        first, pairs = first + _PAGE, []
        for (text,) in page:
            value = convert(read(text), old, new)
            if value is None and not lossy:
                raise TargetError(*misfit(column, text, new))
            if (new_text := None if value is None else str(value)) != text:
                pairs.append((text, new_text))
        if pairs:
            database.insert_values(differing, ("old_text", "new_text"), pairs)
    yield differing
    database.execute(f"DROP TABLE {distinct}")
    database.execute(f"DROP TABLE {differing}")

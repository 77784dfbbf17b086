"""Converts stored values when a column's type changes. Databases' own casts round, and differ from each other."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from decimal import Decimal
from typing import Any

from reconciler.errors import TargetError
from reconciler.targets.conversion import convert, misfit
from reconciler.targets.sql.database import Database

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "boolean": lambda text: int(text in ("true", "1")),
    "float": float,
    "decimal": lambda text: f"{Decimal(text):f}",
    "time": lambda text: convert(text, "text", "time"),
    "datetime": lambda text: convert(text, "text", "datetime"),
    "timestamp": lambda text: convert(text, "text", "timestamp"),
}
"""These turn the database's text into the plain value that `convert` takes."""
_DISTINCT, _PAIRS = "_reconciler_distinct", "_reconciler_pairs"
_PAGE = 100_000


@contextmanager
def text_pairs(
    database: Database, table: str, column: str, pairs_of: Callable[[list[str]], Sequence[tuple[str, str | None]]]
) -> Iterator[str]:
    """Yields a temporary table of the `old_text` and `new_text` that `pairs_of` gives for a column's values."""
    dialect, first = database.dialect, 1
    database.execute(dialect.number_distinct_texts(_DISTINCT, table, column))
    database.execute(dialect.create_temporary_table(_PAIRS, {"old_text": "text", "new_text": "text"}))
    while page := [text for (text,) in database.query(dialect.select_distinct_texts(_DISTINCT, first, _PAGE))]:
        first += _PAGE
        if pairs := pairs_of(page):
            database.insert_values(_PAIRS, ("old_text", "new_text"), pairs)
    yield _PAIRS
    for scratch in (_DISTINCT, _PAIRS):
        database.execute(dialect.drop_table(scratch))


def conversions(
    database: Database, table: str, column: str, old: str, new: str, *, lossy: bool
) -> AbstractContextManager[str]:
    """The `text_pairs` of the values that the database's own cast would get wrong. The session is in UTC.

    `old_text` is as the database writes the value, and `new_text` is NULL if the value does not fit.
    """
    read = _FROM_TEXT.get(old.partition("(")[0], str)

    def differing(texts: list[str]) -> list[tuple[str, str | None]]:
        pairs = []
        for text in texts:
            value = convert(read(text), old, new)
            if value is None and not lossy:
                raise TargetError(*misfit(column, text, new))
            if (new_text := None if value is None else str(value)) != text:
                pairs.append((text, new_text))
        return pairs

    return text_pairs(database, table, column, differing)

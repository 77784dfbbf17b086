"""What the journal's table in a SQL database holds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from reconciler.model import FILE_ID
from reconciler.targets.journal import Replacement
from reconciler.targets.sql.database import Database
from reconciler.targets.sql.dialect import JOURNAL

INTENT, NEW_COLUMNS, NEW_TABLE, UNINDEXED = "intent", "new columns", "new table", "unindexed"
"""The kinds of entry in the journal's table."""


class Prepared(NamedTuple):
    staged: str | None = None
    """The table of rows to add in place."""
    rebuilt: str | None = None
    """The complete table that is to take the place of `previous`."""
    previous: str | None = None


class Merged(NamedTuple):
    """How a merged table changes: a complete one takes its place, or it loses these files' rows and has an outcome."""

    rebuilt: str | None = None
    files: Sequence[int] = ()
    outcome: Sequence[Any] = ()


def read_entries(database: Database, kind: str) -> list[str]:
    if database.describe(JOURNAL) is None:
        return []
    query = database.dialect.select(JOURNAL, ["content"], database.dialect.equals("kind"))
    return [content for (content,) in database.query(query, [kind])]


def keep_made_ahead(database: Database) -> None:
    """Once the open transaction commits, the tables and columns that were made for it stay."""
    for kind in (NEW_COLUMNS, NEW_TABLE):
        database.execute(database.dialect.delete(JOURNAL, database.dialect.equals("kind")), [kind])


def removed_rows(database: Database, replacement: Replacement) -> list[str]:
    dialect = database.dialect
    tails = [dialect.from_line(file_id, line) for file_id, line in replacement.tails.items()]
    return [*dialect.among(FILE_ID, replacement.files), *tails]

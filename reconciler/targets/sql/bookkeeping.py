"""The tables that hold a database's receipts, rejects and generation token."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from reconciler.errors import RefusedError, StalePlanError, TargetError
from reconciler.model import Commit, Receipt, Reject, as_rows
from reconciler.targets import too_new
from reconciler.targets.sql.counts import SKIPPED, insert_all, require_visible
from reconciler.targets.sql.database import NOT_ALLOWED, Database
from reconciler.targets.sql.dialect import META, RECEIPTS, REJECTS, TABLES

RECEIPTS_VERSION = 2

COMMITTING = "commit"
"""The lock under which the generation is checked and changed. It also holds behind a pooler, unlike the apply's."""
_ADDED = {RECEIPTS: ("tables", "content_sha256", "project", "details"), REJECTS: ("table_name",)}
"""The columns that format 2 added. They are all text, and come last."""
_NEW_META = f"{META}_new"
_RESTORE = "Restore the database from a backup, or give the target another path or schema."


class Meta(NamedTuple):
    format_version: int = RECEIPTS_VERSION
    generation: str = ""
    next_file_id: int = 1


def create(database: Database) -> None:
    """The meta table gets its name last. So where each statement commits by itself, a kill leaves no half of a set."""
    dialect = database.dialect
    database.create_schema()
    leftovers = [table for table in (TABLES, RECEIPTS, REJECTS, _NEW_META) if database.describe(table)]
    if leftovers and _NEW_META not in leftovers:
        raise TargetError(f'{database.name} has "{leftovers[0]}", but "{META}" is missing.', _RESTORE)
    for statement in (*map(dialect.drop_table, leftovers), dialect.create_meta(_NEW_META)):
        database.execute(statement)
    database.insert_values(_NEW_META, Meta._fields, [Meta()])
    for statement in (*dialect.create_bookkeeping(), dialect.rename_table(_NEW_META, META)):
        database.execute(statement)


def migrate(database: Database) -> None:
    """It can be repeated, in case it was cut short. The generation stays, so saved plans still apply."""
    for table in _ADDED:
        for column in _missing_columns(database, table):
            try:
                database.execute(database.dialect.add_column(table, column, "text"))
            except TargetError as error:
                if error.remedy != NOT_ALLOWED:
                    raise
                remedy = f"This release adds columns to {' and '.join(_ADDED)}. Apply once as their owner."
                raise TargetError(error.message, remedy) from error
    _update_meta(database, "format_version", RECEIPTS_VERSION)


def _missing_columns(database: Database, table: str) -> list[str]:
    relation = database.describe(table)
    return [column for column in _ADDED.get(table, ()) if relation and column not in relation.columns]


def _stored_fields(database: Database, table: str, fields: Sequence[str]) -> Sequence[str]:
    """Reading migrates nothing, so the last fields of an older format are left to their defaults."""
    missing = _missing_columns(database, table)
    return fields[: fields.index(missing[0])] if missing else fields


def read_meta(database: Database) -> Meta | None:
    """Returns None where the tables have not been created."""
    if database.describe(META) is None:
        return None
    rows = list(database.query(database.dialect.select(META, Meta._fields)))
    if len(rows) != 1:
        require_visible(database, META)
        raise TargetError(f'"{META}" in {database.name} has {len(rows):,} rows, and has to have one.', _RESTORE)
    meta = Meta._make(rows[0])
    if meta.format_version > RECEIPTS_VERSION:
        raise too_new(database.name)
    return meta


def read_generation(database: Database) -> str:
    return (read_meta(database) or Meta()).generation


def require_generation(database: Database, generation: str) -> Meta | None:
    meta = read_meta(database)
    if (meta or Meta()).generation != generation:
        raise StalePlanError(f"{database.name} was changed by another apply meanwhile.", "Apply again.")
    return meta


def advance(database: Database, commit: Commit) -> None:
    next_file_id = max(commit.recorded, default=0) + 1
    database.execute(database.dialect.raise_next_file_id(), [next_file_id, next_file_id])
    _update_meta(database, "generation", commit.after)


def _update_meta(database: Database, column: str, value: object) -> None:
    database.execute(database.dialect.update(META, column), [value])
    if list(database.query(database.dialect.select(META, [column]))) != [(value,)]:
        require_visible(database, META)
        raise RefusedError(f'"{META}" in {database.name} did not take an update.', SKIPPED)


def read_receipts(database: Database, file_ids: Collection[int] | None = None) -> list[Receipt]:
    require_visible(database, RECEIPTS)
    dialect, fields = database.dialect, _stored_fields(database, RECEIPTS, Receipt._fields)
    conditions: Sequence[str | None] = [None] if file_ids is None else dialect.among("file_id", file_ids)
    return [Receipt(*row) for where in conditions for row in database.query(dialect.select(RECEIPTS, fields, where))]


def read_paths(database: Database, file_ids: Collection[int]) -> dict[int, str]:
    dialect = database.dialect
    queries = (dialect.select(RECEIPTS, ("file_id", "path"), where) for where in dialect.among("file_id", file_ids))
    return {file_id: path for query in queries for file_id, path in database.query(query)}


def write_receipts(database: Database, receipts: Mapping[int, Receipt]) -> None:
    """An old receipt that outlived the delete would break the primary key, so only the insert needs counting."""
    for where in database.dialect.among("file_id", receipts):
        database.execute(database.dialect.delete(RECEIPTS, where))
    insert_all(database, RECEIPTS, *as_rows(receipts.values()))


def read_rejects(database: Database, file_id: int, table: str = REJECTS) -> Iterator[Reject]:
    require_visible(database, table)
    dialect, fields = database.dialect, _stored_fields(database, table, Reject._fields)
    query = dialect.select(table, fields, dialect.equals("file_id"), order_by=("part", "line"))
    for row in database.stream(query, [file_id]):
        yield Reject(*dialect.unescape(row))


def write_rejects(database: Database, rejects: Sequence[Reject], table: str = REJECTS) -> None:
    insert_all(database, table, Reject._fields, list(map(database.dialect.escape, rejects)))

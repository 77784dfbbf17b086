"""The tables that hold a database's receipts, rejects and generation token."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from reconciler.errors import RefusedError, TargetError
from reconciler.model import CURRENT_STATES, Receipt, Reject
from reconciler.targets.sql.counts import SKIPPED, insert_all, is_one_of, require_visible
from reconciler.targets.sql.database import Database

RECEIPTS_VERSION = 2
META = "_reconciler_meta"
RECEIPTS = "_reconciler_files"
REJECTS = "_reconciler_rejects"
TABLES = "_reconciler_tables"

COMMITTING = "commit"
"""The lock under which the generation is checked and changed. It also holds behind a pooler, unlike the apply's."""
_ESCAPE = "\uffff"
"""Not a character. Where text cannot hold a NUL, a rejected row has this and a 0 for one, and two of it for itself."""

_ADDED = {RECEIPTS: ("tables", "content_sha256", "project", "details"), REJECTS: ("table_name",)}
"""The columns that format 2 added. All are text."""


class Meta(NamedTuple):
    format_version: int = RECEIPTS_VERSION
    generation: str = ""
    next_file_id: int = 1


def create(database: Database) -> None:
    database.create_schema()
    for statement in _definitions(database):
        database.execute(statement)


def migrate(database: Database) -> None:
    """It can be repeated, in case it was cut short. The generation stays, so saved plans still apply."""
    for table in _ADDED:
        for column in _missing_columns(database, table):
            database.execute(f"ALTER TABLE {table} ADD {database.quote(column)} TEXT")
    _update_meta(database, "format_version", RECEIPTS_VERSION)


def _missing_columns(database: Database, table: str) -> list[str]:
    relation = database.describe(table)
    return [column for column in _ADDED[table] if relation and column not in relation.columns]


def _selected(database: Database, table: str, fields: Sequence[str]) -> str:
    """Reading migrates nothing, so the columns that an older format lacks are read as NULL."""
    missing = _missing_columns(database, table)
    return ", ".join("NULL" if field in missing else field for field in fields)


def _definitions(database: Database) -> Iterator[str]:
    yield f"""CREATE TABLE {META} (
        format_version INTEGER NOT NULL, generation TEXT NOT NULL, next_file_id BIGINT NOT NULL)"""
    yield f"INSERT INTO {META} VALUES ({RECEIPTS_VERSION}, '', 1)"
    yield f"CREATE TABLE {TABLES} (name TEXT PRIMARY KEY, shape TEXT NOT NULL)"
    yield f"""CREATE TABLE {RECEIPTS} (
        file_id {database.sql_type("integer")} PRIMARY KEY, mapping TEXT NOT NULL, table_name TEXT NOT NULL,
        path TEXT NOT NULL, state TEXT NOT NULL, sha256 TEXT NOT NULL, size BIGINT NOT NULL, head BIGINT, stamp TEXT,
        recipe TEXT NOT NULL, origin TEXT NOT NULL, row_count BIGINT NOT NULL, rejected_count BIGINT NOT NULL,
        resume TEXT, hold TEXT, arrived_at TEXT NOT NULL, loaded_at TEXT NOT NULL,
        tables TEXT, content_sha256 TEXT, project TEXT, details TEXT)"""
    yield f"""CREATE TABLE {REJECTS} (
        file_id BIGINT NOT NULL, part TEXT, line BIGINT NOT NULL, column_name TEXT, value TEXT,
        reason TEXT NOT NULL, raw TEXT NOT NULL, loaded BOOLEAN NOT NULL, table_name TEXT)"""
    if database.indexing != "never":
        current = f"WHERE state IN {CURRENT_STATES}"
        yield f"CREATE UNIQUE INDEX {RECEIPTS}_path ON {RECEIPTS} (mapping, table_name, path) {current}"
        yield f"CREATE INDEX {REJECTS}_file ON {REJECTS} (file_id, line)"


def read_meta(database: Database) -> Meta | None:
    """None where the tables have not been created."""
    if database.describe(META) is None:
        return None
    rows = list(database.query(f"SELECT {', '.join(Meta._fields)} FROM {META}"))
    if len(rows) != 1:
        require_visible(database, META)
        remedy = "Restore the database from a backup, or give the target another path or schema."
        raise TargetError(f'"{META}" in {database.name} has {len(rows):,} rows, and has to have one.', remedy)
    meta = Meta._make(rows[0])
    if meta.format_version > RECEIPTS_VERSION:
        raise TargetError(f"{database.name} was written by a newer release.", "Upgrade reconciler.")
    return meta


def read_generation(database: Database) -> str:
    return (read_meta(database) or Meta()).generation


def advance(database: Database, generation: str, next_file_id: int) -> None:
    _update_meta(database, "generation", generation)
    database.execute(f"UPDATE {META} SET next_file_id = ? WHERE next_file_id < ?", [next_file_id] * 2)


def _update_meta(database: Database, column: str, value: object) -> None:
    database.execute(f"UPDATE {META} SET {column} = ?", [value])
    if list(database.query(f"SELECT {column} FROM {META}")) != [(value,)]:
        require_visible(database, META)
        raise RefusedError(f'"{META}" in {database.name} did not take an update.', SKIPPED)


def read_receipts(database: Database, file_ids: Collection[int] | None = None) -> list[Receipt]:
    require_visible(database, RECEIPTS)
    where = "" if file_ids is None else f" WHERE {is_one_of('file_id', file_ids)}"
    columns = _selected(database, RECEIPTS, Receipt._fields)
    return list(map(Receipt._make, database.query(f"SELECT {columns} FROM {RECEIPTS}{where}")))


def write_receipts(database: Database, receipts: Mapping[int, Receipt]) -> None:
    """An old receipt that outlived the delete would break the primary key, so only the insert needs counting."""
    if receipts:
        database.execute(f"DELETE FROM {RECEIPTS} WHERE {is_one_of('file_id', receipts)}")
        insert_all(database, RECEIPTS, Receipt._fields, list(receipts.values()))


def read_rejects(database: Database, file_id: int) -> Iterator[Reject]:
    require_visible(database, REJECTS)
    columns = _selected(database, REJECTS, Reject._fields)
    query = f"SELECT {columns} FROM {REJECTS} WHERE file_id = ? ORDER BY part, line"
    rows = database.stream(query, [file_id])
    yield from map(Reject._make, rows if database.holds_nul else map(_unescaped, rows))


def write_rejects(database: Database, rejects: Sequence[Reject]) -> None:
    insert_all(database, REJECTS, Reject._fields, rejects if database.holds_nul else list(map(_escaped, rejects)))


def _escaped(row: Sequence[object]) -> list[object]:
    return [v.replace(_ESCAPE, _ESCAPE * 2).replace("\0", f"{_ESCAPE}0") if isinstance(v, str) else v for v in row]


def _unescaped(row: Sequence[object]) -> list[object]:
    return [re.sub(f"{_ESCAPE}(.)", lambda m: m[1].replace("0", "\0"), v) if isinstance(v, str) else v for v in row]

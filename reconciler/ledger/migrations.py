"""Brings a ledger to today's format. A released migration is never edited; a change is a new one."""

from __future__ import annotations

import sqlite3
from pathlib import Path
from typing import TYPE_CHECKING

from reconciler.errors import LedgerError
from reconciler.ledger.schema import TABLES

if TYPE_CHECKING:
    from sqlite_utils import Database

_APPLIED = "_sqlite_migrations"


def is_current(connection: sqlite3.Connection) -> bool:
    """Reads sqlite-utils's record without importing it, since that import is a tenth of a command's start-up."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [_APPLIED]).fetchall():
        return False
    applied = connection.execute(f"SELECT name FROM {_APPLIED} WHERE migration_set = 'reconciler'").fetchall()
    return {name for (name,) in applied} == MIGRATIONS.keys()


def create(connection: sqlite3.Connection) -> None:
    """A runner without a state folder does this for every command, so it does without sqlite-utils too."""
    for statement in TABLES.split(";"):
        connection.execute(statement)
    record = f"INSERT INTO {_APPLIED} (migration_set, name, applied_at) VALUES ('reconciler', ?, datetime())"
    connection.executemany(record, zip(MIGRATIONS))


def migrate(db: Database, path: Path) -> None:
    from sqlite_utils import Migrations

    migrations = Migrations("reconciler")
    for name, step in MIGRATIONS.items():
        migrations(name=name)(step)
    applied = migrations.applied(db)
    if any(migration.name not in MIGRATIONS for migration in applied):
        raise LedgerError(
            f'the ledger "{path}" was written by a newer release of reconciler.',
            "Upgrade reconciler, or name another ledger with --state.",
        )
    if not applied and set(db.table_names()) - {_APPLIED}:
        raise LedgerError(f'"{path}" is a database, but not a ledger.', "Name another file with --state.")
    migrations.apply(db)


def _first_format(db: Database) -> None:
    db.executescript("""
        CREATE TABLE targets (name TEXT PRIMARY KEY, generation TEXT NOT NULL);
        CREATE TABLE receipts (
            target TEXT NOT NULL, file_id INTEGER NOT NULL, mapping TEXT NOT NULL, table_name TEXT NOT NULL,
            path TEXT NOT NULL, state TEXT NOT NULL, sha256 TEXT NOT NULL, size INTEGER NOT NULL, head INTEGER,
            stamp TEXT, recipe TEXT NOT NULL, origin TEXT NOT NULL, row_count INTEGER NOT NULL,
            rejected_count INTEGER NOT NULL, resume TEXT, hold TEXT, arrived_at TEXT NOT NULL,
            loaded_at TEXT NOT NULL, PRIMARY KEY (target, table_name, mapping, file_id)
        ) WITHOUT ROWID;
        CREATE UNIQUE INDEX receipts_file ON receipts (target, file_id);
        CREATE TABLE hashes (
            mapping TEXT NOT NULL, path TEXT NOT NULL, origin TEXT NOT NULL, sha256 TEXT NOT NULL,
            size INTEGER NOT NULL, head INTEGER, stamp TEXT NOT NULL, grew_from TEXT NOT NULL,
            compared_with TEXT NOT NULL, PRIMARY KEY (mapping, path)
        ) WITHOUT ROWID;
        CREATE TABLE failures (
            mapping TEXT NOT NULL, path TEXT NOT NULL, attempt TEXT NOT NULL, fault TEXT NOT NULL,
            PRIMARY KEY (mapping, path)
        ) WITHOUT ROWID;
        CREATE TABLE notices (
            webhook TEXT NOT NULL, mapping TEXT NOT NULL, states TEXT NOT NULL, PRIMARY KEY (webhook, mapping)
        );
        CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, command TEXT NOT NULL, started_at TEXT NOT NULL,
            finished_at TEXT, status TEXT NOT NULL, summary TEXT NOT NULL
        );
        CREATE TABLE events (
            run_id INTEGER NOT NULL REFERENCES runs (id), mapping TEXT NOT NULL, path TEXT NOT NULL,
            outcome TEXT NOT NULL, reason TEXT NOT NULL, sha256 TEXT, row_count INTEGER, rejected_count INTEGER
        );
        CREATE INDEX events_run ON events (run_id);
    """)


def _second_format(db: Database) -> None:
    """Receipts are put in the order of their states, so that a plan need not read those of consumed files."""
    db.executescript("""
        ALTER TABLE receipts RENAME TO former_receipts;
        CREATE TABLE receipts (
            target TEXT NOT NULL, file_id INTEGER NOT NULL, mapping TEXT NOT NULL, table_name TEXT NOT NULL,
            path TEXT NOT NULL, state TEXT NOT NULL, sha256 TEXT NOT NULL, size INTEGER NOT NULL, head INTEGER,
            stamp TEXT, recipe TEXT NOT NULL, origin TEXT NOT NULL, row_count INTEGER NOT NULL,
            rejected_count INTEGER NOT NULL, resume TEXT, hold TEXT, arrived_at TEXT NOT NULL,
            loaded_at TEXT NOT NULL, tables TEXT, content_sha256 TEXT, project TEXT, details TEXT,
            PRIMARY KEY (target, mapping, state, file_id)
        ) WITHOUT ROWID;
        INSERT INTO receipts SELECT *, NULL, NULL, NULL, NULL FROM former_receipts;
        DROP TABLE former_receipts;
        CREATE UNIQUE INDEX receipts_file ON receipts (target, file_id);

        ALTER TABLE targets ADD COLUMN totals TEXT;
        ALTER TABLE hashes ADD COLUMN unwrapped TEXT;
        ALTER TABLE runs ADD COLUMN variables TEXT NOT NULL DEFAULT '{}';
        ALTER TABLE runs ADD COLUMN targets TEXT NOT NULL DEFAULT '{}';

        CREATE TABLE addresses (target TEXT PRIMARY KEY, address TEXT NOT NULL);
        CREATE TABLE unloaded (
            target TEXT NOT NULL, file_id INTEGER NOT NULL, mapping TEXT NOT NULL, receipt TEXT NOT NULL,
            PRIMARY KEY (target, file_id)
        ) WITHOUT ROWID;
        CREATE TABLE undone (target TEXT NOT NULL, mapping TEXT NOT NULL, receipt TEXT NOT NULL);
        CREATE TABLE findings (
            mapping TEXT NOT NULL, review TEXT NOT NULL, attempt TEXT NOT NULL, found TEXT NOT NULL,
            PRIMARY KEY (mapping, review)
        );
        CREATE TABLE owed_copies (
            mapping TEXT NOT NULL, path TEXT NOT NULL, sha256 TEXT NOT NULL, size INTEGER NOT NULL,
            PRIMARY KEY (mapping, path)
        );
        CREATE TABLE private_columns (mapping TEXT PRIMARY KEY NOT NULL, names TEXT NOT NULL);
    """)
    # Release 0.1.0 trusted this number. Without it, that release sees the later migration and refuses the ledger.
    db.execute("PRAGMA user_version = 0")


MIGRATIONS = {"001_first_format": _first_format, "002_second_format": _second_format}

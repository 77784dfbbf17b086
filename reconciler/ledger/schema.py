"""The ledger's tables as they are today. A new ledger starts with these, and an older one is migrated to them."""

TABLES = """
    CREATE TABLE targets (name TEXT PRIMARY KEY, generation TEXT NOT NULL, totals TEXT);
    CREATE TABLE addresses (target TEXT PRIMARY KEY, address TEXT NOT NULL);
    CREATE TABLE receipts (
        target TEXT NOT NULL, file_id INTEGER NOT NULL, mapping TEXT NOT NULL, table_name TEXT NOT NULL,
        path TEXT NOT NULL, state TEXT NOT NULL, sha256 TEXT NOT NULL, size INTEGER NOT NULL, head INTEGER,
        stamp TEXT, recipe TEXT NOT NULL, origin TEXT NOT NULL, row_count INTEGER NOT NULL,
        rejected_count INTEGER NOT NULL, resume TEXT, hold TEXT, arrived_at TEXT NOT NULL,
        loaded_at TEXT NOT NULL, tables TEXT, content_sha256 TEXT, project TEXT, details TEXT,
        PRIMARY KEY (target, mapping, state, file_id)
    ) WITHOUT ROWID;
    CREATE UNIQUE INDEX receipts_file ON receipts (target, file_id);
    CREATE TABLE unloaded (
        target TEXT NOT NULL, file_id INTEGER NOT NULL, mapping TEXT NOT NULL, receipt TEXT NOT NULL,
        PRIMARY KEY (target, file_id)
    ) WITHOUT ROWID;
    CREATE TABLE undone (target TEXT NOT NULL, mapping TEXT NOT NULL, receipt TEXT NOT NULL);

    CREATE TABLE hashes (
        mapping TEXT NOT NULL, path TEXT NOT NULL, origin TEXT NOT NULL, sha256 TEXT NOT NULL,
        size INTEGER NOT NULL, head INTEGER, stamp TEXT NOT NULL, grew_from TEXT NOT NULL,
        compared_with TEXT NOT NULL, unwrapped TEXT, PRIMARY KEY (mapping, path)
    ) WITHOUT ROWID;
    CREATE TABLE failures (
        mapping TEXT NOT NULL, path TEXT NOT NULL, attempt TEXT NOT NULL, fault TEXT NOT NULL,
        PRIMARY KEY (mapping, path)
    ) WITHOUT ROWID;
    CREATE TABLE findings (
        mapping TEXT NOT NULL, review TEXT NOT NULL, attempt TEXT NOT NULL, found TEXT NOT NULL,
        PRIMARY KEY (mapping, review)
    );
    CREATE TABLE owed_copies (
        mapping TEXT NOT NULL, path TEXT NOT NULL, sha256 TEXT NOT NULL, size INTEGER NOT NULL,
        PRIMARY KEY (mapping, path)
    );
    CREATE TABLE private_columns (mapping TEXT PRIMARY KEY NOT NULL, names TEXT NOT NULL);
    CREATE TABLE notices (
        webhook TEXT NOT NULL, mapping TEXT NOT NULL, states TEXT NOT NULL, PRIMARY KEY (webhook, mapping)
    );

    CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, command TEXT NOT NULL, started_at TEXT NOT NULL,
        finished_at TEXT, status TEXT NOT NULL, summary TEXT NOT NULL,
        variables TEXT NOT NULL DEFAULT '{}', targets TEXT NOT NULL DEFAULT '{}'
    );
    CREATE TABLE events (
        run_id INTEGER NOT NULL REFERENCES runs (id), mapping TEXT NOT NULL, path TEXT NOT NULL,
        outcome TEXT NOT NULL, reason TEXT NOT NULL, sha256 TEXT, row_count INTEGER, rejected_count INTEGER
    );
    CREATE INDEX events_run ON events (run_id);

    CREATE TABLE _sqlite_migrations (id INTEGER PRIMARY KEY, migration_set TEXT, name TEXT, applied_at TEXT);
    CREATE UNIQUE INDEX idx__sqlite_migrations_migration_set_name ON _sqlite_migrations (migration_set, name)
"""

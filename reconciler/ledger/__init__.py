"""The SQLite state file: a fast copy of the targets' receipts, cached hashes and failures, and history.

Nothing in it is needed for correctness. It can be deleted at any time, at the cost of the history, and of noticing
that a target has gone back to a backup.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from reconciler import locking
from reconciler.errors import LedgerError
from reconciler.ledger.migrations import is_current, migrate
from reconciler.ledger.rollbacks import undone
from reconciler.model import UNLOADED_STATES, Commit, Content, Receipt, Refuted, Unwrapped, as_rows

if TYPE_CHECKING:
    from sqlite_utils import Database

_BUSY_SECONDS = 60
_REFUTED = "refuted"
"""How `Refuted` is stored, in place of a stamp."""
_IN_TABLES = """(table_name IN (SELECT value FROM json_each(:table_name)) OR tables IS NOT NULL AND EXISTS (
    SELECT 1 FROM json_each(tables) WHERE key IN (SELECT value FROM json_each(:table_name))))"""


class Run(NamedTuple):
    id: int
    command: str
    started_at: str
    finished_at: str | None
    status: str
    """ok, failed or interrupted. `unfinished` while it runs, and for good if it was killed."""
    summary: dict[str, int]


class RunFigures(NamedTuple):
    run: int
    started_at: str
    status: str
    rows: int
    rejected_rows: int
    failures: int
    """Files that failed, and mappings in error."""
    new_failures: int = 0
    """Those of them that no earlier one of these runs has. A file that stays failed is reported by every run."""


class Total(NamedTuple):
    """What one mapping has in one table."""

    table: str
    mapping: str
    files: int
    rows: int
    last_arrival: str
    project: str | None
    without_project: int
    """How many of the files have a receipt that names no project."""


class Event(NamedTuple):
    run_id: int
    mapping: str
    path: str
    outcome: str
    reason: str
    sha256: str | None
    row_count: int | None
    rejected_count: int | None


@contextmanager
def translated(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise LedgerError(
                f'the ledger "{path}" is damaged: {cause}.',
                "Delete it. The next run rebuilds it from the receipts in the targets; only the history is lost.",
            ) from error
        raise LedgerError(
            f'cannot use the ledger "{path}": {cause}.',
            "Check that its folder is writable and has space, or name another ledger with --state.",
        ) from error


@contextmanager
def lock_ledger(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with translated(path):
            stack.enter_context(locking.exclusive(path, "the ledger"))
        yield


class Ledger:
    """Any number of plans and one apply may use it at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with translated(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = connection = sqlite3.connect(path, isolation_level=None, timeout=_BUSY_SECONDS)
            try:
                if not is_current(connection):
                    with self._writing():
                        migrate(self._db, path)
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA synchronous = NORMAL")
            except BaseException:
                connection.close()
                raise

    @cached_property
    def _db(self) -> Database:
        """sqlite-utils is slow to import, so whatever a plan or an apply needs uses the connection itself."""
        from sqlite_utils import Database

        return Database(self._connection, recursive_triggers=False, execute_plugins=False)

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with translated(self._path), self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def _rows(self, sql: str, *values: object) -> list[Any]:
        with translated(self._path):
            return self._connection.execute(sql, values).fetchall()

    def _records(self, table: str, where: str, *values: object, order_by: str, limit: int | None = None) -> list[Any]:
        with translated(self._path):
            return list(self._db.table(table).rows_where(where, values, order_by=order_by, limit=limit))

    # Receipts

    def targets(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT name FROM targets ORDER BY name")]

    def generation(self, target: str) -> str | None:
        """The generation that the target had when its receipts were copied."""
        return next((token for (token,) in self._rows("SELECT generation FROM targets WHERE name = ?", target)), None)

    def receipts(self, target: str, **wanted: Collection[str | int]) -> list[Receipt]:
        """Returns the receipts that have one of the wanted values in each of the named fields.

        `table_name` stands for any of a receipt's tables.
        """
        tests = (_IN_TABLES if f == "table_name" else f"{f} IN (SELECT value FROM json_each(:{f}))" for f in wanted)
        values = {field: orjson.dumps(list(choices)).decode() for field, choices in wanted.items()}
        query = f"SELECT {', '.join(Receipt._fields)} FROM receipts WHERE {' AND '.join(('target = :target', *tests))}"
        with translated(self._path):
            return list(map(Receipt._make, self._connection.execute(query, values | {"target": target})))

    def paths(self, target: str, mappings: Collection[str]) -> list[str]:
        query = "SELECT path FROM receipts WHERE target = ? AND mapping IN (SELECT value FROM json_each(?))"
        return [path for (path,) in self._rows(query, target, orjson.dumps(list(mappings)).decode())]

    def details(self, target: str, tables: Collection[str], key: str) -> list[tuple[Any, int]]:
        """Returns one of `Receipt.details` with the file id, for each receipt that has it."""
        query = f"""
            SELECT json_extract(details, :path) AS detail, file_id FROM receipts
            WHERE target = :target AND instr(details, :quoted) AND {_IN_TABLES} AND detail IS NOT NULL"""
        values = {"path": f"$.{key}", "quoted": f'"{key}"', "table_name": orjson.dumps(list(tables)).decode()}
        with translated(self._path):
            return self._connection.execute(query, values | {"target": target}).fetchall()

    def stamps(
        self, target: str, tables: Sequence[str], mapping: str, origin: str
    ) -> Iterator[tuple[int, str, str, str | None]]:
        """Yields each receipt's id, path and recipe, and the stamp that means there is nothing to do.

        A hash that was cached later comes first: it has the stamp of a touched file, or shows an edit.
        """
        query = f"""
            SELECT file_id, path, recipe, CASE
                WHEN state != 'present' OR hold IS NOT NULL OR r.origin != :origin THEN NULL
                WHEN h.sha256 IS NULL THEN r.stamp
                WHEN h.sha256 = r.sha256 AND h.origin = :origin THEN h.stamp END
            FROM receipts AS r LEFT JOIN hashes AS h USING (mapping, path)
            WHERE target = :target AND mapping = :mapping AND {_IN_TABLES}"""
        with translated(self._path):
            yield from self._connection.execute(
                query,
                {"target": target, "table_name": orjson.dumps(tables).decode(), "mapping": mapping, "origin": origin},
            )

    def tokens(self, target: str, mapping: str, origin: str) -> dict[str, str]:
        """By path, the latest stamp whose content is known."""
        query = """
            SELECT path, stamp FROM receipts
            WHERE target = ? AND mapping = ? AND origin = ? AND stamp IS NOT NULL AND state IN ('present', 'gone')
            UNION ALL SELECT path, stamp FROM hashes WHERE mapping = ? AND origin = ?"""
        return dict(self._rows(query, target, mapping, origin, mapping, origin))

    def totals(self, target: str) -> list[Total]:
        query = """
            SELECT table_name, mapping, count(*), sum(row_count), max(arrived_at),
                max(project), count(*) - count(project), count(tables)
            FROM receipts WHERE target = ? GROUP BY 1, 2"""
        rows = self._rows(query, target)
        if not any(row[-1] for row in rows):
            return [Total._make(row[:-1]) for row in rows]
        # Some files have several tables. This query takes three times as long.
        query = """
            SELECT coalesce(key, table_name), mapping, count(*),
                sum(coalesce(json_extract(value, '$.rows'), row_count)), max(arrived_at),
                max(project), count(*) - count(project)
            FROM receipts LEFT JOIN json_each(tables) WHERE target = ? GROUP BY 1, 2"""
        return list(map(Total._make, self._rows(query, target)))

    def replace_receipts(
        self,
        target: str,
        before: str | None,
        generation: str,
        receipts: Collection[Receipt],
        next_file_id: int,
        address: str | None,
    ) -> None:
        """Does nothing if another process has moved the copy on from `before`, as that one has later news.

        `address` tells a target that has forgotten files from another of the same name. It is None for a target that
        loses no rows with its receipts.
        """
        with self._writing() as connection:
            if self.generation(target) != before:
                return
            # A copy at the same generation under another name is of this target before it was renamed.
            former = self._rows("SELECT name FROM targets WHERE generation = ? AND generation != ''", generation)
            if address is not None:
                self._keep_undone(target, address, receipts, next_file_id)
            for table in ("receipts", "unloaded"):
                connection.executemany(f"DELETE FROM {table} WHERE target = ?", [(target,), *former])
            connection.executemany("DELETE FROM targets WHERE name = ?", former)
            _store_receipts(connection, target, generation, receipts)

    def follow(self, target: str, commit: Commit) -> None:
        """Bring the copy up to a commit, unless a plan has read it from the target already."""
        with self._writing() as connection:
            if self.generation(target) == commit.before:
                gone = [(target, file_id) for file_id in commit.forgotten]
                for table in ("receipts", "unloaded"):
                    connection.executemany(f"DELETE FROM {table} WHERE target = ? AND file_id = ?", gone)
                _store_receipts(connection, target, commit.after, commit.recorded.values())

    # Receipts that stand for no rows, and those that a target has forgotten

    def unloaded(self, target: str, mappings: Collection[str] | None = None) -> list[Receipt]:
        """Returns the receipts in `UNLOADED_STATES`, which `receipts` and `totals` leave out."""
        return self._decoded("unloaded", target, mappings)

    def undone(self, target: str, mappings: Collection[str]) -> list[Receipt]:
        """Returns the receipts that the target had before it was rolled back, until an apply has recorded the loss."""
        return self._decoded("undone", target, mappings)

    def forget_undone(self, target: str, mappings: Collection[str]) -> None:
        with self._writing() as connection:
            connection.executemany(
                "DELETE FROM undone WHERE target = ? AND mapping = ?", [(target, m) for m in mappings]
            )

    def _decoded(self, table: str, target: str, mappings: Collection[str] | None) -> list[Receipt]:
        rows = self._rows(f"SELECT mapping, receipt FROM {table} WHERE target = ?", target)
        return [Receipt(*orjson.loads(text)) for mapping, text in rows if mappings is None or mapping in mappings]

    def _keep_undone(self, target: str, address: str, receipts: Collection[Receipt], next_file_id: int) -> None:
        connection = self._connection
        if self._rows("SELECT 1 FROM addresses WHERE target = ? AND address != ?", target, address):
            connection.execute("DELETE FROM undone WHERE target = ?", [target])
        else:
            forgotten = undone([*self.receipts(target), *self.unloaded(target)], receipts, next_file_id)
            rows = ((target, r.mapping, _encoded(r)) for r in forgotten)
            connection.executemany("INSERT INTO undone VALUES (?, ?, ?)", rows)
        connection.execute("INSERT OR REPLACE INTO addresses VALUES (?, ?)", [target, address])

    # Hashes of files for which no receipt's stamp vouches

    def hashed_paths(self, mapping: str) -> list[str]:
        return [path for (path,) in self._rows("SELECT path FROM hashes WHERE mapping = ?", mapping)]

    def hashes(self, mapping: str, origin: str, paths: Iterable[str]) -> dict[str, Content | Refuted]:
        rows = self._rows(
            "SELECT path, sha256, size, head, stamp, grew_from, compared_with, unwrapped FROM hashes "
            "WHERE mapping = ? AND origin = ? AND path IN (SELECT value FROM json_each(?))",
            mapping,
            origin,
            orjson.dumps(list(paths)).decode(),
        )
        return {row[0]: _cached_content(*row[1:]) for row in rows}

    def update_hashes(self, mapping: str, origin: str, new: Mapping[str, Content], stale: Collection[str]) -> None:
        if not new and not stale:
            return
        rows = _hash_rows(mapping, origin, new)
        with self._writing() as connection:
            connection.executemany("DELETE FROM hashes WHERE mapping = ? AND path = ?", [(mapping, p) for p in stale])
            connection.executemany("INSERT OR REPLACE INTO hashes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def add_hashes(self, mapping: str, origin: str, new: Mapping[str, Content]) -> None:
        """A path that has a hash keeps it, since it may have been refuted meanwhile."""
        if new:
            rows = _hash_rows(mapping, origin, new)
            with self._writing() as connection:
                connection.executemany("INSERT OR IGNORE INTO hashes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def refute(self, mapping: str, origin: str, path: str, content: Content) -> None:
        self.update_hashes(mapping, origin, {path: content._replace(stamp=_REFUTED)}, ())

    # Files that failed on their content

    def failures(self, mapping: str) -> dict[str, tuple[str, dict[str, Any]]]:
        """By path: what was attempted, and the fault."""
        rows = self._rows("SELECT path, attempt, fault FROM failures WHERE mapping = ?", mapping)
        return {path: (attempt, orjson.loads(fault)) for path, attempt, fault in rows}

    def replace_failures(self, mapping: str, failures: Mapping[str, tuple[str, dict[str, Any]]]) -> None:
        rows = [(mapping, path, attempt, orjson.dumps(fault).decode()) for path, (attempt, fault) in failures.items()]
        with self._writing() as connection:
            connection.execute("DELETE FROM failures WHERE mapping = ?", [mapping])
            connection.executemany("INSERT INTO failures VALUES (?, ?, ?, ?)", rows)

    # Faults may quote a column that has since become private

    def private_columns(self, mapping: str) -> set[str]:
        """Returns the columns that none of the mapping's stored faults quotes."""
        rows = self._rows("SELECT names FROM private_columns WHERE mapping = ?", mapping)
        return {name for (names,) in rows for name in orjson.loads(names)}

    def record_private_columns(self, mapping: str, names: Iterable[str]) -> None:
        with self._writing() as connection:
            values = [mapping, orjson.dumps(sorted(names)).decode()]
            connection.execute("INSERT OR REPLACE INTO private_columns VALUES (?, ?)", values)

    def erase_faults(self, mappings: Collection[str]) -> None:
        """Takes their text out of the history and the cache, and then out of the file's free pages and its log."""
        own, names = "mapping IN (SELECT value FROM json_each(?))", [orjson.dumps(list(mappings)).decode()]
        with self._writing() as connection:
            connection.execute(f"DELETE FROM failures WHERE {own}", names)
            connection.execute(
                f"UPDATE events SET reason = '(purged)' WHERE outcome IN ('failed', 'error') AND {own}", names
            )
        self._rows("VACUUM")
        [(is_busy, *_)] = self._rows("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy:
            raise LedgerError(f'the ledger "{self._path}" is being read, and cannot be purged.', "Apply again.")

    # Copies for success_dir and error_dir that have yet to be made

    def owed_copies(self, mapping: str) -> dict[str, Content]:
        rows = self._rows("SELECT path, sha256, size FROM owed_copies WHERE mapping = ?", mapping)
        return {path: Content(sha256, size, None, None) for path, sha256, size in rows}

    def owe_copies(self, mapping: str, contents: Mapping[str, Content]) -> None:
        rows = [(mapping, path, content.sha256, content.size) for path, content in contents.items()]
        with self._writing() as connection:
            connection.executemany("INSERT OR REPLACE INTO owed_copies VALUES (?, ?, ?, ?)", rows)

    def settle_copies(self, mapping: str, paths: Iterable[str]) -> None:
        rows = [(mapping, path) for path in paths]
        with self._writing() as connection:
            connection.executemany("DELETE FROM owed_copies WHERE mapping = ? AND path = ?", rows)

    # What webhooks have been told

    def told(self, webhook: str, mapping: str) -> set[str]:
        rows = self._rows("SELECT states FROM notices WHERE webhook = ? AND mapping = ?", webhook, mapping)
        return {state for (states,) in rows for state in states.split()}

    def tell(self, webhook: str, mapping: str, states: Iterable[str]) -> None:
        with self._writing() as connection:
            connection.execute("INSERT OR REPLACE INTO notices VALUES (?, ?, ?)", [webhook, mapping, " ".join(states)])

    # History

    def start_run(self, command: str, at: str) -> int:
        with self._writing() as connection:
            insert = "INSERT INTO runs (command, started_at, status, summary) VALUES (?, ?, 'unfinished', '{}')"
            return connection.execute(insert, [command, at]).lastrowid or 0

    def add_events(self, events: Sequence[Event]) -> None:
        if events:
            with self._writing() as connection:
                _store_events(connection, events)

    def finish_run(self, run: int, at: str, status: str, summary: Mapping[str, int], events: Sequence[Event]) -> None:
        with self._writing() as connection:
            update = "UPDATE runs SET finished_at = ?, status = ?, summary = ? WHERE id = ?"
            connection.execute(update, [at, status, orjson.dumps(summary).decode(), run])
            _store_events(connection, events)

    def runs(self, limit: int, only: int | None = None) -> list[Run]:
        """Returns the latest run first."""
        runs = self._records("runs", "id = coalesce(?, id)", only, order_by="id DESC", limit=limit)
        return [Run(**run | {"summary": orjson.loads(run["summary"])}) for run in runs]

    def run_figures(self, limit: int, mapping: str | None = None) -> list[RunFigures]:
        """Returns the figures of the latest runs, oldest first. Given a mapping, only its runs and files count."""
        query = """
            WITH latest AS (
                SELECT * FROM runs WHERE ?2 IS NULL OR id IN (SELECT run_id FROM events WHERE mapping = ?2)
                ORDER BY id DESC LIMIT ?1),
            firsts AS (
                SELECT min(id) AS run FROM latest JOIN events ON run_id = id
                WHERE outcome IN ('failed', 'error') AND mapping = coalesce(?2, mapping) GROUP BY mapping, path)
            SELECT id, started_at, status, coalesce(sum(row_count), 0), coalesce(sum(rejected_count), 0),
                coalesce(sum(outcome IN ('failed', 'error')), 0), (SELECT count(*) FROM firsts WHERE run = id)
            FROM latest LEFT JOIN events ON run_id = id AND mapping = coalesce(?2, mapping)
            GROUP BY id ORDER BY id"""
        return list(map(RunFigures._make, self._rows(query, limit, mapping)))

    def events_of_run(self, run: int) -> list[Event]:
        return [Event(**event) for event in self._records("events", "run_id = ?", run, order_by="rowid")]

    def events_of_file(self, mapping: str, path: str) -> list[Event]:
        events = self._records("events", "mapping = ? AND path = ?", mapping, path, order_by="rowid")
        return [Event(**event) for event in events]


def _hash_rows(mapping: str, origin: str, contents: Mapping[str, Content]) -> Iterator[tuple[object, ...]]:
    for path, c in contents.items():
        inside = orjson.dumps(list(c.unwrapped)).decode() if c.unwrapped else ""
        yield mapping, path, origin, c.sha256, c.size, c.head, c.stamp, " ".join(c.grew_from), c.compared_with, inside


def _cached_content(
    sha256: str, size: int, head: int | None, stamp: str, grew_from: str, compared_with: str, inside: str | None
) -> Content | Refuted:
    if stamp == _REFUTED:
        return Refuted()
    unwrapped = Unwrapped(*orjson.loads(inside)) if inside else None
    return Content(sha256, size, head, stamp, tuple(grew_from.split()), compared_with, False, unwrapped)


def _encoded(receipt: Receipt) -> str:
    return orjson.dumps(tuple(receipt)).decode()


def _store_receipts(
    connection: sqlite3.Connection, target: str, generation: str, receipts: Collection[Receipt]
) -> None:
    if unloaded := [(target, r.file_id, r.mapping, _encoded(r)) for r in receipts if r.state in UNLOADED_STATES]:
        connection.executemany("INSERT OR REPLACE INTO unloaded VALUES (?, ?, ?, ?)", unloaded)
        receipts = [receipt for receipt in receipts if receipt.state not in UNLOADED_STATES]
    columns, rows = as_rows(receipts)
    insert = f"INSERT OR REPLACE INTO receipts (target, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})"
    connection.executemany(insert, ((target, *row) for row in rows))
    vouched = ((receipt.mapping, receipt.path, receipt.stamp, receipt.sha256) for receipt in receipts)
    if connection.execute("SELECT 1 FROM hashes LIMIT 1").fetchall():
        connection.executemany(
            "DELETE FROM hashes WHERE mapping = ? AND path = ? AND stamp = ? AND sha256 = ?", vouched
        )
    connection.execute("INSERT OR REPLACE INTO targets VALUES (?, ?)", [target, generation])


def _store_events(connection: sqlite3.Connection, events: Sequence[Event]) -> None:
    connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", events)

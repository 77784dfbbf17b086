"""What each run did, and for how long that is kept."""

from __future__ import annotations

import sqlite3
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import orjson

from reconciler import limits
from reconciler.ledger.state_file import StateFile

_TROUBLES = "outcome IN ('held', 'failed', 'lost', 'error')"
"""These are recorded again by every run for as long as they last."""


class Run(NamedTuple):
    id: int
    command: str
    started_at: str
    finished_at: str | None
    status: str
    """ok, failed or interrupted. `unfinished` while it runs, and for good if it was killed."""
    summary: dict[str, int]
    variables: dict[str, str]
    """The values of the specs' variables, but for secrets."""
    targets: dict[str, str]
    """Where each target that it opened was."""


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


class Event(NamedTuple):
    run_id: int
    mapping: str
    path: str
    outcome: str
    reason: str
    sha256: str | None
    row_count: int | None
    rejected_count: int | None


class History(StateFile):
    def start_run(self, command: str, at: str, variables: Mapping[str, str], targets: Mapping[str, str]) -> int:
        with self._writing() as connection:
            insert = """
                INSERT INTO runs (command, started_at, status, summary, variables, targets)
                VALUES (?, ?, 'unfinished', '{}', ?, ?)"""
            settings = [orjson.dumps(own).decode() for own in (variables, targets)]
            return connection.execute(insert, [command, at, *settings]).lastrowid or 0

    def add_events(self, events: Sequence[Event]) -> None:
        if events:
            with self._writing() as connection:
                _store_events(connection, events)

    def finish_run(self, run: int, at: str, status: str, summary: Mapping[str, int], events: Sequence[Event]) -> None:
        with self._writing() as connection:
            update = "UPDATE runs SET finished_at = ?, status = ?, summary = ? WHERE id = ?"
            connection.execute(update, [at, status, orjson.dumps(summary).decode(), run])
            _store_events(connection, events)
            # This reads all events, so most runs leave it to a later one.
            if run % max(1, limits.RUNS_KEPT_WHOLE // 10) == 0:
                _prune(connection, run - limits.RUNS_KEPT_WHOLE, datetime.fromisoformat(at))

    def runs(self, limit: int, only: int | None = None) -> list[Run]:
        """Returns the latest run first."""
        runs = self._records("runs", "id = coalesce(?, id)", only, order_by="id DESC", limit=limit)
        return [
            Run(**run | {key: orjson.loads(run[key]) for key in ("summary", "variables", "targets")}) for run in runs
        ]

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


def _store_events(connection: sqlite3.Connection, events: Sequence[Event]) -> None:
    connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", events)


def _prune(connection: sqlite3.Connection, last_run: int, now: datetime) -> None:
    """Up to this run, it drops what is too old, the repeats of a trouble, and the runs that are left with nothing."""
    values = {"last": last_run, "day": (now - timedelta(days=limits.DAYS_OF_HISTORY)).date().isoformat()}
    alike = f"FROM events WHERE {_TROUBLES} GROUP BY mapping, path, outcome, reason, sha256"
    for statement in (
        "DELETE FROM events WHERE run_id IN (SELECT id FROM runs WHERE id <= :last AND started_at < :day)",
        f"""DELETE FROM events WHERE run_id <= :last AND {_TROUBLES}
            AND rowid NOT IN (SELECT min(rowid) {alike} UNION ALL SELECT max(rowid) {alike})""",
        # In the loop, one long load can outlast any number of other mappings' runs.
        """DELETE FROM runs WHERE id <= :last AND (finished_at IS NOT NULL OR started_at < :day)
            AND NOT EXISTS (SELECT 1 FROM events WHERE run_id = id)""",
    ):
        connection.execute(statement, values)

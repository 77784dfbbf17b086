"""The SQLite state file: a fast copy of the targets' receipts, cached hashes and failures, and history.

Nothing in it is needed for correctness. It can be deleted at any time, at the cost of the history, and of noticing
that a target has gone back to a backup.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import orjson

from reconciler.errors import LedgerError
from reconciler.ledger.hashes import Hashes
from reconciler.ledger.history import Event, History, Run, RunFigures
from reconciler.ledger.receipts import Receipts, Total
from reconciler.ledger.state_file import lock_ledger, translated
from reconciler.model import Content

__all__ = ["Event", "Ledger", "Run", "RunFigures", "Total", "lock_ledger", "translated"]


class Ledger(Receipts, Hashes, History):
    """Any number of plans and one apply may use it at once."""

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

    # What a review found by parsing files, where that was a hold

    def found_holds(self, mapping: str, review: str) -> tuple[str, Any] | None:
        """Returns what was attempted, and what was found."""
        rows = self._rows("SELECT attempt, found FROM findings WHERE mapping = ? AND review = ?", mapping, review)
        return next(((attempt, orjson.loads(found)) for attempt, found in rows), None)

    def keep_found_holds(self, mapping: str, review: str, attempt: str, found: Any) -> None:
        values = mapping, review, attempt, orjson.dumps(found, default=list).decode()
        self._rows("INSERT OR REPLACE INTO findings VALUES (?, ?, ?, ?)", *values)

    def forget_found_holds(self, mapping: str, review: str) -> None:
        self._rows("DELETE FROM findings WHERE mapping = ? AND review = ?", mapping, review)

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

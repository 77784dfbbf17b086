"""The time of the newest point sent for each metric, which commits with the receipts."""

from collections.abc import Mapping, Sequence

import orjson

from reconciler.targets.sql.database import Database

_TABLES = (
    "CREATE TABLE IF NOT EXISTS newest (metric TEXT PRIMARY KEY, time INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TEMP TABLE IF NOT EXISTS spooled (file_id, metric, time, PRIMARY KEY (file_id, metric)) WITHOUT ROWID",
)
_KEEP_NEWER = "ON CONFLICT DO UPDATE SET time = max(time, excluded.time)"


class NewestPoints:
    """A file's own points count only once it is sent, so the order of its rows does not matter."""

    def __init__(self, database: Database, file_id: int) -> None:
        self._database = database
        self._file_id = file_id
        for statement in _TABLES:
            database.execute(statement)
        self._forget_spooled()

    def sent(self, metrics: Sequence[str]) -> list[int | None]:
        query = "SELECT time FROM json_each(?) LEFT JOIN newest ON metric = value ORDER BY key"
        return [time for (time,) in self._database.query(query, [orjson.dumps(metrics).decode()])]

    def note(self, times: Mapping[str, int]) -> None:
        # Without a WHERE, SQLite would read ON as the start of a join's condition.
        statement = f"INSERT INTO spooled SELECT ?, key, value FROM json_each(?) WHERE true {_KEEP_NEWER}"
        self._database.execute(statement, [self._file_id, orjson.dumps(times).decode()])

    def confirm(self) -> None:
        statement = f"INSERT INTO newest SELECT metric, time FROM spooled WHERE file_id = ? {_KEEP_NEWER}"
        self._database.execute(statement, [self._file_id])
        self._forget_spooled()

    def _forget_spooled(self) -> None:
        self._database.execute("DELETE FROM spooled WHERE file_id = ?", [self._file_id])

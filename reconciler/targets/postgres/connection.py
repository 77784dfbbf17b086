"""A connection that gives up on a frozen server, but not on one that is at work.

A statement may rightly be silent for hours. So when one is, a second connection asks what its backend is doing.
"""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any, TypeVar

import psycopg

from reconciler.errors import ReconcilerError, StoppedError, TargetError
from reconciler.net.stalls import REMEDY, STOP_GRACE, current_limits, no_progress
from reconciler.targets.sql.stalls import stalled_at_work

T = TypeVar("T")
Row = tuple[Any, ...]

_ASKING_SECONDS = 4

_ACTIVITY = """
SELECT state LIKE 'idle%%' OR wait_event_type = 'Client', cardinality(pg_blocking_pids(pid)) > 0, query_start,
    array(SELECT wait_event FROM pg_stat_activity WHERE own.pid IN (pid, leader_pid) ORDER BY pid),
    array(SELECT p::text FROM unnest(%s::text[]) AS command, pg_stat_get_progress_info(command) AS p
        WHERE p.pid = own.pid)
FROM pg_stat_activity AS own WHERE pid = %s
"""
"""Whether it waits for its client, whether for a lock, and then what changes while it works."""
_COUNTS_COPIES = 140000


class WatchedConnection(psycopg.Connection[Row]):
    settings: dict[str, Any]
    """Those that it was made with."""
    backend: int | None = None
    """The server process of the open transaction, which behind a pooler is not the one that the connection names."""
    is_committing = False
    fault: ReconcilerError | None = None
    """Why it was cut off."""

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        """psycopg does all its waiting here, and resumes `gen` ten times a second even if nothing has come."""
        with closing(_Wait(self)) as wait:
            try:
                return super().wait(_checked(gen, wait.check), *arguments, **options)
            except ReconcilerError as error:
                self.fault = error
                self._cut_off()
                raise psycopg.OperationalError("cut off") from None

    def _cut_off(self) -> None:
        # A backend that is at work would keep its locks until its statement ended. But a commit that is cancelled
        # stops waiting for its standby, and `after` would trust it.
        if not self.is_committing and psycopg.capabilities.has_cancel_safe():
            with suppress(psycopg.Error):
                self.cancel_safe(timeout=STOP_GRACE)
        self.close()


class _Wait:
    """One wait for the server."""

    def __init__(self, connection: WatchedConnection) -> None:
        self._connection = connection
        self._seconds, self._is_stopping = current_limits()
        self._second: psycopg.Connection[Row] | None = None
        self._activity: Row | None = None
        self._stop_at = math.inf
        self._progressed()

    def _progressed(self) -> None:
        self._progressed_at = self._active_at = now = time.monotonic()
        self._ask_at = now + self._seconds / 2

    def check(self, is_ready: bool) -> None:
        now = time.monotonic()
        if self._is_stopping():
            self._stop_at = min(self._stop_at, now + STOP_GRACE)
            if now >= self._stop_at:
                raise StoppedError
        elif is_ready:
            self._progressed()
        elif now >= self._ask_at:
            self._ask()
            self._ask_at = time.monotonic() + min(1, self._seconds / 10)
            if now >= self._active_at + self._seconds:
                raise TargetError(no_progress(self._seconds), REMEDY)
            self._check_active()

    def _check_active(self) -> None:
        info = self._connection.info
        server = f"{info.host}:{info.port}/{info.dbname}"
        if fault := stalled_at_work(server, self._seconds, self._active_at - self._progressed_at):
            raise fault

    def _ask(self) -> None:
        try:
            activity = self._read_activity()
        except psycopg.errors.ConnectionTimeout:
            return
        except (psycopg.Error, TimeoutError):
            # Such as a server or a pool with no connection to spare, which says nothing against the backend.
            self.close()
            activity = None
        waits_for_client = False
        if activity:
            waits_for_client, waits_for_lock = activity[:2]
            if waits_for_lock or self._activity not in (None, activity):
                self._progressed_at = self._active_at = time.monotonic()
            self._activity = activity
        if not waits_for_client:
            self._active_at = time.monotonic()

    def _read_activity(self) -> Row | None:
        info = self._connection.info
        if self._second is None:
            place = {"host": info.host, "hostaddr": info.hostaddr, "port": info.port}
            settings: dict[str, Any] = {**self._connection.settings, **place, "connect_timeout": _ASKING_SECONDS}
            self._second = _BriefConnection.connect(autocommit=True, prepare_threshold=None, **settings)
        commands = ["CREATE INDEX", "COPY"] if info.server_version >= _COUNTS_COPIES else ["CREATE INDEX"]
        return self._second.execute(_ACTIVITY, [commands, self._connection.backend or info.backend_pid]).fetchone()

    def close(self) -> None:
        if self._second:
            self._second.close()
            self._second = None


class _BriefConnection(psycopg.Connection[Row]):
    """It raises `TimeoutError` rather than wait long."""

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        deadline = time.monotonic() + _ASKING_SECONDS

        def check(is_ready: bool) -> None:
            if time.monotonic() >= deadline:
                raise TimeoutError

        return super().wait(_checked(gen, check), *arguments, **options)


def _checked(steps: Generator[Any, Any, T], check: Callable[[bool], None]) -> Generator[Any, Any, T]:
    """The same steps. After each that is not the last, `check` is told whether the socket was ready."""
    try:
        wanted = next(steps)
        while True:
            ready = yield wanted
            wanted = steps.send(ready)
            check(bool(ready))
    except StopIteration as end:
        result: T = end.value
        return result

"""A connection that opens no file for the server, and gives up on a frozen server but not on one that is at work.

A statement may rightly be silent for hours. So when one is, a second connection asks what it is doing.
"""

from __future__ import annotations

import math
import socket
import ssl
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import pymysql
from pymysql.constants import CLIENT, COMMAND, CR
from pymysql.protocol import OKPacketWrapper

from reconciler.errors import ReconcilerError, StoppedError, TargetError
from reconciler.net.stalls import REMEDY, STOP_GRACE, Limits, current_limits, no_progress
from reconciler.targets.sql.stalls import stalled_at_work

if TYPE_CHECKING:
    from reconciler.targets.mysql import Server

_CONNECTING_SECONDS, _ASKING_SECONDS, _POLL_SECONDS = 15, 4, 0.1
_PACKET = 1 << 16

_WAITS_FOR_CLIENT = ("Reading from net", "Writing to net", "Receiving from client", "Sending to client")


def _connect(server: Server, tls: ssl.SSLContext | None, seconds: float) -> Any:
    """The server is told that it may ask for a file, and the driver that it may send none."""
    return pymysql.connect(
        host=server.host,
        port=server.port,
        user=server.user,
        password=server.password.get_secret_value().encode(),
        ssl=tls,
        ssl_disabled=tls is None,
        charset="utf8mb4",
        autocommit=True,
        client_flag=CLIENT.LOCAL_FILES,
        local_infile=False,
        connect_timeout=seconds,
        read_timeout=seconds,
        program_name="reconciler",
    )


class WatchedConnection:
    def __init__(self, server: Server, tls: ssl.SSLContext | None) -> None:
        self._server, self._tls = server, tls
        self.driver = _connect(server, tls, _CONNECTING_SECONDS)
        self.driver._read_timeout = None
        self._socket = self.driver._sock
        self._wait: _Wait | None = None
        self._closed = threading.Event()
        self.fault: ReconcilerError | None = None
        """Why it was cut off."""
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    @contextmanager
    def waiting(self, *, is_commit: bool = False) -> Iterator[None]:
        """Watches one exchange with the server."""
        self._wait = _Wait(current_limits(), is_commit)
        try:
            yield
        finally:
            self._wait = None

    def load(self, statement: str, pieces: Iterable[bytes | memoryview]) -> None:
        """Sends a LOAD DATA LOCAL. `end_load` has to come before any other statement.

        The server gets these bytes whatever file it names. The driver has no public way to do that.
        """
        driver = self.driver
        with self.waiting():
            driver._execute_command(COMMAND.COM_QUERY, statement)
            if not driver._read_packet().is_load_local_packet():
                raise pymysql.OperationalError(CR.CR_COMMANDS_OUT_OF_SYNC, "the server did not ask for the rows")
        try:
            for piece in pieces:
                for start in range(0, len(piece), _PACKET):
                    with self.waiting():
                        driver.write_packet(bytes(piece[start : start + _PACKET]))
        except BaseException:
            self.close()
            raise
        with self.waiting():
            driver.write_packet(b"")

    def end_load(self) -> tuple[int, int]:
        """Waits for the server, and returns the numbers of rows and of warnings."""
        with self.waiting():
            reply = OKPacketWrapper(self.driver._read_packet())
        return reply.affected_rows, reply.warning_count

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            if (wait := self._wait) and (fault := self._judge(wait)) and wait is self._wait:
                self.fault = fault
                with suppress(OSError):
                    # The method of a TLS socket would also drop the state that the blocked thread is using.
                    socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
                return

    def _judge(self, wait: _Wait) -> ReconcilerError | None:
        now, seconds, place = time.monotonic(), wait.limits.stall_timeout, (self._server.host, self._server.port)
        if wait.limits.is_stopping():
            wait.stop_at = min(wait.stop_at, now + STOP_GRACE)
            return self._ended(wait, StoppedError()) if now >= wait.stop_at else None
        if now < wait.ask_at:
            return None
        self._ask(wait)
        wait.ask_at = time.monotonic() + min(1, seconds / 10)
        if time.monotonic() >= wait.active_at + seconds:
            return TargetError(no_progress(seconds), REMEDY)
        fault = stalled_at_work(place, seconds, wait.active_at - wait.progressed_at)
        return fault and self._ended(wait, fault)

    def _ended(self, wait: _Wait, fault: ReconcilerError) -> ReconcilerError:
        """A statement that is at work would keep its locks until it ended."""
        if not wait.is_commit and wait is self._wait:
            self.fault = fault
            with suppress(pymysql.Error):
                self._query_aside(f"KILL {self.driver.thread_id():d}", STOP_GRACE)
        return fault

    def _query_aside(self, sql: str, seconds: float) -> dict[str, Any] | None:
        with _connect(self._server, self._tls, seconds) as second, second.cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute(sql)
            row: dict[str, Any] | None = cursor.fetchone()
            return row

    def _ask(self, wait: _Wait) -> None:
        query = f"SELECT * FROM information_schema.processlist WHERE id = {self.driver.thread_id():d}"
        try:
            row = self._query_aside(query, _ASKING_SECONDS)
        except pymysql.Error as error:
            # A server that answers, if only to say that it has no connection to spare, is not frozen.
            if error.args[0] not in (CR.CR_CONN_HOST_ERROR, CR.CR_SERVER_LOST):
                wait.active_at = time.monotonic()
            return
        if row and row["COMMAND"] != "Sleep" and row["STATE"] not in _WAITS_FOR_CLIENT:
            activity = [row.get(name) for name in ("STATE", "STAGE", "PROGRESS", "EXAMINED_ROWS")]
            wait.active_at = time.monotonic()
            if activity != wait.activity or "lock" in (row["STATE"] or ""):
                wait.progressed_at, wait.activity = wait.active_at, activity

    def close(self) -> None:
        self._closed.set()
        with suppress(pymysql.Error):
            self.driver.close()


class _Wait:
    """One wait for the server."""

    def __init__(self, limits: Limits, is_commit: bool) -> None:
        self.limits, self.is_commit = limits, is_commit
        self.progressed_at = self.active_at = now = time.monotonic()
        self.ask_at = now + limits.stall_timeout / 2
        self.stop_at = math.inf
        self.activity: list[Any] = []

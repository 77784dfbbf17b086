"""The HTTP client of targets, whose requests can be cut off."""

import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import httpx

from reconciler.net.stalls import Watchdog

_PIECE = 1 << 16


class WatchedClient(httpx.Client):
    def __init__(self, timeout: float, **settings: Any) -> None:
        hooks: dict[str, list[Any]] = {"request": [self._on_request], "response": [self._count]}
        super().__init__(timeout=timeout, event_hooks=hooks, **settings)
        self._watchdog = Watchdog(timeout)
        self._sockets: list[socket.socket] = []

    def watched(self, *, stoppable: bool = True) -> AbstractContextManager[None]:
        """Watches a request, and the reading of its answer, for a stall."""
        return self._watchdog.blocking(lambda: self._sockets, stoppable=stoppable)

    def _on_request(self, request: httpx.Request) -> None:
        self._watchdog.check()
        request.extensions["trace"] = self._on_event
        self._count(request)

    def _on_event(self, name: str, details: dict[str, Any]) -> None:
        if name.endswith((".connect_tcp.complete", ".start_tls.complete")):
            still_open = [connection for connection in self._sockets if connection.fileno() >= 0]
            self._sockets = [*still_open, details["return_value"].get_extra_info("socket")]

    def _count(self, message: httpx.Request | httpx.Response) -> None:
        assert isinstance(message.stream, httpx.SyncByteStream)
        message.stream = _Counted(message.stream, self._watchdog)


class _Counted(httpx.SyncByteStream):
    def __init__(self, stream: httpx.SyncByteStream, watchdog: Watchdog) -> None:
        self._stream = stream
        self._watchdog = watchdog

    def __iter__(self) -> Iterator[bytes]:
        for data in self._stream:
            # In pieces, so that a slow link shows its progress often enough.
            for start in range(0, len(data), _PIECE):
                yield (piece := data[start : start + _PIECE])
                self._watchdog.moved(len(piece))
        if self._watchdog.has_cut_off:
            raise httpx.ReadError("cut off")

    def close(self) -> None:
        self._stream.close()

"""Logged-in FTP connections, each of which can do one thing at a time."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import aioftp
from aioftp.common import SSLSessionBoundContext

from reconciler.errors import PassingError, SourceError
from reconciler.network import connection_lost, stalled
from reconciler.sources.once import Once
from reconciler.stalls import Watchdog


class Connection(aioftp.Client):
    """Its text is bytes as Latin-1, so that no name and no greeting can fail to decode."""

    folder: str
    """The source's folder, in full."""
    has_mlsd: bool
    watchdog: Watchdog

    async def _open_connection(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self._stream is None:
            return await super()._open_connection(host, port)
        # aioftp would start TLS on a data connection at once, but vsftpd answers only after the command.
        return await asyncio.wait_for(asyncio.open_connection(host, port), self.connection_timeout)

    async def ask(self, command: str) -> tuple[str, str]:
        """The reply's code and text, even if it is a lasting refusal."""
        code, lines = await self.command(command, ("2xx", "5xx"))
        return code, "\n".join(lines).strip()

    async def receive(self, command: str, write: Callable[[bytes], object]) -> str:
        """Returns the text of the closing reply."""
        reader, writer = await self.get_passive_connection("I")
        try:
            await self.command(command, "1xx")
            if control := self.stream.writer.get_extra_info("ssl_object"):
                resuming = SSLSessionBoundContext(
                    ssl.PROTOCOL_TLS_CLIENT, context=control.context, session=control.session
                )
                await writer.start_tls(
                    resuming, server_hostname=self.server_host, ssl_handshake_timeout=self.connection_timeout
                )
            while data := await asyncio.wait_for(reader.read(1 << 18), self.socket_timeout):
                write(data)
                self.watchdog.moved(len(data))
            writer.close()
            return " ".join((await self.command(None, "2xx", "1xx"))[1]).strip()
        finally:
            writer.transport.abort()

    def close(self) -> None:
        """At once. TLS would wait for the server's farewell, and leave the socket open if the loop ended first."""
        if self._stream is not None:
            self._stream.writer.transport.abort()


class Pool:
    """It makes do with fewer connections if the server allows no more."""

    def __init__(self, connect: Callable[[], Awaitable[Connection]], size: int, timeout: float) -> None:
        self._log_in = connect
        self._watchdog = Watchdog(timeout)
        self._first = Once(self._connect)
        self._permits = asyncio.Semaphore(size)
        self._connecting = asyncio.Lock()
        self._idle: list[Connection] = []
        self._open: set[Connection] = set()

    async def _connect(self) -> Connection:
        async with self._watchdog.awaiting():
            connection = await self._log_in()
        connection.watchdog = self._watchdog
        return connection

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        connection = await self._take()
        try:
            async with self._watchdog.awaiting():
                yield connection
        except BaseException as error:
            # After anything but a plain refusal, replies may be out of step with commands.
            if not (isinstance(error, aioftp.StatusCodeError) and error.received_codes[-1].matches("55x")):
                # What ended this one, such as the server's idle timeout, has most likely ended the idle ones too.
                for spoiled in (connection, *self._idle):
                    self._open.remove(spoiled)
                    spoiled.close()
                self._idle.clear()
            if isinstance(error, TimeoutError):
                raise stalled() from error
            if isinstance(error, OSError):
                raise connection_lost() from error
            if isinstance(error, ValueError):
                raise PassingError("the server's answer cannot be understood.", "Try again later.") from error
            raise
        finally:
            if connection in self._open:
                self._idle.append(connection)
            self._permits.release()

    async def _take(self) -> Connection:
        while True:
            await self._permits.acquire()
            try:
                if connection := await self._idle_or_new():
                    return connection
            except BaseException:
                self._permits.release()
                raise

    async def _idle_or_new(self) -> Connection | None:
        """None if the server refuses one more, in which case the permit is spent."""
        async with self._connecting:
            if self._idle:
                return self._idle.pop()
            connection = None
            if self._open:
                with suppress(SourceError):
                    connection = await self._connect()
            else:
                self._first.made = None
                connection = await self._first.get()
            if connection:
                self._open.add(connection)
            return connection

    def close(self) -> None:
        for connection in self._open:
            connection.close()

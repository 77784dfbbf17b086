"""Files on an SFTP server. All requests share one connection."""

import asyncio
import math
import posixpath
import re
import stat
import sys
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import asyncssh
from pydantic import Field

from reconciler.concurrency import bounded, together
from reconciler.errors import PassingError, SourceError, UnreachableError
from reconciler.model import NO_STAMP, Stamp
from reconciler.net.connections import no_connection
from reconciler.net.stalls import Watchdog
from reconciler.sources import Source, SourceContext, ssh
from reconciler.sources.folders import Child
from reconciler.sources.remote import DownloadFile, Once
from reconciler.sources.selection import Selection
from reconciler.sources.servers import ServerSource, stamp_by_time, unknown_entry
from reconciler.sources.ssh.login import connect
from reconciler.sources.ssh.open_files import REFUSALS, OpenFiles

_LONGEST_READ = 1 << 20
_SHORTEST_READ = 1 << 14
_ABSENCES = (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath)


class SftpOptions(ssh.SshOptions):
    type: Literal["sftp"]
    max_open_files: Annotated[int, Field(gt=0, le=1000)] = 64
    """The most files and folders to have open at once. It falls to 1 by itself if the server refuses a second."""

    def open(self, context: SourceContext) -> Source:
        return SftpSource(self, context)


class _Link(NamedTuple):
    connection: asyncssh.SSHClientConnection
    client: asyncssh.SFTPClient


class SftpSource(ServerSource):
    def __init__(self, options: SftpOptions, context: SourceContext) -> None:
        super().__init__(options.location(), context)
        self._options = options
        self._link = Once(self._connect)
        self._answer = ssh.SharedTimeout(options.timeout).wait_for
        self._read_size = _LONGEST_READ
        self._watchdog = Watchdog(options.timeout)
        self._open_files = OpenFiles(options.max_open_files)
        self._refuses_stat = False
        self._looking = asyncio.Lock()
        self._looks: dict[bytes, tuple[float, dict[bytes, Stamp]]] = {}
        """For a server that refuses `stat`: when each folder's last listing began, and its stamps by name."""
        self._transfers = asyncio.Semaphore(context.parallelism)

    @property
    def queues_fetches(self) -> bool:
        """Without `stat`, a listing follows each download. Others go on meanwhile, and share the next listing."""
        return self._refuses_stat

    async def _connect(self) -> _Link:
        connection = await connect(self._options, self.context.project)
        try:
            return _Link(connection, await self._answer(connection.start_sftp_client()))
        except (asyncssh.Error, OSError, EOFError) as error:
            is_passing = isinstance(error, TimeoutError) or connection.is_closed()
            connection.abort()
            if is_passing:
                raise no_connection(f"{self._options.host}:{self._options.port or 22}", error) from error
            raise UnreachableError(f"{self._options.host} does not speak SFTP.", "Try type: scp.") from error

    @asynccontextmanager
    async def _client(self, doing: str, remedy: str = "") -> AsyncIterator[asyncssh.SFTPClient]:
        link = await self._link.get()
        try:
            with ssh.broken_connections():
                try:
                    async with self._watchdog.awaiting():
                        yield link.client
                except (asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection):
                    raise
                except asyncssh.SFTPError as error:
                    raise SourceError(f"{doing}: {error.reason.rstrip('.')}.", remedy) from error
        except PassingError as error:
            if isinstance(error.__cause__, TimeoutError):
                # Only a whole read counts as an answer, and on a slow link a long one looks like silence.
                self._read_size = max(self._read_size // 8, _SHORTEST_READ)
            link.connection.abort()
            if self._link.made is link:
                self._link.made = None
            raise

    def _remote(self, path: str) -> bytes:
        """Returns bytes, since one name that is not UTF-8 would otherwise fail a whole listing."""
        return posixpath.normpath(posixpath.join(self._options.folder, path)).encode(errors="surrogateescape")

    async def _entries(self, client: asyncssh.SFTPClient, folder: bytes) -> dict[bytes, asyncssh.SFTPAttrs]:
        async def read() -> dict[bytes, asyncssh.SFTPAttrs]:
            found, entries = {}, aiter(client.scandir(folder))
            while entry := await self._answer(anext(entries, None)):
                assert isinstance(entry.filename, bytes)
                found[entry.filename] = entry.attrs
                self._watchdog.progressed()
            return found

        return await self._open_files.run(read)

    async def children(self, folder: str, selection: Selection) -> Collection[Child]:
        remote, found = self._remote(folder), []
        doing = f'"{folder or self._options.path}" on {self._options.host} cannot be listed'
        async with self._client(doing, "Check path, and that this user may read it.") as client:
            entries = await self._entries(client, remote)
            for filename, attributes in entries.items():
                name = filename.decode(errors="surrogateescape")
                path = posixpath.join(folder, name)
                if name in (".", "..") or not selection.has_use_for(path):
                    continue
                if not (stat.S_ISREG(attributes.permissions or 0) or stat.S_ISDIR(attributes.permissions or 0)):
                    try:
                        attributes = await self._answer(client.stat(self._remote(path)))
                    except (*_ABSENCES, *REFUSALS) as error:
                        if isinstance(error, REFUSALS) and selection.may_hold(path):
                            raise unknown_entry(path) from error
                        # A broken link is not a file that is gone. Its download fails, and is reported.
                        found.append(Child(name, NO_STAMP))
                        continue
                if attributes.type == asyncssh.FILEXFER_TYPE_DIRECTORY:
                    found.append(Child(name, None))
                elif attributes.type in (asyncssh.FILEXFER_TYPE_REGULAR, asyncssh.FILEXFER_TYPE_UNKNOWN):
                    found.append(Child(name, _stamp(attributes)))
            # OpenSSH lists a folder that may be read, but not entered, as an empty one.
            if not entries and isinstance(await self._stat(client, remote), Stamp):
                with suppress(*_ABSENCES, asyncssh.SFTPFailure):
                    await self._answer(client.stat(remote + b"/."))
        return found

    async def stamp(self, path: str) -> Stamp | None:
        return await self._stamp_since(time.monotonic(), path)

    async def stamps_on_server(self, paths: Collection[str]) -> dict[str, Stamp]:
        asked = [*paths]
        found = await bounded(partial(self._stamp_since, time.monotonic()), asked, 4 * self.context.parallelism)
        return {path: stamp for path, stamp in zip(asked, found, strict=True) if stamp}

    async def _stamp_since(self, moment: float, path: str) -> Stamp | None:
        async with self._client(f'"{path}" cannot be examined') as client:
            answer = await self._stat(client, self._remote(path))
            return await self._listed_stamp(client, path, moment) if answer == "refused" else answer

    async def _stat(self, client: asyncssh.SFTPClient, remote: bytes) -> Stamp | Literal["refused"] | None:
        try:
            return _stamp(await self._answer(client.stat(remote)))
        except _ABSENCES:
            return None
        except REFUSALS:
            self._refuses_stat = True
            return "refused"

    async def _listed_stamp(self, client: asyncssh.SFTPClient, path: str, since: float) -> Stamp | None:
        """Any listing that began after `since` will do, so files that are asked about together share one."""
        folder, name = posixpath.split(self._remote(path))
        async with self._looking:
            began, stamps = self._looks.get(folder, (-math.inf, {}))
            if began <= since:
                began, stamps = time.monotonic(), {}
                with suppress(*_ABSENCES):
                    entries = await self._entries(client, folder or b".")
                    stamps = {name: _stamp(attributes) for name, attributes in entries.items()}
                self._looks[folder] = began, stamps
        return stamps.get(name)

    async def download(self, path: str, into: Path) -> None:
        await self.download_and_stamp(path, into)

    async def download_and_stamp(self, path: str, into: Path) -> Stamp | None:
        async with self._transfers, self._client("cannot be read") as client:
            answer = await self._open_files.run(partial(self._transfer, client, path, into))
        if answer != "refused":
            return answer
        async with self._client("cannot be read") as client:
            return await self._listed_stamp(client, path, time.monotonic())

    async def _transfer(self, client: asyncssh.SFTPClient, path: str, into: Path) -> Stamp | Literal["refused"] | None:
        """A small file costs three round trips: open; read; close and stat."""
        # A busy log has no end to read to. Asking for one byte over its size shows whether it has grown.
        size = sys.maxsize if (seen := self.seen.get(path, NO_STAMP).size) is None else seen
        # Reading in blocks, asyncssh would spend a round trip on asking again for that byte.
        block_size = 0 if size < client.limits.max_read_len else -1
        remote = await self._answer(client.open(self._remote(path), "rb", block_size=block_size))
        try:
            with DownloadFile(into) as file:
                while wanted := min(self._read_size, size + 1 - file.tell()):
                    data = await self._answer(remote.read(wanted, file.tell()))
                    assert isinstance(data, bytes)
                    file.write(data)
                    self._watchdog.moved(len(data))
                    if not data or (len(data) < wanted and file.tell() == size):
                        break
        except (asyncssh.SFTPError, SourceError):
            # Left open, it could be the one file that the server allows.
            with suppress(asyncssh.SFTPError):
                await self._answer(remote.close())
            raise
        return (await together([self._answer(remote.close()), self._stat(client, self._remote(path))]))[1]

    async def full_path(self) -> str:
        if self._options.folder.startswith("/"):
            return self._options.folder
        async with self._client("cannot be moved") as client:
            home = await self._answer(client.realpath(b"."))
        return posixpath.normpath(posixpath.join(home.decode(errors="surrogateescape"), self._options.folder))

    async def delete(self, path: str) -> None:
        async with self._client("cannot be deleted") as client:
            await self._answer(client.remove(self._remote(path)))

    async def rename(self, path: str, destination: str) -> None:
        remote = self._remote(destination)
        async with self._client("cannot be moved", "Check that this user may write to both folders.") as client:
            # Without `stat`, a folder that exists cannot be told from one that may not be made. The rename tells.
            for slash in re.finditer(b"(?<=.)/", remote):
                with suppress(*_ABSENCES, *REFUSALS, asyncssh.SFTPFileAlreadyExists):
                    await self._answer(client.mkdir(remote[: slash.start()]))
            await self._answer(client.rename(self._remote(path), remote))

    async def end_session(self) -> None:
        await self.close()
        self._link.made = None

    async def close(self) -> None:
        if link := self._link.made:
            link.connection.close()
            await link.connection.wait_closed()


def _stamp(attributes: asyncssh.SFTPAttrs) -> Stamp:
    if attributes.size is None or not attributes.mtime or attributes.type == asyncssh.FILEXFER_TYPE_SYMLINK:
        return NO_STAMP
    mode = None if attributes.permissions is None else attributes.permissions & 0o777
    return stamp_by_time(attributes.size, attributes.mtime, time.time())._replace(mode=mode)

"""Files on an FTP server. LIST is never used: its times are coarse, and change as a file ages."""

import posixpath
import re
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

import aioftp

from reconciler.concurrency import bounded, retrying
from reconciler.errors import SourceError
from reconciler.model import NO_STAMP, Stamp
from reconciler.sources import SourceContext
from reconciler.sources.folders import Child
from reconciler.sources.ftp.connections import (
    FtpConnection,
    FtpSettings,
    Pool,
    connect,
    facts_in,
    is_denial,
    is_incomplete,
    on_wire,
    refusal,
    stamp_of,
)
from reconciler.sources.remote import DownloadFile
from reconciler.sources.selection import Selection
from reconciler.sources.servers import ServerSource, unknown_entry


class FtpSource(ServerSource):
    def __init__(self, options: FtpSettings, context: SourceContext) -> None:
        super().__init__(options.location(), context)
        self._options = options
        self._pool = Pool(lambda: connect(options, context.project), options.connections, options.timeout)

    def _remote(self, connection: FtpConnection, path: str) -> str:
        return posixpath.normpath(posixpath.join(connection.folder, on_wire(path, self._options.encoding)))

    @asynccontextmanager
    async def _connection(self, doing: str, remedy: str = "") -> AsyncIterator[FtpConnection]:
        try:
            async with self._pool.connection() as connection:
                yield connection
        except aioftp.StatusCodeError as error:
            raise refusal(error, doing, remedy) from error

    async def _lines(self, connection: FtpConnection, command: str) -> list[str]:
        data = bytearray()
        if is_incomplete(reply := await connection.receive(command, data.extend)):
            raise SourceError(
                f'"{await connection.get_current_directory()}" cannot be listed in full: {reply.strip(" -.")}.',
                "Ask the server's owner about its permissions and limits, or leave it out with exclude.",
            )
        return [line for line in re.split(r"\r?\n", data.decode(self._options.encoding, "surrogateescape")) if line]

    async def _names(self, connection: FtpConnection) -> set[str]:
        try:
            names = await self._lines(connection, "NLST")
        except aioftp.StatusCodeError as error:
            if "no files found" not in str(error.info).lower():
                raise
            names = []
        with suppress(aioftp.StatusCodeError):
            names += [name for name in await self._lines(connection, "NLST -a") if name.startswith(".")]
        return {posixpath.basename(name.rstrip("/")) for name in names} - {".", ".."}

    async def children(self, folder: str, selection: Selection) -> Collection[Child]:
        found: list[Child] = []
        doing = f'"{folder or self._options.path}" cannot be listed'
        async with self._connection(doing, "Check that this user may read it.") as connection:
            # Asked to list a missing folder, some servers give an empty list.
            await connection.command(f"CWD {self._remote(connection, folder)}", "2xx")
            if connection.has_mlsd:
                lines, unknown = await self._lines(connection, "MLSD"), set()
            else:
                lines, unknown = [], await self._names(connection)
            for line in lines:
                facts, name = facts_in(line)
                if facts.get("type") in ("cdir", "pdir") or name in (".", ".."):
                    continue
                if facts.get("type") in ("dir", "file"):
                    found.append(Child(name, None if facts["type"] == "dir" else stamp_of(facts)))
                else:
                    unknown.add(name)
        wanted = [path for name in unknown if selection.has_use_for(path := posixpath.join(folder, name))]
        others = await bounded(lambda path: retrying(self._child, path, selection), wanted, self._options.connections)
        return [*found, *filter(None, others)]

    async def _child(self, path: str, selection: Selection) -> Child | None:
        """Returns None if the file or folder has gone since its name was listed."""
        name = posixpath.basename(path)
        async with self._connection(f'"{path}" cannot be examined') as connection:
            remote = self._remote(connection, path)
            if isinstance(answer := await _examine(connection, remote), Stamp) and answer.token:
                return Child(name, answer)
            if (await connection.ask(f"CWD {remote}"))[0].startswith("2"):
                return Child(name, None)
            if answer != "no file":
                return Child(name, NO_STAMP)
            await connection.command(f"CWD {posixpath.dirname(remote)}", "2xx")
            if name not in await self._names(connection):
                return None
        if selection.may_hold(path):
            raise unknown_entry(path)
        return Child(name, NO_STAMP)

    async def stamp(self, path: str) -> Stamp | None:
        async with self._connection(f'"{path}" cannot be examined') as connection:
            remote = self._remote(connection, path)
            if isinstance(answer := await _examine(connection, remote), Stamp):
                return answer
            if answer == "no file":
                return None
            code, text = await connection.ask(f"CWD {posixpath.dirname(remote)}")
            if code.startswith("5") and not is_denial(text):
                return None
            if code.startswith("5"):
                raise SourceError(f'"{path}" cannot be examined: {code} {text.rstrip(".")}.')
            if connection.has_mlsd:
                listed = {name: facts for facts, name in map(facts_in, await self._lines(connection, "MLSD"))}
            else:
                listed = {name: {} for name in await self._names(connection)}
            return stamp_of(listed[name]) if (name := posixpath.basename(path)) in listed else None

    async def full_path(self) -> str:
        async with self._connection("cannot be moved") as connection:
            return connection.folder.encode("latin-1").decode(self._options.encoding, "surrogateescape")

    async def download(self, path: str, into: Path) -> None:
        async with self._connection("cannot be read") as connection:
            with DownloadFile(into) as file:
                await connection.receive(f"RETR {self._remote(connection, path)}", file.write)

    async def delete(self, path: str) -> None:
        async with self._connection("cannot be deleted") as connection:
            await connection.command(f"DELE {self._remote(connection, path)}", "2xx")

    async def rename(self, path: str, destination: str) -> None:
        async with self._connection("cannot be moved") as connection:
            remote = self._remote(connection, destination)
            if (await connection.ask(f"CWD {posixpath.dirname(remote)}"))[0].startswith("5"):
                for end in (match.start() for match in re.finditer("(?<=.)/", remote)):
                    await connection.ask(f"MKD {remote[:end]}")
            await connection.command(f"RNFR {self._remote(connection, path)}", "350")
            await connection.command(f"RNTO {remote}", "2xx")

    async def close(self) -> None:
        self._pool.close()


async def _examine(connection: FtpConnection, remote: str) -> Stamp | Literal["no file", "unknown"]:
    """A server that lacks these commands, or refuses them, has not said that the file is absent."""
    if connection.has_mlsd:
        # The facts that a listing has, which need not be spelled as SIZE and MDTM spell them.
        code, text = await connection.ask(f"MLST {remote}")
        if code == "550" and not is_denial(text.replace(remote, "")):
            return "no file"
        facts = facts_in(next((line.strip() for line in text.split("\n")[1:] if "=" in line), ""))[0]
        if facts.get("type") == "file":
            return stamp_of(facts)
    code, text = await connection.ask(f"SIZE {remote}")
    if code.startswith("2"):
        return stamp_of({"size": text, "modify": (await connection.ask(f"MDTM {remote}"))[1]})
    return "no file" if code == "550" and not is_denial(text.replace(remote, "")) else "unknown"

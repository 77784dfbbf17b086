"""What FTP, SFTP and SCP share: their settings, and files that may be rewritten in place while they are read."""

import posixpath
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote

from pydantic import SecretStr

from reconciler.errors import ChangedError, PassingError, SourceError
from reconciler.files import aside_path
from reconciler.model import WITHDRAWN, Stamp
from reconciler.net.addresses import Host, TcpProxy
from reconciler.options import Duration, Name, Options, Port
from reconciler.sources import Listing, SourceContext, SourceOptions
from reconciler.sources.folders import FolderSource, folder_and_file
from reconciler.sources.remote import removed_on_failure
from reconciler.sources.selection import Selection
from reconciler.sources.withdrawn import WithdrawnFiles

# No clock that is merely wrong, or in another time zone, is further off than this.
_WORST_SKEW = 27 * 3600


def stamp_by_time(size: int, mtime: float, now: float) -> Stamp:
    """Makes a stamp for a server that gives times in whole seconds, by a clock of its own."""
    latest = mtime + _WORST_SKEW
    return Stamp(f"{size}:{mtime:.0f}", size, latest, 1.1 if latest > now else 0, mtime)


class ServerLogin(Options):
    host: Host
    """The server's name or IP address."""
    port: Port | None = None
    """The server's port. Default: the protocol's usual one."""
    username: Name
    """The user to log in as."""
    password: SecretStr | None = None
    """That user's password."""


class ServerOptions(ServerLogin, SourceOptions):
    path: Name = "."
    """The folder with the files. Unless it starts with /, it is under the one that the user logs in to."""
    proxy: TcpProxy | None = None
    """A proxy to connect through: socks5://HOST:PORT or http://HOST:PORT, which may hold credentials."""
    timeout: Duration = 30
    """For how long the server may be silent."""

    @property
    def folder(self) -> str:
        return posixpath.normpath("." + self.path[1:] if f"{self.path}/".startswith("~/") else self.path)

    @classmethod
    def settings_for(cls, url: SplitResult) -> tuple[dict[str, Any], str]:
        folder, file = folder_and_file(unquote(url.path), must_be_file=not cls.can_list)
        given = {
            "host": url.hostname,
            "port": url.port,
            "username": unquote(url.username or ""),
            "password": unquote(url.password or ""),
            "path": folder[1:] if folder.startswith("/~") else folder,
        }
        return {key: value for key, value in given.items() if value}, file

    def location(self) -> str:
        # Servers commonly show each user a tree of their own.
        port = f":{self.port}" if self.port else ""
        folder = self.folder if self.folder.startswith("/") else posixpath.normpath(f"/~/{self.folder}")
        return f"{self.type}://{self.username}@{self.host.lower()}{port}{folder.rstrip('/')}/"


def unknown_entry(path: str) -> SourceError:
    """If a folder that cannot be opened were taken for a file, all the files in it would seem gone."""
    return SourceError(
        f'"{path}" cannot be listed: it may be a folder, but cannot be opened.',
        "Check that this user may read it, or leave it out with exclude.",
    )


class ServerSource(FolderSource):
    def __init__(self, root: str, context: SourceContext) -> None:
        super().__init__(root, context)
        self.seen: dict[str, Stamp] = {}
        """The stamps last given out, which a download is held to."""
        state = context.state or context.project / "state"
        self.withdrawn = WithdrawnFiles(state / WITHDRAWN, root)

    async def list(self, selection: Selection, known: Mapping[str, str]) -> Listing:
        listing = await self.list_on_server(selection)
        self.seen.update(listing.files.items())
        listing.add(self.withdrawn.stamps(self.withdrawn.find(selection, listing.files)))
        return listing

    async def list_on_server(self, selection: Selection) -> Listing:
        return await super().list(selection, {})

    async def stamps(self, paths: Collection[str]) -> dict[str, Stamp]:
        found = await self.stamps_on_server([path for path in paths if path not in self.withdrawn])
        self.seen |= found
        return found | self.withdrawn.stamps(paths)

    async def stamps_on_server(self, paths: Collection[str]) -> dict[str, Stamp]:
        return await super().stamps(paths)

    async def download_and_stamp(self, path: str, into: Path) -> Stamp | None:
        """The stamp is asked for once the last byte has come."""
        await self.download(path, into)
        return await self.stamp(path)

    async def fetch(self, path: str) -> Path:
        if path in self.withdrawn:
            return self.withdrawn.files[path]
        before = self.seen.get(path)
        with removed_on_failure(self.context.scratch()) as file:
            after = await self._download_as_seen(path, file, before)
        if before and after is None and before.size in (None, file.stat().st_size):
            return self.withdrawn.keep(path, file, before)
        return file

    async def _download_as_seen(self, path: str, file: Path, before: Stamp | None) -> Stamp | None:
        after = await self.download_and_stamp(path, file)
        if before and after and after.token != before.token and (after.size or 0) <= (before.size or 0):
            raise ChangedError
        # Or it would pass for a file that is still being written, in every run and without a fault.
        if before and after and after.token == before.token and after.size not in (None, file.stat().st_size):
            raise PassingError(f"the server did not send the {after.size:,} bytes that it lists.", "Try again later.")
        return after

    async def keep_if_withdrawn(self, downloads: Mapping[str, Path]) -> None:
        await self.end_session()
        before = {path: self.seen[path] for path, file in downloads.items() if path in self.seen and file.exists()}
        for path in before.keys() - (await self.stamps(before)).keys():
            self.withdrawn.keep(path, downloads[path], before[path])

    async def end_session(self) -> None:
        """The next request logs in again."""

    async def remove(self, path: str, stamp: Stamp, move_to: str | None) -> bool:
        if path in self.withdrawn:
            # What the server has under this name now is another file.
            self.withdrawn.release(path, is_wanted=move_to is not None)
            return True
        destination, aside = await self.destination(path, move_to), aside_path(path)
        if not await self.has_stamp(path, stamp):
            return False
        try:
            await self.rename(path, aside)
        except PassingError:
            raise
        except SourceError:
            # Some servers let a user delete, or move to one folder, but not rename.
            return await super().remove(path, stamp, move_to)
        if (found := await self.stamp(aside)) is None:
            # This server hides names that start with a dot.
            await self.rename(aside, path)
            return await super().remove(path, stamp, move_to)
        if found.token != stamp.token:
            return False
        await self._dispose_or_put_back(path, destination)
        return True

    async def discard(self, path: str, move_to: str | None) -> None:
        await self._dispose_or_put_back(path, await self.destination(path, move_to))

    async def _dispose_or_put_back(self, path: str, destination: str | None) -> None:
        try:
            await self.dispose_of(aside_path(path), destination)
        except PassingError:
            raise
        except SourceError:
            if await self.stamp(path) is None:
                await self.put_back(path)
            raise

    async def put_back(self, path: str) -> str:
        await self.rename(aside_path(path), free := await self.free_name(path))
        return free

"""The bases of remote sources that have folders to list, by path or by id."""

import asyncio
import itertools
import posixpath
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from reconciler.concurrency import bounded, retrying
from reconciler.errors import SourceError, UnreachableError
from reconciler.files import names_to_try
from reconciler.model import Stamp
from reconciler.sources import Listing, SourceContext
from reconciler.sources.remote import removed_on_failure, vanished
from reconciler.sources.selection import Selection

_DEEPEST = 64


def folder_and_file(path: str, *, must_be_file: bool = False) -> tuple[str, str]:
    """Splits a URL's path. Its last part is taken for a file or a glob if it has a dot or a star."""
    folder, name = posixpath.split(path)
    if must_be_file and not name:
        raise ValueError("this kind of source cannot be listed, so the URL has to name one file.")
    return (folder, name) if must_be_file or {*".*"} & {*name} else (path, "")


class Child(NamedTuple):
    name: str
    stamp: Stamp | None
    """A folder has no stamp."""


class FolderSource(ABC):
    """Paths given to the abstract methods are relative to the root, which is the folder ``""``."""

    root: str

    def __init__(self, root: str, context: SourceContext) -> None:
        self.root = root
        self.context = context
        self._selections: list[Selection] = []

    @abstractmethod
    async def children(self, folder: str, selection: Selection) -> Collection[Child]:
        """Raises if the folder is missing. It may leave out what the selection has no use for."""

    @abstractmethod
    async def stamp(self, path: str) -> Stamp | None:
        """Returns None only if the file is known to be absent."""

    @abstractmethod
    async def download(self, path: str, into: Path) -> None: ...

    async def delete(self, path: str) -> None:
        raise SourceError("this source cannot delete files.")

    async def rename(self, path: str, destination: str) -> None:
        """Also makes the destination's folders. The destination may start with `/` or `..`."""
        raise SourceError("this source cannot move files.")

    async def full_path(self) -> str:
        """Returns the root's path, as a destination that starts with `/` would spell it."""
        return "/"

    @abstractmethod
    async def close(self) -> None: ...

    async def list(self, selection: Selection, known: Mapping[str, str]) -> Listing:
        listing, folders = Listing(), [""]
        self._selections.append(selection)

        async def visit(folder: str) -> Collection[str]:
            found, files = [], {}
            for name, stamp in await retrying(self.children, folder, selection):
                path = posixpath.join(folder, name)
                if name in ("", ".", "..") or "/" in name:
                    raise SourceError(f'the server lists "{name}" in "{folder}/", which cannot be a name.')
                if stamp is None:
                    if selection.may_hold(path):
                        found.append(path)
                elif selection.covers(path):
                    files[path] = stamp
                elif selection.passes_over(path):
                    listing.passed_over.append(path)
            listing.add(files)
            return found

        try:
            for _ in range(_DEEPEST + 1):
                folders = [*itertools.chain(*await bounded(visit, folders, self.context.parallelism))]
        except SourceError as error:
            # Each folder has had its retries, so the listing as a whole needs no more.
            raise UnreachableError(error.message, error.remedy) from error
        if folders:
            raise SourceError(
                f"its folders are more than {_DEEPEST} deep.", "Leave out any link that leads in a circle."
            )
        return listing

    async def stamps(self, paths: Collection[str]) -> dict[str, Stamp]:
        asked = [*paths]
        found = await bounded(self.stamp, asked, 4 * self.context.parallelism)
        return {path: stamp for path, stamp in zip(asked, found, strict=True) if stamp}

    async def fetch(self, path: str) -> Path:
        with removed_on_failure(self.context.scratch()) as file:
            await self.download(path, file)
        return file

    async def remove(self, path: str, stamp: Stamp, move_to: str | None) -> bool:
        destination = await self.destination(path, move_to)
        if not await self.has_stamp(path, stamp):
            return False
        await self.dispose_of(path, destination)
        return True

    async def has_stamp(self, path: str, stamp: Stamp) -> bool:
        now = await self.stamp(path)
        return now is not None and now.token == stamp.token

    async def dispose_of(self, path: str, destination: str | None) -> None:
        await (self.rename(path, destination) if destination else self.delete(path))

    async def destination(self, path: str, move_to: str | None) -> str | None:
        """Returns a free name in `move_to` for this file."""
        if not move_to:
            return None
        await self._refuse_a_way_back_in(path, move_to := posixpath.normpath(move_to))
        return await self.free_name(posixpath.normpath(posixpath.join(move_to, path)))

    async def _refuse_a_way_back_in(self, path: str, move_to: str) -> None:
        """Refuses a `move_to` that leads back under the root, where the moved files would be listed again."""
        if not f"{move_to}/".startswith(("/", "../")):
            return
        root = await self.full_path()
        folder = posixpath.relpath(posixpath.join(root, move_to), root)
        moved = posixpath.normpath(posixpath.join(folder, path))
        if not moved.startswith("../") and any(s.covers(path) and s.covers(moved) for s in self._selections):
            raise SourceError(
                f'it would be loaded again from "{move_to}", which is within the source.',
                "Choose another folder." if folder == "." else f"Write it as move_to: {folder}, which is never listed.",
            )

    async def free_name(self, path: str) -> str:
        for name in names_to_try(path):
            if await self.stamp(name) is None:
                break
        return name


class Node(NamedTuple):
    id: str
    stamp: Stamp | None
    """A folder has no stamp."""
    exported: bool = False


class DriveSource(FolderSource):
    """A source whose API knows files only by id. Ids come from a folder's last listing, and stamps from a new one."""

    def __init__(self, root: str, folder_id: str, context: SourceContext) -> None:
        super().__init__(root, context)
        self.top = Node(folder_id, None)
        self._listed: dict[str, dict[str, Node]] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @abstractmethod
    async def nodes(self, folder_id: str) -> dict[str, Node]:
        """Returns the folder's files and folders by name, from all pages of its listing."""

    async def look_into(self, folder_id: str, *, fresh: bool = False) -> dict[str, Node]:
        async with self._locks[folder_id]:
            if fresh or folder_id not in self._listed:
                self._listed[folder_id] = await self.nodes(folder_id)
            return self._listed[folder_id]

    async def _contents(self, folder: str, *, fresh: bool) -> dict[str, Node]:
        node = await self.find(folder) if folder else self.top
        return await self.look_into(node.id, fresh=fresh) if node and node.stamp is None else {}

    async def find(self, path: str) -> Node | None:
        folder, name = posixpath.split(path)
        return (await self._contents(folder, fresh=False)).get(name)

    async def file(self, path: str) -> Node:
        node = await self.find(path)
        if node is None or node.stamp is None:
            raise vanished()
        return node

    async def children(self, folder: str, selection: Selection) -> Collection[Child]:
        return [Child(name, node.stamp) for name, node in (await self._contents(folder, fresh=True)).items()]

    async def stamp(self, path: str) -> Stamp | None:
        return (await self.stamps([path])).get(path)

    async def stamps(self, paths: Collection[str]) -> dict[str, Stamp]:
        """Lists the folders of these paths, since a request for each file would soon meet the rate limit."""
        folders = sorted({posixpath.dirname(path) for path in paths})
        await bounded(lambda folder: self._contents(folder, fresh=True), folders, self.context.parallelism)
        return {path: node.stamp for path in paths if (node := await self.find(path)) and node.stamp}

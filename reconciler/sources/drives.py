"""The base of sources whose API knows files and folders only by their ids."""

import asyncio
import posixpath
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from reconciler.concurrency import bounded
from reconciler.model import Stamp
from reconciler.sources import Surroundings
from reconciler.sources.folders import Child, FolderSource
from reconciler.sources.remote import vanished
from reconciler.sources.selection import Selection


class Node(NamedTuple):
    id: str
    stamp: Stamp | None
    """None for a folder."""
    exported: bool = False


class DriveSource(FolderSource):
    """Paths are looked up in each folder's last listing, but stamps never are."""

    def __init__(self, root: str, folder_id: str, surroundings: Surroundings) -> None:
        super().__init__(root, surroundings)
        self.top = Node(folder_id, None)
        self._listed: dict[str, dict[str, Node]] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @abstractmethod
    async def nodes(self, folder_id: str) -> dict[str, Node]:
        """By name, from all pages."""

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
        """By listing their folders: a request for each file would soon meet the rate limit."""
        folders = sorted({posixpath.dirname(path) for path in paths})
        await bounded(lambda folder: self._contents(folder, fresh=True), folders, self.surroundings.parallelism)
        return {path: node.stamp for path in paths if (node := await self.find(path)) and node.stamp}

"""Objects in S3, Google Cloud Storage and Azure Blob Storage."""

import asyncio
import posixpath
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from obstore import exceptions

from reconciler.errors import SourceError, UnreachableError
from reconciler.model import Stamp
from reconciler.net.buckets import Bucket, copy_object
from reconciler.net.stalls import Watchdog
from reconciler.sources import SourceContext
from reconciler.sources.folders import Child, FolderSource
from reconciler.sources.remote import DownloadFile, Once
from reconciler.sources.selection import Selection

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore


class CloudSource(FolderSource):
    """obstore does its own retrying, so no fault here is a passing one."""

    def __init__(self, options: Bucket, context: SourceContext) -> None:
        super().__init__(options.location(), context)
        self._options = options
        self._watchdog = Watchdog(options.timeout)
        self._once = Once(self._make_store)

    async def _make_store(self) -> "ObjectStore":
        return self._options.connect()

    @asynccontextmanager
    async def _store(self, doing: str) -> AsyncIterator["ObjectStore"]:
        store = await self._once.get()
        try:
            yield store
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise SourceError(*self._options.explain(str(error), doing)) from None
        except Exception as error:
            # obstore panics on what it cannot put in a request. It does not export this class.
            if type(error).__name__ != "RustPanic":
                raise
            raise UnreachableError(
                "its settings or credentials have a character that cannot be sent.",
                f"Check {self._options.bucket_key} and the credentials for spaces and line breaks.",
            ) from None

    def _key(self, path: str) -> str:
        return posixpath.normpath(posixpath.join("/", self._options.path, path)).lstrip("/")

    async def full_path(self) -> str:
        return f"/{self._key('')}"

    async def children(self, folder: str, selection: Selection) -> Collection[Child]:
        key = self._key(folder)
        async with self._store(f'"{posixpath.join(self._options.bucket_name(), key)}" cannot be listed') as store:
            found = await store.list_with_delimiter_async(key or None)
        # Consoles and Data Lake Storage mark a folder with an empty object of its name.
        markers = {key, *found["common_prefixes"]}
        files = [meta for meta in found["objects"] if meta["size"] or meta["path"] not in markers]
        return [
            *(Child(posixpath.basename(prefix), None) for prefix in found["common_prefixes"]),
            *(Child(posixpath.basename(meta["path"]), _stamp(meta)) for meta in files if meta["path"] != key),
        ]

    async def stamp(self, path: str) -> Stamp | None:
        async with self._store(f'"{path}" cannot be examined') as store, self._watchdog.awaiting():
            try:
                return _stamp(await store.head_async(self._key(path)))
            except FileNotFoundError:
                return None

    async def download(self, path: str, into: Path) -> None:
        async with self._store("cannot be read") as store, self._watchdog.awaiting():
            with DownloadFile(into) as file:
                async for data in (await store.get_async(self._key(path))).stream(1 << 16):
                    file.write(memoryview(data))
                    self._watchdog.moved(len(data))

    async def remove(self, path: str, stamp: Stamp, move_to: str | None) -> bool:
        """An object cannot be renamed aside, so its deletion has a condition, where the store takes one."""
        destination, key = await self.destination(path, move_to), self._key(path)
        async with self._store("cannot be moved" if destination else "cannot be deleted") as store:
            try:
                meta = await store.head_async(key)
            except FileNotFoundError:
                return False
            if _stamp(meta).token != stamp.token:
                return False
            if destination:
                await asyncio.to_thread(copy_object, store, key, self._key(destination))
            return await asyncio.to_thread(self._options.delete_unless_changed, store, key, _etag(meta))

    async def close(self) -> None:
        self._once.made = None


def _etag(meta: "ObjectMeta") -> str:
    """Azure quotes an ETag in some replies and not in others."""
    return (meta["e_tag"] or "").strip('"')


def _stamp(meta: "ObjectMeta") -> Stamp:
    etag, mtime = _etag(meta), int(meta["last_modified"].timestamp())
    return Stamp(etag and f"{meta['size']}:{etag}:{mtime}", meta["size"], mtime=mtime)

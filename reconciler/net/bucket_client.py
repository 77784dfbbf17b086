"""Requests to a bucket, for sources and targets. They are async, since obstore's other calls cannot be interrupted."""

import math
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, BinaryIO, TypeVar

import obstore
from obstore import exceptions
from obstore.store import AzureStore

from reconciler import limits
from reconciler.net.buckets import TRANSCODED, Bucket, etag_of
from reconciler.net.stalls import Watchdog
from reconciler.net.throttles import Throttle

if TYPE_CHECKING:
    from obstore import GetResult, ListResult, ObjectMeta
    from obstore.store import ObjectStore

_SMALLEST_PART = 5 << 20
_PARTS_AT_ONCE = 4
_REFUSAL = re.compile(r"status code: (400|401|403|405|501)")
_THROTTLE = re.compile(r"status code: (429|503)")

T = TypeVar("T")


class BucketClient:
    """Raises obstore's errors, and the watchdog's if the server stalls."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket = bucket.with_environment()
        self._patiently = Throttle(lambda error: bool(_THROTTLE.search(str(error)))).call
        self._watchdog = Watchdog(bucket.timeout)
        self._store = bucket.connect(longest_request=self._watchdog.seconds)

    @cached_property
    def _store_for_downloads(self) -> "ObjectStore":
        """A download is one request of any length, so its bytes are watched instead."""
        return self._bucket.connect()

    @cached_property
    def _store_for_gzip(self) -> "ObjectStore":
        """GCS gives a large gzip-encoded object's length only over HTTP/2, which is slower."""
        return self._bucket.connect({"Accept-Encoding": "gzip"}, http2=True)

    async def _as_stored(self, store: "ObjectStore", request: "Callable[[ObjectStore], Awaitable[T]]") -> T:
        """Unless it is asked for gzip, GCS decompresses an object that is so encoded, and obstore refuses the reply."""
        try:
            return await self._patiently(request, store)
        except exceptions.GenericError as error:
            if not TRANSCODED.search(str(error)):
                raise
        return await self._patiently(request, self._store_for_gzip)

    async def _get(self, key: str) -> "GetResult":
        return await self._as_stored(self._store_for_downloads, lambda store: store.get_async(key))

    @contextmanager
    def _timed(self) -> Iterator["ObjectStore"]:
        """obstore shows no progress from one page or part to the next, so it is told to time each of them itself."""
        with self._watchdog.timed(lambda error: bool(re.search("TimedOut|timed out", str(error)))):
            yield self._store

    async def list(self, folder: str) -> "ListResult[Sequence[ObjectMeta]]":
        with self._timed() as store:
            return await self._patiently(store.list_with_delimiter_async, folder or None)

    async def head(self, key: str) -> "ObjectMeta | None":
        with self._timed() as store, suppress(FileNotFoundError):
            return await self._as_stored(store, lambda store: store.head_async(key))
        return None

    async def etag_and_metadata(self, key: str) -> tuple[str, Mapping[str, str]] | None:
        with self._timed() as store, suppress(FileNotFoundError):
            found = await self._as_stored(store, lambda store: store.get_async(key, options={"head": True}))
            return etag_of(found.meta), found.attributes
        return None

    async def download(self, key: str, write: Callable[[memoryview], object]) -> None:
        async with self._watchdog.awaiting():
            async for data in self._pieces(await self._get(key)):
                write(data)

    async def _pieces(self, found: "GetResult") -> AsyncIterator[memoryview]:
        async for data in found.stream(min(self._watchdog.least_bytes, 1 << 20)):
            self._watchdog.moved(len(data))
            yield memoryview(data)

    async def create(self, key: str, data: bytes, metadata: dict[str, str] | None = None) -> bool:
        """Returns False if the key is taken."""
        with self._timed() as store, suppress(exceptions.AlreadyExistsError, exceptions.PreconditionError):
            await self._patiently(
                lambda: store.put_async(key, data, attributes=metadata, mode="create", use_multipart=False)
            )
            return True
        return False

    async def upload(self, key: str, content: BinaryIO, metadata: dict[str, str]) -> None:
        size = content.seek(0, os.SEEK_END)

        async def put(store: "ObjectStore") -> None:
            content.seek(0)
            await store.put_async(
                key, content, attributes=metadata, chunk_size=_part_size(size), max_concurrency=_PARTS_AT_ONCE
            )

        with self._timed() as store:
            await self._patiently(put, store)

    async def copy(self, old: str, new: str) -> None:
        """Copies an object of any size. One that the server will not copy passes through this machine."""
        with self._timed() as store:
            if await _copy_on_server(store, old, new):
                return
            async with self._watchdog.awaiting():
                original = await self._get(old)
                part_size, attributes = _part_size(original.meta["size"]), original.attributes
                copy = obstore.open_writer_async(
                    store, new, attributes=attributes, buffer_size=part_size, max_concurrency=_PARTS_AT_ONCE
                )
                async for data in self._pieces(original):
                    await copy.write(data)
            # Closing completes the upload, so it must not happen after a fault.
            await copy.close()

    async def delete(self, key: str) -> None:
        with self._timed() as store, suppress(FileNotFoundError):
            await self._patiently(store.delete_async, key)

    async def delete_all(self, keys: Sequence[str]) -> None:
        with self._timed() as store, suppress(FileNotFoundError):
            await self._patiently(store.delete_async, keys)
            return
        # Some stores stop at the first that is missing.
        for key in keys:
            await self.delete(key)

    async def delete_unless_changed(self, key: str, seen: "ObjectMeta") -> bool:
        """Returns False if the object is no longer the one that `head` saw."""
        try:
            async with self._watchdog.awaiting():
                if await self._patiently(self._bucket.delete_version, self._store, key, seen):
                    return True
        except (exceptions.PreconditionError, FileNotFoundError):
            return False
        except exceptions.BaseError as error:
            if not _REFUSAL.search(str(error)):
                raise
        # This server takes no condition, or not with these credentials. A last look is the next best thing.
        if await self.head(key) != seen:
            return False
        await self.delete(key)
        return True


async def _copy_on_server(store: "ObjectStore", old: str, new: str) -> bool:
    try:
        await store.copy_async(old, new)
    except exceptions.GenericError:
        # S3 refuses to copy over 5 GB, other servers have limits of their own, and a large copy may time out.
        return False
    if not isinstance(store, AzureStore):
        return True
    # Azure may answer before it has made the copy, which is empty until then.
    return (await store.head_async(new))["size"] == (await store.head_async(old))["size"]


def _part_size(size: int) -> int:
    return max(_SMALLEST_PART, math.ceil(size / limits.UPLOAD_PARTS))

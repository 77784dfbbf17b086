"""A folder in S3, Google Cloud Storage or Azure Blob Storage."""

import hashlib
import posixpath
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeVar

from obstore import exceptions

from reconciler.errors import PassingError, RefusedError, TargetError, UnreachableError
from reconciler.net.bucket_client import BucketClient
from reconciler.net.buckets import Bucket
from reconciler.net.stalls import run_until_stopped
from reconciler.targets.storage.base import Metadata, Place, checked
from reconciler.targets.storage.remote import RemoteStorage

T = TypeVar("T")

_LONGEST_KEY = 1024
_HASHES = "reconciler"
"""The metadata in which an object has its MD5 and its SHA-256."""
_BLOCK = 1 << 20
_SMALL_OBJECT = 128 << 10
_MOST_AT_HAND = 32 << 20


class CloudStorage(RemoteStorage):
    requests_at_once = 32

    def __init__(self, bucket: Bucket, name: str) -> None:
        self._bucket = bucket
        self._client: BucketClient | None = None
        self.name = name
        self._at_hand: dict[str, tuple[bytes, dict[str, str]]] = {}
        """Small objects that were just uploaded, with their metadata."""
        self._size_at_hand = 0

    def _ask(self, request: Callable[[BucketClient], Coroutine[Any, Any, T]]) -> T:
        try:
            self._client = self._client or BucketClient(self._bucket)
            return run_until_stopped(request(self._client))
        except (PassingError, UnreachableError) as error:
            raise TargetError(error.message, error.remedy) from None
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise TargetError(*self._bucket.explain(str(error), f"cannot use {self.name}")) from None

    def _key(self, path: str) -> str:
        key = posixpath.join(self._bucket.path, checked(path)).strip("/")
        if min(key, default=" ") < " " or len(key.encode()) > _LONGEST_KEY:
            raise RefusedError(f"its name has a control character, or is too long for {self.name}.")
        return key

    def list(self, folder: str) -> Mapping[str, int | None]:
        key = self._key(folder)
        found = self._ask(lambda client: client.list(key))
        sizes = {meta["path"]: meta["size"] for meta in found["objects"] if meta["path"] != key}
        return {posixpath.basename(p): size for p, size in (sizes | dict.fromkeys(found["common_prefixes"])).items()}

    def create(self, path: str, data: bytes) -> bool:
        # A request whose answer was lost is repeated, and then meets its own object.
        return self._ask(lambda client: client.create(self._key(path), data)) or self.read(path) == data

    def upload(self, path: str, metadata: Metadata, content: BinaryIO) -> None:
        hashes = {_HASHES: _hashes_of(content)}
        size, data = content.tell(), None
        if size <= _SMALL_OBJECT and self._size_at_hand < _MOST_AT_HAND:
            content.seek(0)
            data = content.read()
        self._at_hand.pop(path, None)
        self._ask(lambda client: client.upload(self._key(path), content, hashes))
        if data is not None:
            self._at_hand[path] = data, hashes
            self._size_at_hand += size

    def sha256(self, path: str) -> str | None:
        """Metadata can outlive an edit, so it counts only if the store's own ETag is the MD5 that it states."""
        if (found := self._ask(lambda client: client.etag_and_metadata(self._key(path)))) is None:
            return None
        etag, metadata = found
        md5, _, sha256 = metadata.get(_HASHES, "").partition(":")
        return sha256 if sha256 and md5 == etag else super().sha256(path)

    def download(self, path: str, write: Callable[[Any], object]) -> bool:
        async def unless_missing(client: BucketClient) -> bool:
            try:
                await client.download(self._key(path), write)
            except FileNotFoundError:
                return False
            return True

        return self._ask(unless_missing)

    def has(self, path: str) -> bool:
        return self._ask(lambda client: client.head(self._key(path))) is not None

    def rename(self, old: str, new: str) -> None:
        self._copy(old, new)
        self.delete(old)

    def _copy(self, old: str, new: str) -> None:
        self._ask(lambda client: client.copy(self._key(old), self._key(new)))

    @contextmanager
    def placing(self) -> Iterator[Place]:
        """A look, a copy and a deletion are three requests for each file. This makes do with little more than one."""
        placed = []

        def place(old: str, new: str, check: Callable[[str], None] | None) -> None:
            if not (check and self._upload_again_if_free(old, new)):
                if check:
                    check(new)
                self._copy(old, new)
            placed.append(self._key(old))

        try:
            yield place
        finally:
            self._at_hand, self._size_at_hand = {}, 0
        if placed:
            self._ask(lambda client: client.delete_all(placed))

    def _upload_again_if_free(self, old: str, new: str) -> bool:
        if (found := self._at_hand.pop(old, None)) is None:
            return False
        return self._ask(lambda client: client.create(self._key(new), *found))

    def delete(self, path: str) -> None:
        self._ask(lambda client: client.delete(self._key(path)))

    def prune(self, folder: str) -> None:
        """There is nothing to do, since a folder in an object store disappears with its last object."""

    def close(self) -> None:
        self._client = None


def _hashes_of(content: BinaryIO) -> str:
    md5, sha256 = hashlib.md5(usedforsecurity=False), hashlib.sha256()
    while data := content.read(_BLOCK):
        md5.update(data)
        sha256.update(data)
    return f"{md5.hexdigest()}:{sha256.hexdigest()}"

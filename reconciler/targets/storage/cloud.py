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
from reconciler.targets.storage.base import Metadata, checked
from reconciler.targets.storage.remote import RemoteStorage

T = TypeVar("T")

_LONGEST_KEY = 1024
_HASHES = "reconciler"
"""The metadata in which an object has its MD5 and its SHA-256."""
_BLOCK = 1 << 20


class CloudStorage(RemoteStorage):
    requests_at_once = 32

    def __init__(self, bucket: Bucket, name: str) -> None:
        self._bucket = bucket
        self._client: BucketClient | None = None
        self.name = name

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
        self._ask(lambda client: client.upload(self._key(path), content, hashes))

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
        with self.renaming() as rename:
            rename(old, new)

    @contextmanager
    def renaming(self) -> Iterator[Callable[[str, str], None]]:
        """The originals are deleted together, which takes far fewer requests."""
        copied = []

        def copy(old: str, new: str) -> None:
            self._ask(lambda client: client.copy(self._key(old), self._key(new)))
            copied.append(self._key(old))

        yield copy
        if copied:
            self._ask(lambda client: client.delete_all(copied))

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

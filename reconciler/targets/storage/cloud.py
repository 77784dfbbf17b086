"""A folder in S3, Google Cloud Storage or Azure Blob Storage."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, BinaryIO

from obstore import exceptions

from reconciler.errors import RefusedError, TargetError, UnreachableError
from reconciler.net.buckets import Bucket, move_object, upload_object
from reconciler.targets.storage.base import Metadata, checked
from reconciler.targets.storage.remote import RemoteStorage

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_LONGEST_KEY = 1024


class CloudStorage(RemoteStorage):
    def __init__(self, bucket: Bucket, name: str) -> None:
        self._bucket = bucket
        self._connected: ObjectStore | None = None
        self.name = name

    @contextmanager
    def _store(self) -> Iterator["ObjectStore"]:
        try:
            self._connected = self._connected or self._bucket.connect()
            yield self._connected
        except UnreachableError as error:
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
        with self._store() as store:
            found = store.list_with_delimiter(key or None)
        sizes = {meta["path"]: meta["size"] for meta in found["objects"] if meta["path"] != key}
        return {posixpath.basename(p): size for p, size in (sizes | dict.fromkeys(found["common_prefixes"])).items()}

    def create(self, path: str, data: bytes) -> bool:
        with self._store() as store, suppress(exceptions.AlreadyExistsError, exceptions.PreconditionError):
            store.put(self._key(path), data, mode="create", use_multipart=False)
            return True
        # A request whose answer was lost is repeated, and then meets its own object.
        return self.read(path) == data

    def upload(self, path: str, metadata: Metadata, content: BinaryIO) -> None:
        with self._store() as store:
            upload_object(store, self._key(path), content)

    def download(self, path: str, write: Callable[[Any], object]) -> bool:
        with self._store() as store, suppress(FileNotFoundError):
            for data in store.get(self._key(path)).stream(1 << 20):
                write(memoryview(data))
            return True
        return False

    def has(self, path: str) -> bool:
        with self._store() as store, suppress(FileNotFoundError):
            store.head(self._key(path))
            return True
        return False

    def rename(self, old: str, new: str) -> None:
        with self._store() as store:
            move_object(store, self._key(old), self._key(new))

    def delete(self, path: str) -> None:
        with self._store() as store, suppress(FileNotFoundError):
            store.delete(self._key(path))

    def prune(self, folder: str) -> None:
        """There is nothing to do, since a folder in an object store disappears with its last object."""

    def close(self) -> None:
        self._connected = None

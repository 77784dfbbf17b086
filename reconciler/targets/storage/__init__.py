"""The folder that a file target writes to: on this machine, in an object store or in HDFS."""

import os
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, ValidationError, model_validator

from reconciler.errors import RefusedError
from reconciler.files import in_project
from reconciler.net.buckets import AzureBucket, Bucket, GcsBucket, S3Bucket
from reconciler.options import Duration, Name, Options
from reconciler.targets import TargetOptions

_BUCKETS: dict[str, tuple[str, type[Bucket]]] = {
    "s3": ("s3", S3Bucket),
    "gs": ("gcs", GcsBucket),
    "az": ("azure", AzureBucket),
}
_NO_NAMES = frozenset(("", ".", ".."))
_HDFS_SCHEMES = ("webhdfs", "swebhdfs")


class Metadata(NamedTuple):
    """What a new file takes from its original. Object stores keep none of it."""

    mtime: float = 0
    mode: int = 0o666
    """The most that the file may allow, from the moment when it is created."""


NO_METADATA = Metadata()


class Storage(Protocol):
    """Paths are relative and use `/`. Every method raises `TargetError` when it fails."""

    is_local: bool
    name: str
    """How messages refer to it."""

    def lock(self) -> AbstractContextManager[None]:
        """Only a local folder has one."""

    def list(self, folder: str) -> Mapping[str, int | None]:
        """The size of each file in it, and None for each folder. A missing folder is empty."""

    def read(self, path: str) -> bytes | None: ...

    def create(self, path: str, data: bytes) -> bool:
        """Atomic and durable. False if the path is taken."""

    def writer(self, path: str, metadata: Metadata = NO_METADATA) -> BinaryIO:
        """The file is there once this is closed, and durable after `flush`."""

    def write(self, path: str, data: bytes, metadata: Metadata = NO_METADATA) -> None: ...

    def local_copy(self, path: str) -> AbstractContextManager[Path]: ...

    def has(self, path: str) -> bool:
        """Whether a file or a folder has this name."""

    def sha256(self, path: str) -> str | None: ...

    def rename(self, old: str, new: str) -> None:
        """Replaces a file at the new path."""

    def delete(self, path: str) -> None:
        """A missing file is no fault."""

    def prune(self, folder: str) -> None:
        """Remove the folder and its parents, for as long as they are empty."""

    def flush(self) -> None: ...

    def close(self) -> None: ...


def checked(path: str) -> str:
    if path and ("\0" in path or not _NO_NAMES.isdisjoint(path.split("/"))):
        raise RefusedError(f'"{path}" is not a path inside the target.', "Check target_path and the file's name.")
    return path


class HdfsSettings(Options):
    """The `storage` of a target whose `path` starts with webhdfs:// or swebhdfs://."""

    user: Name | None = None
    """The HDFS user to act as, on a cluster without Kerberos."""
    delegation_token: SecretStr | None = None
    """A delegation token, for a cluster with Kerberos. It takes the place of `user`."""
    ca_file: Name | None = None
    """A PEM file of the certificate authorities to trust for swebhdfs://."""
    timeout: Duration = 60
    """For how long the server may be silent."""


class StorageOptions(TargetOptions):
    path: Name
    """A folder on this machine, or an s3://, gs://, az://, webhdfs:// or swebhdfs:// URL."""
    storage: dict[Name, SecretStr | bool] = Field(default_factory=dict)
    """For a URL: the credentials and other settings of its store.

    s3://, gs:// and az:// take those of the `s3`, `gcs` and `azure` sources, but for the bucket and the path.
    HDFS takes `user` or `delegation_token`, `ca_file` and `timeout`.
    """

    @model_validator(mode="after")
    def _is_a_place(self) -> Self:
        try:
            self._remote()
        except ValidationError as error:
            fault = error.errors()[0]
            cause = "there is no such setting." if fault["type"] == "extra_forbidden" else fault["msg"]
            raise ValueError(f"storage: {''.join(f'{key}: ' for key in fault['loc'])}{cause}") from None
        return self

    def _remote(self) -> Bucket | HdfsSettings | None:
        scheme, is_url, rest = self.path.partition("://")
        if not is_url:
            if self.storage:
                raise ValueError("storage is for a path that is a URL.")
            return None
        host, _, folder = rest.partition("/")
        if scheme not in (*_BUCKETS, *_HDFS_SCHEMES) or not host or "@" in host:
            raise ValueError(
                "a URL is s3://, gs://, az://, webhdfs:// or swebhdfs://, a bucket or a host, and a folder."
            )
        settings: dict[str, Any] = {
            key: value.get_secret_value() if isinstance(value, SecretStr) else value
            for key, value in self.storage.items()
        }
        if scheme in _HDFS_SCHEMES:
            if urlsplit(self.path).port is None:
                raise ValueError("the URL needs the NameNode's HTTP port, such as 9870.")
            return HdfsSettings.model_validate(settings)
        kind, model = _BUCKETS[scheme]
        return model.model_validate(settings | {"type": kind, model.bucket_key: host, "path": folder})

    def address(self, project: Path) -> str:
        if (remote := self._remote()) is None:
            return os.path.realpath(in_project(project, self.path))
        return (remote.location() if isinstance(remote, Bucket) else self.path).rstrip("/")

    def local_paths(self, project: Path) -> Collection[Path]:
        return () if self._remote() else [Path(self.address(project))]

    def open_storage(self, project: Path) -> Storage:
        remote, name = self._remote(), f'the folder "{self.path}"'
        if remote is None:
            from reconciler.targets.storage.local import LocalStorage

            return LocalStorage(Path(self.address(project)), name)
        if isinstance(remote, Bucket):
            from reconciler.targets.storage.cloud import CloudStorage

            return CloudStorage(remote, name)
        from reconciler.targets.storage.hdfs import HdfsStorage

        return HdfsStorage(self.path, remote, project, name)

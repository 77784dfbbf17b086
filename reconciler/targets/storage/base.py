"""What a file target needs of its folder, wherever that is."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple, Protocol, Self

from pydantic import Field, SecretStr, model_validator

from reconciler.errors import RefusedError
from reconciler.net.tls import TlsOptions
from reconciler.options import Duration, Name

NO_NAMES = frozenset(("", ".", ".."))


class Metadata(NamedTuple):
    """What a new file takes from its original. Object stores keep none of it."""

    mtime: float = 0
    mode: int = 0o666
    """The most that the file may allow, from the moment when it is created."""


NO_METADATA = Metadata()

Place = Callable[[str, str, Callable[[str], None] | None], None]
"""Takes the old path, the new one, and a check that raises if something is in the way there.

The check is needless if the storage itself finds the path free. Without one, a file there is meant to be replaced.
"""


class Storage(Protocol):
    """Paths are relative and use `/`. Every method raises `TargetError` when it fails."""

    is_local: bool
    name: str
    """How messages refer to it."""
    requests_at_once: int
    """How many requests are worth making at a time."""

    def lock(self) -> AbstractContextManager[None]:
        """Keeps other applies out of a local folder. Remote storage has no lock."""

    def in_background(self) -> AbstractContextManager["Storage"]:
        """The same folder, for requests that must not count as the progress of a transfer that is under way."""
        return nullcontext(self)

    def list(self, folder: str) -> Mapping[str, int | None]:
        """Returns the size of each file in the folder, and None for each folder. A missing folder is empty."""

    def read(self, path: str) -> bytes | None: ...

    def create(self, path: str, data: bytes) -> bool:
        """Creates the file atomically and durably. Returns False if the path is taken."""

    def writer(self, path: str, metadata: Metadata = NO_METADATA) -> BinaryIO:
        """The file is there once this is closed, and durable after `flush`."""

    def write(self, path: str, data: bytes, metadata: Metadata = NO_METADATA) -> None: ...

    def local_copy(self, path: str) -> AbstractContextManager[Path]: ...

    def has(self, path: str) -> bool:
        """Whether a file or a folder has this name."""

    def sha256(self, path: str) -> str | None: ...

    def rename(self, old: str, new: str) -> None:
        """Replaces a file at the new path."""

    def placing(self) -> AbstractContextManager[Place]:
        """For renaming many files. Each may keep its old name too until the block ends."""
        return nullcontext(partial(check_and_rename, self))

    def delete(self, path: str) -> None:
        """Does nothing if the file is missing."""

    def prune(self, folder: str) -> None:
        """Removes the folder and its parents, for as long as they are empty."""

    def flush(self) -> None: ...

    def close(self) -> None: ...


def check_and_rename(storage: Storage, old: str, new: str, check: Callable[[str], None] | None) -> None:
    if check:
        check(new)
    storage.rename(old, new)


def checked(path: str) -> str:
    if path and ("\0" in path or not NO_NAMES.isdisjoint(path.split("/"))):
        raise RefusedError(f'"{path}" is not a path inside the target.', "Check target_path and the file's name.")
    return path


class HdfsSettings(TlsOptions):
    """The `storage` of a target whose `path` starts with webhdfs:// or swebhdfs://."""

    user: Name | None = None
    """The HDFS user to act as, on a cluster without Kerberos."""
    delegation_token: SecretStr | None = None
    """A delegation token, for a cluster with Kerberos. It takes the place of `user`."""
    password: SecretStr | None = None
    """For a gateway such as Knox: the password of `user`."""
    gateway_path: Annotated[str, Field(pattern=r"^[\w./-]*$")] = ""
    """What a gateway's addresses have before /webhdfs/v1, such as /gateway/default."""
    other_name_nodes: Annotated[str, Field(pattern=r"^(([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}(, *|$))*$")] = ""
    """With high availability: the other NameNodes, as HOST:PORT with commas between them."""
    timeout: Duration = 60
    """For how long the server may be silent."""

    @model_validator(mode="after")
    def _has_a_user(self) -> Self:
        if self.password and not self.user:
            raise ValueError("a password needs a user.")
        return self

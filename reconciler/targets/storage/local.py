"""A folder on this machine."""

import ctypes
import errno
import hashlib
import io
import os
import posixpath
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from reconciler import locking
from reconciler.errors import RefusedError, TargetError
from reconciler.files import with_descriptor
from reconciler.model import BOOKKEEPING
from reconciler.targets.storage.base import NO_METADATA, NO_NAMES, Metadata, Storage, checked

_OF_ONE_NAME = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENOTEMPTY)
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW


class LocalStorage(Storage):
    is_local = True
    requests_at_once = 1

    def __init__(self, root: Path, name: str) -> None:
        self._root = os.fsencode(root)
        self.name = name
        self._inside: dict[str, bytes] = {}
        """The full paths of the folders that have been checked, each with a slash at its end."""
        self._made: set[str] = set()

    def _fault(self, error: OSError, path: str) -> TargetError:
        if error.errno in _OF_ONE_NAME and os.path.isdir(self._root):
            return RefusedError(f'"{path}" cannot be a file in {self.name}: {error.strerror}.')
        remedy = "Free some space." if error.errno == errno.ENOSPC else "Check the path, and that it is writable."
        return TargetError(f"cannot use {self.name}: {error.strerror}.", remedy)

    @contextmanager
    def _translated(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._fault(error, path) from error

    def _full(self, path: str, *, make_folder: bool = False) -> bytes:
        name = path.rpartition("/")[2]
        folder = path[: len(path) - len(name)]
        if folder not in self._inside or name in NO_NAMES or "\0" in name:
            checked(path)
            full = b"%s/%s" % (self._root, folder.encode("utf-8", "surrogateescape"))
            if not (os.path.realpath(full) + b"/").startswith(self._root.rstrip(b"/") + b"/"):
                raise RefusedError(f'a link would lead "{path}" out of {self.name}.', "Remove that link.")
            self._inside[folder] = full
        if make_folder and folder not in self._made:
            os.makedirs(self._inside[folder][:-1], exist_ok=True)
            self._made.add(folder)
        return self._inside[folder] + name.encode("utf-8", "surrogateescape")

    @contextmanager
    def lock(self) -> Iterator[None]:
        with ExitStack() as stack:
            with self._translated(""):
                stack.enter_context(locking.exclusive(Path(os.fsdecode(self._root), BOOKKEEPING, "log"), self.name))
            yield

    def list(self, folder: str) -> Mapping[str, int | None]:
        found: dict[str, int | None] = {}
        with self._translated(folder), suppress(FileNotFoundError, NotADirectoryError):
            for entry in list(os.scandir(self._full(folder))):
                with suppress(FileNotFoundError):
                    size = None if entry.is_dir(follow_symlinks=False) else entry.stat(follow_symlinks=False).st_size
                    found[entry.name.decode("utf-8", "surrogateescape")] = size
        return found

    def read(self, path: str) -> bytes | None:
        with self._translated(path), suppress(FileNotFoundError), open(self._full(path), "rb") as stream:
            return stream.read()
        return None

    def create(self, path: str, data: bytes) -> bool:
        draft = posixpath.join(posixpath.dirname(path), f".{os.urandom(8).hex()}.tmp")
        try:
            self.write(draft, data)
            with self._translated(path):
                with_descriptor(os.fsync, self._full(draft))
                try:
                    os.link(self._full(draft), self._full(path))
                except FileExistsError:
                    return False
                with_descriptor(os.fsync, os.path.dirname(self._full(path)))
                return True
        finally:
            self.delete(draft)

    def writer(self, path: str, metadata: Metadata = NO_METADATA) -> BinaryIO:
        with self._translated(path):
            descriptor = os.open(self._full(path, make_folder=True), _NEW_FILE, metadata.mode)
        return io.BufferedWriter(_Output(descriptor, metadata.mtime, lambda error: self._fault(error, path)))

    def write(self, path: str, data: bytes, metadata: Metadata = NO_METADATA) -> None:
        try:
            descriptor = os.open(self._full(path, make_folder=True), _NEW_FILE, metadata.mode)
            try:
                done = 0
                while done < len(data):
                    done += os.write(descriptor, data[done:])
                if metadata.mtime:
                    os.utime(descriptor, (metadata.mtime, metadata.mtime))
            finally:
                os.close(descriptor)
        except OSError as error:
            raise self._fault(error, path) from error

    @contextmanager
    def local_copy(self, path: str) -> Iterator[Path]:
        with self._translated(path):
            os.stat(self._full(path))
        yield Path(os.fsdecode(self._full(path)))

    def has(self, path: str) -> bool:
        try:
            os.lstat(self._full(path))
        except FileNotFoundError:
            return False
        except OSError as error:
            raise self._fault(error, path) from error
        return True

    def sha256(self, path: str) -> str | None:
        with self._translated(path), suppress(FileNotFoundError), open(self._full(path), "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
        return None

    def rename(self, old: str, new: str) -> None:
        try:
            os.replace(self._full(old), self._full(new, make_folder=True))
        except OSError as error:
            raise self._fault(error, new) from error

    def delete(self, path: str) -> None:
        with self._translated(path), suppress(FileNotFoundError):
            os.unlink(self._full(path))

    def prune(self, folder: str) -> None:
        self._made.clear()
        with suppress(OSError):
            while folder:
                os.rmdir(self._full(folder))
                folder = posixpath.dirname(folder)

    def flush(self) -> None:
        # Another worker's commit may prune them.
        self._made.clear()
        with self._translated(""):
            with_descriptor(_flush_file_system, self._root)

    def close(self) -> None:
        self._made.clear()


def _flush_file_system(descriptor: int) -> None:
    """An fsync of each small file would take several times as long as writing it."""
    if sys.platform != "linux":
        os.sync()
    elif ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class _Output(io.FileIO):
    def __init__(self, descriptor: int, mtime: float, translate: Callable[[OSError], TargetError]) -> None:
        super().__init__(descriptor, "wb")
        self._mtime = mtime
        self._translate = translate

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            raise self._translate(error) from error

    def close(self) -> None:
        try:
            if self._mtime and not self.closed:
                os.utime(self.fileno(), (self._mtime, self._mtime))
            super().close()
        except OSError as error:
            raise self._translate(error) from error

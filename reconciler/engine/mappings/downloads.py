"""Gets files onto this machine. A download lasts for its command, or is kept under its hash from a plan to an apply."""

import asyncio
import itertools
import os
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from reconciler.concurrency import bounded, retrying
from reconciler.errors import SourceError
from reconciler.sources import QueueingSource, Source
from reconciler.transient import transient_folder

_KEPT = ".kept"
_KEPT_SECONDS = 2 * 86400

FileName = Path | bytes
"""Bytes are for the files of a local source, of which there may be a million: a `Path` costs as much as a read."""


def sweep(folder: Path, names: Collection[str]) -> None:
    """Removes these, and what a plan that was never applied, or a command that was killed, left long ago."""
    with suppress(OSError):
        for entry in os.scandir(folder):
            if entry.name in names or entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                (shutil.rmtree if entry.is_dir() else os.unlink)(entry.path)


class Downloads:
    def __init__(self, folder: Path, parallelism: int, *, are_private: bool = False) -> None:
        """Downloads that `are_private` are removed even if the command is killed."""
        self._are_private = are_private
        self._cleanup = ExitStack()
        self._copy_from_worker: Callable[[str], Awaitable[Path | None]] | None = None
        """On a cluster: given a hash, a copy of the download that a worker has."""
        self._folder = folder
        self._own_folder: Path | None = None
        self._making_folder = threading.Lock()
        self._parallelism = parallelism
        self._numbers = itertools.count()
        self._by_hash: dict[str, Path] = {}
        self._by_version: dict[tuple[Source, str, str], Path] = {}
        self._locks: dict[tuple[Source, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    def scratch(self) -> Path:
        with self._making_folder:
            if self._own_folder is None:
                try:
                    self._folder.mkdir(parents=True, exist_ok=True)
                    self._own_folder = self._cleanup.enter_context(self._new_folder())
                except OSError as error:
                    raise SourceError(f"downloads cannot be saved beside the ledger: {error.strerror}.") from error
        return self._own_folder / f"{next(self._numbers)}.part"

    @contextmanager
    def _new_folder(self) -> Iterator[Path]:
        if self._are_private:
            with transient_folder(self._folder, "private-") as folder:
                yield folder
        else:
            with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as name:
                yield Path(name)

    async def fetch(self, source: Source, versions: Mapping[str, str]) -> dict[str, Path | SourceError]:
        """Each path's file, given either the token or the hash that says which version is meant."""

        async def one(path: str) -> Path | SourceError:
            try:
                return await self._download(source, path, versions[path])
            except SourceError as error:
                return error

        paths, at_once, files = list(versions), self._parallelism, []
        if isinstance(source, QueueingSource):
            # It learns from the first few what its server needs.
            files = await bounded(one, paths[: 2 * at_once], at_once)
            at_once = len(paths) if source.queues_fetches else at_once
        return dict(zip(paths, files + await bounded(one, paths[len(files) :], at_once), strict=True))

    async def _download(self, source: Source, path: str, version: str) -> Path:
        if version in self._by_hash:
            return self._by_hash[version]
        if version.isalnum() and (kept := self.kept(version)).exists():
            return kept
        async with self._locks[source, path]:
            if (source, path, version) not in self._by_version:
                copied = await self._copy_from_worker(version) if self._copy_from_worker else None
                self._by_version[source, path, version] = copied or await retrying(source.fetch, path)
        return self._by_version[source, path, version]

    @contextmanager
    def copying_from(self, copy: Callable[[str], Awaitable[Path | None]]) -> Iterator[None]:
        """Within the block, a download is first asked of `copy`, by its hash. A cluster's worker may have it."""
        self._copy_from_worker = copy
        try:
            yield
        finally:
            self._copy_from_worker = None

    def hashed(self, file: Path, sha256: str) -> None:
        if file.parent.parent == self._folder:
            self._by_hash[sha256] = file

    def made_for(self, sha256: str) -> Path | None:
        """This command's own download of that content."""
        return self._by_hash.get(sha256)

    def kept(self, sha256: str) -> Path:
        return self._folder / f"{sha256}{_KEPT}"

    def keep(self, hashes: Iterable[str]) -> None:
        for sha256 in hashes:
            if file := self._by_hash.pop(sha256, None):
                with suppress(OSError):
                    file.replace(self.kept(sha256))

    def release(self, hashes: Iterable[str]) -> None:
        with suppress(OSError):
            if any(self._folder.iterdir()):
                sweep(self._folder, {sha256 + _KEPT for sha256 in hashes})

    def close(self) -> None:
        self._cleanup.close()

"""A folder on this machine."""

import asyncio
import errno
import os
import posixpath
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Literal

from reconciler.errors import PassingError, SourceError
from reconciler.files import aside_path, deposit, has_writer, in_project, names_to_try, under
from reconciler.model import Stamp
from reconciler.options import Name
from reconciler.sources import Listing, Source, SourceContext, SourceOptions
from reconciler.sources.selection import Selection

_DEEPEST = 256
_PAGE = 10_000
_SECOND = 10**9
# Two edits within one tick of the file system's clock get the same time. FAT ticks every two seconds.
_FINE_TICK = _SECOND // 50
_COARSE_TICK = 2 * _SECOND
# What a network mount answers while it is away.
_PASSING = {errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.EBUSY}


class LocalOptions(SourceOptions):
    type: Literal["local"]
    path: Name
    """The folder. A relative path starts at the project folder."""

    is_local: ClassVar[bool] = True

    def local_folder(self, project: Path) -> Path:
        return in_project(project, self.path)

    def location(self) -> str:
        return posixpath.normpath(self.path)

    def open(self, context: SourceContext) -> Source:
        return LocalSource(context.project, self.path, context.written)


class LocalSource:
    def __init__(self, project: Path, path: str, written: Collection[Path]) -> None:
        self._project = project
        self._shown = path
        self._folder = Path(os.path.realpath(in_project(project, path)))
        # A source may be one of the written folders, such as another mapping's `move_to`.
        self._written = {os.fsencode(os.path.realpath(place)) for place in written}
        self.root = posixpath.join(_as_utf8(str(self._folder)), "")

    async def list(self, selection: Selection, known: Mapping[str, str]) -> Listing:
        listing = Listing()
        try:
            await asyncio.to_thread(self._walk, os.fsencode(self._folder), "", (), selection, listing)
        except OSError as error:
            raise self._failure("list", error) from error
        return listing

    def _walk(
        self, folder: bytes, prefix: str, above: tuple[bytes, ...], selection: Selection, listing: Listing
    ) -> None:
        if len(above) > _DEEPEST:
            top = prefix.partition("/")[0]
            raise SourceError(f'the folders in "{top}" are more than {_DEEPEST} deep.', "Leave them out with exclude.")
        skipped = {os.path.basename(place) for place in self._written if os.path.dirname(place) == folder}
        files, covers, now = dict[str, Stamp](), selection.covers, time.time_ns()
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        subfolders = []
        try:
            # Scanning a descriptor makes each stat relative to it, which spares the walk down the path.
            with os.scandir(descriptor) as entries:
                for entry in entries:
                    name = entry.name
                    if skipped and os.fsencode(name) in skipped:
                        continue
                    path = prefix + (name if name.isascii() else _as_utf8(name))
                    if entry.is_dir():
                        subfolders.append((name, path))
                    elif not covers(path):
                        if selection.passes_over(path):
                            listing.passed_over.append(path)
                    elif entry.is_file():
                        try:
                            files[path] = _stamp(entry.stat(), now)
                        except FileNotFoundError:
                            raise OSError(errno.EAGAIN, "files are being renamed or removed", path) from None
                        if len(files) >= _PAGE:
                            listing.add(files)
                            files = {}
                    elif entry.is_symlink() and not os.path.exists(os.path.join(folder, os.fsencode(name))):
                        # A broken link is not an absent file: listing it makes it fail when read.
                        files[path] = Stamp("", 0)
        finally:
            os.close(descriptor)
        listing.add(files)
        for name, path in subfolders:
            if selection.may_hold(path):
                real = os.path.realpath(os.path.join(folder, os.fsencode(name)))
                if real not in (*above, folder) and real not in self._written:
                    self._walk(real, f"{path}/", (*above, folder), selection, listing)

    async def stamps(self, paths: Collection[str]) -> dict[str, Stamp]:
        return await asyncio.to_thread(self._stamps, paths)

    def _stamps(self, paths: Collection[str]) -> dict[str, Stamp]:
        found, now = {}, time.time_ns()
        for path in paths:
            try:
                found[path] = _stamp(os.stat(under(self._folder, path)), now)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                raise self._failure("read", error) from error
        return found

    async def fetch(self, path: str) -> Path:
        return under(self._folder, path)

    async def remove(self, path: str, stamp: Stamp, move_to: str | None) -> bool:
        with _removing(move_to):
            return await asyncio.to_thread(self._remove, path, stamp, move_to)

    def _remove(self, path: str, stamp: Stamp, move_to: str | None) -> bool:
        file, aside = under(self._folder, path), under(self._folder, aside_path(path))
        if _token_of(file) != stamp.token:
            return False
        if move_to is not None:
            deposit(file, under(in_project(self._project, move_to), path))
        try:
            before = file.stat()
            if _stamp(before, 0).token != stamp.token or has_writer(file):
                return False
            file.rename(aside)
        except FileNotFoundError:
            return False
        # Renaming changes the ctime, and so the token.
        if _identity(aside.stat()) != _identity(before) or has_writer(aside):
            return False
        aside.unlink()
        return True

    async def discard(self, path: str, move_to: str | None) -> None:
        aside = under(self._folder, aside_path(path))
        with _removing(move_to):
            if move_to is not None:
                await asyncio.to_thread(deposit, aside, under(in_project(self._project, move_to), path))
            aside.unlink()

    async def put_back(self, path: str) -> str:
        free = next(name for name in names_to_try(path) if not os.path.lexists(under(self._folder, name)))
        try:
            under(self._folder, aside_path(path)).rename(under(self._folder, free))
        except OSError as error:
            raise self._failure("rename", error) from error
        return free

    async def close(self) -> None:
        pass

    def _failure(self, verb: str, error: OSError) -> SourceError:
        if not self._folder.is_dir():
            state = "is a file, not a folder" if self._folder.exists() else "does not exist"
            return SourceError(
                f'the folder "{self._shown}" {state}.',
                "Check the source's path. A relative one starts at the project folder.",
            )
        place = os.fsdecode(error.filename or "").replace(str(self._folder), self._shown, 1)
        # A subfolder that vanishes in mid-listing was being renamed or removed.
        kind = PassingError if error.errno in {*_PASSING, errno.ENOENT} else SourceError
        return kind(f'cannot {verb} "{place or self._shown}": {error.strerror}.')


@contextmanager
def _removing(move_to: str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        verb = "deleted" if move_to is None else f"moved to {move_to}"
        raise SourceError(f"it is loaded, but cannot be {verb}: {error.strerror}.") from error


def _token_of(file: Path) -> str | None:
    try:
        return _stamp(file.stat(), 0).token
    except FileNotFoundError:
        return None


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _as_utf8(name: str) -> str:
    return os.fsencode(name).decode("utf-8", "surrogateescape")


def _stamp(status: os.stat_result, now: int) -> Stamp:
    size, changed = status.st_size, status.st_ctime_ns
    tick, age = _FINE_TICK if changed % _SECOND else _COARSE_TICK, now - changed
    unsure_for = 0 if age > tick else min(tick, tick - age) / _SECOND
    token, mtime = f"{size}:{status.st_mtime_ns}:{changed}:{status.st_ino}", status.st_mtime
    # This skips the Python constructor, which would be a tenth of listing a file.
    return tuple.__new__(Stamp, (token, size, mtime, unsure_for, mtime, status.st_mode & 0o777))

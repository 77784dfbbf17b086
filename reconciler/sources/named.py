"""The base of remote sources that cannot list, and are asked for each file by name."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from pathlib import Path

from reconciler.concurrency import bounded, retrying
from reconciler.errors import SourceError, UnreachableError
from reconciler.model import Stamp
from reconciler.sources import Listing, Surroundings
from reconciler.sources.saving import vanished
from reconciler.sources.selection import Selection


async def ask_for_each(paths: Sequence[str], stamp_of: Callable[[str], Awaitable[Stamp | None]], most: int) -> Listing:
    """A fault fails its own path alone, unless it is true of them all."""
    listing = Listing()

    async def look(path: str) -> None:
        try:
            if stamp := await stamp_of(path):
                listing.files[path] = stamp
        except UnreachableError:
            raise
        except SourceError as error:
            listing.failed[path] = error

    await bounded(look, paths, most)
    return listing


class NamedSource(ABC):
    """It learns whether a file is there by asking for it, and keeps the download for when it is fetched."""

    root: str

    def __init__(self, root: str, surroundings: Surroundings) -> None:
        self.root = root
        self.surroundings = surroundings
        self._answers: dict[str, tuple[Stamp, Path]] = {}

    @abstractmethod
    async def download(self, path: str, into: Path, known: str | None) -> Stamp | None:
        """None only if the file is known to be absent. Nothing need be written if `known` is still its token."""

    @abstractmethod
    async def close(self) -> None: ...

    async def _ask(self, path: str, known: str | None = None) -> Stamp | None:
        """Mappings that share a file see one version of it."""
        if path not in self._answers:
            stamp = await retrying(self.download, path, file := self.surroundings.scratch(), known)
            if stamp is None or not file.exists():
                return stamp
            self._answers[path] = stamp, file
        return self._answers[path][0]

    async def list(self, selection: Selection, known: Mapping[str, str]) -> Listing:
        most = self.surroundings.parallelism
        return await ask_for_each(selection.paths, lambda path: self._ask(path, known.get(path)), most)

    async def stamps(self, paths: Collection[str]) -> dict[str, Stamp]:
        return {path: stamp for path in paths if (stamp := await self._ask(path))}

    async def fetch(self, path: str) -> Path:
        try:
            if await self._ask(path) is None:
                raise vanished()
        except SourceError as error:
            # It has had its retries.
            raise SourceError(error.message, error.remedy) from error
        return self._answers[path][1]

    async def remove(self, path: str, stamp: Stamp, move_to: str | None) -> bool:
        raise SourceError("this source cannot remove files.")

"""Writes a download to this machine's disk."""

import os
from collections.abc import AsyncIterable, Callable
from pathlib import Path
from typing import Self

from reconciler.errors import SourceError


class DownloadFile:
    """Keeps faults of this machine's disk apart from those of the network, which are `OSError`s too."""

    def __init__(self, file: Path) -> None:
        self._size = 0
        self._descriptor = self._local(os.open, file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._local(os.write, self._descriptor, rest) :]
        self._size += len(data)

    def tell(self) -> int:
        return self._size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    @staticmethod
    def _local(call: Callable[..., int], *arguments: object) -> int:
        try:
            return call(*arguments)
        except OSError as error:
            raise not_saved(error) from error


async def save(chunks: AsyncIterable[bytes], into: Path) -> None:
    with DownloadFile(into) as file:
        async for data in chunks:
            file.write(data)


def not_saved(error: OSError) -> SourceError:
    return SourceError(f"its download cannot be saved: {error.strerror}.", "Make room beside the ledger.")


def vanished() -> SourceError:
    return SourceError("it is no longer there.", "Run the command again.")

"""Hashes a file for the plan, and holds the apply to exactly those bytes."""

import hashlib
import io
import os
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from reconciler.concurrency import Prefetch
from reconciler.model import Content

HEAD_SIZE = 1024
_CHUNK = 2 << 20

FileName = Path | bytes
"""Bytes are for the files of a local source, of which there may be a million: a `Path` costs as much as a read."""


class FileChanged(Exception):
    """The file is no longer what it was when listed or hashed."""


class Earlier(NamedTuple):
    """A content that a file may have grown from."""

    size: int
    sha256: str


def comparison_key(earlier: Collection[Earlier]) -> str:
    return hashlib.sha256("".join(sorted(e.sha256 for e in earlier)).encode()).hexdigest()[:16] if earlier else ""


def fingerprint(file: FileName, size: int, earlier: Collection[Earlier], on_read: Callable[[int], None]) -> Content:
    """The content of the first `size` bytes, compared in the same pass with what it may start with."""
    if size <= _CHUNK and not earlier:
        data = _read_start(file, size, size)
        on_read(size)
        checksum = zlib.crc32(data[:HEAD_SIZE]) if size >= HEAD_SIZE else None
        return Content(hashlib.sha256(data).hexdigest(), size, checksum, None)
    digest, position, start = hashlib.sha256(), 0, b""
    wanted, grew_from = {e.sha256 for e in earlier}, []
    stops = {*(e.size for e in earlier if e.size < size), size}
    with open(file, "rb") as stream, closing(Prefetch(_chunks(stream, stops), 2)) as chunks:
        for data in chunks:
            digest.update(data)
            start += data[: HEAD_SIZE - len(start)]
            position += len(data)
            on_read(len(data))
            if position < size and position in stops and (prefix := digest.hexdigest()) in wanted:
                grew_from.append(prefix)
    head = zlib.crc32(start) if size >= HEAD_SIZE else None
    return Content(digest.hexdigest(), size, head, None, tuple(grew_from), comparison_key(earlier))


def _chunks(stream: BinaryIO, stops: Collection[int]) -> Iterator[bytes]:
    """Up to the last stop, with one ending at each. A stop at the very start gets an empty one."""
    position = 0
    for stop in sorted(stops):
        if stop == 0:
            yield b""
        while position < stop:
            if not (data := stream.read(min(_CHUNK, stop - position))):
                raise FileChanged
            position += len(data)
            yield data


def _read_start(file: FileName, least: int, most: int) -> bytes:
    """Without a file object, which takes longer to make than a small file does to read."""
    descriptor = os.open(file, os.O_RDONLY)
    try:
        data = os.read(descriptor, most)
        while len(data) < least:
            if not (more := os.read(descriptor, most - len(data))):
                raise FileChanged
            data += more
        return data
    finally:
        os.close(descriptor)


def read_pinned(file: FileName, content: Content) -> bytes:
    """A small file's bytes, if they are still exactly this content."""
    data = _read_start(file, content.size, content.size + 1)
    if hashlib.sha256(data).hexdigest() != content.sha256:
        raise FileChanged
    return data


class PinnedFile(io.RawIOBase):
    """Ends where the planned content does, and hashes what it gives out, so that what is parsed is what is hashed."""

    def __init__(self, file: FileName, content: Content, on_read: Callable[[], None]) -> None:
        self._content = content
        self._on_read = on_read
        self._digest = hashlib.sha256()
        self._position = 0
        self.hashed = 0
        self._stream: io.BufferedReader | None = None
        self._stream = open(file, "rb")  # noqa: SIM115

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._content.size)[whence])
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        left = max(0, self._content.size - self._position)
        self._hash_up_to(min(self._position, self._content.size))
        data = self._read_at(self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def verify(self) -> bool:
        """Raises `FileChanged` unless the bytes were the planned ones. Returns whether more have come since."""
        assert self._stream is not None
        self._hash_up_to(self._content.size)
        if self._digest.hexdigest() != self._content.sha256:
            raise FileChanged
        return os.fstat(self._stream.fileno()).st_size > self._content.size

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        super().close()

    def _hash_up_to(self, end: int) -> None:
        while self.hashed < end:
            self._read_at(self.hashed, min(_CHUNK, end - self.hashed))

    def _read_at(self, start: int, size: int) -> bytes:
        assert self._stream is not None
        self._on_read()
        self._stream.seek(start)
        data = self._stream.read(size)
        if len(data) < size:
            raise FileChanged
        if start <= self.hashed < start + size:
            self._digest.update(memoryview(data)[self.hashed - start :])
            self.hashed = start + size
        return data

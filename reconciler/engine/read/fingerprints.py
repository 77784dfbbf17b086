"""A file's hash, and which earlier contents it starts with."""

import hashlib
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from typing import BinaryIO, NamedTuple

from reconciler.concurrency import Prefetch
from reconciler.engine.feeds.downloads import FileName
from reconciler.engine.read.pinning import CHUNK, read_start
from reconciler.errors import ChangedError
from reconciler.model import Content

HEAD_SIZE = 1024
_READ_AHEAD = 8 << 20
"""Large, since after each the thread has to wait for the interpreter."""


class Earlier(NamedTuple):
    """A content that a file may have grown from."""

    size: int
    sha256: str


def comparison_key(earlier: Collection[Earlier]) -> str:
    return hashlib.sha256("".join(sorted(e.sha256 for e in earlier)).encode()).hexdigest()[:16] if earlier else ""


def fingerprint(
    file: FileName,
    size: int,
    earlier: Collection[Earlier],
    on_read: Callable[[bytes], None],
    stamp: str | None = None,
    *,
    growing: bool = False,
) -> Content:
    """The content of the first `size` bytes, compared in the same pass with what it may start with."""
    grew_from: list[str] = []
    if size <= CHUNK and not earlier:
        digest = hashlib.sha256(start := read_start(file, size, size))
        on_read(start)
    else:
        digest, position, start = hashlib.sha256(), 0, b""
        wanted, stops = {e.sha256 for e in earlier}, {*(e.size for e in earlier if e.size < size), size}
        with open(file, "rb") as stream, closing(Prefetch(_chunks(stream, stops), 2)) as chunks:
            for data in chunks:
                digest.update(data)
                start += data[: HEAD_SIZE - len(start)]
                position += len(data)
                on_read(data)
                if position < size and position in stops and (prefix := digest.hexdigest()) in wanted:
                    grew_from.append(prefix)
    head = zlib.crc32(start[:HEAD_SIZE]) if size >= HEAD_SIZE else None
    return Content(digest.hexdigest(), size, head, stamp, tuple(grew_from), comparison_key(earlier), growing)


def _chunks(stream: BinaryIO, stops: Collection[int]) -> Iterator[bytes]:
    """Up to the last stop, with one ending at each. A stop at the very start gets an empty one."""
    position = 0
    for stop in sorted(stops):
        if stop == 0:
            yield b""
        while position < stop:
            if not (data := stream.read(min(_READ_AHEAD, stop - position))):
                raise ChangedError
            position += len(data)
            yield data

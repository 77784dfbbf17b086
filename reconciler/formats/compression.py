"""Decompresses streams, within a limit on their size."""

import bz2
import gzip
import io
import lzma
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from reconciler import limits
from reconciler.errors import FileError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
_OPENERS: dict[str, Callable[[BinaryIO], Any]] = {
    "gzip": gzip.open,
    "zstd": zstd.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError)
CHUNK = 1 << 20


def compression_of(start: bytes) -> str | None:
    return next((name for name, signature in SIGNATURES.items() if signature.match(start)), None)


class Budget:
    def __init__(self, limit: int, packed_size: int) -> None:
        self.limit = limit
        self._spent = 0
        self.suspicious_from = min(limit // 16, 50 * packed_size + CHUNK)

    def spend(self, size: int) -> None:
        self._spent += size
        limits.check_decompressed_size(self._spent, self.limit)


def is_damage(error: BaseException) -> bool:
    # The decompressors raise OSError too, but only the system's own has a number.
    return isinstance(error, _DAMAGE) or (isinstance(error, OSError) and not error.errno)


@contextmanager
def damage_translated() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_damage(error):
            raise
        raise FileError(f"it is cut short or damaged, and cannot be unpacked: {error}.", "Ask for it again.") from None


class Guarded(io.RawIOBase):
    """A decompressing stream whose faults are the file's, and whose size counts against a budget."""

    def __init__(self, stream: BinaryIO, budget: Budget | None) -> None:
        self._stream = stream
        self._budget = budget
        self._counted = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._stream.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with damage_translated():
            if self._budget and (whence != io.SEEK_SET or offset > self._counted + CHUNK):
                self._measure(self._budget)
            return self._stream.seek(offset, whence)

    def read(self, size: int = -1, /) -> bytes:
        with damage_translated():
            # A tar header can ask for any size at once.
            if (budget := self._budget) and (not 0 <= size <= budget.limit or self._counted > budget.suspicious_from):
                self._measure(budget)
            data = self._stream.read(size)
            if self._budget and (new := self._stream.tell() - self._counted) > 0:
                self._counted += new
                self._budget.spend(new)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _measure(self, budget: Budget) -> None:
        """Decompressing is far quicker than loading, so a file that expands oddly is measured before it goes on."""
        position = self._stream.tell()
        self._stream.seek(self._counted)
        while data := self._stream.read(CHUNK):
            budget.spend(len(data))
        self._budget = None
        self._stream.seek(position)


def decompressed(stream: BinaryIO, compression: str, budget: Budget) -> BinaryIO:
    start = stream.read(10)
    stream.seek(0)
    kind = compression_of(start) if compression == "auto" else compression
    if not start or kind in (None, "none"):
        return stream
    return cast(BinaryIO, Guarded(_OPENERS[kind or ""](stream), budget))

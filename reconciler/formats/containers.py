"""Compression and archives, as streams. Nothing is ever extracted under a name that an archive gives."""

import bz2
import gzip
import io
import lzma
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, NamedTuple, cast

from reconciler import limits, phrases
from reconciler.errors import FileError
from reconciler.extensions import ARCHIVE_EXTENSIONS, extension_of
from reconciler.formats import FormatOptions

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
_WRAPPED = re.compile(b"|".join([b"PK\3\4", *(signature.pattern for signature in _SIGNATURES.values())]))
_OPENERS: dict[str, Callable[[BinaryIO], Any]] = {
    "gzip": gzip.open,
    "zstd": zstd.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError)
_CHUNK = 1 << 20
_MOST_MEMBERS = 100_000


class Part(NamedTuple):
    """A file's decompressed content, or that of one member of an archive."""

    stream: BinaryIO
    member: str | None = None
    unwrapped: bool = False


def compression_of(start: bytes) -> str | None:
    return next((name for name, signature in _SIGNATURES.items() if signature.match(start)), None)


def is_wrapped(start: bytes) -> bool:
    return bool(_WRAPPED.match(start)) or start[257:262] == b"ustar"


def parts_of(
    stream: BinaryIO, path: str, options: FormatOptions | None, takes: Callable[[str], bool]
) -> Generator[Part, None, None]:
    """Each part can be read until the next is asked for. `takes` picks members by name."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    budget = _Budget(limits.most_decompressed(size, options.max_decompressed_size if options else None), size)
    inner = _decompressed(stream, options.compression if options else "auto", budget)
    start = inner.read(512)
    inner.seek(0)
    # A workbook is a zip file too, so without a name to go by, only a format that is not one settles it.
    may_be_archive = extension_of(path) in ARCHIVE_EXTENSIONS or (options is not None and options.type != "excel")
    if may_be_archive and start.startswith((b"PK\3\4", b"PK\5\6")):
        members = _zip_members(inner, budget)
    elif may_be_archive and start[257:262] == b"ustar":
        members = _tar_members(inner, budget)
    elif start and extension_of(path) in ARCHIVE_EXTENSIONS and options is None:
        raise FileError("it is not a zip or tar archive, whatever its name says.")
    else:
        yield Part(inner, unwrapped=inner is not stream)
        return

    names: list[str] = []
    taken = False
    with _translated():
        for name, open_member in members:
            names.append(name)
            if len(names) > _MOST_MEMBERS:
                raise FileError(f"the archive has more than {_MOST_MEMBERS:,} members, which is the limit.")
            steps = [step for step in name.split("/") if step not in ("", ".", "..")]
            if "__MACOSX" not in steps and takes("/".join(steps)):
                taken = True
                with open_member() as content:
                    member = cast(BinaryIO, _Guarded(content, None))
                    yield Part(_decompressed(member, "auto", budget), name.removeprefix("./"), unwrapped=True)
    if names and not taken:
        raise FileError(
            "no member of the archive is selected.", f"It has {phrases.listed(names)}.", setting=("members",)
        )


class _Budget:
    def __init__(self, limit: int, packed_size: int) -> None:
        self._limit = limit
        self._spent = 0
        self.suspicious_from = min(limit // 16, 50 * packed_size + _CHUNK)

    def spend(self, size: int) -> None:
        self._spent += size
        limits.check_decompressed_size(self._spent, self._limit)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        # The decompressors raise OSError too, but only the system's own has a number.
        if isinstance(error, OSError) and error.errno:
            raise
        raise FileError(f"it is cut short or damaged, and cannot be unpacked: {error}.", "Ask for it again.") from None


class _Guarded(io.RawIOBase):
    """A decompressing stream whose faults are the file's, and whose size counts against a budget."""

    def __init__(self, stream: BinaryIO, budget: _Budget | None) -> None:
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
        with _translated():
            if self._budget and (whence != io.SEEK_SET or offset > self._counted + _CHUNK):
                self._measure(self._budget)
            return self._stream.seek(offset, whence)

    def read(self, size: int = -1, /) -> bytes:
        with _translated():
            if self._budget and (size < 0 or self._counted > self._budget.suspicious_from):
                self._measure(self._budget)
            data = self._stream.read(size)
            if self._budget and (new := self._stream.tell() - self._counted) > 0:
                self._counted += new
                self._budget.spend(new)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _measure(self, budget: _Budget) -> None:
        """Decompressing is far quicker than loading, so a file that expands oddly is measured before it goes on."""
        position = self._stream.tell()
        self._stream.seek(self._counted)
        while data := self._stream.read(_CHUNK):
            budget.spend(len(data))
        self._budget = None
        self._stream.seek(position)


def _decompressed(stream: BinaryIO, compression: str, budget: _Budget) -> BinaryIO:
    start = stream.read(10)
    stream.seek(0)
    kind = compression_of(start) if compression == "auto" else compression
    if not start or kind in (None, "none"):
        return stream
    return cast(BinaryIO, _Guarded(_OPENERS[kind or ""](stream), budget))


_Members = Iterator[tuple[str, Callable[[], Any]]]


def _zip_members(stream: BinaryIO, budget: _Budget) -> _Members:
    def opener(info: zipfile.ZipInfo) -> Callable[[], Any]:
        def open_member() -> Any:
            # zipfile stops at the size that a member declares, so that size can be trusted.
            budget.spend(info.file_size)
            try:
                return archive.open(info)
            except (RuntimeError, NotImplementedError):
                cause = "has a password" if info.flag_bits & 1 else "is compressed in a way that is not supported"
                raise FileError(f'the member "{info.filename}" {cause}.', "Unpack it beforehand.") from None

        return open_member

    with zipfile.ZipFile(stream) as archive:
        for info in sorted(archive.infolist(), key=lambda info: info.filename):
            if not info.is_dir():
                yield info.filename.replace("\\", "/"), opener(info)


def _tar_members(stream: BinaryIO, budget: _Budget) -> _Members:
    with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8", errors="replace") as archive:
        for info in archive:
            if info.isfile():
                budget.spend(info.size if info.issparse() else 0)
                yield info.name, partial(archive.extractfile, info)
        # tarfile takes the end of the data, or a damaged header, for the end of the archive.
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("the archive has no end mark")
        while stream.read(_CHUNK):
            pass

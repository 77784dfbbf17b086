"""The members of zip and tar archives. Nothing is ever extracted under a name that an archive gives."""

import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

from reconciler import limits
from reconciler.errors import FileError
from reconciler.formats.compression import CHUNK, Budget

_Members = Iterator[tuple[str, Callable[[], Any]]]


def zip_members(stream: BinaryIO, budget: Budget) -> _Members:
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
        files = [info for info in archive.infolist() if not info.is_dir()]
        limits.check_members(len(files))
        for info in sorted(files, key=lambda info: info.filename):
            yield info.filename.replace("\\", "/"), opener(info)


def tar_members(stream: BinaryIO, budget: Budget) -> _Members:
    with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8", errors="replace") as archive:
        for info in archive:
            if info.isfile():
                budget.spend(info.size if info.issparse() else 0)
                yield info.name, partial(archive.extractfile, info)
        # tarfile takes the end of the data, or a damaged header, for the end of the archive.
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("the archive has no end mark")
        while stream.read(CHUNK):
            pass

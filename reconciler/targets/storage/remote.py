"""What object stores and HDFS share. A file is put together on this machine and then uploaded, so it can be retried."""

import hashlib
import io
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

from reconciler.errors import TargetError
from reconciler.targets.storage.base import NO_METADATA, Metadata, Storage


class RemoteStorage(Storage):
    is_local = False
    name: str
    requests_at_once = 1

    @abstractmethod
    def upload(self, path: str, metadata: Metadata, content: BinaryIO) -> None: ...

    @abstractmethod
    def download(self, path: str, write: Callable[[Any], object]) -> bool:
        """Returns False if the file is not there."""

    def lock(self) -> AbstractContextManager[None]:
        return nullcontext()

    def read(self, path: str) -> bytes | None:
        data = bytearray()
        return bytes(data) if self.download(path, data.extend) else None

    def writer(self, path: str, metadata: Metadata = NO_METADATA) -> BinaryIO:
        with _scratch_faults():
            return cast(BinaryIO, _Spool(tempfile.TemporaryFile(), partial(self.upload, path, metadata)))

    def write(self, path: str, data: bytes, metadata: Metadata = NO_METADATA) -> None:
        self.upload(path, metadata, io.BytesIO(data))

    @contextmanager
    def local_copy(self, path: str) -> Iterator[Path]:
        with _scratch_faults(), tempfile.NamedTemporaryFile() as file:
            if not self.download(path, file.write):
                raise TargetError(f'"{path}" is missing from {self.name}.')
            file.flush()
            yield Path(file.name)

    def sha256(self, path: str) -> str | None:
        digest = hashlib.sha256()
        return digest.hexdigest() if self.download(path, digest.update) else None

    def flush(self) -> None:
        """An upload is durable when it is acknowledged."""
        return


@contextmanager
def _scratch_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TargetError(f"a temporary file cannot be written: {error.strerror}.", "Make room in TMPDIR.") from error


class _Spool(io.RawIOBase):
    """A temporary file that is uploaded when it is closed."""

    def __init__(self, file: BinaryIO, upload: Callable[[BinaryIO], None]) -> None:
        self._file = file
        self._upload = upload

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with _scratch_faults():
            return self._file.write(data)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        if not self.closed:
            super().close()
            with _scratch_faults(), self._file:
                self._file.seek(0)
                self._upload(self._file)

    def __del__(self) -> None:
        """A file that was abandoned is not uploaded."""
        self._file.close()

"""Staged files in an object store, which is reached as the catalog's tables are."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from pyarrow import fs
from pyiceberg.table import Table

from reconciler.targets.iceberg.files import reach
from reconciler.targets.lakes.staging import STAGING


class TableStaging:
    """The files are in the table's own folder, since a catalog may hand out credentials for nothing else."""

    folder: Path | None = None

    def __init__(self, table: Table, translated: Callable[[], AbstractContextManager[None]]) -> None:
        self._store, self._path = reach(table.io, f"{table.location()}/{STAGING}")
        self._translated = translated

    def keep(self, files: Collection[Path]) -> None:
        with self._translated():
            for file in files:
                fs.copy_files(str(file), f"{self._path}/{file.name}", destination_filesystem=self._store)

    @contextmanager
    def fetch(self, name: str) -> Iterator[Path]:
        with self._translated(), tempfile.NamedTemporaryFile() as copy:
            fs.copy_files(f"{self._path}/{name}", copy.name, source_filesystem=self._store)
            yield Path(copy.name)

    def names(self) -> Collection[str]:
        with self._translated():
            return [file.base_name for file in self._store.get_file_info(fs.FileSelector(self._path, True))]

    def remove(self, name: str) -> None:
        with self._translated():
            self._store.delete_file(f"{self._path}/{name}")

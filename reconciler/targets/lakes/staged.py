"""Rows that wait for a commit. They are Parquet, so that a table can often take their files as its own data files."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from reconciler.errors import TargetError
from reconciler.model import FILE_ID

_GROUP_ROWS, _GROUP_BYTES, _FILE_BYTES = 1 << 17, 32 << 20, 128 << 20


@contextmanager
def disk_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TargetError(
            f"the rows cannot be staged: {error.strerror or error}.",
            "Check that the target's folder and TMPDIR are writable, and have free space.",
        ) from error


class FileLayout(NamedTuple):
    """How a table's own data files are written."""

    schema: pa.Schema
    compression: str


class StagedFile:
    """It is mapped, so it takes no memory of its own and outlasts its name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with disk_faults(), pa.memory_map(str(path)) as source:
            self.content = source.read_buffer()
            self.metadata = pq.read_metadata(pa.BufferReader(self.content))
        self.schema: pa.Schema = self.metadata.schema.to_arrow_schema()

    def to_batches(self, columns: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        reader = pq.ParquetFile(pa.BufferReader(self.content), metadata=self.metadata, pre_buffer=False)
        for group in range(reader.num_row_groups):
            yield from reader.read_row_group(group, columns).to_batches()

    def statistics(self, column: int) -> list[Any]:
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return [group.column(column).statistics for group in groups]

    def has_bounds(self, column: int) -> bool:
        """A row group with a very long text has none, and then those of the others would mislead a reader."""
        return all(own and (own.has_min_max or not own.num_values) for own in self.statistics(column))

    def put(self, place: Path) -> None:
        place.parent.mkdir(parents=True, exist_ok=True)
        try:
            # A file that looked old could be taken by a vacuum before its table names it.
            os.utime(self.path)
            os.link(self.path, place)
        except OSError:
            # It is on another disk, or another apply has finished the commit and removed it.
            place.write_bytes(self.content)


@dataclass(frozen=True)
class Staged:
    """One table's rows, in one file or more. It is read as a `pa.Table` is."""

    files: Sequence[StagedFile]

    @property
    def names(self) -> list[str]:
        return [file.path.name for file in self.files]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([column.remove_metadata() for column in self.files[0].schema])

    @property
    def num_rows(self) -> int:
        return sum(file.metadata.num_rows for file in self.files)

    def to_batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        for file in self.files:
            for rows in file.to_batches(columns):
                yield pa.record_batch(rows.columns, rows.schema.names)


class StagedWriter:
    def __init__(self, new_file: Callable[[], Path], layout: FileLayout) -> None:
        self._new_file = new_file
        self._layout = layout
        self._paths: list[Path] = []
        self._open: pq.ParquetWriter | None = None
        self._group: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0

    def add(self, rows: pa.RecordBatch) -> None:
        self._group.append(rows)
        self._rows += len(rows)
        self._bytes += rows.nbytes
        if self._rows >= _GROUP_ROWS or self._bytes >= _GROUP_BYTES:
            self._write_group()

    def _write_group(self) -> None:
        group, count = self._group, self._rows
        self._group, self._rows, self._bytes = [], 0, 0
        if count:
            with disk_faults():
                self._open = self._open or self._start_file()
                self._open.write_table(pa.Table.from_batches(group), count)
                if self._paths[-1].stat().st_size >= _FILE_BYTES:
                    self._end_file()

    def _start_file(self) -> pq.ParquetWriter:
        """Only plain and dictionary pages are written, since some engines' Iceberg readers take no others."""
        schema = self._layout.schema
        self._paths.append(self._new_file())
        return pq.ParquetWriter(
            self._paths[-1],
            schema,
            compression=self._layout.compression,
            use_dictionary=[FILE_ID, *(own.name for own in schema if own.type in (pa.string(), pa.date32()))],
            # Text that seldom repeats is soon written plainly, which is both smaller and faster.
            dictionary_pagesize_limit=64 << 10,
            store_decimal_as_integer=True,
            write_batch_size=4096,
        )

    def _end_file(self) -> None:
        writer, self._open = self._open, None
        if writer:
            writer.close()

    def finish(self, batches: Iterable[pa.RecordBatch] = ()) -> Staged:
        try:
            for rows in batches:
                self.add(rows)
            self._write_group()
            with disk_faults():
                if not self._paths:
                    self._open = self._start_file()
                self._end_file()
        finally:
            self.abandon()
        return Staged([StagedFile(path) for path in self._paths])

    def abandon(self) -> None:
        with suppress(OSError):
            self._end_file()

"""Writes and reads a dataset's parts. A part has the rows of one file in one partition."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reconciler.column_types import ColumnType
from reconciler.errors import TargetError
from reconciler.model import FILE_ID, LINE
from reconciler.targets.files.log import Layout
from reconciler.targets.files.partitions import part_name, values_in
from reconciler.targets.files.rows import conformed, runs
from reconciler.targets.files.staging import StagedFile, Staging
from reconciler.targets.storage import Storage

_GROUP_ROWS = 1 << 16
_MOST_BUFFERED = 48 << 20
_MOST_OPEN = 64
_INTEGER_DIGITS = 18


def _read(storage: Storage, name: str) -> Iterator[pa.RecordBatch]:
    with storage.local_copy(name) as file:
        try:
            with file.open("rb") as stream, pq.ParquetFile(stream, pre_buffer=False) as part:
                yield from part.iter_batches(_GROUP_ROWS, use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise TargetError(f'"{name}" in {storage.name} cannot be read as Parquet.', "Move it away.") from error


def _writer(draft: StagedFile, schema: pa.Schema, columns: Mapping[str, str]) -> pq.ParquetWriter:
    whole = [LINE, *(name for name, kind in columns.items() if _is_stored_as_integer(kind))]
    return pq.ParquetWriter(
        pa.PythonFile(draft, "w"),
        schema,
        use_dictionary=[FILE_ID, *(name for name, kind in columns.items() if kind == "text")],
        # Text that seldom repeats is soon written plainly, which is both smaller and faster.
        dictionary_pagesize_limit=64 << 10,
        column_encoding=dict.fromkeys(whole, "DELTA_BINARY_PACKED"),
        store_decimal_as_integer=True,
        write_batch_size=4096,
    )


def _is_stored_as_integer(kind: str) -> bool:
    digits = ColumnType.parse(kind).digits
    return digits.precision <= _INTEGER_DIGITS if digits else kind == "integer" or ColumnType.parse(kind).is_time


def read_part(storage: Storage, name: str, layout: Layout, location: str = "") -> Iterator[pa.RecordBatch]:
    """Yields the part's rows with its partition's values. A part that is not in place yet is at `location`."""
    values = {
        c: pa.scalar(text, pa.string()).cast(ColumnType.parse(layout.columns[c]).arrow_type)
        for c, text in values_in(name).items()
    }
    for rows in _read(storage, location or name):
        for column, value in values.items():
            rows = rows.append_column(column, pa.repeat(value, len(rows)))
        yield rows


def count_filled(rows: pa.RecordBatch, columns: list[str]) -> int:
    filled = pa.repeat(False, len(rows))
    for column in set(columns) & set(rows.schema.names):
        filled = pc.or_(filled, rows.column(column).is_valid())
    return int(filled.true_count)


@dataclass(eq=False)
class _Part:
    """A part has several pieces if the columns changed meanwhile, or if too many parts were open."""

    buffered: list[pa.RecordBatch] = field(default_factory=list)
    rows: int = 0
    size: int = 0
    pieces: list[tuple[StagedFile, Mapping[str, str]]] = field(default_factory=list)


class PartWriter:
    """Writes one transaction's parts of one table."""

    def __init__(self, staging: Staging, table: str, on_new_part: Callable[[int, str], None]) -> None:
        self._staging = staging
        self._table = table
        self._on_new_part = on_new_part
        self._layout = Layout()
        self._stored: Mapping[str, str] = {}
        self._lossy = False
        self._parts: dict[int, dict[str, _Part]] = {}
        self._open: dict[_Part, pq.ParquetWriter] = {}
        self._waiting: dict[_Part, None] = {}
        self._buffered = 0
        self._gathered: list[pa.RecordBatch] = []
        self._gathered_size = 0
        self.has_empty_key = False

    def set_layout(self, layout: Layout, *, lossy: bool) -> None:
        self._lossy = lossy
        if not layout.stores_like(self._layout):
            self.stage_all()
            self._layout = layout
            self._stored = {name: kind for name, kind in layout.columns.items() if name not in layout.partition_by}

    def stage_all(self) -> None:
        self.share_out()
        self._spill()
        self.close()

    def add(self, rows: pa.RecordBatch) -> None:
        """Rows are gathered before they are shared out among partitions, as each share has a fixed cost."""
        self._gathered.append(conformed(rows, {}, self._layout.columns, lossy=self._lossy))
        self._gathered_size += rows.nbytes
        if not self._layout.partition_by or self._gathered_size > _MOST_BUFFERED // 2:
            self.share_out()

    def add_stored(self, rows: pa.RecordBatch, types: Mapping[str, str]) -> None:
        self._share(conformed(rows, types, self._layout.columns, lossy=self._lossy))

    def share_out(self) -> None:
        if self._gathered:
            rows = pa.concat_batches(self._gathered) if len(self._gathered) > 1 else self._gathered[0]
            self._gathered, self._gathered_size = [], 0
            self._share(rows)

    def _share(self, rows: pa.RecordBatch) -> None:
        keys, row_size = self._layout.partition_by, rows.nbytes // max(1, len(rows))
        if keys:
            rows = rows.sort_by([(key, "ascending") for key in (FILE_ID, *keys)])
        for run in runs(rows, [FILE_ID, *keys]):
            file_id = run.column(FILE_ID)[0].as_py()
            values = {key: run.column(key)[0].cast(pa.string()).as_py() for key in keys}
            self.has_empty_key |= "" in values.values()
            name, parts = part_name(self._table, values, file_id), self._parts.setdefault(file_id, {})
            if name not in parts:
                parts[name] = _Part()
                self._on_new_part(file_id, name)
            self._buffer(parts[name], run.drop_columns(list(keys)) if keys else run, row_size * len(run))
        if self._buffered > _MOST_BUFFERED:
            self._spill()

    def _buffer(self, part: _Part, rows: pa.RecordBatch, size: int) -> None:
        part.buffered.append(rows)
        part.rows += len(rows)
        part.size += size
        self._buffered += size
        self._waiting[part] = None
        if part.rows >= _GROUP_ROWS or part.size > _MOST_BUFFERED:
            self._write(part)

    def _spill(self) -> None:
        for part in list(self._waiting):
            self._write(part)

    def _write(self, part: _Part) -> None:
        rows = pa.Table.from_batches(part.buffered)
        if part not in self._open:
            if len(self._open) == _MOST_OPEN:
                # The last one opened makes way, or parts that are written in turn would all be closed in turn.
                self._close(next(reversed(self._open)))
            part.pieces.append((self._staging.open(), self._stored))
            self._open[part] = _writer(part.pieces[-1][0], rows.schema, self._stored)
        self._open[part].write_table(rows)
        self._unbuffer(part)

    def _unbuffer(self, part: _Part) -> None:
        self._buffered -= part.size
        self._waiting.pop(part, None)
        part.buffered, part.rows, part.size = [], 0, 0

    def _close(self, part: _Part) -> None:
        if writer := self._open.pop(part, None):
            try:
                writer.close()
            finally:
                writer.is_open = False
            part.pieces[-1][0].close()

    def close(self) -> None:
        for part in list(self._open):
            self._close(part)

    def discard(self, file_id: int) -> None:
        self.share_out()
        for part in self._parts.pop(file_id, {}).values():
            self._unbuffer(part)
            self._close(part)

    @property
    def names(self) -> list[str]:
        return [name for parts in self._parts.values() for name in parts]

    def finish(self, file_id: int) -> dict[str, StagedFile]:
        """Returns the file's parts by name. Call `share_out` first."""
        return {name: self._finished(part) for name, part in self._parts.pop(file_id, {}).items()}

    def _finished(self, part: _Part) -> StagedFile:
        if part.buffered:
            self._write(part)
        self._close(part)
        if [columns for _, columns in part.pieces] == [self._stored]:
            return part.pieces[0][0]
        whole = _Part()
        self._staging.finish()
        for draft, columns in part.pieces:
            for rows in _read(self._staging.storage, draft.path):
                self._buffer(whole, conformed(rows, columns, self._stored, lossy=self._lossy), rows.nbytes)
        return self._finished(whole)

"""Parquet, a batch at a time. Structs flatten, and lists and maps become JSON."""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet

from reconciler import limits
from reconciler.errors import FileError
from reconciler.formats import Ending, Format, Frame, Resume, Wanted
from reconciler.formats.parquet_options import ParquetOptions
from reconciler.formats.records import Key, as_json
from reconciler.formats.typed_cells import as_text
from reconciler.model import Batch

_BATCH_BYTES = 4 << 20
_MOST_BATCH_ROWS = 32_768


class Parquet(Format):
    def __init__(self, options: ParquetOptions) -> None:
        self._options = options

    def read(self, stream: BinaryIO, wanted: Wanted, ending: Ending, resume: Resume | None = None) -> Iterator[Batch]:
        if not stream.read(1):
            return
        start = 1
        try:
            file = pyarrow.parquet.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            limits.check_columns(file.metadata.num_columns)
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            row_size = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=1)
            limits.check_record_size(row_size, start)
            size = min(_MOST_BATCH_ROWS, _BATCH_BYTES // max(1, row_size) + 1)
            empty = [] if file.metadata.num_rows else [pa.RecordBatch.from_pylist([], file.schema_arrow)]
            for rows in empty or file.iter_batches(size, use_threads=False):
                rows.validate(full=True)
                yield self._batch(rows, start, wanted)
                start += rows.num_rows
        except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            cause = str(error).splitlines()[0].rstrip(".")
            raise FileError(
                f"it cannot be read as Parquet: {cause}.", "If it is cut short, ask for it again."
            ) from None
        ending.frame = Frame(extension=".jsonl")

    def _batch(self, rows: pa.RecordBatch, start: int, wanted: Wanted) -> Batch:
        named = zip(rows.schema.names, rows.columns, strict=True)
        columns = [column for name, values in named for column in self._flatten((name,), values, wanted)]
        names, cells = tuple(".".join(key) for key, _ in columns), [as_text(values) for _, values in columns]

        def raw(index: int) -> str:
            return as_json({name: column[index].as_py() for name, column in zip(names, cells, strict=True)})

        def native(position: int) -> pa.Array:
            kind = getattr(columns[position][1].type, "value_type", columns[position][1].type)
            return pa.repeat(not (pa.types.is_string(kind) or pa.types.is_large_string(kind)), rows.num_rows)

        return Batch(names, cells, pa.arange(start, start + rows.num_rows), raw, native=native, counts="record")

    def _flatten(self, key: Key, values: pa.Array, wanted: Wanted) -> Iterator[tuple[Key, pa.Array]]:
        if not self._options.takes(key):
            return
        if not pa.types.is_struct(values.type) or len(key) == self._options.depth or wanted.keeps_whole(".".join(key)):
            yield key, values
            return
        for field, inner in zip(values.type, values.flatten(), strict=True):
            yield from self._flatten((*key, field.name), inner, wanted)

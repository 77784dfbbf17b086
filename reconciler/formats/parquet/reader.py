"""Parquet, a batch at a time. Structs flatten, and lists and maps become JSON."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import BinaryIO

import orjson
import pyarrow as pa
import pyarrow.parquet

from reconciler import limits
from reconciler.errors import FileError
from reconciler.formats import Ending, Format, Frame, Resume, Wanted
from reconciler.formats.fields import fields_of
from reconciler.formats.parquet import ParquetOptions
from reconciler.formats.parquet.cells import column_as_text, with_int96_as_bytes
from reconciler.formats.records import Key, as_json
from reconciler.formats.reject_text import Shown
from reconciler.model import Batch

_BATCH_BYTES = 4 << 20
_MOST_BATCH_ROWS = 32_768
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())


class Parquet(Format):
    def __init__(self, options: ParquetOptions) -> None:
        self._options = options
        self._fields = fields_of(options)

    def read(self, stream: BinaryIO, wanted: Wanted, ending: Ending, resume: Resume | None = None) -> Iterator[Batch]:
        if not stream.read(1):
            return
        start, ending.narrow = 1, _narrow
        try:
            declared = pyarrow.parquet.ParquetFile(stream)
            limits.check_columns(declared.metadata.num_columns)
            schema, metadata = declared.schema_arrow, with_int96_as_bytes(declared.metadata)
            file = pyarrow.parquet.ParquetFile(
                stream, metadata=metadata, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            row_size = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=1)
            limits.check_record_size(row_size, start)
            size = min(_MOST_BATCH_ROWS, _BATCH_BYTES // max(1, row_size) + 1)
            empty = [] if file.metadata.num_rows else [pa.RecordBatch.from_pylist([], file.schema_arrow)]
            for rows in empty or file.iter_batches(size, use_threads=False):
                rows.validate(full=True)
                yield self._batch(rows, schema, start, wanted)
                start += rows.num_rows
        except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            cause = str(error).splitlines()[0].rstrip(".")
            raise FileError(
                f"it cannot be read as Parquet: {cause}.", "If it is cut short, ask for it again."
            ) from None
        ending.frame = Frame(extension=".jsonl")

    def _batch(self, rows: pa.RecordBatch, schema: pa.Schema, start: int, wanted: Wanted) -> Batch:
        columns = list(self._flatten((), schema, rows.columns, wanted))
        names = tuple(".".join(key) for key, _, _ in columns)
        cells = [column_as_text(values, kind, partial(self._fields.pruned, key=key)) for key, kind, values in columns]

        def raw(index: int) -> str:
            return as_json({name: column[index].as_py() for name, column in zip(names, cells, strict=True)})

        def native(position: int) -> pa.Array:
            kind = columns[position][1]
            return pa.repeat(getattr(kind, "value_type", kind) not in _STRINGS, rows.num_rows)

        return Batch(names, cells, pa.arange(start, start + rows.num_rows), raw, native=native, counts="record")

    def _flatten(
        self, parent: Key, fields: Iterable[pa.Field], columns: Iterable[pa.Array], wanted: Wanted
    ) -> Iterator[tuple[Key, pa.DataType, pa.Array]]:
        for field, values in zip(fields, columns, strict=True):
            key, kind = (*parent, field.name), field.type
            is_nested = pa.types.is_nested(getattr(kind, "storage_type", kind))
            if not self._fields.takes(key) or not (is_nested or self._fields.takes_value(key)):
                continue
            if not pa.types.is_struct(kind) or len(key) == self._options.depth or wanted.keeps_whole(".".join(key)):
                yield key, kind, values
            else:
                yield from self._flatten(key, kind, values.flatten(), wanted)


def _narrow(raw: str, shown: Shown) -> str:
    return as_json({name: cell for name, cell in orjson.loads(raw).items() if shown.has(name)})

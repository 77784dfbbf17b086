"""Reads Parquet as text, a batch at a time. Structs flatten, and lists and maps become JSON."""

import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from reconciler import limits
from reconciler.errors import FileError
from reconciler.formats import Ending, Format, RejectFrame, Resume, WantedColumns
from reconciler.formats.fields import fields_of
from reconciler.formats.parquet import ParquetOptions
from reconciler.formats.records import Key, as_json, flat_json, from_pairs, narrow_flat_json
from reconciler.formats.typed_cells import NOT_FINITE, as_text
from reconciler.model import Batch

_JULIAN_DAY_OF_1970 = 2_440_588
# A SchemaElement in Thrift's compact form: the type, perhaps a length, and then the repetition and the name's tag.
_INT96 = re.compile(rb"\x15\x06(?:\x25|\x15[\x80-\xff]*[\x00-\x7f]\x15)(?=[\x00\x02\x04]\x18)")
_TWELVE_BYTES = b"\x15\x0e\x15\x18\x15"


def with_int96_as_bytes(metadata: pyarrow.parquet.FileMetaData) -> pyarrow.parquet.FileMetaData:
    """Declares them FIXED_LEN_BYTE_ARRAY(12), whose pages are encoded alike."""
    if not (count := _count_int96(metadata)):
        return metadata
    metadata.write_metadata_file(written := io.BytesIO())
    # The schema comes first in the footer, so the count keeps what follows it from being changed.
    footer = _INT96.sub(_TWELVE_BYTES, written.getvalue()[4:-8], count)
    changed = pyarrow.parquet.read_metadata(io.BytesIO(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"))
    if _count_int96(changed):
        raise ValueError("an INT96 column is declared in an unknown way")
    return changed


def _count_int96(metadata: pyarrow.parquet.FileMetaData) -> int:
    return sum(column.physical_type == "INT96" for column in metadata.schema)


def int96_as_text(values: pa.Array) -> pa.Array:
    """Spells the INT96 timestamps of Spark and Hive as `as_text` spells nanoseconds."""
    nanoseconds = pc.binary_slice(values, 0, 8).view(pa.int64())
    days = pc.subtract(pc.binary_slice(values, 8, 12).view(pa.int32()).cast(pa.int64()), _JULIAN_DAY_OF_1970)
    whole = pc.round_to_multiple(nanoseconds, 10**9, round_mode="down")
    seconds = pc.add(pc.multiply(days, 86_400), pc.divide(whole, 10**9))
    fraction = pc.ascii_lpad(pc.subtract(nanoseconds, whole).cast(pa.string()), 9, "0")
    return pc.binary_join_element_wise(
        as_text(seconds.view(pa.timestamp("s"))), pc.replace_substring_regex(fraction, "000$", ""), "."
    )


def column_as_text(values: pa.Array, kind: pa.DataType, prune: Callable[[Any], Any] | None = None) -> pa.Array:
    values, kind = _unwrapped(values, kind)
    if pa.types.is_nested(kind):
        whole = map(prune, _for_json(values, kind)) if prune else _for_json(values, kind)
        return pa.array([None if value is None else as_json(value) for value in whole], pa.string())
    is_int96 = pa.types.is_timestamp(kind) and pa.types.is_fixed_size_binary(values.type)
    return int96_as_text(values) if is_int96 else as_text(values)


def _unwrapped(values: pa.Array, kind: pa.DataType) -> tuple[pa.Array, pa.DataType]:
    """An extension type counts as what it is stored as, unless that would lose its meaning."""
    if isinstance(kind, pa.Bool8Type):
        return values.storage.cast(pa.bool_()), pa.bool_()
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.UuidType):
        return getattr(values, "storage", values), kind.storage_type
    return values, kind


def _for_json(values: pa.Array, kind: pa.DataType) -> list[Any]:
    """This avoids `to_pylist`, which widens floats, and whose times depend on whether pandas is installed."""
    values, kind = _unwrapped(values, kind)
    if pa.types.is_struct(kind):
        names, records = kind.names, zip(*_fields(values, kind), strict=True)
        present = zip(records, values.is_valid().to_pylist(), strict=True)
        return [from_pairs(list(zip(names, record, strict=True))) if valid else None for record, valid in present]
    if pa.types.is_map(kind):
        entries = values.cast(pa.list_(values.type.field(0)))
        return _grouped(list(zip(*_fields(entries.flatten(), kind.field(0).type), strict=True)), entries)
    if pa.types.is_nested(kind):
        return _grouped(_for_json(values.flatten(), kind.value_type), values)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return list(values.to_pylist())
    texts: list[str | None] = column_as_text(values, kind).to_pylist()
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return [text and NOT_FINITE.get(text, text.encode()) for text in texts]
    return texts


def _fields(structs: pa.Array, kind: pa.DataType) -> list[list[Any]]:
    return [_for_json(inner, field.type) for inner, field in zip(structs.flatten(), kind, strict=True)]


def _grouped(items: list[Any], lists: pa.Array) -> list[list[Any] | None]:
    rest, sizes = iter(items), pc.list_value_length(lists).to_pylist()
    return [None if size is None else list(itertools.islice(rest, size)) for size in sizes]


_BATCH_BYTES = 4 << 20
_MOST_BATCH_ROWS = 32_768
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())


class Parquet(Format):
    def __init__(self, options: ParquetOptions) -> None:
        self._options = options
        self._fields = fields_of(options)

    def read(
        self, stream: BinaryIO, wanted: WantedColumns, ending: Ending, resume: Resume | None = None
    ) -> Iterator[Batch]:
        if not stream.read(1):
            return
        start, ending.narrow = 1, narrow_flat_json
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
        ending.frame = RejectFrame(extension=".jsonl")

    def _batch(self, rows: pa.RecordBatch, schema: pa.Schema, start: int, wanted: WantedColumns) -> Batch:
        columns = list(self._flatten((), schema, rows.columns, wanted))
        names = tuple(".".join(key) for key, _, _ in columns)
        cells = [column_as_text(values, kind, partial(self._fields.pruned, key=key)) for key, kind, values in columns]

        raw = partial(flat_json, names, cells)

        def native(position: int) -> pa.Array:
            kind = columns[position][1]
            return pa.repeat(getattr(kind, "value_type", kind) not in _STRINGS, rows.num_rows)

        return Batch(names, cells, pa.arange(start, start + rows.num_rows), raw, native=native, counts="record")

    def _flatten(
        self, parent: Key, fields: Iterable[pa.Field], columns: Iterable[pa.Array], wanted: WantedColumns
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

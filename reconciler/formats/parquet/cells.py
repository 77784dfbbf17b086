"""A Parquet column as text, with the nested values and the INT96 timestamps of Spark and Hive."""

import io
import itertools
import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from reconciler.formats.records import as_json, from_pairs
from reconciler.formats.typed_cells import as_text

_JULIAN_DAY_OF_1970 = 2_440_588
# A SchemaElement in Thrift's compact form: the type, perhaps a length, and then the repetition and the name's tag.
_INT96 = re.compile(rb"\x15\x06(?:\x25|\x15[\x80-\xff]*[\x00-\x7f]\x15)(?=[\x00\x02\x04]\x18)")
_TWELVE_BYTES = b"\x15\x0e\x15\x18\x15"


def with_int96_as_bytes(metadata: pyarrow.parquet.FileMetaData) -> pyarrow.parquet.FileMetaData:
    """Declares them FIXED_LEN_BYTE_ARRAY(12), whose pages are encoded alike."""
    if not (count := _count(metadata)):
        return metadata
    metadata.write_metadata_file(written := io.BytesIO())
    # The schema comes first in the footer, so the count keeps what follows it from being changed.
    footer = _INT96.sub(_TWELVE_BYTES, written.getvalue()[4:-8], count)
    changed = pyarrow.parquet.read_metadata(io.BytesIO(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"))
    if _count(changed):
        raise ValueError("an INT96 column is declared in an unknown way")
    return changed


def _count(metadata: pyarrow.parquet.FileMetaData) -> int:
    return sum(column.physical_type == "INT96" for column in metadata.schema)


def int96_as_text(values: pa.Array) -> pa.Array:
    """Spelled as `as_text` spells nanoseconds."""
    nanoseconds = pc.binary_slice(values, 0, 8).view(pa.int64())
    days = pc.subtract(pc.binary_slice(values, 8, 12).view(pa.int32()).cast(pa.int64()), _JULIAN_DAY_OF_1970)
    whole = pc.round_to_multiple(nanoseconds, 10**9, round_mode="down")
    seconds = pc.add(pc.multiply(days, 86_400), pc.divide(whole, 10**9))
    fraction = pc.ascii_lpad(pc.subtract(nanoseconds, whole).cast(pa.string()), 9, "0")
    return pc.binary_join_element_wise(
        as_text(seconds.view(pa.timestamp("s"))), pc.replace_substring_regex(fraction, "000$", ""), "."
    )


_NOT_IN_JSON = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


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
    """Not `to_pylist`, which widens floats, and whose times depend on whether pandas is installed."""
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
        return [text and _NOT_IN_JSON.get(text, text.encode()) for text in texts]
    return texts


def _fields(structs: pa.Array, kind: pa.DataType) -> list[list[Any]]:
    return [_for_json(inner, field.type) for inner, field in zip(structs.flatten(), kind, strict=True)]


def _grouped(items: list[Any], lists: pa.Array) -> list[list[Any] | None]:
    rest, sizes = iter(items), pc.list_value_length(lists).to_pylist()
    return [None if size is None else list(itertools.islice(rest, size)) for size in sizes]

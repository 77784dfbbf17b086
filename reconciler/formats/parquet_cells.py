"""A Parquet column as text. A value within a list, map or struct is spelled as it is in a column of its own.

Each `kind` is the type that the file declares, which tells INT96 timestamps from the bytes that they are read as.
"""

import itertools
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.formats.parquet_int96 import int96_as_text
from reconciler.formats.records import as_json, from_pairs
from reconciler.formats.typed_cells import as_text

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

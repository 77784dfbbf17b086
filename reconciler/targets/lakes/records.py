"""Receipts and rejects as the rows of their tables."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from reconciler.model import FILE_ID, Receipt, Reject
from reconciler.targets.plain_values import arrow_type_of
from reconciler.targets.receipts_table import FIELD_TYPES

LOADED_BY = "commit_number"
"""The column of a receipt that has the number of the last commit which changed the file's rows."""
DIGESTS = "row_digests"
"""The column of a receipt that has, as JSON by table, the digests of a file that was replaced."""

_TIME = pa.timestamp("us", "UTC")
_TYPES = {
    **{name: arrow_type_of(kind) for name, kind in FIELD_TYPES.items()},
    **dict.fromkeys((FILE_ID, LOADED_BY), pa.int64()),
    **dict.fromkeys(("arrived_at", "loaded_at"), _TIME),
}
_FIELDS = [FILE_ID if name == "file_id" else name for name in Receipt._fields]
RECEIPT_SCHEMA = pa.schema({name: _TYPES.get(name, pa.string()) for name in (*_FIELDS, LOADED_BY, DIGESTS)})
REJECT_SCHEMA = pa.schema({name: _TYPES.get(name, pa.string()) for name in Reject._fields})


def _as_rows(records: Collection[tuple[Any, ...]], schema: pa.Schema) -> pa.RecordBatch:
    columns = zip(*records, strict=True) if records else [()] * len(schema)
    arrays = [
        pa.array([text or None for text in values], pa.string()).cast(kind) if kind == _TIME else pa.array(values, kind)
        for values, kind in zip(columns, schema.types, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def receipt_rows(
    receipts: Collection[Receipt], loaded_by: Mapping[int, int], digests: Mapping[int, Mapping[str, int]]
) -> pa.RecordBatch:
    texts = {file_id: orjson.dumps(own).decode() for file_id, own in digests.items() if own}
    return _as_rows([(*own, loaded_by.get(own.file_id, 0), texts.get(own.file_id)) for own in receipts], RECEIPT_SCHEMA)


def reject_rows(rejects: Collection[Reject]) -> pa.RecordBatch:
    return _as_rows(rejects, REJECT_SCHEMA)


def _values(column: pa.Array) -> Any:
    if column.type == _TIME:
        # A receipt has milliseconds.
        text = column.view(pa.timestamp("us")).cast(pa.timestamp("ms")).cast(pa.string())
        column = pc.binary_join_element_wise(pc.replace_substring(text, " ", "T"), "Z", "").fill_null("")
    return column.to_pylist()


def receipts_in(rows: pa.RecordBatch) -> Iterator[Receipt]:
    return map(Receipt._make, zip(*(_values(rows[name]) for name in _FIELDS), strict=True))


def rejects_in(rows: pa.RecordBatch) -> Iterator[Reject]:
    return map(Reject._make, zip(*(rows[name].to_pylist() for name in Reject._fields), strict=True))

"""The receipts as analysts read them. The table is the same in every target, and joins to the rows on `_file_id`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from reconciler.model import FILE_ID, Receipt

if TYPE_CHECKING:
    import pyarrow as pa

NAME = "_reconciler_receipts"
COLUMNS = {
    FILE_ID: "integer",
    "mapping": "text",
    "table_name": "text",
    "path": "text",
    "state": "text",
    "sha256": "text",
    "size": "integer",
    "row_count": "integer",
    "rejected_count": "integer",
    "arrived_at": "timestamp",
    "loaded_at": "timestamp",
}


FIELD_TYPES = {
    **dict.fromkeys(("file_id", "size", "head", "row_count", "rejected_count", "line"), "integer"),
    "loaded": "boolean",
}
"""The fields of a `Receipt` and of a `Reject` that are not text."""


def field_of(column: str) -> str:
    """Returns the field of a `Receipt` that a column shows."""
    return "file_id" if column == FILE_ID else column


def as_arrow(receipts: Sequence[Receipt]) -> pa.Table:
    import pyarrow as pa

    types = {"integer": pa.int64(), "text": pa.string(), "timestamp": pa.timestamp("us", "UTC")}
    columns = {}
    for name, kind in COLUMNS.items():
        position = Receipt._fields.index(field_of(name))
        values: list[object] = [receipt[position] for receipt in receipts]
        if kind == "timestamp":
            values = [datetime.fromisoformat(str(text)) for text in values]
        columns[name] = pa.array(values, types[kind])
    return pa.table(columns)

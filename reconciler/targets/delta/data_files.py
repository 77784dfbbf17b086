"""Describes a staged file as Delta Lake's log does, with the statistics by which readers skip it."""

import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import orjson
import pyarrow as pa
from deltalake.transaction import AddAction

from reconciler.targets.lakes.staged import StagedFile

_LONGEST_BOUND = 256
"""Every reader of the table has to read the bounds, so long texts get none."""


def add_action(file: StagedFile, path: str) -> AddAction:
    least, greatest, nulls = {}, {}, {}
    for number, column in enumerate(file.schema):
        groups = file.statistics(number)
        nulls[column.name] = sum(own.null_count for own in groups)
        bounds = [_value(own, end, column.type) for own in groups if own.has_min_max for end in ("min", "max")]
        if bounds and None not in bounds and file.has_bounds(number):
            least[column.name], greatest[column.name] = min(bounds), max(bounds)
    stats = {"numRecords": file.metadata.num_rows, "minValues": least, "maxValues": greatest, "nullCount": nulls}
    text = orjson.dumps(stats, lambda number: orjson.Fragment(f"{number:f}"), orjson.OPT_UTC_Z).decode()
    return AddAction(path, len(file.content), {}, time.time_ns() // 10**6, True, text)


def _value(statistics: Any, end: str, kind: pa.DataType) -> Any:
    """None if it can be no bound. Parquet leaves NaN out of a float's bounds, while Spark ranks it highest."""
    raw = getattr(statistics, f"{end}_raw")
    if pa.types.is_integer(kind):
        return raw
    if pa.types.is_string(kind):
        return raw.decode() if len(raw) <= _LONGEST_BOUND else None
    if pa.types.is_decimal(kind):
        return Decimal(f"{raw if isinstance(raw, int) else int.from_bytes(raw, signed=True)}e-{kind.scale}")
    try:
        if pa.types.is_date(kind):
            return date(1970, 1, 1) + timedelta(days=raw)
        if pa.types.is_timestamp(kind):
            return datetime(1970, 1, 1, tzinfo=UTC if kind.tz else None) + timedelta(microseconds=raw)
    except OverflowError:
        pass
    return None

"""Values that a file has typed itself, as the text that casts read back exactly."""

import base64
from datetime import timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
"""The text that stands in JSON for each float that it has no number for."""

_NANOSECONDS_IN = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
DAYS_IN_400_YEARS = 146_097


def plain_number(number: float) -> str:
    """The shortest digits that mean this float, with no exponent at everyday sizes."""
    if number.is_integer() and abs(number) < 1e21:
        return f"{Decimal(repr(number)):.0f}"
    return f"{Decimal(repr(number)):f}" if 1e-10 < abs(number) < 1e21 else repr(number)


def base64_of(data: bytes) -> str:
    return base64.b64encode(data).decode()


def text_of(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return plain_number(value)
    if isinstance(value, timedelta):
        return _duration(value // timedelta(microseconds=1) * 1000)
    if isinstance(value, bytes):
        return base64_of(value)
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def _duration(nanoseconds: int) -> str:
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    sign = "-" if nanoseconds < 0 else ""
    whole = f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{whole}.{fraction:09}".removesuffix("000") if fraction else whole


def _calendar_text(values: pa.Array) -> pa.Array:
    """Arrow writes a placeholder for years beyond 32,767. Those are worked out by the calendar's 400-year cycle."""
    text = values.cast(pa.string())
    far = pc.fill_null(pc.starts_with(text, "<"), False)
    if not far.true_count:
        return text
    is_date = pa.types.is_date32(values.type)
    stored = pa.int32() if is_date else pa.int64()
    cycle = DAYS_IN_400_YEARS * (1 if is_date else 86_400 * 10**9 // _NANOSECONDS_IN[values.type.unit])
    cycles, rests = zip(*(divmod(number, cycle) for number in values.filter(far).view(stored).to_pylist()), strict=True)
    near = pa.array(rests, stored).view(values.type).cast(pa.string()).to_pylist()
    moved = [f"{int(day[:4]) + 400 * count}{day[4:]}" for day, count in zip(near, cycles, strict=True)]
    return pc.replace_with_mask(text, far, pa.array(moved, pa.string()))


def as_text(values: pa.Array) -> pa.Array:
    """Converts values of any type that is not nested to text."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return as_text(values.dictionary_decode())
    if pa.types.is_duration(kind):
        counts, unit = values.view(pa.int64()).to_pylist(), _NANOSECONDS_IN[kind.unit]
        return pa.array([None if count is None else _duration(count * unit) for count in counts], pa.string())
    if pa.types.is_date32(kind):
        return _calendar_text(values)
    if pa.types.is_timestamp(kind):
        text = _calendar_text(values.view(pa.timestamp(kind.unit)))
        if kind.unit == "ns":
            text = pc.replace_substring_regex(text, "000$", "")
        return pc.binary_join_element_wise(text, "Z", "") if kind.tz else text
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        text = values.cast(pa.string())
        scientific = pc.fill_null(pc.match_substring(text, "E" if pa.types.is_decimal(kind) else "e"), False)
        if not scientific.true_count:
            return text
        read = Decimal if pa.types.is_decimal(kind) else float
        plain = [text_of(read(number)) for number in text.filter(scientific).to_pylist()]
        return pc.replace_with_mask(text, scientific, pa.array(plain, pa.string()))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_null(kind) or _casts_well(kind):
        return values.cast(pa.string())
    return pa.array(list(map(text_of, values.to_pylist())), pa.string())


def _casts_well(kind: pa.DataType) -> bool:
    return any(test(kind) for test in (pa.types.is_integer, pa.types.is_boolean, pa.types.is_date, pa.types.is_time))

"""Has fastavro give each value as `records` describes them, spelled as the same value in Parquet is.

Its own logical types round long decimals, stop at the year 9999 and leave out nanoseconds. So each type that needs
spelling gets a logical type of ours, which also tells the branches of a union apart.
"""

import io
import math
import struct
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

from fastavro.read import LOGICAL_READERS

from reconciler.formats.avro.container import read_long
from reconciler.formats.typed_cells import DAYS_IN_400_YEARS, NOT_FINITE, base64_of, plain_number

Schema = Any

_FIRST_OF_1970 = date(1970, 1, 1).toordinal()
_DIGITS = {"millis": 3, "micros": 6, "nanos": 9}
_SINGLE = struct.Struct("f")
_LARGEST_SCALE = 1000


def _date(days: int) -> str:
    cycles, rest = divmod(days, DAYS_IN_400_YEARS)
    near = date.fromordinal(_FIRST_OF_1970 + rest).isoformat()
    return f"{int(near[:4]) + 400 * cycles:04}{near[4:]}" if cycles else near


def _time(count: int, digits: int) -> str:
    seconds, fraction = divmod(count, 10**digits)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:0{digits}}"
    return text.removesuffix("000") if digits == 9 else text


def _timestamp(count: int, digits: int, zone: str) -> str:
    days, rest = divmod(count, 86_400 * 10**digits)
    return f"{_date(days)} {_time(rest, digits)}{zone}"


def _duration(data: bytes) -> str:
    """As ISO 8601 spells it, since its months and days have no fixed length."""
    months, days, milliseconds = struct.unpack("<3I", data)
    return f"P{months}M{days}DT{milliseconds // 1000}.{milliseconds % 1000:03}S"


def _decimal(data: bytes, scale: int) -> bytes:
    if abs(scale) > _LARGEST_SCALE:
        raise ValueError("a decimal has an impossible scale")
    return f"{Decimal(f'{int.from_bytes(data, signed=True)}e{-scale}'):f}".encode()


def _big_decimal(data: bytes) -> bytes:
    read = io.BytesIO(data).read
    return _decimal(read(read_long(read)), read_long(read))


def _double(number: float) -> bytes | str:
    return plain_number(number).encode() if math.isfinite(number) else NOT_FINITE[repr(number)]


def _float(number: float) -> bytes | str:
    """The fewest digits that mean it in 32 bits: 0.1, rather than 0.10000000149011612."""
    shorter = (float(f"{number:.{digits}g}") for digits in range(6, 10))
    return _double(next((each for each in shorter if _SINGLE.unpack(_SINGLE.pack(each))[0] == number), number))


_SPELLINGS: dict[tuple[str, str | None], Callable[[Any], Any]] = {
    ("float", None): _float,
    ("double", None): _double,
    ("bytes", None): base64_of,
    ("fixed", None): base64_of,
    # Its keys are data, so it is not to be flattened.
    ("map", None): lambda entries: list(entries.items()),
    ("int", "date"): _date,
    ("int", "time-millis"): partial(_time, digits=3),
    ("long", "time-micros"): partial(_time, digits=6),
    **{("long", f"timestamp-{unit}"): partial(_timestamp, digits=n, zone="Z") for unit, n in _DIGITS.items()},
    **{("long", f"local-timestamp-{unit}"): partial(_timestamp, digits=n, zone="") for unit, n in _DIGITS.items()},
    ("bytes", "big-decimal"): _big_decimal,
    ("fixed", "uuid"): lambda data: str(UUID(bytes=data)),
    ("fixed", "duration"): _duration,
}


def _ours(logical: str | None) -> str:
    return f"reconciler-{logical or 'plain'}"


def _register() -> None:
    readers: dict[str, Any] = LOGICAL_READERS
    for (kind, logical), spell in _SPELLINGS.items():
        readers[f"{kind}-{_ours(logical)}"] = lambda value, _own, _wanted, spell=spell: spell(value)
    for kind in ("bytes", "fixed"):
        readers[f"{kind}-{_ours('decimal')}"] = lambda value, own, _wanted: _decimal(value, int(own.get("scale", 0)))


_register()


def with_our_types(schema: Schema) -> Schema:
    """A logical type that is not known counts as the type under it, as Avro's specification asks."""
    if isinstance(schema, list):
        return list(map(with_our_types, schema))
    if isinstance(schema, str):
        return with_our_types({"type": schema}) if (schema, None) in _SPELLINGS else schema
    own = dict(schema)
    kind, logical = own["type"], own.pop("logicalType", None)
    if not isinstance(kind, str):
        return with_our_types(kind)
    for inner in own.keys() & {"items", "values"}:
        own[inner] = with_our_types(own[inner])
    if "fields" in own:
        # Defaults play no part in reading, and many writers give ones that fastavro refuses.
        own["fields"] = [{"name": field["name"], "type": with_our_types(field["type"])} for field in own["fields"]]
    if known := [name for name in (_ours(logical), _ours(None)) if f"{kind}-{name}" in LOGICAL_READERS]:
        own["logicalType"] = known[0]
    return own

"""The values of nested records, and their text. Arrays and objects are written as JSON.

A value is text, a boolean, None, a list, a dict, or a number. A number is `bytes` or a `Number`, which both
keep the digits as they were written, or an `int` of 64 bits.
"""

import json
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any

import orjson
import pyarrow as pa

from reconciler import limits
from reconciler.errors import FileError
from reconciler.formats.reject_text import Shown

Key = tuple[str, ...]
OWN_VALUE = ""
"""The key of an XML element's text, which is named after the element itself."""


class Number:
    """A number that has to compare as a number rather than as text."""

    text: str

    @classmethod
    def read(cls, text: str) -> "Number":
        number = _Whole(text) if len(text) < 100 and text.lstrip("-").isdigit() else _Fraction(text)
        number.text = text
        return number


class _Whole(Number, int):
    pass


class _Fraction(Number, float):
    pass


def _digits(value: Any) -> orjson.Fragment:
    return orjson.Fragment(value.text if isinstance(value, Number) else value)


class BrokenText(FileError):
    def __init__(self) -> None:
        super().__init__("a string holds half of a surrogate pair, which is no character.", "Mend the file.")


def as_json(value: Any) -> str:
    try:
        return orjson.dumps(value, default=_digits, option=orjson.OPT_PASSTHROUGH_SUBCLASS).decode()
    except orjson.JSONEncodeError as error:
        raise (BrokenText() if "surrogate" in str(error) else limits.too_deep()) from None


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def is_broken(value: Any) -> bool:
    try:
        as_json(value)
    except BrokenText:
        return True
    return False


def as_raw_json(value: Any) -> str:
    """Writes a rejected record as JSON, even if its text is broken."""
    if not is_broken(value):
        return as_json(value)
    if isinstance(value, dict):
        return f"{{{','.join(f'{as_raw_json(name)}:{as_raw_json(item)}' for name, item in value.items())}}}"
    return f"[{','.join(map(as_raw_json, value))}]" if isinstance(value, list) else json.dumps(value)


def add_pair(record: dict[str, Any], name: str, value: Any, number: int = 1) -> int:
    """A repeated name becomes `name_2`, as in a header. Returns the number, from which the next repeat can go on."""
    key = name
    while key in record:
        key = f"{name}_{(number := number + 1)}"
    record[key] = value
    return number


def from_pairs(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        record, numbers = {}, dict[str, int]()
        for name, value in pairs:
            numbers[name] = add_pair(record, name, value, numbers.get(name, 1))
    return record


def as_record(value: Any) -> Mapping[str, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {f"column_{number}": item for number, item in enumerate(value, 1)}
    return {"value": value}


def _as_text(value: Any) -> str | bytes | None:
    if value is None or isinstance(value, str | bytes):
        return value
    return value.text if isinstance(value, Number) else as_json(value)


def as_cells(values: Sequence[Any], kinds: set[type] | None = None) -> pa.Array:
    kinds = kinds or set(map(type, values))
    try:
        if kinds <= {str, bytes, NoneType}:
            return pa.array(values, pa.string())
        if kinds <= {bool, NoneType}:
            return pa.array(values, pa.bool_()).cast(pa.string())
        if kinds <= {int, NoneType}:
            return pa.array(values, pa.int64()).cast(pa.string())
        return pa.array(list(map(_as_text, values)), pa.string())
    except UnicodeEncodeError:
        raise BrokenText() from None


def flat_json(names: Sequence[str], cells: Sequence[pa.Array], index: int) -> str:
    """The raw text of a record in a binary format: a JSON object with a key for each column."""
    return as_json({name: column[index].as_py() for name, column in zip(names, cells, strict=True)})


def narrow_flat_json(raw: str, shown: Shown) -> str:
    """The `Narrow` of a format whose rejects are `flat_json`."""
    return as_json({name: cell for name, cell in orjson.loads(raw).items() if shown.has(name)})

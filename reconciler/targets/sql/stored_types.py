"""Whether the type that a column really has holds every value of the type that it was made with."""

import re

from reconciler.model import decimal_digits

_TEXT = ("TEXT", "VARCHAR", "CHARACTER VARYING", "CITEXT")
_HOLDERS = {
    "integer": ("BIGINT",),
    "float": ("DOUBLE", "DOUBLE PRECISION", "NUMERIC"),
    "boolean": ("BOOLEAN",),
    "date": ("DATE", "TIMESTAMP", "TIMESTAMP WITHOUT TIME ZONE"),
    "timestamp": ("TIMESTAMP WITH TIME ZONE", "TIMESTAMP(6) WITH TIME ZONE"),
    "json": ("JSON", "JSONB"),
}
_WHOLE_DIGITS = {"SMALLINT": 4, "INTEGER": 9, "BIGINT": 18, "HUGEINT": 38}
"""How many digits a number may have for the type to hold it, whatever they are."""
_BIGINT_DIGITS = 19


def holds(stored: str, column_type: str) -> bool:
    """For a database that has types. One that is not known here is taken to lose values."""
    if stored in _TEXT or stored in _HOLDERS.get(column_type, ()):
        return True
    digits = (_BIGINT_DIGITS, 0) if column_type == "integer" else decimal_digits(column_type)
    if digits is None:
        return False
    whole, places = digits[0] - digits[1], digits[1]
    if match := re.fullmatch(r"(?:NUMERIC|DECIMAL)\((\d+),(\d+)\)", stored):
        return int(match[2]) >= places and int(match[1]) - int(match[2]) >= whole
    return stored == "NUMERIC" or (places == 0 and _WHOLE_DIGITS.get(stored, 0) >= whole)


def affinity_holds(stored: str, column_type: str) -> bool:
    """For SQLite, which takes a type's name as a hint to convert what is stored: 007 to 7, or a float to 15 digits."""
    affinity = _affinity(stored)
    if affinity == "BLOB" or column_type in ("boolean", "date", "timestamp"):
        return True
    if column_type == "integer":
        return affinity != "REAL"
    if column_type == "float":
        return affinity != "TEXT"
    return affinity == "TEXT"


def _affinity(stored: str) -> str:
    """SQLite's own rules, in their order."""
    rules = {"INTEGER": "INT", "TEXT": "CHAR|CLOB|TEXT", "BLOB": "BLOB|^$", "REAL": "REAL|FLOA|DOUB"}
    return next((affinity for affinity, sign in rules.items() if re.search(sign, stored)), "NUMERIC")

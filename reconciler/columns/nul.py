"""For a target whose text cannot hold a NUL character: a cell that has one is a bad cell."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.columns.casts import BadValue
from reconciler.columns.shaping import CellFault, Typed

_NUL = BadValue(
    "has a NUL character, which the target cannot store.",
    "Remove it from the file. If there are many, the file may be UTF-16: set encoding.",
)


def refuse_nul(typed: Typed, required: Collection[str], wanted: pa.Array | None) -> None:
    """`wanted` are the rows that pass `where`. The others are not stored, so they may have anything."""
    for name, values in typed.columns.items():
        text = values.buffers()[2] if pa.types.is_string(values.type) else None
        if text is None or b"\0" not in text.to_pybytes():
            continue
        is_bad = pc.fill_null(pc.match_substring(values, "\0"), False)
        typed.columns[name] = pc.if_else(is_bad, None, values)
        for index in pc.indices_nonzero(is_bad if wanted is None else pc.and_(is_bad, wanted)).to_pylist():
            typed.faults.setdefault(index, []).append(CellFault(name, values[index].as_py(), _NUL, name in required))

"""Tells a file's rows from those of its earlier versions, when a table's history is gone.

A file that was only added or extended needs no digest, since each earlier version has fewer rows.
"""

import zlib
from collections import Counter
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.model import FILE_ID
from reconciler.targets.plain_values import plain


def row_texts(rows: pa.RecordBatch) -> pa.Array:
    cells = [
        pc.binary_join_element_wise(name, plain(rows[name]).cast(pa.string()), "\x1e", "\x1f").fill_null("")
        for name in sorted(rows.schema.names)
    ]
    return pc.binary_join_element_wise(*cells, "")


def digests_of(batches: Iterable[pa.RecordBatch]) -> Counter[int]:
    """By file, the sum of its rows' checksums. Neither their order nor a new column of NULLs changes it."""
    sums = Counter[int]()
    for rows in batches:
        texts = row_texts(rows).cast(pa.binary()).to_pylist()
        for file_id, checksum in zip(rows[FILE_ID].to_pylist(), map(zlib.crc32, texts), strict=True):
            sums[file_id] += checksum
    return sums

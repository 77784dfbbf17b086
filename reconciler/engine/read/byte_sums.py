"""Sums each column of a file, which tells at almost no cost that two files have different rows.

The sums are the same whatever the order of the rows and columns. Files with the same sums still have to be compared.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.engine.read.batches import Rows, WriteBatch
from reconciler.model import FILE_ID

_ADLER = 65521
"""The lower half of an Adler-32 that starts from 0 is the sum of the bytes, modulo this."""
_WORD = 1 << 64
_PRIME = (1 << 52) - 47
"""Small enough for any reader of JSON."""
_WORDS = {1: pa.uint8(), 2: pa.uint16(), 4: pa.uint32(), 8: pa.uint64()}


class ByteSums:
    """Of one file that is read alone."""

    def __init__(self, left_out: Collection[str]) -> None:
        self._left_out = left_out
        self._sums: Counter[str] = Counter()
        self._least: dict[str, bytes] = {}

    def follow(self, batch: WriteBatch) -> None:
        if batch.clear:
            self._sums, self._least = Counter(), {}
        for rows in batch.rows:
            columns = _columns(rows, self._left_out)
            for name, column in columns.items():
                total = self._sums[name] + _sums_between(column, (0, len(column)))[0]
                self._sums[name] = total % (_ADLER if _is_text(column) else _WORD)
            for name, column in _if_all_text(columns).items():
                if (least := pc.min(column).as_py()) is not None:
                    self._least[name] = min(least, self._least.get(name, least))

    def checksum(self) -> int:
        terms = (*self._sums.items(), *((name, zlib.crc32(least) << 16) for name, least in self._least.items()))
        return sum(_weight(name) * term for name, term in terms) % _PRIME


def checksums_of_joined(rows: Rows, counts: Sequence[int], left_out: Collection[str]) -> list[int]:
    """Returns what `ByteSums` gives for each of the files whose rows these are. `counts` are their rows, in order."""
    bounds, columns = [0, *accumulate(counts)], _columns(rows, left_out)
    terms = [(name, _sums_between(column, bounds)) for name, column in columns.items()]
    if texts := _if_all_text(columns):
        by_file = pa.table({**texts, FILE_ID: rows.batch[FILE_ID]}).group_by(FILE_ID, use_threads=False)
        least = by_file.aggregate([(name, "min") for name in texts])
        file_ids = rows.batch[FILE_ID].take(
            pa.array([start if start < end else None for start, end in pairwise(bounds)], pa.int64())
        )
        least = least.take(pc.index_in(file_ids, least[FILE_ID]))
        terms += [(name, [zlib.crc32(own or b"") << 16 for own in least[f"{name}_min"].to_pylist()]) for name in texts]
    checksums = [0] * len(counts)
    for name, own in terms:
        weight = _weight(name)
        checksums = [checksum + weight * term for checksum, term in zip(checksums, own, strict=True)]
    return [checksum % _PRIME for checksum in checksums]


def _weight(name: str) -> int:
    return zlib.crc32(name.encode()) | 1


def _columns(rows: Rows, left_out: Collection[str]) -> dict[str, pa.Array]:
    named = zip(map(str.lower, rows.batch.schema.names), rows.batch.columns, strict=True)
    return {f"{rows.table}.{name}": column for name, column in named if name not in left_out}


def _is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type))


def _if_all_text(columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Runs of serial numbers often have one sum of digits, so without a typed column the least values count too."""
    if not all(map(_is_text, columns.values())):
        return {}
    return {name: column.view(pa.binary()) for name, column in columns.items()}


def _sums_between(column: pa.Array, bounds: Sequence[int]) -> list[int]:
    """Sums the bytes of text, and the bits of anything else as numbers."""
    if column.null_count == len(column):
        return [0] * (len(bounds) - 1)
    if column.null_count:
        # The bytes behind a NULL can be anything.
        bounds = list(accumulate(_sums_between(column.is_valid(), bounds), initial=0))
        column = column.drop_null()
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.uint8())
    *_, offsets, data = column.buffers()
    if _is_text(column):
        starts, text = memoryview(offsets).cast("B").cast("i")[column.offset :], memoryview(data or b"")
        return [zlib.adler32(text[starts[start] : starts[end]], 0) & 0xFFFF for start, end in pairwise(bounds)]
    each = max(1, column.type.byte_width // 8)
    kind = _WORDS[column.type.byte_width // each]
    words = pa.Array.from_buffers(kind, len(column) * each, [None, data], offset=column.offset * each)
    if len(bounds) == 2:
        return [pc.sum(words).as_py()]
    running = memoryview(pc.cumulative_sum(words.cast(pa.uint64())).buffers()[1]).cast("B").cast("Q")
    ends = [running[bound * each - 1] if bound else 0 for bound in bounds]
    return [(end - start) % _WORD for start, end in pairwise(ends)]

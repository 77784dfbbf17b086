"""Keeps batches of rows in temporary files that have no name, so that a comparison needs little memory."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

ACTION = "_action"
"""The id of the action that a row is counted under. Only rows of one action are ever paired."""
POSITION = "_position"
"""A row's batch in a spool, in the upper 32 bits, and its index in that batch."""
BUCKET_ROWS = 1 << 16

_IN_MEMORY = 4 << 20
_BATCH_BYTES = 2 << 20
_UNSORTED_BYTES = 8 << 20


def count_by(values: pa.Array) -> Counter[int]:
    counts = pc.value_counts(values)
    return Counter(dict(zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True)))


class _File:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._pieces: list[tuple[int, int, pa.Schema]] = []
        self._size = 0

    def _write(self, rows: pa.RecordBatch) -> int:
        self._file.seek(self._size)
        size = self._file.write(rows.serialize())
        self._pieces.append((self._size, size, rows.schema))
        self._size += size
        return len(self._pieces) - 1

    def _read(self, number: int) -> pa.RecordBatch:
        start, size, schema = self._pieces[number]
        self._file.seek(start)
        return pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), schema)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


class Spool(_File):
    """Rows in the order that they came. Their batches need not have the same columns."""

    def __init__(self) -> None:
        super().__init__()
        self.rows = 0
        self.rows_by_action: Counter[int] = Counter()
        self.names: dict[str, None] = {}
        self._gathered: list[pa.RecordBatch] = []
        self._gathered_size = 0

    def append(self, rows: pa.RecordBatch) -> None:
        """Small batches are joined, as each has a fixed cost."""
        if not len(rows):
            return
        if self._gathered and rows.schema != self._gathered[0].schema:
            self._flush()
        self.rows += len(rows)
        self._gathered.append(rows)
        self._gathered_size += rows.nbytes
        if self._gathered_size >= _BATCH_BYTES:
            self._flush()

    def extend(self, batches: Iterable[pa.RecordBatch]) -> None:
        for rows in batches:
            self.append(rows)

    def _flush(self) -> None:
        if gathered := self._gathered:
            self._write(rows := pa.concat_batches(gathered) if len(gathered) > 1 else gathered[0])
            self.names |= dict.fromkeys(rows.schema.names)
            if ACTION in self.names:
                self.rows_by_action.update(count_by(rows[ACTION]))
            self._gathered, self._gathered_size = [], 0

    def finish(self) -> Self:
        """Comes between the last append and the first read."""
        self._flush()
        return self

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(self._read, range(len(self._pieces)))

    def with_positions(self) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
        for number, rows in enumerate(self):
            yield rows, pa.arange(number << 32, (number << 32) + len(rows))

    def marked(self, marks: "RowPositions") -> Iterator[pa.RecordBatch]:
        """Yields the marked rows in order. The marks' other columns are added to theirs, or take their place."""
        for number, own in marks.buckets():
            own = own.sort_by(POSITION)
            rows = self._read(number).take(pc.subtract(own[POSITION], number << 32))
            extra = own.drop_columns(POSITION)
            columns = zip((*rows.schema.names, *extra.schema.names), (*rows.columns, *extra.columns), strict=True)
            yield pa.record_batch(dict(columns))


class Buckets(_File):
    """Rows of one schema, shared out by a number. Each bucket keeps its rows in order."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers: dict[int, list[int]] = defaultdict(list)
        self._unsorted: list[tuple[pa.RecordBatch, pa.Array]] = []
        self._unsorted_size = 0

    def put(self, rows: pa.RecordBatch, buckets: pa.Array) -> None:
        if len(rows):
            self._unsorted.append((rows, buckets))
            self._unsorted_size += rows.nbytes
        if self._unsorted_size >= _UNSORTED_BYTES:
            self._share_out()

    def _share_out(self) -> None:
        if not self._unsorted:
            return
        batches, numbers = zip(*self._unsorted, strict=True)
        self._unsorted, self._unsorted_size = [], 0
        buckets = pa.concat_arrays(numbers)
        order = pc.sort_indices(buckets)
        rows, runs, start = pa.concat_batches(batches).take(order), pc.run_end_encode(buckets.take(order)), 0
        for bucket, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            self._numbers[bucket].append(self._write(rows[start:end]))
            start = end

    def get(self, bucket: int) -> pa.RecordBatch | None:
        self._share_out()
        numbers = self._numbers.get(bucket)
        return pa.concat_batches(list(map(self._read, numbers))) if numbers else None

    def buckets(self) -> Iterator[tuple[int, pa.RecordBatch]]:
        self._share_out()
        return ((bucket, self.get(bucket)) for bucket in sorted(self._numbers))


class RowPositions(Buckets):
    """Picks rows of a spool by their `POSITION`, in any order."""

    def add(self, marks: pa.RecordBatch) -> None:
        self.put(marks, pc.shift_right(marks[POSITION], 32))


HASH_COLUMN = "_hash"


class HashBuckets(Buckets):
    """Keeps together the rows that have the same `HASH_COLUMN`, in buckets that fit in memory."""

    def __init__(self, expected_rows: int) -> None:
        super().__init__()
        self.count = 1 << (expected_rows // BUCKET_ROWS).bit_length()

    def fill(self, batches: Iterable[pa.RecordBatch]) -> None:
        for rows in batches:
            self.put(rows, pc.bit_wise_and(rows[HASH_COLUMN], pa.scalar(self.count - 1, pa.uint64())))
        self._share_out()

"""The check `unique`. Keys that do not fit in memory are spread over a temporary file that has no name."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from reconciler import phrases
from reconciler.engine.read.batches import Rows
from reconciler.engine.read.file_check import FileCheck, ReadMode
from reconciler.engine.read.row_pipeline import RowPipeline
from reconciler.errors import FileError
from reconciler.model import FILE_ID, LINE, MEMBER, Batch, part_name
from reconciler.names import normalise

_MOST_HELD = 8 << 20
_BUCKETS = 128
_SCHEMA = pa.schema({"key": pa.large_string(), "part": pa.int32(), "line": pa.int64()})
_SETTING = ("checks", "unique")


class Keys:
    """Each key comes with its place. Equal keys share a bucket, so one bucket at a time is enough to compare them."""

    def __init__(self) -> None:
        self._held: list[pa.RecordBatch] = []
        self._size = 0
        self._file: BinaryIO | None = None
        self._buckets: list[list[tuple[int, int]]] = [[] for _ in range(_BUCKETS)]
        """The offset and the size of each piece in the file."""

    def add(self, keys: pa.RecordBatch) -> None:
        self._held.append(keys)
        self._size += keys.nbytes
        if self._size > _MOST_HELD:
            self._spill()

    def _spill(self) -> None:
        file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        held, self._held, self._size = pa.concat_batches(self._held), [], 0
        buckets = pc.bit_wise_and(pa.array(map(hash, held["key"].to_pylist()), pa.int64()), _BUCKETS - 1)
        for number, pieces in enumerate(self._buckets):
            pieces.append((file.tell(), file.write(held.filter(pc.equal(buckets, number)).serialize())))

    def groups(self) -> Iterator[pa.Table]:
        if self._file is None:
            yield pa.Table.from_batches(self._held, _SCHEMA)
            return
        if self._held:
            self._spill()
        for pieces in self._buckets:
            batches = []
            for offset, size in pieces:
                self._file.seek(offset)
                batches.append(pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), _SCHEMA))
            yield pa.Table.from_batches(batches)

    def __del__(self) -> None:
        """A read that fails or is stopped never reaches its checks' end."""
        if self._file:
            self._file.close()


class UniqueRows(FileCheck):
    """It compares the values that would load. As in SQL, a row with a NULL among them repeats no other."""

    needs_whole_file = True

    def __init__(self, names: Sequence[str], mode: ReadMode) -> None:
        self._names = names
        self._mode = mode
        self._keys = Keys()
        self._parts: dict[str, int] = {}
        self._counts = "line"

    def observe(self, pipeline: RowPipeline, batch: Batch, rows: Rows) -> None:
        found, count = rows.batch if rows.unmasked is None else rows.unmasked, rows.batch.num_rows
        if not (count and self._mode.is_checked):
            return
        names = [name if name in found.schema.names else normalise(name) for name in self._names]
        if lacking := [name for name in names if name not in found.schema.names]:
            if batch.sparse and pipeline.declared:
                return
            message = f"checks.unique names {phrases.listed(lacking)}, which the file lacks."
            raise FileError(message, "Mend the name, or declare the column with optional: true.", setting=_SETTING)
        member = found[MEMBER][0].as_py() if MEMBER in found.schema.names else None
        part = self._parts.setdefault(part_name(member, batch.sheet) or "", len(self._parts))
        key = _as_key([found[name] for name in (*names, *[FILE_ID] * self._mode.is_joined)])
        places = pa.repeat(pa.scalar(part, pa.int32()), count), found[LINE]
        self._keys.add(pa.record_batch([key, *places], schema=_SCHEMA).drop_null())
        self._counts = batch.counts

    def finish(self, rows: Mapping[int, int]) -> None:
        repeats, first = 0, []
        for group in self._keys.groups():
            if more := len(group) - pc.count_distinct(group["key"]).as_py():
                repeats += more
                first.append(_first_repeat(group))
        if not first:
            return
        (part, line), (earlier_part, earlier_line) = min(first)
        parts = list(self._parts)
        earlier = f"{self._counts} {earlier_line}" + f' of "{parts[earlier_part]}"' * (earlier_part != part)
        in_all = f" In all, {repeats:,} rows repeat an earlier one." * (repeats > 1)
        error = FileError(
            f"this has the same {phrases.listed(self._names)} as {earlier}.{in_all}",
            "Ask for the file again. If such rows may come twice, mend checks.unique.",
            line=line,
            setting=_SETTING,
        )
        error.part, error.counts = parts[part] or None, self._counts
        raise error


def _as_key(columns: Sequence[pa.Array]) -> pa.Array:
    """Lengths keep `ab`, `c` apart from `a`, `bc`."""
    kind = _SCHEMA.field("key").type
    *first, last = (column.cast(kind) for column in columns)
    pieces = [piece for text in first for piece in (pc.binary_length(text).cast(kind), text)]
    return pc.binary_join_element_wise(*pieces, last, pa.scalar(":", kind))


def _first_repeat(group: pa.Table) -> tuple[tuple[int, int], tuple[int, int]]:
    """The place of the first row that repeats another, and the place of that one."""
    seen: dict[str, tuple[int, int]] = {}
    for piece in group.to_batches(10_000):
        for key, part, line in zip(*piece.to_pydict().values(), strict=True):
            if key in seen:
                return (part, line), seen[key]
            seen[key] = part, line
    raise AssertionError("no key is repeated")

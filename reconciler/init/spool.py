"""Keeps a large document's batches on disk, since `init` goes through them three times and parsing costs far more."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from reconciler.model import Batch


class _Kept(NamedTuple):
    table: int
    batch: Batch
    """Without its cells and lines."""
    schema: pa.Schema
    start: int
    size: int


class Spool:
    """Its file has no name."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._kept: dict[int, list[_Kept]] = {}

    def batches_of(self, document: int, parsed: Iterable[tuple[int, Batch]]) -> Iterator[tuple[int, Batch]]:
        """Each with its table's number. `parsed` is gone through only the first time. They have no raw text."""
        if document not in self._kept:
            self._kept[document] = [self._keep(*pair) for pair in parsed]
            self._file.flush()
        for table, batch, schema, start, size in self._kept[document]:
            data = pa.py_buffer(os.pread(self._file.fileno(), size, start))
            lines, *arrays = pa.ipc.read_record_batch(data, schema).columns
            width = len(arrays) // 2
            yield table, replace(batch, lines=lines, cells=arrays[:width], native=arrays[width:].__getitem__)

    def _keep(self, table: int, batch: Batch) -> _Kept:
        assert batch.native is not None
        arrays = [batch.lines, *batch.cells, *map(batch.native, range(len(batch.cells)))]
        columns = pa.record_batch(arrays, names=[""] * len(arrays))
        rest = Batch(batch.names, (), pa.nulls(0), str, picked=batch.picked, sparse=batch.sparse)
        return _Kept(table, rest, columns.schema, self._file.tell(), self._file.write(columns.serialize()))

"""The rows of a family that may still be set aside. Those of a large one wait on disk."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import IO, NamedTuple

import pyarrow as pa

from reconciler.engine.read.bad_rows import BadRowPolicy
from reconciler.engine.read.batches import Rows
from reconciler.model import Batch

_BATCHES_IN_MEMORY = 6
_NO_ROWS = pa.record_batch({})


class BatchRows(NamedTuple):
    """A batch, and the rows that came of it."""

    batch: Batch
    rows: Rows
    policy: BadRowPolicy
    number: int
    """The batch's place among all that the format gives, from 0."""
    has_text: bool = True
    """Without its text, a batch has only its records' numbers."""


class WaitingRows:
    """Its file has no name, and holds only rows as they would load. A batch's text is in the file that it came from."""

    def __init__(self) -> None:
        self._waiting: list[tuple[BatchRows, int, int]] = []
        """Each with the start and size of its arrays on disk."""

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def add(self, group: Iterable[BatchRows]) -> None:
        """The first groups stay in memory, since most families end with them."""
        stays = len(self._waiting) < _BATCHES_IN_MEMORY
        self._waiting += [(shaped, 0, 0) if stays else self._store(shaped) for shaped in group]

    def __iter__(self) -> Iterator[BatchRows]:
        return (self._load(*each) for each in self._waiting)

    def of(self, table: str) -> Iterator[BatchRows]:
        return (self._load(*each) for each in self._waiting if each[0].rows.table == table)

    def _store(self, shaped: BatchRows) -> tuple[BatchRows, int, int]:
        batch, rows, start = shaped.batch, shaped.rows, self._file.tell()
        size = self._file.write(pickle.dumps((batch.rows, batch.parent_rows, rows.batch)))
        self._file.flush()
        rest = Batch((), (), pa.nulls(0), str, sheet=batch.sheet, section=batch.section)
        rows = replace(rows, batch=_NO_ROWS, unfiltered=None, unmasked=None)
        return shaped._replace(batch=rest, rows=rows, has_text=False), start, size

    def _load(self, shaped: BatchRows, start: int, size: int) -> BatchRows:
        if shaped.has_text:
            return shaped
        own, parents, rows = pickle.loads(os.pread(self._file.fileno(), size, start))
        batch = replace(shaped.batch, rows=own, parent_rows=parents)
        return shaped._replace(batch=batch, rows=replace(shaped.rows, batch=rows))

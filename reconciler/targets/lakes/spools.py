"""Stages a table's new rows as they arrive, though their columns may yet change and a file may yet fail."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.targets.lakes.staged import Staged, StagedWriter


@dataclass
class _Segment:
    rows: Staged
    columns: Mapping[str, str]
    discarded: set[int] = field(default_factory=set)


class Spool:
    """One table's new rows. A new segment starts when their columns change, or some of them are discarded."""

    def __init__(self, id_column: str) -> None:
        self._id_column = id_column
        self._segments: list[_Segment] = []
        self._open: tuple[StagedWriter, Mapping[str, str]] | None = None
        self.ids: set[int] = set()

    def add(
        self, rows: pa.RecordBatch, columns: Mapping[str, str], new_writer: Callable[[pa.Schema], StagedWriter]
    ) -> None:
        """`columns` has their types as specs spell them."""
        if self._open is None or self._open[1] != columns:
            self._close()
            self._open = new_writer(rows.schema), columns
        self._open[0].add(rows)
        self.ids.update(pc.run_end_encode(rows[self._id_column]).values.to_pylist())

    def discard(self, ids: Collection[int]) -> None:
        if gone := self.ids.intersection(ids):
            self._close()
            self.ids -= gone
            for segment in self._segments:
                segment.discarded |= gone

    def as_staged(self, columns: Mapping[str, str]) -> Staged | None:
        """The files that have just these rows with just these columns, if there are such."""
        self._close()
        match self._segments:
            case [only] if only.columns == columns and not only.discarded:
                return only.rows
        return None

    def batches(self) -> Iterator[tuple[pa.RecordBatch, Mapping[str, str]]]:
        self._close()
        for segment in self._segments:
            gone = pa.array(segment.discarded, pa.int64())
            for rows in segment.rows.to_batches():
                yield rows.filter(pc.invert(pc.is_in(rows[self._id_column], gone))), segment.columns

    def _close(self) -> None:
        if self._open:
            (writer, columns), self._open = self._open, None
            self._segments.append(_Segment(writer.finish(), columns))

    def abandon(self) -> None:
        if self._open:
            self._open[0].abandon()

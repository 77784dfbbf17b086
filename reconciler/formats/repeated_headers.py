"""A header that comes again among the rows, as it does where files were joined end to end."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.errors import FileError
from reconciler.formats import Wanted
from reconciler.formats.headers import names_in
from reconciler.formats.table_options import TableOptions
from reconciler.model import BadRow, Batch

LONE_NAME = (
    "this row repeats the name of the only column, so it may be a second header.",
    "In the format, set repeated_header: skip. If it is a value, set repeated_header: load.",
)
_BOM = "\ufeff"


class RepeatedHeaders:
    """`header` has the cells as a row would have them."""

    def __init__(self, header: Sequence[str | None], options: TableOptions, wanted: Wanted) -> None:
        self._wanted = wanted
        self._policy = options.repeated_header
        self._header = [name for name in names_in(header) if name]
        self._is_sought = options.header and self._policy != "load" and bool(self._header)
        self._first = next((index for index, name in enumerate(names_in(header)) if name), 0)
        # A sheet that was made from joined files has their byte order marks in its cells.
        self._spellings = pa.array([mark + cell for cell in header if cell for mark in ("", _BOM)], pa.string())

    def found_in(self, batch: Batch) -> dict[int, list[str]]:
        """The names in each row that has just the header's, in any order, by its index."""
        if not self._is_sought:
            return {}
        suspects = pc.is_in(batch.cells[self._first], self._spellings)
        if not suspects.true_count:
            return {}
        indexes = pc.indices_nonzero(suspects)
        columns = (column.take(indexes).to_pylist() for column in batch.cells)
        rows = zip(indexes.to_pylist(), map(self._names, zip(*columns, strict=True)), strict=True)
        return {index: names for index, names in rows if sorted(names) == sorted(self._header)}

    def _names(self, cells: Sequence[str | None]) -> list[str]:
        first = (cells[0] or "").removeprefix(_BOM)
        return [name for name in names_in([first, *cells[1:]]) if name]

    def removed_from(self, batch: Batch) -> Batch:
        found = self.found_in(batch)
        if not found:
            return batch
        for index, names in found.items():
            if names != self._header:
                raise FileError(
                    "the header comes again here, with its columns in another order.",
                    "Two tables in one file have to be split. If this row is data, set repeated_header: load.",
                    line=batch.lines[index].as_py(),
                    setting=("format",),
                )
        broken = list(batch.broken)
        if len(self._header) == 1 and not self._policy and self._wanted.fits(self._header, self._header):
            broken += [BadRow(batch.lines[index].as_py(), batch.raw(index), *LONE_NAME) for index in found]
        return replace(_without(batch, found), broken=sorted(broken, key=lambda row: row.line))


def _without(batch: Batch, indexes: Collection[int]) -> Batch:
    kept = [index for index in range(len(batch.lines)) if index not in indexes]
    taken, native = pa.array(kept, pa.int64()), batch.native
    moved = {old: new for new, old in enumerate(kept)} if batch.errors else {}
    return replace(
        batch,
        cells=[column.take(taken) for column in batch.cells],
        lines=batch.lines.take(taken),
        raw=lambda index: batch.raw(kept[index]),
        native=(lambda position: native(position).take(taken)) if native else None,
        errors={at: [moved[index] for index in errors if index in moved] for at, errors in batch.errors.items()},
    )

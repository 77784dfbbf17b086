"""What only the whole file can tell about a row. The file is read a second time if a row ever asks."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cached_property
from typing import BinaryIO

from reconciler.columns.shaping import Shaper, Typed
from reconciler.columns.totals import find_totals, labelled_rows
from reconciler.formats import CannotResume, Ending, Format
from reconciler.model import Batch


class Hindsight:
    """Indexes are into the current batch."""

    def __init__(
        self, reader: Format, shaper: Shaper, stream: BinaryIO, free_stream: Callable[[], None], *, resuming: bool
    ) -> None:
        self._free_stream = free_stream
        self._reader = reader
        self._shaper = shaper
        self._stream = stream
        self._resuming = resuming
        self._instants: dict[str, dict[int, datetime]] = {}
        self.rows = 0
        """How many came before the current batch."""
        self.has_found_totals = False
        """Rows that are added later may show one to be data."""

    def advance(self, rows: int) -> None:
        self.rows += rows

    def instant(self, column: str, index: int) -> datetime | None:
        if column not in self._instants:
            self._instants[column] = self._shaper.infer(column, self._all_batches())
        return self._instants[column].get(self.rows + index)

    def totals_among(self, typed: Typed) -> set[int]:
        totals = {index for index in labelled_rows(typed) if self.rows + index in self._totals}
        self.has_found_totals |= bool(totals)
        return totals

    @cached_property
    def _totals(self) -> set[int]:
        return find_totals(map(self._shaper.cast, self._all_batches()))

    def _all_batches(self) -> Iterator[Batch]:
        if self._resuming:
            raise CannotResume
        self._free_stream()
        position = self._stream.tell()
        self._stream.seek(0)
        yield from self._reader.read(self._stream, self._shaper, Ending())
        self._stream.seek(position)

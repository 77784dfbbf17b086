"""What only the whole file can tell about a row. The file is read a second time if a row ever asks."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cached_property

from reconciler.columns.options import Column
from reconciler.columns.shaper import Shaper
from reconciler.columns.totals import Mismatch, Totals, check_totals
from reconciler.model import Batch


class SecondPass:
    """Indexes are into the current batch."""

    def __init__(self, all_batches: Callable[[], Iterator[Batch]], shaper: Shaper, order_hint: str = "") -> None:
        self._all_batches = all_batches
        self._shaper = shaper
        self._instants: dict[str, dict[int, datetime]] = {}
        self._order_hint = order_hint
        self._orders: dict[str, Column] = {}
        self.rows = 0
        """How many came before the current batch."""
        self.has_found_totals = False
        """Rows that are added later may show one to be data."""

    def advance(self, rows: int) -> None:
        self.rows += rows

    def instant(self, column: str, index: int) -> datetime | None:
        if column not in self._instants:
            self._instants[column] = self._shaper.infer(column, self._all_batches(), self)
        return self._instants[column].get(self.rows + index)

    def in_its_order(self, column: str) -> Column:
        if column not in self._orders:
            self._orders[column] = self._shaper.settle_order(column, self._all_batches(), self._order_hint)
        return self._orders[column]

    def totals_among(self, labelled: set[int]) -> tuple[set[int], dict[int, Mismatch]]:
        """The rows of totals that add up, and those that do not."""
        if not labelled:
            return set(), {}
        found, start = self._totals, self.rows
        totals = {index for index in labelled if start + index in found.rows}
        self.has_found_totals |= bool(totals)
        return totals, {
            index: found.mismatches[start + index] for index in labelled if start + index in found.mismatches
        }

    @cached_property
    def _totals(self) -> Totals:
        return check_totals(map(self._shaper.cast, self._all_batches()))

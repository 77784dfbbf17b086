"""Combines the points of one file that fall in the same minute, for a series with `per_minute`."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

_KEYS = ["tags", "minute"]


class Minutes:
    """Rows may be in any order, so each batch's sums are kept until the file ends."""

    def __init__(self, method: str, ticks_per_second: int) -> None:
        self._method = method
        self._ticks = 60 * ticks_per_second
        self._sums: dict[str, list[pa.Table]] = defaultdict(list)

    def add(self, field: str, tags: pa.Array, times: pa.Array, values: pa.Array) -> None:
        minutes = pc.subtract(times, pc.modulo(times, self._ticks))
        points = pa.table({"tags": tags, "minute": minutes, "value": values.cast(pa.float64(), safe=False)})
        groups = points.filter(values.is_valid()).group_by(_KEYS, use_threads=False)
        self._sums[field].append(groups.aggregate([("value", "sum"), ("value", "count")]))

    def points(self) -> Iterator[tuple[str, pa.Array, pa.Array, pa.Array]]:
        """A field, with tags, times and values."""
        for field, parts in self._sums.items():
            groups = pa.concat_tables(parts).group_by(_KEYS, use_threads=False)
            for batch in groups.aggregate([("value_sum", "sum"), ("value_count", "sum")]).to_batches():
                sums, counts = batch["value_sum_sum"], batch["value_count_sum"]
                yield field, batch["tags"], batch["minute"], sums if self._method == "sum" else pc.divide(sums, counts)

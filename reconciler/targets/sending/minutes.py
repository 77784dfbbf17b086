"""Combines the points that fall in the same minute, for a series with `per_minute`."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.targets.sending.minute_sums import MinuteSums

_KEYS = ["tags", "minute"]
_BATCH_ROWS = 1 << 16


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

    def points(self, stored: MinuteSums) -> Iterator[tuple[str, pa.Array, pa.Array, pa.Array]]:
        """Adds this file's sums to those stored. Gives each field, with the tags, times and values to send."""
        for field, parts in self._sums.items():
            groups = pa.concat_tables(parts).group_by(_KEYS, use_threads=False)
            summed = groups.aggregate([("value_sum", "sum"), ("value_count", "sum")])
            for batch in summed.select([*_KEYS, "value_sum_sum", "value_count_sum"]).to_batches(_BATCH_ROWS):
                stored.add(field, zip(*batch.to_pydict().values(), strict=True))
        for field, totals in itertools.groupby(stored.totals(), itemgetter(0)):
            while rows := list(itertools.islice(totals, _BATCH_ROWS)):
                _, tags, minutes, sums, counts = map(pa.array, zip(*rows, strict=True))
                yield field, tags, minutes, sums if self._method == "sum" else pc.divide(sums, counts)

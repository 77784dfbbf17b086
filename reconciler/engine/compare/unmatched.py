"""Counts, sums and samples the rows in which each action's two sides differ."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import MAX_PREC, Context, Decimal
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.engine.compare.spools import ACTION, count_by
from reconciler.engine.compare.values import as_type, column_of

MOST_EXAMPLES = 10


_EXACT = Context(prec=MAX_PREC, traps=[])
_ROOM_FOR_SUMS = 10
_WIDE = pa.decimal256(76 - _ROOM_FOR_SUMS, 33)


class Sampler:
    """Picks the first few rows of each action from batch after batch."""

    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()

    def pick(self, actions: pa.Array) -> pa.Array:
        """Returns their indexes in this batch."""
        picked, start, found = list[int](), 0, count_by(actions)
        if any(self.counts[action] < MOST_EXAMPLES for action in found):
            for action, count in sorted(found.items()):
                picked += range(start, start + min(count, MOST_EXAMPLES - self.counts[action]))
                start += count
        self.counts.update(found)
        return pc.sort_indices(actions).take(picked) if picked else pa.array([], pa.int64())


class UnmatchedRows:
    """One side's rows that the other side does not have. Every figure is by action."""

    def __init__(self, summed: Mapping[str, str]) -> None:
        self._summed = summed
        self._sampler = Sampler()
        self.sums: dict[int, dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
        """Of the rows that are changed, added or removed."""
        self.unpaired = self._sampler.counts
        self.examples: dict[int, list[pa.RecordBatch]] = defaultdict(list)
        """The first of the unpaired rows."""

    def add_unpaired(self, rows: pa.RecordBatch) -> None:
        picked = rows.take(self._sampler.pick(rows[ACTION]))
        for index, action in enumerate(picked[ACTION].to_pylist()):
            self.examples[action].append(picked.slice(index, 1))

    def add_to_sums(self, rows: pa.RecordBatch) -> None:
        for name, kind in self._summed.items():
            if (values := column_of(rows, name)) is not None:
                numbers = as_type(values, kind) if pa.types.is_string(values.type) else values
                for action, total in _exact_sums(rows[ACTION], numbers).items():
                    self.sums[action][name] = _EXACT.add(self.sums[action][name], total)


def difference(old: Decimal, new: Decimal) -> Decimal:
    return _EXACT.subtract(new, old)


def _exact_sums(actions: pa.Array, numbers: pa.Array) -> dict[int, Decimal]:
    """A float counts as the shortest decimal that stands for it, which is how a file writes it."""
    kind = numbers.type
    if pa.types.is_floating(kind):
        text = numbers.cast(pa.string())
        sizes = pc.abs(numbers)
        is_usual = pc.or_(pc.equal(sizes, 0), pc.and_(pc.greater(sizes, 1e-15), pc.less(sizes, 1e30)))
        sums = _exact_sums(actions, pc.if_else(is_usual, text, None).cast(_WIDE))
        rare = pa.table([actions, text], ["action", "text"]).filter(pc.invert(is_usual))
        for action, texts in _grouped(rare["action"], rare["text"], "list").items():
            sums[action] = reduce(_EXACT.add, map(Decimal, texts), sums.get(action, Decimal()))
        return {action: total.normalize(_EXACT) for action, total in sums.items()}
    if pa.types.is_integer(kind):
        numbers = numbers.cast(pa.decimal128(19, 0))
    elif not pa.types.is_decimal(kind):
        return {}
    elif kind.precision > 38 - _ROOM_FOR_SUMS:
        numbers = numbers.cast(pa.decimal256(kind.precision, kind.scale))
    return _grouped(actions, numbers, "sum")


def _grouped(actions: pa.Array, values: pa.Array, function: str) -> dict[int, Any]:
    groups = pa.table([actions, values], ["action", "value"]).group_by("action", use_threads=False)
    found = groups.aggregate([("value", function)]).drop_null()
    return dict(zip(found["action"].to_pylist(), found[f"value_{function}"].to_pylist(), strict=True))

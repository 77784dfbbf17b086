"""Pairs rows that have no key by how much they have in common.

Two rows are alike if they differ in one column only, or if they agree in half of what they have. A column weighs by how
many values it has, so that a currency which every row shares makes no two rows alike.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.engine.compare.hashes import HASH, row_hashes
from reconciler.engine.compare.pairs import Pairing, action_hashes, is_taken, partners
from reconciler.engine.compare.spools import POSITION, Spool

WINDOW_CELLS = 2_000_000
"""How many cells of each side are looked at together. Beyond that, only rows that keep roughly their order meet."""
_TELLING_COLUMNS = 4
_GROUP = "_group"
_NULL = pa.scalar(0, HASH)


def weights_of(samples: Sequence[pa.RecordBatch], columns: Mapping[str, str]) -> dict[str, float]:
    return {
        name: math.log2(1 + max(len(row_hashes(rows, {name: kind}).unique()) for rows in samples))
        for name, kind in columns.items()
    }


class _Window:
    """The hashes of the cells of a side's next rows."""

    def __init__(self, side: Spool, columns: Mapping[str, str], within: Mapping[str, str]) -> None:
        self._size = WINDOW_CELLS // (len(columns) + 2)
        self._unread = side.rows
        self._batches = (
            pa.record_batch(
                {POSITION: positions, _GROUP: action_hashes(rows, within)}
                | {name: row_hashes(rows, {name: kind}) for name, kind in columns.items()}
            )
            for rows, positions in side.with_positions()
        )
        self.cells = next(self._batches)
        self._unread -= len(self.cells)

    @property
    def has_more(self) -> bool:
        return self._unread > 0

    def fill(self) -> None:
        batches, count = [self.cells], len(self.cells)
        while self.has_more and count < self._size:
            batches.append(next(self._batches))
            count += len(batches[-1])
            self._unread -= len(batches[-1])
        self.cells = pa.concat_batches(batches)

    def give_up(self, *, is_last: bool) -> pa.Array:
        """Makes room by dropping the earliest rows that found no partner, and returns their positions."""
        kept = 0 if is_last else self._size // 2 if self.has_more else len(self.cells)
        cut = max(0, len(self.cells) - kept)
        dropped, self.cells = self.cells[POSITION][:cut], self.cells[cut:]
        return dropped


def pair_alike(
    old: Spool,
    new: Spool,
    columns: Mapping[str, str],
    weights: Mapping[str, float],
    within: Mapping[str, str],
    check_stop: Callable[[], None],
) -> Iterator[Pairing]:
    """Rows are paired only if they are equal in the columns `within`. Neither side is empty."""
    olds, news, is_last = _Window(old, columns, within), _Window(new, columns, within), False
    while not is_last:
        olds.fill()
        news.fill()
        # A column that is new, or that is no longer loaded, says nothing about which row is which.
        shared = [name for name in columns if _is_filled(olds.cells[name]) and _is_filled(news.cells[name])]
        pairs = [(olds.cells[POSITION][:0], news.cells[POSITION][:0])]
        for signature, is_enough in _signatures(shared, weights):
            if not (len(olds.cells) and len(news.cells)):
                break
            check_stop()
            found = partners(signature(olds.cells), signature(news.cells))
            if found.null_count == len(found):
                continue
            a, b = olds.cells.take(found), news.cells
            is_alike = _share_a_value(a, b, shared) if is_enough else _share_half(a, b, shared, weights)
            is_paired = pc.and_kleene(found.is_valid(), is_alike)
            pairs.append((a[POSITION].filter(is_paired), b[POSITION].filter(is_paired)))
            olds.cells = olds.cells.filter(pc.invert(is_taken(found.filter(is_paired), len(olds.cells))))
            news.cells = news.cells.filter(pc.invert(is_paired))
        is_last = not (olds.has_more or news.has_more)
        paired_old, paired_new = map(pa.concat_arrays, zip(*pairs, strict=True))
        yield Pairing(paired_old, paired_new, olds.give_up(is_last=is_last), news.give_up(is_last=is_last))


def _is_filled(cells: pa.Array) -> bool:
    return bool(pc.not_equal(cells, _NULL).true_count)


Signature = Callable[[pa.RecordBatch], pa.Array]


def _signatures(shared: Sequence[str], weights: Mapping[str, float]) -> Iterator[tuple[Signature, bool]]:
    """The ways to propose pairs, the surest first, each with whether the pairs need no weighing."""

    def of(names: Sequence[str]) -> Signature:
        return lambda cells: reduce(pc.add, (cells[name] for name in names), cells[_GROUP])

    if not shared:
        return
    yield of(shared), True
    # What names a row usually comes first in it, so a later column is the likelier to have changed.
    for left_out in reversed(shared):
        yield of([name for name in shared if name != left_out]), True
    for name in sorted(shared, key=lambda name: -weights[name])[:_TELLING_COLUMNS]:
        yield of([name]), False
    yield of([]), False


def _is_same(a: pa.Array, b: pa.Array) -> pa.Array:
    return pc.and_(pc.equal(a, b), pc.not_equal(b, _NULL))


def _share_a_value(a: pa.RecordBatch, b: pa.RecordBatch, names: Sequence[str]) -> pa.Array:
    return reduce(pc.or_, (_is_same(a[name], b[name]) for name in names))


def _share_half(a: pa.RecordBatch, b: pa.RecordBatch, names: Sequence[str], weights: Mapping[str, float]) -> pa.Array:
    def weighed(test: Callable[[pa.Array, pa.Array], pa.Array]) -> pa.Array:
        return reduce(pc.add, (pc.multiply(test(a[n], b[n]).cast(pa.int64()), round(100 * weights[n])) for n in names))

    same = weighed(_is_same)
    return pc.and_(pc.greater(same, 0), pc.greater_equal(same, weighed(pc.not_equal)))

"""Finds the rows that a merged table shows before and after some actions, by the rule in `targets.merging`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.engine.compare.hashes import HASH, row_hashes
from reconciler.engine.compare.spools import ACTION, HASH_COLUMN, POSITION, HashBuckets, RowPositions, Spool
from reconciler.engine.compare.values import looked_up, typed_column
from reconciler.model import FILE_ID, MEMBER
from reconciler.order import natural_key

_MOST_BITS = 23


class FileRanks(NamedTuple):
    """Each of these is by `_file_id`."""

    places_before: Mapping[int, int]
    places_after: Mapping[int, int]
    """The files that the table has at that time, numbered from the earliest to the latest."""
    actions: Mapping[int, int]
    """The action that brings, takes away or renames a file."""


class KeyFilter:
    """Lets through the rows with a key that some spooled row has, and a few others. It needs one bit for each key."""

    def __init__(self, rows: Spool, key: Mapping[str, str]) -> None:
        self._key = key
        self._size = 1 << min(_MOST_BITS, (16 * rows.rows).bit_length())
        self._bits = pa.repeat(False, self._size)
        for batch in rows:
            own = pc.inverse_permutation(self._slots(batch), max_index=self._size - 1).is_valid()
            self._bits = pc.or_(self._bits, own)

    def _slots(self, rows: pa.RecordBatch) -> pa.Array:
        return pc.bit_wise_and(row_hashes(rows, self._key), pa.scalar(self._size - 1, HASH)).cast(pa.int32())

    def __call__(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows.filter(self._bits.take(self._slots(rows)))


def pick_winners(
    rows: Spool,
    key: Mapping[str, str],
    precedence: Mapping[str, str],
    file_ranks: FileRanks,
    sides: tuple[Spool, Spool],
    check_stop: Callable[[], None],
) -> None:
    """Fills the two sides with the old and the new winner of each key whose winner is another row afterwards.

    Both are counted under the action that brings the new winner or, failing that, the one that takes the old one away.
    """
    with HashBuckets(rows.rows) as buckets, RowPositions() as old_marks, RowPositions() as new_marks:
        buckets.fill(_candidates(rows, key, precedence, check_stop))
        for _, own in buckets.buckets():
            check_stop()
            old, new = (
                _winners(own, places, precedence) for places in (file_ranks.places_before, file_ranks.places_after)
            )
            old, new = _without(old, new), _without(new, old)
            old_action, new_action = (looked_up(side[FILE_ID], file_ranks.actions) for side in (old, new))
            new_action = pc.coalesce(new_action, old_action.take(pc.index_in(new[HASH_COLUMN], old[HASH_COLUMN])))
            old_action = pc.coalesce(new_action.take(pc.index_in(old[HASH_COLUMN], new[HASH_COLUMN])), old_action)
            old_marks.add(pa.record_batch({POSITION: old[POSITION], ACTION: old_action}).drop_null())
            new_marks.add(pa.record_batch({POSITION: new[POSITION], ACTION: new_action}).drop_null())
        for side, marks in zip(sides, (old_marks, new_marks), strict=True):
            side.extend(rows.marked(marks))


def _candidates(
    rows: Spool, key: Mapping[str, str], precedence: Mapping[str, str], check_stop: Callable[[], None]
) -> Iterator[pa.RecordBatch]:
    for batch, positions in rows.with_positions():
        check_stop()
        columns = {HASH_COLUMN: row_hashes(batch, key), POSITION: positions}
        columns |= {name: typed_column(batch, name, kind) for name, kind in precedence.items()}
        if MEMBER in columns:
            members = columns[MEMBER].dictionary_encode()
            keys = pa.array(map(natural_key, members.dictionary.to_pylist()), pa.string())
            columns[MEMBER] = keys.take(members.indices)
        yield pa.record_batch(columns)


def _winners(rows: pa.RecordBatch, places: Mapping[int, int], precedence: Collection[str]) -> pa.RecordBatch:
    place = looked_up(rows[FILE_ID], places)
    rows, place = rows.filter(place.is_valid()), place.drop_null()
    ranks = [place if name == FILE_ID else rows[name] for name in (*precedence, POSITION)]
    names = list(map(str, range(len(ranks))))
    order = pc.sort_indices(pa.record_batch(ranks, names), [(name, "descending") for name in names])
    keys = rows[HASH_COLUMN].take(order)
    return rows.take(order.take(pc.index_in(keys.unique(), keys)))


def _without(rows: pa.RecordBatch, others: pa.RecordBatch) -> pa.RecordBatch:
    return rows.filter(pc.invert(pc.is_in(rows[POSITION], others[POSITION])))

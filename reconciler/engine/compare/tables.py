"""Compares the old rows of one table with the new ones, for many actions at once."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa

from reconciler.engine.compare.hashes import row_hashes
from reconciler.engine.compare.pairs import Pairing, action_hashes, pair_equal
from reconciler.engine.compare.similarity import pair_alike, weights_of
from reconciler.engine.compare.spools import ACTION, POSITION, RowPositions, Spool, count_by
from reconciler.engine.compare.unmatched import Sampler, UnmatchedRows

_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|guid))$|[a-z]I[dD]$")
_PARTNER = "_partner"


def find_id(sides: Sequence[Spool], columns: Mapping[str, str]) -> str | None:
    """The first column that is named as an id, and has a value of its own in each of the first rows of a file."""
    samples = [next(iter(side)) for side in sides if side.rows]
    for name in filter(_ID.search, columns):
        own = {name: columns[name]}
        if all(
            len(action_hashes(rows, own).unique()) == len(rows) and 0 not in count_by(row_hashes(rows, own))
            for rows in samples
        ):
            return name
    return None


class TableComparison:
    """Every figure is by action."""

    def __init__(self, summed: Mapping[str, str], check_stop: Callable[[], None]) -> None:
        self._check_stop = check_stop
        self.old, self.new = UnmatchedRows(summed), UnmatchedRows(summed)
        self.unchanged: Counter[int] = Counter()
        self._changes = Sampler()
        self.changed = self._changes.counts
        self.changed_examples: dict[int, list[tuple[pa.RecordBatch, pa.RecordBatch]]] = defaultdict(list)
        self.weights: Mapping[str, float] = {}
        """How well each column tells rows apart, if they were paired by likeness."""

    def run(
        self, old: Spool, new: Spool, columns: Mapping[str, str], key: Sequence[str], within: Sequence[str]
    ) -> None:
        """Without a key, rows pair by likeness among those that are equal in the columns `within`."""
        with Spool() as old_rest, Spool() as new_rest:
            self._set_equal_rows_aside(old, new, columns, old_rest, new_rest)
            pairings: Iterable[Pairing]
            if key or not (old_rest.rows and new_rest.rows):
                pairings = pair_equal(old_rest, new_rest, {name: columns[name] for name in key}, self._check_stop)
            else:
                own = {name: kind for name, kind in columns.items() if name not in within}
                self.weights = weights_of([next(iter(old)), next(iter(new))], own)
                equal = {name: columns[name] for name in within}
                pairings = pair_alike(old_rest, new_rest, own, self.weights, equal, self._check_stop)
            self._count(old_rest, new_rest, pairings)

    def _set_equal_rows_aside(
        self, old: Spool, new: Spool, columns: Mapping[str, str], old_rest: Spool, new_rest: Spool
    ) -> None:
        with RowPositions() as old_marks, RowPositions() as new_marks:
            for pairing in pair_equal(old, new, columns, self._check_stop):
                old_marks.add(pa.record_batch({POSITION: pairing.only_old}))
                new_marks.add(pa.record_batch({POSITION: pairing.only_new}))
            for side, marks, rest, unmatched in (
                (old, old_marks, old_rest, self.old),
                (new, new_marks, new_rest, self.new),
            ):
                rest.extend(side.marked(marks))
                for rows in rest.finish():
                    self._check_stop()
                    unmatched.add_to_sums(rows)
        self.unchanged = new.rows_by_action - new_rest.rows_by_action

    def _count(self, old: Spool, new: Spool, pairings: Iterable[Pairing]) -> None:
        with RowPositions() as removed, RowPositions() as added, RowPositions() as changed, RowPositions() as shown:
            for pairing in pairings:
                removed.add(pa.record_batch({POSITION: pairing.only_old}))
                added.add(pa.record_batch({POSITION: pairing.only_new}))
                changed.add(pa.record_batch({POSITION: pairing.new, _PARTNER: pairing.old}))
            for rows in old.marked(removed):
                self.old.add_unpaired(rows)
            for rows in new.marked(added):
                self.new.add_unpaired(rows)
            after: dict[int, pa.RecordBatch] = {}
            for rows in new.marked(changed):
                picked = rows.take(self._changes.pick(rows[ACTION]))
                shown.add(pa.record_batch({POSITION: picked[_PARTNER], _PARTNER: picked[_PARTNER]}))
                after |= _by_partner(picked)
            before = {partner: row for rows in old.marked(shown) for partner, row in _by_partner(rows).items()}
        for partner, row in after.items():
            self.changed_examples[row[ACTION][0].as_py()].append((before[partner], row))


def _by_partner(rows: pa.RecordBatch) -> dict[int, pa.RecordBatch]:
    return {partner: rows.slice(index, 1) for index, partner in enumerate(rows[_PARTNER].to_pylist())}

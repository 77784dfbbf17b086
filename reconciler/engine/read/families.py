"""Keeps a record and its descendants together: they are linked, filtered and set aside as one family."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.columns.bad_rows import bad_row_at
from reconciler.engine.read.waiting_rows import BatchRows, WaitingRows
from reconciler.model import PARENT_ROW, ROW, Batch
from reconciler.spec.models import Output

_NO_ROWS = pa.array([], pa.int64())


class Families:
    """Follows one part of a file, whose format numbers each table's records from 1.

    `numbered` says how many records each table had in earlier parts, and is kept up to date.
    Where bad rows are put up with, rows wait here until no more of their family can follow.
    `read_again` gives all the batches once more, for the text of those that waited on disk.
    """

    def __init__(
        self,
        outputs: Mapping[str, Output],
        numbered: dict[str, int],
        read_again: Callable[[], Generator[Batch, None, None]],
        *,
        sets_aside: bool,
    ) -> None:
        self._outputs = {table: output for table, output in outputs.items() if output.links}
        self._numbered, self._before = numbered, dict(numbered)
        self._read_again = read_again
        self._sets_aside = sets_aside
        self._tops: dict[str, str] = {}
        for table, output in self._outputs.items():
            self._tops[table] = self._tops[output.parent] if output.parent else table
        self._dropped = dict.fromkeys(self._outputs, _NO_ROWS)
        """The records that `where` left out, as far as they may still get children."""
        self._aside: dict[str, dict[int, str]] = defaultdict(dict)
        """By table and number, the records that are set aside, each with the reason for its relatives."""
        self._waiting: dict[str, WaitingRows] = defaultdict(WaitingRows)
        """By the table at the top."""

    def admit(self, table: str, batch: Batch) -> tuple[Batch, pa.Array | None]:
        """Returns the batch, and which of its records have a parent that was not left out. None stands for all."""
        if table not in self._outputs or batch.rows is None:
            return batch, None
        last = max((*batch.rows[-1:].to_pylist(), *(bad.row or 0 for bad in batch.broken)), default=0)
        self._numbered[table] = max(self._numbered.get(table, 0), self._before.get(table, 0) + last)
        if (parent := self._outputs[table].parent) is None or not len(dropped := self._dropped[parent]):
            return batch, None
        if batch.broken:
            gone = set(dropped.to_pylist())
            self._drop(table, pa.array([bad.row for bad in batch.broken if bad.parent_row in gone], pa.int64()))
            batch = replace(batch, broken=[bad for bad in batch.broken if bad.parent_row not in gone])
        return batch, pc.invert(pc.is_in(batch.parent_rows, dropped))

    def _drop(self, table: str, rows: pa.Array) -> None:
        self._dropped[table] = pa.concat_arrays([self._dropped[table], rows])

    def observe(self, shaped: BatchRows) -> None:
        """Follows each batch, before its children are admitted."""
        batch, rows = shaped.batch, shaped.rows
        if (output := self._outputs.get(table := rows.table)) is None:
            return
        assert batch.rows is not None
        refused = [bad for bad in rows.bad if bad.row and not bad.loaded]
        for bad in refused:
            reason = f'it is set aside with its family, which has a bad row in "{table}" at {batch.counts} {bad.line}.'
            self._aside[table].setdefault(bad.row or 0, reason)
            if output.parent and bad.parent_row:
                self._aside[output.parent].setdefault(bad.parent_row, reason)
        if output.is_parent and rows.batch.num_rows < len(batch.rows):
            accounted = pa.concat_arrays([rows.batch[ROW], pa.array([bad.row for bad in refused], pa.int64())])
            self._drop(table, batch.rows.filter(pc.invert(pc.is_in(batch.rows, accounted))))

    def release(self, group: Sequence[BatchRows]) -> Iterator[BatchRows]:
        """Follows each of the format's groups. Yields what is ready to be written."""
        self._dropped = {table: rows.sort()[-1:] for table, rows in self._dropped.items()}
        arrived: dict[str, list[BatchRows]] = defaultdict(list)
        for shaped in group:
            if shaped.rows.table not in self._tops:
                yield shaped
            elif self._sets_aside:
                arrived[self._tops[shaped.rows.table]].append(shaped)
            else:
                yield self._linked(shaped)
        for top, new in arrived.items():
            if any(shaped.rows.table == top and len(shaped.batch.lines) for shaped in new):
                # A new record at the top ends the family that earlier groups left open.
                yield from self._settled(self._waiting.pop(top, WaitingRows()), new)
            self._waiting[top].add(new)

    def finish(self) -> Iterator[BatchRows]:
        for waiting in self._waiting.values():
            yield from self._settled(waiting, [])

    def _settled(self, complete: WaitingRows, later: Sequence[BatchRows]) -> Iterator[BatchRows]:
        if not any(self._aside.values()):
            yield from map(self._linked, complete)
            return
        children = [table for table, output in self._outputs.items() if output.parent]
        for tables, upwards in ((children[::-1], True), (children, False)):
            for table in tables:
                for shaped in chain(complete.of(table), (each for each in later if each.rows.table == table)):
                    self._spread(shaped, upwards=upwards)
        with closing(self._read_again()) as batches:
            numbered = enumerate(batches)
            for shaped in complete:
                aside = self._aside[shaped.rows.table]
                own = _among(shaped.batch.rows, aside, shaped.batch.rows)
                if (own or shaped.rows.rejects) and not shaped.has_text:
                    shaped = shaped._replace(batch=next(batch for at, batch in numbered if at == shaped.number))
                if own:
                    self._set_aside(shaped, {row: aside.pop(row) for row in own})
                yield self._linked(shaped)

    def _spread(self, shaped: BatchRows, *, upwards: bool) -> None:
        """Sets aside the parents of a batch's records that are set aside, or else the reverse."""
        batch, table = shaped.batch, shaped.rows.table
        ends = [(self._aside[table], batch.rows), (self._aside[self._outputs[table].parent or ""], batch.parent_rows)]
        (known, own), (reached, theirs) = ends if upwards else ends[::-1]
        if known:
            for row, relative in zip(_among(own, known, own), _among(own, known, theirs), strict=True):
                reached.setdefault(relative, known[row])

    def _set_aside(self, shaped: BatchRows, aside: Mapping[int, str]) -> None:
        batch, rows, policy = shaped.batch, shaped.rows, shaped.policy
        goes = pc.is_in(rows.batch[ROW], pa.array(aside, pa.int64()))
        if not goes.true_count:
            return
        # An unpivoted record has several rows.
        going = rows.batch[ROW].filter(goes).unique()
        relatives = [
            bad_row_at(batch, index, aside[row])
            for row, index in zip(going.to_pylist(), pc.index_in(going, batch.rows).to_pylist(), strict=True)
        ]
        rows.batch = rows.batch.filter(pc.invert(goes))
        policy.add_relatives(rows, batch, relatives)

    def _linked(self, shaped: BatchRows) -> BatchRows:
        """Gives the rows the numbers that they have in the whole file."""
        rows, output = shaped.rows, self._outputs[shaped.rows.table]
        for column, table in ((ROW, rows.table), (PARENT_ROW, output.parent)):
            if table and (before := self._before.get(table)):
                at = rows.batch.schema.get_field_index(column)
                rows.batch = rows.batch.set_column(at, column, pc.add(rows.batch[column], before))
        if not output.is_parent:
            rows.batch = rows.batch.drop_columns([ROW])
        return shaped


def _among(numbers: pa.Array, wanted: Mapping[int, str], values: pa.Array) -> list[int]:
    """Returns the `values` at the places where `numbers` has a wanted one."""
    found: list[int] = values.filter(pc.is_in(numbers, pa.array(wanted, pa.int64()))).to_pylist()
    return found

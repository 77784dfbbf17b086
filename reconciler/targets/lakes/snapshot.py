"""What a lake holds as of its last commit. While that is unfinished, the tables read as they will be."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from reconciler.column_types import ColumnType
from reconciler.model import FILE_ID, LINE, Receipt, Table
from reconciler.names import to_record
from reconciler.targets import Retyped, shapes
from reconciler.targets.files.rows import schema_of
from reconciler.targets.lakes.base import Lake, LakeTable, stored_name
from reconciler.targets.lakes.head import META, RECEIPTS, REJECTS, Head, Step, altered
from reconciler.targets.lakes.records import DIGESTS, LOADED_BY, RECEIPT_SCHEMA, receipts_in
from reconciler.targets.lakes.staged import Staged, StagedFile
from reconciler.targets.plain_values import plain, typed_if_possible
from reconciler.targets.shapes import retyped_columns

POSITION = "_reconciler_position"
"""Numbers the loaded rows of a merged table as they are written, since a compaction keeps no order."""


def rows_table(shape: Table) -> str:
    return stored_name(shapes.rows_table(shape))


def rows_columns(shape: Table) -> Mapping[str, str]:
    return {**shape.columns, POSITION: "integer"} if shape.merge else shape.columns


def among(values: pa.Array, ids: Collection[int]) -> pa.Array:
    return pc.is_in(values, pa.array(list(ids), pa.int64()))


def ids_in(batches: Iterable[pa.RecordBatch]) -> set[Any]:
    """The values of the first column."""
    return {file_id for rows in batches for file_id in rows[0].unique().to_pylist()}


def fitted(rows: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """A column that the rows lack is NULL. One whose values do not suit its type is text."""
    names, arrays = set(rows.schema.names), []
    for column in schema:
        values = rows[column.name] if column.name in names else pa.nulls(len(rows), column.type)
        if values.type != column.type:
            values = typed_if_possible(plain(values).cast(pa.string()), column.type)
        arrays.append(values)
    return pa.RecordBatch.from_arrays(arrays, schema.names)


def fetch_staged(lake: Lake, names: Sequence[str]) -> Staged:
    files = []
    for name in names:
        with lake.staging().fetch(name) as path:
            files.append(StagedFile(path))
    return Staged(files)


@dataclass(frozen=True)
class View:
    """A stored table, with a step that it has yet to take."""

    table: LakeTable | None
    step: Step
    staged: Staged | None = None

    @property
    def kept(self) -> LakeTable | None:
        return None if self.step.cleared is None else self.table

    @property
    def exists(self) -> bool:
        return self.table is not None or self.staged is not None

    @property
    def types(self) -> dict[str, pa.DataType]:
        parts = (part for part in (self.staged, self.kept) if part is not None)
        return {column.name: column.type for part in parts for column in part.schema}

    def is_empty(self) -> bool:
        if self.staged is None:
            return self.table is None or self.table.is_empty()
        return not any(map(len, self.read(pa.schema({self.step.id_column: pa.int64()}))))

    def read(self, schema: pa.Schema, ids: Collection[int] | None = None) -> Iterator[pa.RecordBatch]:
        """The schema has to have the column of ids."""
        id_column, cleared = self.step.id_column, self.step.cleared
        if ids is not None and not ids:
            return
        if self.staged is not None:
            for rows in self.staged.to_batches([name for name in self.staged.schema.names if name in schema.names]):
                yield fitted(rows if ids is None else rows.filter(among(rows[id_column], ids)), schema)
        if table := self.kept:
            for rows in table.scan([name for name in schema.names if name in table.schema.names], id_column, ids):
                yield fitted(rows.filter(pc.invert(among(rows[id_column], cleared))) if cleared else rows, schema)


class Snapshot:
    """It opens each table when it is first needed, and keeps it at that version."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self.meta = lake.open(META)
        self.head = Head()
        self._views: dict[str, View] = {}
        if self.meta and self.meta.written:
            batches = self.meta.scan(self.meta.schema.names, "", None)
            self.head = Head.from_rows([row for rows in batches for row in rows.to_pylist()], lake.name)
        receipts = lake.open(RECEIPTS)
        self.is_finished = (receipts.written if receipts else 0) >= self.head.number
        if self.is_finished:
            self._views[RECEIPTS] = View(receipts, Step(RECEIPTS, None))

    def is_current(self) -> bool:
        """Whether the head is still this one. Maintenance of its table can make the answer no as well."""
        meta = self.lake.open(META)
        return (meta and meta.version) == (self.meta and self.meta.version)

    def require_receipts(self) -> None:
        table = self.view(RECEIPTS).table
        mark = table.mark() if table else 0
        if mark != (self.head.number if self.is_finished else self.head.steps[-1].base) and not self._has_reached(
            table
        ):
            raise altered(META if mark > self.head.number else RECEIPTS, self.lake.name)
        if table and not table.has_history():
            batches = self.view(RECEIPTS).read(pa.schema({FILE_ID: pa.int64(), LOADED_BY: pa.int64()}))
            if sum(pc.sum(rows[LOADED_BY]).as_py() or 0 for rows in batches) != self.head.loaded_by_total:
                raise altered(RECEIPTS, self.lake.name)

    def _has_reached(self, table: LakeTable | None) -> bool:
        """Whether an unfinished commit has reached the table."""
        return not self.is_finished and table is not None and table.written >= self.head.number

    def view(self, stored: str) -> View:
        if stored not in self._views:
            self._views[stored] = self._look_up(stored)
        return self._views[stored]

    def _look_up(self, stored: str) -> View:
        step = None if self.is_finished else next((step for step in self.head.steps if step.table == stored), None)
        if step and step.staged is None:
            return View(None, Step(stored, None))
        table = self.lake.open(stored)
        if not (step and step.staged) or self._has_reached(table):
            return View(table, Step(stored, None))
        return View(table, step, fetch_staged(self.lake, step.staged))

    def _is_ours(self, stored: str) -> bool:
        view = self.view(stored)
        is_marked = view.staged is not None or bool(view.table and view.table.written)
        return is_marked and (stored == REJECTS or {FILE_ID, LINE} <= view.types.keys())

    def is_foreign(self, name: str) -> bool:
        stored = stored_name(name)
        if name in self.head.shapes:
            if self.view(stored).exists:
                return not self._is_ours(stored)
            if stored in self.head.marks:
                return False
        is_going = not self.is_finished and any(step.table == stored for step in self.head.steps)
        return not is_going and self.lake.is_taken(stored)

    def find(self, name: str) -> Table | None:
        """A column that someone has dropped is left out, and one of another type has that type as Arrow spells it."""
        shape = self.head.shapes.get(name)
        if shape is None or not self._is_ours(rows_table(shape)):
            return None
        columns = self.columns_in(rows_table(shape), shape)
        return replace(shape, columns=columns, spellings=to_record(shape.spellings, {}, columns))

    def columns_in(self, stored: str, shape: Table) -> dict[str, str]:
        types, columns = self.view(stored).types, {}
        for name, kind in shape.columns.items():
            if name in types:
                made = ColumnType.parse(kind).arrow_type
                columns[name] = kind if types[name] in (made, self.lake.stored_type(made)) else str(types[name])
        return columns

    def retyped(self, found: Table) -> list[Retyped]:
        return retyped_columns(self.head.shapes[found.name], found)

    def is_intact(self, name: str) -> bool:
        found = self.find(name)
        return found is not None and found.columns == self.head.shapes[name].columns and not self.is_foreign(name)

    def rolled_back(self, stored: str) -> int | None:
        """If someone has rolled the table back: the number of the last commit whose rows it is sure to have."""
        if stored not in self.head.marks:
            return None
        view = self.view(stored)
        if not view.exists or (view.staged is not None and view.step.cleared is None):
            return None
        expected = self.head.marks[stored] if view.staged is None else view.step.base
        mark = view.table.mark() if view.table else 0
        if mark == expected or (view.step.withdrawn and mark == self.head.number - 1) or not self._is_ours(stored):
            return None
        return mark if self.head.rewritten.get(stored, 0) <= mark < expected else 0

    def has_lost_history(self, stored: str) -> bool:
        """Whether only its rows can tell if the table was rolled back."""
        table = self.view(stored).kept
        return stored in self.head.marks and table is not None and not table.has_history() and self._is_ours(stored)

    def digests(self, ids: Collection[int] | None) -> dict[int, dict[str, int]]:
        """By file and table, for the files that have any."""
        batches = self.view(RECEIPTS).read(pa.schema({FILE_ID: pa.int64(), DIGESTS: pa.string()}), ids)
        found = (row for rows in batches for row in rows.drop_null().to_pylist())
        return {row[FILE_ID]: orjson.loads(row[DIGESTS]) for row in found}

    def receipts(self, ids: Collection[int] | None = None) -> Iterator[tuple[Receipt, int]]:
        """Each with the number of the commit that last changed its rows."""
        for rows in self.view(RECEIPTS).read(RECEIPT_SCHEMA, ids):
            yield from zip(receipts_in(rows), rows[LOADED_BY].to_pylist(), strict=True)

    def count_by_file(self, stored: str, filled: Collection[str] = ()) -> dict[int | None, int]:
        """With `filled`, only the rows that have a value in any of those columns."""
        view = self.view(stored)
        schema = pa.schema({name: kind for name, kind in view.types.items() if name == FILE_ID or name in filled})
        counts: dict[int | None, int] = {}
        for rows in view.read(schema):
            ids = rows[FILE_ID]
            if filled:
                keep = pa.repeat(False, len(rows))
                for name in set(filled).intersection(schema.names):
                    keep = pc.or_(keep, rows[name].is_valid())
                ids = ids.filter(keep)
            for own in pc.value_counts(ids).to_pylist():
                counts[own["values"]] = counts.get(own["values"], 0) + own["counts"]
        return counts


def schema_for(shape: Table) -> pa.Schema:
    """The schema of the table that stores the loaded rows."""
    return schema_of(rows_columns(shape))

"""A commit while it is worked out: its staged files, its steps, and the tables as those will leave them."""

import itertools
import tempfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from reconciler.errors import StalePlanError
from reconciler.targets.cluster_tasks import new_generation
from reconciler.targets.lakes import commits
from reconciler.targets.lakes.base import LakeTable, Write, broken_constraint, stored_name
from reconciler.targets.lakes.foreign import with_foreign_values
from reconciler.targets.lakes.head import RECEIPTS, REJECTS, Head, Step
from reconciler.targets.lakes.snapshot import Snapshot, View, rows_table
from reconciler.targets.lakes.staged import Staged, StagedWriter, disk_faults
from reconciler.targets.renames import Renames


class Draft:
    def __init__(self, before: Snapshot) -> None:
        self.before = before
        self.number = (before.meta.written if before.meta else 0) + 2
        self.generation = new_generation(None)
        self.shapes = {
            name: shape
            for name, shape in before.head.shapes.items()
            if rows_table(shape) in before.head.marks or before.view(stored_name(name)).exists
        }
        self.mended: set[str] = set()
        """The stored tables whose rollback this commit makes up for."""
        self.replaced: set[int] = set()
        self.renames: dict[str, Renames] = {}
        """By stored table."""
        self.loaded_by_total = before.head.loaded_by_total
        self._next_position = before.head.next_position
        self._views: dict[str, View] = {}
        self._files: list[Path] = []
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._numbers = itertools.count()

    @cached_property
    def _folder(self) -> Path:
        with disk_faults():
            if folder := self.before.lake.staging().folder:
                folder.mkdir(parents=True, exist_ok=True)
                return folder
            self._scratch = tempfile.TemporaryDirectory(prefix="reconciler-")
            return Path(self._scratch.name)

    def _new_file(self) -> Path:
        self._files.append(self._folder / f"{self.number}-{self.generation}-{next(self._numbers)}.staged")
        return self._files[-1]

    def positions(self, count: int) -> pa.Array:
        self._next_position += count
        return pa.arange(self._next_position - count, self._next_position)

    def writer(self, stored: str, schema: pa.Schema) -> StagedWriter:
        return StagedWriter(self._new_file, self.before.lake.file_layout(self.before.view(stored).table, schema))

    def save(self, stored: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Staged:
        return self.writer(stored, schema).finish(batches)

    def view(self, stored: str) -> View:
        return self._views.get(stored) or self.before.view(stored)

    def changes(self, stored: str) -> bool:
        return stored in self._views

    def write(
        self, stored: str, rows: Staged, cleared: Collection[int] | None, partition_by: Sequence[str] | None = None
    ) -> None:
        table = self.before.view(stored).table
        base = self.before.head.marks.get(stored, 0)
        if table and (stored in self.mended or not base):
            base = table.mark()
        step = Step(stored, rows.names, None if cleared is None or not table else sorted(cleared), partition_by, base)
        made = next((own for name, own in self.before.head.shapes.items() if stored_name(name) == stored), None)
        if table and made and (cleared is None or rows.num_rows):
            step = step._replace(version=str(table.version), old_columns=made.columns)
        self._views[stored] = View(table, step._replace(renames=self.renames.get(stored, {})), rows)

    def clear(self, stored: str, file_ids: Collection[int]) -> None:
        """Removes rows, and leaves the columns as they are, whatever others have done to them."""
        if table := self.before.view(stored).table:
            self.write(stored, self.save(stored, table.schema, ()), file_ids)

    def withdraw(self, stored: str, file_ids: Collection[int]) -> None:
        if (view := self._views.get(stored)) and view.table:
            self._views[stored] = replace(view, step=view.step._replace(withdrawn=sorted(file_ids)))

    def drop(self, stored: str) -> None:
        table = self.before.view(stored).table
        self._views[stored] = View(None, Step(stored, None, version=str(table.version) if table else None))

    def _steps(self) -> list[Step]:
        """They were added with parents first, and that is the order in which tables are dropped."""
        steps = [view.step for view in self._views.values()]
        records = [step for step in steps if step.table in (REJECTS, RECEIPTS)]
        written = [step for step in steps if step.staged and step not in records]
        return [*(step for step in steps if not step.staged), *reversed(written), *records]

    def _stage_foreign_values(self) -> None:
        """Rows that are withdrawn are gone by the time of their step, so others' values on them are read now."""
        head = Head(shapes=self.shapes, replaced=sorted(self.replaced))
        for stored, view in self._views.items():
            if view.table and view.staged and view.step.withdrawn and view.step.cleared:
                rows = with_foreign_values(head, view.step, view.table, view.staged)
                if rows is not view.staged:
                    staged = self.save(stored, rows.schema, rows.to_batches())
                    self._views[stored] = View(view.table, view.step._replace(staged=staged.names), staged)

    def commit(self, next_file_id: int, undone: Collection[int]) -> None:
        self._stage_foreign_values()
        for view in self._views.values():
            if view.table and view.staged:
                step = view.step
                _require_values(step.table, view.table, view.staged)
                write = Write(view.staged, step.id_column, step.cleared, step.partition_by, self.number, None)
                view.table.check(step.table, write)
        old, lake, steps = self.before.head, self.before.lake, self._steps()
        dropped = {step.table for step in steps if step.staged is None}
        marks = {**old.marks, **{step.table: self.number for step in steps}}
        rewritten = {**old.rewritten, **{step.table: self.number for step in steps if step.cleared is None}}
        head = replace(
            old,
            number=self.number,
            generation=self.generation,
            next_file_id=next_file_id,
            next_position=self._next_position,
            shapes=self.shapes,
            marks={name: number for name, number in marks.items() if name not in dropped},
            rewritten={name: number for name, number in rewritten.items() if name not in dropped},
            undone=sorted(undone),
            loaded_by_total=self.loaded_by_total,
            replaced=sorted(self.replaced),
            steps=steps,
        )
        staged = {stored: view.staged for stored, view in self._views.items() if view.staged}
        lake.staging().keep([file.path for rows in staged.values() for file in rows.files])
        # After any fault but a lost race, the head may have been published, and then it needs these files.
        files, self._files = self._files, []
        try:
            commits.publish(self.before, head)
        except StalePlanError:
            self._files = files
            raise
        commits.finish(lake, head, staged)

    def close(self) -> None:
        with suppress(OSError):
            for file in self._files:
                file.unlink(missing_ok=True)
            if self._scratch:
                self._scratch.cleanup()


def _require_values(name: str, table: LakeTable, staged: Staged) -> None:
    """Someone may have made a column NOT NULL, which Iceberg calls required."""
    for column in (own.name for own in table.schema if staged.num_rows and not own.nullable):
        if column not in staged.schema.names or any(rows[column].null_count for rows in staged.to_batches([column])):
            raise broken_constraint(name, f'NOT NULL on "{column}"')

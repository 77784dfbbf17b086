"""What a table format has to provide. Everything else is the same for all of them."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Protocol

import pyarrow as pa

from reconciler.errors import RefusedError, TargetError
from reconciler.model import Table
from reconciler.targets.lakes.staged import FileLayout, Staged
from reconciler.targets.notices import NoticeKeeper
from reconciler.targets.renames import Renames

NUMBER = "reconciler.commit"
"""The key under which a table's commit says which of the target's commits it is a part of."""


def stored_name(table: str) -> str:
    """Catalogs and URLs take few characters, so the others are spelled as Iceberg spells them in Avro."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda match: f"_x{ord(match[0]):X}", table)


def require_plain_path(path: Path) -> None:
    """Both libraries take a path for a URL, and would use another place than this one."""
    if mark := re.search("[%#?]", str(path)):
        raise TargetError(
            f'the path "{path}" has a "{mark[0]}", which its library cannot take.', "Choose another path."
        )


def broken_constraint(table: str, constraint: str) -> RefusedError:
    return RefusedError(
        f'a row breaks the constraint {constraint} of the table "{table}".', "Mend the file, or drop the constraint."
    )


class Write(NamedTuple):
    """One commit to one table. It creates the table, and adds the columns that the table lacks."""

    rows: Staged | pa.Table
    id_column: str
    cleared: Sequence[int] | None
    """The ids whose rows go. If there are any, they include those of `rows`.

    With None all rows go, and the columns take the types of `rows`.
    """
    partition_by: Sequence[str] | None
    """None leaves it as it is."""
    number: int
    """What `LakeTable.written` becomes."""
    mark: int | None
    """What `LakeTable.mark` becomes. With None, a table that has lost its history stays without one."""
    renames: Renames = MappingProxyType({})
    """The columns that get another name. All rows go then, and `rows` has the new names."""

    @property
    def note(self) -> dict[str, str]:
        """What the commit leaves in the table's history."""
        return {} if self.mark is None else {NUMBER: str(self.mark)}

    def reader(self, schema: pa.Schema) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(schema, (rows.cast(schema) for rows in self.rows.to_batches()))


class LakeTable(Protocol):
    """One version of a table."""

    version: object
    schema: pa.Schema
    written: int
    """The number of the last commit that reconciler made to it, or 0. Nothing that others do changes it."""

    @property
    def recorded_mark(self) -> int | None:
        """The mark in its history, or None if that does not reach back to one."""

    def mark(self) -> int:
        """The number of the last commit whose rows it has. A rollback takes this back."""
        return self.written if self.recorded_mark is None else self.recorded_mark

    def has_history(self) -> bool:
        """Without one, `mark` may have missed a rollback."""
        return self.recorded_mark is not None

    def check(self, name: str, write: Write) -> None:
        """Raises `TargetError` if something that others have set on it, but for NOT NULL, would refuse the write."""
        return

    def is_empty(self) -> bool: ...

    def scan(self, columns: Sequence[str], id_column: str, ids: Collection[int] | None) -> Iterator[pa.RecordBatch]: ...


class Staging(Protocol):
    """Where a commit's rows wait until every table has them. No reader looks there."""

    folder: Path | None
    """The place itself, if it is on this machine."""

    def keep(self, files: Collection[Path]) -> None:
        """Makes them durable under their names."""

    def fetch(self, name: str) -> AbstractContextManager[Path]: ...

    def names(self) -> Collection[str]: ...

    def remove(self, name: str) -> None: ...


class Lake(NoticeKeeper, Protocol):
    """Tables go by their `stored_name`. Every method raises `TargetError` when it fails."""

    name: str
    """How messages refer to it."""

    def lock(self) -> AbstractContextManager[None]:
        """Keeps other applies out where it is on this machine."""

    def staging(self) -> Staging: ...

    def open(self, name: str) -> LakeTable | None: ...

    def is_taken(self, name: str) -> bool:
        """Whether anything has the name, be it a table or not."""

    def stored_type(self, kind: pa.DataType) -> pa.DataType:
        return kind

    def file_layout(self, table: LakeTable | None, schema: pa.Schema) -> FileLayout:
        """How to stage rows, so that the table can take their files as they are."""

    def check_names(self, shape: Table) -> None:
        """Raises `RefusedError` if the format cannot have these columns in one table."""
        return

    def check_shape(self, table: LakeTable | None, old: Table, new: Table) -> None:
        """Raises `RefusedError` if the format cannot make this change."""
        return

    def check_rows(self, shape: Table, rows: pa.RecordBatch) -> None:
        """Raises `RefusedError` if the format would alter a value."""
        return

    def write(self, name: str, table: LakeTable | None, write: Write) -> None:
        """Durable when it returns. It fails if anyone has committed since `table` was opened, and uses that up."""

    def drop(self, name: str, version: str | None, is_wanted: Callable[[LakeTable], bool]) -> bool:
        """Removes the table with its files, unless it is wanted after all. Returns whether it is gone.

        It can be repeated after a crash. `version` is one that the table had.
        """

    def close(self) -> None: ...

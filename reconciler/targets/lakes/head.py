"""The one row of `_reconciler_meta`. Replacing it is the commit point of the whole target."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import orjson
import pyarrow as pa

from reconciler.errors import TargetError
from reconciler.model import FILE_ID, Merge, Table
from reconciler.names import from_stored
from reconciler.targets import receipts_table, too_new

FORMAT_VERSION = 1
META, RECEIPTS, REJECTS = "_reconciler_meta", receipts_table.NAME, "_reconciler_rejects"


class Step(NamedTuple):
    """One table's part of a commit. The fields that it shares with `Write` mean the same."""

    table: str
    staged: Sequence[str] | None
    """The names of the files of new rows. With None the table is dropped."""
    cleared: Sequence[int] | None = ()
    partition_by: Sequence[str] | None = None
    base: int = 0
    """The mark that the table had when the step was worked out."""
    withdrawn: Sequence[int] = ()
    """The files whose rows leave a parent before any table changes, so that none joins another version's children."""
    version: str | None = None
    """The version that the table had then."""
    old_columns: Mapping[str, str] | None = None
    """For a table of the user's, the columns that reconciler had made by then. Any other is someone else's."""
    renames: Mapping[str, str] = {}

    @property
    def id_column(self) -> str:
        return "file_id" if self.table == REJECTS else FILE_ID


@dataclass(frozen=True)
class Head:
    number: int = 0
    """It is even. The odd number before it is for withdrawing rows."""
    generation: str = ""
    next_file_id: int = 1
    next_position: int = 1
    shapes: Mapping[str, Table] = field(default_factory=dict)
    """That of a dropped table stays until the next commit, as others' rows may yet save the table."""
    marks: Mapping[str, int] = field(default_factory=dict)
    """For each stored table, the number of the last commit that changed it."""
    rewritten: Mapping[str, int] = field(default_factory=dict)
    """The same for the last commit that wrote all its rows."""
    undone: Sequence[int] = ()
    """The files that a rollback took rows from, until they are loaded again."""
    loaded_by_total: int = 0
    """The sum of the receipts' commit numbers, which shows a rollback of theirs once their history is gone."""
    replaced: Sequence[int] = ()
    """The files that this commit deletes, or loads again with other content."""
    steps: Sequence[Step] = ()
    """What this commit does, in order. The last step writes the receipts."""

    def as_row(self) -> pa.Table:
        content = orjson.dumps(asdict(self), default=tuple).decode()
        return pa.table({"format_version": [FORMAT_VERSION], "generation": [self.generation], "head": [content]})

    @staticmethod
    def from_rows(rows: Sequence[Mapping[str, Any]], lake: str) -> "Head":
        if any(row.get("format_version", 0) > FORMAT_VERSION for row in rows):
            raise too_new(lake)
        try:
            [row] = rows
            stored = orjson.loads(row["head"])
            shapes = {name: _shape(shape) for name, shape in stored["shapes"].items()}
            return Head(**stored | {"shapes": shapes, "steps": [Step(*step) for step in stored["steps"]]})
        except (ValueError, LookupError, TypeError) as error:
            raise altered(META, lake) from error


def _shape(stored: Mapping[str, Any]) -> Table:
    rule = stored["merge"]
    exact = {
        "merge": rule and Merge(tuple(rule[0]), tuple(rule[1]), rule[2]),
        "partition_by": tuple(stored["partition_by"]),
        "spellings": from_stored(stored["spellings"]),
    }
    return Table(**{**stored, **exact})


def altered(table: str, lake: str) -> TargetError:
    return TargetError(
        f'"{table}" in {lake} was dropped, edited or rolled back, so the receipts cannot be trusted.',
        "Restore its latest version. Or drop all the tables that reconciler made there, to load everything again.",
    )

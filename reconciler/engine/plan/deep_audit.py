"""For `--deep`: reads unchanged files again, and compares their values with those in a database."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from reconciler.engine.open_target import OpenTarget
from reconciler.engine.options import CHECKING
from reconciler.engine.plan.audit import Damage
from reconciler.engine.plan.plans import MappingPlan
from reconciler.engine.read.batches import Changed, ExistingTable, Failed, FileLoad, Loaded
from reconciler.engine.read.pipeline import read_batches
from reconciler.engine.session import Session
from reconciler.errors import SourceError
from reconciler.model import CURRENT_STATES, FILE_ID, LINE, Action, Effect, Kind, Receipt, Table
from reconciler.spec.models import Output
from reconciler.targets import QueriedTarget


async def compare_values(
    session: Session, open_target: OpenTarget, plan: MappingPlan, receipts: Sequence[Receipt]
) -> dict[int, Damage]:
    feed, files, target = plan.feed, plan.scan.files, open_target.target
    shapes = open_target.state.tables
    if not isinstance(target, QueriedTarget):
        return {}
    if any(name not in shapes or name in open_target.state.retyped for name in feed.tables):
        return {}
    readable = {
        r.file_id: r
        for r in receipts
        if r.state in CURRENT_STATES
        and r.path in files
        and (r.sha256, r.recipe) == (files[r.path].sha256, feed.settings.recipe_of(r.path))
    }
    if unread := len(receipts) - len(readable):
        plan.report.note(f"the values of {unread:,} of its files cannot be compared, as those are gone or changed")
    names = {name: _compared_columns(shapes[name], output) for name, output in feed.outputs.items()}

    # Undeclared columns whose headers look alike are named by what the table has.
    first, *others = (ExistingTable(shapes[name].spelled_columns, is_in_use=True) for name in feed.tables)
    existing = first._replace(others=dict(zip(feed.tables[1:], others, strict=True)))
    actions = (Action(Kind.ADD, r.path, Effect.LOAD_WHOLE, "", files[r.path], r.recipe, r) for r in readable.values())
    loads = [
        FileLoad(a, files[a.path], file_id, existing=existing) for file_id, a in zip(readable, actions, strict=True)
    ]
    expected, compared, progress = {name: _Sums() for name in names}, set(), session.control.progress
    progress.begin(CHECKING, len(loads), sum(load.content.size for load in loads))
    async with read_batches(session.control, feed, loads, allow_destroy=True) as batches:
        async for batch in batches:
            for rows in batch.rows:
                columns = {
                    name.lower(): column.to_pylist()
                    for name, column in zip(rows.batch.schema.names, rows.batch.columns, strict=True)
                }
                nulls = [None] * rows.batch.num_rows
                values = (columns.get(name.lower(), nulls) for name in names[rows.table])
                expected[rows.table].add(zip(*values, strict=True))
            for outcome in batch.outcomes:
                if isinstance(outcome, Loaded):
                    compared.add(outcome.load.file_id)
                elif isinstance(outcome, Changed):
                    session.refute(feed, path := outcome.load.action.path, outcome.load.content)
                    raise SourceError(f"{path} has changed, so it cannot be compared.", "The next apply loads it.")
                elif isinstance(outcome, Failed):
                    raise SourceError(f"{outcome.load.action.path} cannot be compared: {outcome.error.message}")
            progress.advance(CHECKING, len(batch.outcomes), batch.size)
    differing: set[int] = set()
    for table, sums in expected.items():
        actual = _Sums()
        await open_target.call(actual.add, target.values(shapes[table], names[table]))
        differing |= {file_id for file_id in compared if sums.by_file[file_id] != actual.by_file[file_id]}
    detail = "its values in the target differ from the file's"
    return {file_id: Damage(readable[file_id], "values_changed", detail) for file_id in differing}


def _compared_columns(table: Table, output: Output) -> list[str]:
    """Leaves out the columns whose values may depend on the time of the load."""
    declared = output.columns
    clocked = {name.lower() for name, column in declared.items() if column.value and "TIME" in column.value.names}
    clocked |= {name.lower() for name, column in declared.items() if clocked and column.expr}
    return [FILE_ID, LINE, *(name for name in table.columns if name.lower() not in clocked)]


_AS_SQLITE_STORES: Mapping[type, Callable[[Any], object]] = {
    bool: int,
    date: date.isoformat,
    datetime: lambda moment: moment.replace(tzinfo=None).isoformat(" "),
    Decimal: "{:f}".format,
    # SQLite keeps no sign on a zero.
    float: lambda number: number + 0.0,
}


class _Sums:
    """For each file, a sum of its rows' hashes, which does not depend on their order."""

    def __init__(self) -> None:
        self.by_file: dict[int, int] = defaultdict(int)

    def add(self, rows: Iterable[Sequence[Any]]) -> None:
        """Each row starts with its file's id."""
        for row in rows:
            plain = [spell(value) if (spell := _AS_SQLITE_STORES.get(type(value))) else value for value in row]
            # Of the text, since Python hashes some unequal numbers alike.
            self.by_file[row[0]] += hash(repr(plain))

"""For `--deep`: reads unchanged files again, and compares their values with those in a database."""

from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa

from reconciler.engine.compare.hashes import mixed, row_hashes
from reconciler.engine.open_target import OpenTarget
from reconciler.engine.plan.audit import Damage
from reconciler.engine.plan.compared_files import read_files, read_stored
from reconciler.engine.plan.plans import MappingPlan
from reconciler.engine.read.batches import Changed, ExistingTable, Failed, FileLoad
from reconciler.engine.session import Session
from reconciler.errors import SourceError
from reconciler.model import CURRENT_STATES, FILE_ID, LINE, Action, Effect, Kind, Receipt, Table
from reconciler.spec.models import Output
from reconciler.targets.adoption import UserTable


async def compare_values(
    session: Session, open_target: OpenTarget, plan: MappingPlan, receipts: Sequence[Receipt]
) -> dict[int, Damage]:
    feed, files = plan.feed, plan.scan.files
    shapes, user_tables = open_target.state.tables, open_target.state.user_tables
    if not feed.capabilities.is_database:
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
    columns = {
        name: _compared_columns(shapes[name], output, user_tables.get(name)) for name, output in feed.outputs.items()
    }

    # Undeclared columns whose headers look alike are named by what the table has.
    first, *others = (ExistingTable(shapes[name].spelled_columns, is_in_use=True) for name in feed.tables)
    existing = first._replace(others=dict(zip(feed.tables[1:], others, strict=True)), user_tables=user_tables)
    actions = (Action(Kind.ADD, r.path, Effect.LOAD_WHOLE, "", files[r.path], r.recipe, r) for r in readable.values())
    loads = [
        FileLoad(a, files[a.path], file_id, existing=existing) for file_id, a in zip(readable, actions, strict=True)
    ]
    expected, actual = _Sums(columns), _Sums(columns)
    for outcome in await read_files(session, feed, loads, expected.add):
        if isinstance(outcome, Changed):
            session.refute(feed, path := outcome.load.action.path, outcome.load.content)
            raise SourceError(f"{path} has changed, so it cannot be compared.", "The next apply loads it.")
        if isinstance(outcome, Failed):
            raise SourceError(f"{outcome.load.action.path} cannot be compared: {outcome.error.message}")
    await read_stored(session, feed, readable, actual.add)
    differing = {file_id for (_, file_id), _ in expected.sums.items() ^ actual.sums.items()}
    detail = "its values in the target differ from the file's"
    return {file_id: Damage(readable[file_id], "values_changed", detail) for file_id in differing}


def _compared_columns(table: Table, output: Output, user_table: UserTable | None) -> dict[str, str]:
    left_out = set(output.clocked_columns)
    for name in table.columns:
        # A file that lacks an undeclared column leaves it to its default.
        if (
            user_table
            and (own := user_table.find(name))
            and (own.is_respelled or (own.has_default and name not in output.types))
        ):
            left_out.add(name.lower())
    return {LINE: "integer"} | {name: kind for name, kind in table.columns.items() if name.lower() not in left_out}


class _Sums:
    """For each table and file, a sum of the rows' hashes, which does not depend on their order."""

    def __init__(self, columns: Mapping[str, Mapping[str, str]]) -> None:
        self._columns = columns
        self.sums: Counter[tuple[str, int]] = Counter()

    def add(self, table: str, rows: pa.RecordBatch) -> None:
        # Without mixing, two rows could swap a value and keep the sum.
        hashes = pa.table({FILE_ID: rows[FILE_ID], "hash": mixed(row_hashes(rows, self._columns[table]))})
        for own in hashes.group_by(FILE_ID, use_threads=False).aggregate([("hash", "sum")]).to_pylist():
            key = table, own[FILE_ID]
            self.sums[key] = (self.sums[key] + own["hash_sum"]) % 2**64

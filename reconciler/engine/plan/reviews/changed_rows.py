"""For `--diff`: compares the rows that a mapping's actions would load with those that they would take the place of."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from reconciler.column_types import ColumnType
from reconciler.concurrency import together
from reconciler.engine.compare.children import with_parents
from reconciler.engine.compare.examples import DiffFormatter
from reconciler.engine.compare.merges import FileRanks, KeyFilter, pick_winners
from reconciler.engine.compare.spools import ACTION, Spool, count_by
from reconciler.engine.compare.tables import TableComparison, find_id
from reconciler.engine.compare.unmatched import UnmatchedRows
from reconciler.engine.compare.values import looked_up
from reconciler.engine.mappings import Feed
from reconciler.engine.plan.compared_files import read_planned, read_stored
from reconciler.engine.plan.plans import MappingPlan
from reconciler.engine.read.batches import Loaded, Outcome
from reconciler.engine.read.row_pipeline import RowPipeline
from reconciler.engine.session import Session
from reconciler.formats import FormatOptions
from reconciler.model import FILE_ID, LINE, LINEAGE, PARENT_ROW, ROW, Action, Effect, Table
from reconciler.names import normalise
from reconciler.row_diff import RowDiff
from reconciler.targets import merging

_NOT_COMPARED = (*LINEAGE, ROW, PARENT_ROW, ACTION)
_NOT_AN_AMOUNT = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|code|no|nr|num|number|zip|postcode|phone|year|month|version))$"
    r"|(?i:^id[\W_])|[a-z](Id|ID|Key|Code|No|Number)$"
)
_COUNTS = ("added", "removed", "changed", "unchanged", "superseded")


class _Table:
    """One table's rows as they are read, and what comparing them finds."""

    def __init__(self, session: Session, feed: Feed, name: str, spools: ExitStack) -> None:
        self.output = output = feed.outputs[name]
        self.shape = feed.declared_tables[name]
        stored = session.open_target(feed.mapping.target).state.tables.get(name, Table(name)).columns
        before = {column.lower(): ColumnType.parse(kind) for column, kind in stored.items()}
        self._left_out = {*_NOT_COMPARED, *output.clocked_columns}
        self.columns: dict[str, str] = {}
        """Those that are compared, with their types."""
        self.learn(self.shape.columns)
        self.learn({column: kind if before[column.lower()].is_known else "text" for column, kind in stored.items()})
        unique = output.checks.unique if output.checks else ()
        if any(not column.load for name, column in output.columns.items() if name in unique):
            unique = ()
        named = output.merge.key if output.merge else unique if output.columns else tuple(map(normalise, unique))
        self.learn(dict.fromkeys(named, "text"))
        self.key = [column for column in map(Table(name, self.columns).find, named) if column]
        self.identity: list[str] = []
        """The columns that tell which row is which, its parent's included."""
        self.withheld: set[str] = set()
        summed = {
            column: kind
            for column, kind in self.columns.items()
            if ColumnType.parse(kind).is_number
            and before.get(column.lower(), ColumnType.parse(kind)).is_number
            and column not in self.key
            and not _NOT_AN_AMOUNT.search(column)
        }
        self.found = TableComparison(summed, session.control.check_stop)
        self.old, self.new, self.rivals = (spools.enter_context(Spool()) for _ in range(3))
        """Under `merge` all rows are read into `rivals`, and the two sides get the winners."""
        self.arriving: dict[str, None] = {}
        """The columns that the new rows have."""
        self.superseded: Counter[int] = Counter()

    def learn(self, columns: Mapping[str, str]) -> None:
        known = {*map(str.lower, self.columns), *self._left_out}
        self.columns |= {name: kind for name, kind in columns.items() if name.lower() not in known}

    def types_of(self, names: Sequence[str]) -> dict[str, str]:
        types = {FILE_ID: "integer", LINE: "integer", **self.shape.columns}
        return {name: types.get(name, "text") for name in names}


def _new_id(action: Action) -> int:
    """What stands for the file that an action brings. No stored file has a negative id."""
    return -1 - action.id


class RowComparison:
    """The outcome is what these actions would do together, if no others were carried out."""

    def __init__(self, session: Session, plan: MappingPlan, actions: Sequence[Action], spools: ExitStack) -> None:
        self._session = session
        self._plan = plan
        self._feed = feed = plan.feed
        self._actions = actions
        self._spools = spools
        self._merges = feed.mapping.mode == "merge"
        self._tables = {name: _Table(session, feed, name, spools) for name in feed.tables}
        self._leaving = {
            a.receipt.file_id: a.id for a in actions if a.receipt and a.effect in (Effect.LOAD_WHOLE, Effect.DROP)
        }
        self._replacing = pa.array([a.id for a in actions if a.receipt and a.effect is Effect.LOAD_WHOLE], pa.int64())
        self._stored_columns: dict[str, dict[str, None]] = {name: {} for name in feed.tables}

    async def read(self, *, afresh: bool) -> list[Outcome]:
        session, loading = self._session, [action for action in self._actions if action.loads]
        outcomes: list[Outcome] = []

        async def read_files() -> None:
            outcomes.extend(await read_planned(session, self._plan, loading, self._take_new, afresh=afresh))

        if self._merges:
            await read_files()
        else:
            await together([read_files(), read_stored(session, self._feed, self._leaving, self._take_old)])
        unread = {outcome.load.action.id for outcome in outcomes if not isinstance(outcome, Loaded)}
        self._actions = [action for action in self._actions if action.id not in unread]
        return outcomes

    @property
    def undeclared(self) -> dict[tuple[str, str], None]:
        """The undeclared columns that the files have, each after its table."""
        return {
            (name, column): None
            for name, table in self._tables.items()
            for column in table.arriving
            if column not in (FILE_ID, LINE, *table.shape.columns)
        }

    def _take_new(self, name: str, rows: pa.RecordBatch) -> None:
        table, actions = self._tables[name], rows[FILE_ID]
        table.arriving |= dict.fromkeys(rows.schema.names)
        rows = rows.set_column(rows.schema.get_field_index(FILE_ID), FILE_ID, pc.subtract(-1, actions))
        if self._merges:
            table.superseded.update(count_by(actions))
            table.rivals.append(rows)
        else:
            self._keep(table, rows.append_column(ACTION, actions), table.new, table.found.new)

    def _take_old(self, name: str, rows: pa.RecordBatch) -> None:
        table = self._tables[name]
        self._stored_columns[name] |= dict.fromkeys(rows.schema.names)
        self._keep(
            table, rows.append_column(ACTION, looked_up(rows[FILE_ID], self._leaving)), table.old, table.found.old
        )

    def _keep(self, table: _Table, rows: pa.RecordBatch, side: Spool, tally: UnmatchedRows) -> None:
        """The rows of a file that only comes or only goes are counted at once, and take no room."""
        is_needed = pc.is_in(rows[ACTION], self._replacing)
        if table.output.links or is_needed.true_count == len(rows):
            side.append(rows)
            return
        side.append(rows.filter(is_needed))
        tally.add_to_sums(rest := rows.filter(pc.invert(is_needed)))
        tally.add_unpaired(rest)

    async def compare(self) -> dict[int, RowDiff]:
        """Returns the diffs by action. A file that could not be read has none."""
        file_ranks = await self._read_rivals() if self._merges else None
        return await asyncio.to_thread(self._compare, file_ranks)

    async def _read_rivals(self) -> FileRanks:
        """Any loaded row may win a key or lose it, so all are read, and those whose keys are in play are kept."""
        session, feed, tables = self._session, self._feed, self._tables
        receipts = session.open_target(feed.mapping.target).receipts(table_name=feed.tables)
        paths = {receipt.file_id: receipt.path for receipt in receipts}
        file_ranks = _file_ranks(paths, self._actions)
        touched = file_ranks.actions.keys() & paths.keys()
        await read_stored(session, feed, touched, lambda name, rows: tables[name].rivals.append(rows))
        filters = {
            name: await asyncio.to_thread(KeyFilter, table.rivals.finish(), table.types_of(merging.key_of(table.shape)))
            for name, table in tables.items()
            if not merging.parent_of(table.shape)
        }

        def take(name: str, rows: pa.RecordBatch) -> None:
            tables[name].rivals.append(filters[name](rows) if name in filters else rows)

        await read_stored(session, feed, paths.keys() - touched, take)
        return file_ranks

    def _compare(self, file_ranks: FileRanks | None) -> dict[int, RowDiff]:
        wordings = {}
        for name, table in self._tables.items():
            table.learn(dict.fromkeys((*table.arriving, *self._stored_columns[name]), "text"))
            table.withheld = self._withheld(name, table)
            within = self._fill_sides(table, file_ranks)
            own = {column: kind for column, kind in table.columns.items() if column not in within}
            key = table.key
            if not key and (id_column := find_id((table.old, table.new), own)):
                key = [id_column]
            table.identity = key or within
            table.found.run(table.old, table.new, table.columns, key, within)
            wordings[name] = DiffFormatter(table.columns, table.identity, table.withheld, self._feed.project.redact)
        diffs = {action.id: self._diff_of(action, wordings) for action in self._actions}
        return {a.id: diffs[a.id] for a in self._actions if a.effect is not Effect.NOTHING or diffs[a.id].differing}

    def _fill_sides(self, table: _Table, file_ranks: FileRanks | None) -> list[str]:
        """Returns the columns that the rows have been given from their parents."""
        taken: dict[str, tuple[str, str]] = {}
        if file_ranks and not merging.parent_of(table.shape):
            shape = replace(
                table.shape, columns=dict.fromkeys(table.rivals.finish().names, "") | dict(table.shape.columns)
            )
            key, precedence = (table.types_of(names) for names in (merging.key_of(shape), merging.precedence(shape)))
            sides = table.old, table.new
            pick_winners(table.rivals, key, precedence, file_ranks, sides, self._session.control.check_stop)
        elif table.output.parent:
            parent = self._tables[table.output.parent]
            for column in parent.identity:
                name = f"{table.output.parent}.{column}"
                taken[name] = column, parent.columns[column]
                table.withheld |= {name} if column in parent.withheld else set()
            table.columns = {name: kind for name, (_, kind) in taken.items()} | table.columns
            table.old = self._children(table.rivals if file_ranks else table.old, parent.old, taken)
            table.new = self._children(table.rivals if file_ranks else table.new, parent.new, taken)
        table.old.finish()
        for rows in table.new.finish() if file_ranks else ():
            table.superseded.subtract(count_by(pc.subtract(-1, rows[FILE_ID])))
        table.new.finish()
        return list(taken)

    def _children(self, rows: Spool, parents: Spool, taken: Mapping[str, tuple[str, str]]) -> Spool:
        children = self._spools.enter_context(Spool())
        children.extend(with_parents(rows.finish(), parents, taken, follows_parents=self._merges))
        return children

    def _withheld(self, name: str, table: _Table) -> set[str]:
        feed = self._feed
        disclosures = []
        for variant in feed.mapping.variants:
            output = variant.outputs[feed.tables.index(name)]
            options = output.options_for(variant.format) if variant.format else FormatOptions(type="")
            disclosures.append(RowPipeline(feed, variant, name, output, options).disclosure)
        receipts = [action.receipt for action in self._actions if action.receipt]
        is_current = not self._merges and all(r.recipe == feed.settings.recipe_of(r.path) for r in receipts)
        arriving = set(map(str.lower, table.arriving))
        return {
            c
            for c in table.columns
            if not all(own.may_show(c, is_loaded=is_current or c.lower() in arriving) for own in disclosures)
        }

    def _diff_of(self, action: Action, wordings: Mapping[str, DiffFormatter]) -> RowDiff:
        extended = action.receipt if action.effect is Effect.LOAD_TAIL and not self._merges else None
        kept = {name: counts.rows for name, counts in extended.counts.items()} if extended else {}
        diffs = {
            name: wordings[name].diff_of(
                table.found, action.id, kept=kept.get(name, 0), superseded=table.superseded[action.id]
            )
            for name, table in self._tables.items()
        }
        if len(diffs) == 1:
            return diffs[self._feed.table]
        added, removed, changed, unchanged, superseded = (sum(getattr(d, n) for d in diffs.values()) for n in _COUNTS)
        return RowDiff(added, removed, changed, unchanged, superseded, tables=diffs)


def _file_ranks(paths: Mapping[int, str], actions: Sequence[Action]) -> FileRanks:
    """A file that is loaded again keeps its id, and a new one gets a higher id than any other."""
    after, ids, credited = dict(paths), {}, {}
    unused = max(paths, default=0) + 1
    for action in actions:
        is_stored = action.receipt is not None and action.receipt.file_id in paths
        file_id = action.receipt.file_id if action.receipt and is_stored else unused + action.id
        after[file_id] = action.path
        if is_stored and (action.effect is not Effect.LOAD_TAIL or action.moved_from):
            credited[file_id] = action.id
        if action.loads:
            ids[_new_id(action)], credited[_new_id(action)] = file_id, action.id
    places = merging.file_places(after)
    leaving = {a.receipt.file_id for a in actions if a.receipt and a.effect in (Effect.LOAD_WHOLE, Effect.DROP)}
    staying = {file_id: places[file_id] for file_id in paths.keys() - leaving}
    arriving = {new_id: places[file_id] for new_id, file_id in ids.items()}
    return FileRanks(merging.file_places(paths), staying | arriving, credited)

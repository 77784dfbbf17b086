"""A plan as the engine holds it: the actions and receipts behind the lines of the report."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler import paged
from reconciler.engine import entries
from reconciler.engine.executor import Executor
from reconciler.engine.mappings import Feed
from reconciler.engine.open_target import OpenTarget
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.audit import Audit, Damage
from reconciler.engine.plan.failures import Failures
from reconciler.engine.plan.purges import PurgePlan
from reconciler.engine.plan.scan import Scan
from reconciler.engine.plan.schema_changes import SchemaChange
from reconciler.engine.plan.versions import Versions
from reconciler.engine.report import Entry, MappingReport
from reconciler.engine.session import Session
from reconciler.model import Action, HoldCause, Kind, Receipt, Table, TableCounts
from reconciler.paged import ACTIONS


class ReviewContext(NamedTuple):
    session: Session
    executor: Executor
    options: PlanOptions
    now: str


class _Subsets(NamedTuple):
    of: Sequence[Action]
    runnable: Sequence[Action]
    held: Sequence[Action]
    with_receipt: Sequence[Action]


@dataclass
class MappingPlan:
    feed: Feed
    failures: Failures
    report: MappingReport
    """All that is known beside the actions."""
    scan: Scan = field(default_factory=lambda: Scan({}, []))
    actions: Sequence[Action] = ()
    """In path order. They may be on disk, so a pass over them takes time. They are replaced, never changed."""
    receipt_updates: dict[int, Receipt] = field(default_factory=dict)
    counts: MutableMapping[str, tuple[int, int, Mapping[str, TableCounts] | None]] = field(default_factory=dict)
    """The rows and bad rows of the files that planning has parsed, and the same by table if there are several."""
    undeclared: dict[tuple[str, str], None] = field(default_factory=dict)
    """The undeclared columns that those files would add, each after its table."""
    byte_sums: MutableMapping[str, int] = field(default_factory=dict)
    """The checksums of those files' rows."""
    versions: Versions = field(default_factory=Versions)
    went: list[Receipt] = field(default_factory=list)
    """The receipts whose files were there at the last apply, and are absent now."""
    foreseen_to_fail: list[Action] = field(default_factory=list)
    damaged: set[int] = field(default_factory=set)
    """The ids of the mapping's files that the audit found fault with."""
    owes_copies: bool = False
    """Whether an earlier apply left copies for `success_dir` or `error_dir` unmade."""
    unloaded: list[Receipt] = field(default_factory=list)
    """The receipts without rows: first as they are known, and after the reviews as they are to be recorded."""
    listed: Sequence[str] = ()
    """Those of their paths that the source has, including files at rest."""
    gone: Sequence[Receipt] = ()
    unselected: Sequence[Receipt] = ()
    """The loaded files that the mapping no longer selects."""
    _subsets: _Subsets = field(default=_Subsets((), (), (), ()), repr=False)

    def _sorted_out(self) -> _Subsets:
        if self._subsets.of is not self.actions:
            notable = [action for action in self.actions if action.receipt or action.hold]
            held = [action for action in notable if action.hold]
            runnable = paged.collect((a for a in self.actions if not a.hold), ACTIONS) if held else self.actions
            self._subsets = _Subsets(self.actions, runnable, held, [action for action in notable if action.receipt])
        return self._subsets

    @property
    def runnable(self) -> Sequence[Action]:
        return self._sorted_out().runnable

    @property
    def held(self) -> Sequence[Action]:
        return self._sorted_out().held

    @property
    def with_receipt(self) -> Sequence[Action]:
        """The actions that concern a loaded file. Most reviews need no others, and these are in memory."""
        return self._sorted_out().with_receipt

    @property
    def runnable_with_receipt(self) -> list[Action]:
        return [action for action in self.with_receipt if not action.hold]

    def held_report(self) -> MappingReport:
        """A copy of the report with the held actions, for the others to be added to."""
        report = copy.copy(self.report)
        vars(report).update({name: list(value) for name, value in vars(report).items() if isinstance(value, list)})
        for action in self.held:
            self.list_for_held(report, action).append(entries.of_action(action))
        return report

    def list_for_held(self, report: MappingReport, action: Action) -> list[Entry]:
        """A sender who is told what became of a file may send it again, so there a copy is no trouble."""
        is_copy = action.hold and action.hold.cause is HoldCause.DUPLICATE and action.kind is Kind.ADD
        return report.ignored if is_copy and self.feed.source_options.tells_of_failures else report.held


@dataclass
class TablePlan:
    wanted: Table
    existing: Table | None
    """Once a purge is allowed, the table as that leaves it."""
    declared: Table
    """What all the table's mappings declare, including those that are not being planned."""
    restored: Table
    """The columns that someone else has retyped, with the types that they are to get back."""
    mappings: list[MappingPlan]
    changes: list[SchemaChange] = field(default_factory=list)
    audit: Audit = field(default_factory=Audit)
    purge: PurgePlan = field(default_factory=PurgePlan)
    renames: Mapping[str, str] = field(default_factory=dict)
    """The columns to rename before anything else. `existing` has their new names."""

    @property
    def name(self) -> str:
        return self.wanted.name

    @property
    def loads_anything(self) -> bool:
        return any(action.loads for mapping in self.mappings for action in mapping.runnable)


@dataclass
class GroupPlan:
    """The unit of planning: the tables that mappings connect, since a file changes in all its tables at once."""

    open_target: OpenTarget
    tables: dict[str, TablePlan]
    mappings: list[MappingPlan]
    voided: list[Receipt] = field(default_factory=list)
    """Receipts all of whose tables the target has lost."""
    expired: list[Receipt] = field(default_factory=list)
    """Receipts marked for reloading, because the target has lost part of them or their values are to be converted."""
    orphaned: list[Receipt] = field(default_factory=list)
    """Receipts that belong to no declared mapping."""
    damage: dict[int, Damage] = field(default_factory=dict)
    """What the audits of all the tables found, by file id."""
    all_or_nothing: bool = False

    @property
    def receipt_updates(self) -> dict[int, Receipt]:
        updates = {receipt.file_id: receipt for receipt in self.expired}
        for plan in self.mappings:
            updates |= plan.receipt_updates
        return updates

    @property
    def has_schema(self) -> bool:
        return self.mappings[0].feed.capabilities.has_schema

    @property
    def has_lost_a_column(self) -> bool:
        return any(name in self.open_target.state.damaged for name in self.tables)

    @property
    def loads_anything(self) -> bool:
        return any(table.loads_anything for table in self.tables.values())

    def describe(self, table: str, change: SchemaChange) -> str:
        """Where there are several tables, it says which."""
        is_plain = len(self.tables) == 1 or change.creates
        return change.description if is_plain else f'in "{table}", {change.description}'

    @property
    def changes_schema(self) -> bool:
        return any(table.changes for table in self.tables.values())

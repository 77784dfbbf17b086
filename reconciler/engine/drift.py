"""Drift: a plan with `--repair`, sorted by cause into findings."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from reconciler import phrases
from reconciler.engine import entries
from reconciler.engine.control import timestamp
from reconciler.engine.executor import Executor
from reconciler.engine.open_target import OpenTarget
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.audit import Audit
from reconciler.engine.plan.group import unrestored
from reconciler.engine.plan.plans import GroupPlan, MappingPlan, TablePlan
from reconciler.engine.plan.project import ProjectPlan, make_plan
from reconciler.engine.plan.purges import is_cleared
from reconciler.engine.plan.reviews.calendar import Calendar, FilesByPeriod
from reconciler.engine.report import FORMAT_VERSION, MappingReport, folded
from reconciler.engine.session import Session
from reconciler.errors import LockedError
from reconciler.ledger import RunFigures
from reconciler.model import Action, Kind, Receipt

SIDES = {
    "source": ("error", "failed", "held", "lost", "missing", "overdue", "new", "changed", "moved", "gone", "ignored"),
    "spec": ("recipe_changed", "schema_changed", "orphaned", "unselected"),
    "target": (
        *("missing_table", "missing_column", "column_retyped", "rows_missing", "rows_added", "values_changed"),
        *("copy_removed", "copy_altered", "foreign_rows", "foreign_file"),
    ),
}
"""The kinds of finding."""


class Finding(NamedTuple):
    mapping: str
    path: str
    """Empty for one about a whole mapping or table."""
    kind: str
    detail: str
    is_drift: bool = True
    """False where things are as the specs want them, as with a gone file whose rows are to be kept."""


class RejectedRow(NamedTuple):
    mapping: str
    path: str
    line: int
    column: str | None
    value: str | None
    reason: str
    table: str | None = None
    """Set where the file has several."""
    part: str | None = None
    """The archive's member or the sheet."""


@dataclass
class Health:
    name: str
    source: str
    target: str
    table: str
    status: Literal["in step", "drifted", "failing", "starting"]
    """`failing` is what makes an apply exit with status 1. Only the live page has `starting`."""
    files: int
    rows: int | None
    """None for raw files."""
    rejected_rows: int
    last_arrival: str | None
    """When new content was last loaded."""
    expected_within: float | None
    notes: list[str]
    tables: list[str] = field(default_factory=list)
    """All the tables that it fills, of which `table` is the first."""


@dataclass
class Drift:
    checked_at: str
    deep: bool
    mappings: list[Health] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """Those that are drift come first, and the gravest first among them."""
    runs: list[RunFigures] = field(default_factory=list)
    """The latest runs, oldest first."""
    rejects: list[RejectedRow] = field(default_factory=list)
    """The first of them. Each mapping's health has the whole count."""
    calendars: dict[str, Calendar] = field(default_factory=dict)
    """By mapping, for those that have `expect.every`."""

    @property
    def ok(self) -> bool:
        return all(mapping.status != "failing" for mapping in self.mappings)

    @property
    def has_drift(self) -> bool:
        return any(finding.is_drift for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "ok": self.ok,
            "has_drift": self.has_drift,
            "checked_at": self.checked_at,
            "deep": self.deep,
            "findings": [finding._asdict() for finding in self.findings],
            "mappings": [vars(mapping) for mapping in self.mappings],
        }


_ATTEMPTS = 5
_MOST_RUNS = 60
_MOST_REJECTS = 2000
_GRAVEST_FIRST = (*SIDES["source"][:6], *SIDES["target"], *SIDES["spec"], *SIDES["source"][6:])


async def find_drift(session: Session, options: PlanOptions) -> Drift:
    plan = await _plan_at_one_moment(session, replace(options, repair=True))
    drift = Drift(plan.now, options.deep, runs=session.ledger.run_figures(_MOST_RUNS))
    for group in plan.groups:
        for mapping in group.mappings:
            found = list(_findings(group, mapping))
            drift.findings += found
            drift.mappings.append(await _health(session, group, mapping, found, drift.rejects))
            if calendar := calendar_of(group, mapping, plan.now):
                drift.calendars[mapping.feed.name] = calendar
    for orphan in plan.orphans:
        counts = f"{phrases.count(orphan.rows, 'row')} of {phrases.count(orphan.files, 'file')}"
        detail = f"it left {counts} in {orphan.target}.{orphan.table}; `reconciler destroy` removes them"
        drift.findings.append(Finding(orphan.mapping, "", "orphaned", detail))
    drift.mappings.sort(key=lambda health: health.name)
    drift.findings.sort(key=gravest_first)
    return drift


def gravest_first(finding: Finding) -> tuple[bool, int, str, str]:
    return not finding.is_drift, _GRAVEST_FIRST.index(finding.kind), finding.mapping, finding.path


def calendar_of(group: GroupPlan, plan: MappingPlan, now: str) -> Calendar | None:
    expect = plan.feed.mapping.expect
    return (
        FilesByPeriod(group, plan, expect, now).calendar()
        if expect and expect.every and not plan.report.error
        else None
    )


async def _plan_at_one_moment(session: Session, options: PlanOptions) -> ProjectPlan:
    """An apply that commits meanwhile would look like tampering."""
    for _ in range(_ATTEMPTS):
        plan = await make_plan(session, Executor(session), options, timestamp())
        suspect = {
            group.open_target
            for group in plan.groups
            if group.damage or any(_is_suspect(table) for table in group.tables.values())
        }
        if all([await open_target.is_current() for open_target in suspect]):
            return plan
    raise LockedError("an apply keeps changing the target, so it cannot be checked.", "Try again when that has ended.")


def _is_suspect(table: TablePlan) -> bool:
    return bool(table.audit.foreign_rows or table.audit.foreign_files or table.audit.merge_fault)


def _findings(group: GroupPlan, plan: MappingPlan) -> Iterator[Finding]:
    yield from file_findings(group, plan)
    for table in group.tables.values():
        if plan is table.mappings[0]:
            yield from _table_findings(group, table, plan.feed.name)


def report_findings(report: MappingReport) -> Iterator[Finding]:
    """The troubles that a report names."""
    name = report.name
    for kind, text in (("error", report.error), ("overdue", report.overdue)):
        if text:
            yield Finding(name, "", kind, " ".join(text.splitlines()))
    yield from (Finding(name, entry.path, "failed", entries.fault_text(entry)) for entry in report.failed)
    yield from (Finding(name, e.path if e.action in set(Kind) else "", "held", e.reason) for e in report.held)
    yield from (Finding(name, entry.path, "lost", entry.reason) for entry in report.lost)
    yield from (Finding(name, entry.path, "missing", entry.reason) for entry in report.missing)


def file_findings(group: GroupPlan, plan: MappingPlan) -> Iterator[Finding]:
    """All but those about the state of a table."""
    name, report = plan.feed.name, plan.report
    yield from report_findings(report)
    unloaded = {(receipt.path, receipt.sha256) for receipt in plan.unloaded if receipt.state != "pending"}
    kept = (receipt for receipt in plan.gone if (receipt.path, receipt.sha256) not in unloaded)
    yield from (Finding(name, receipt.path, "gone", "it is kept in the target", False) for receipt in kept)
    for receipt in plan.unselected:
        detail = f"it is kept in the target until {entries.removal_command(name, receipt.path)}"
        yield Finding(name, receipt.path, "unselected", detail, False)
    yield from (Finding(name, e.path, "ignored", e.reason, False) for e in (*report.ignored, *report.waiting))

    damaged = [damage for damage in group.damage.values() if damage.receipt.mapping in plan.feed.names]
    damaged = [damage for damage in damaged if (damage.receipt.path, damage.receipt.sha256) not in unloaded]
    yield from (Finding(name, damage.receipt.path, damage.kind, damage.detail) for damage in damaged)
    to_repair = {(damage.receipt.path, damage.receipt.sha256) for damage in damaged}
    for action in plan.actions:
        if action.hold:
            yield Finding(name, action.path, "held", action.full_reason)
        elif (action.path, action.content and action.content.sha256) not in to_repair:
            yield Finding(name, action.path, _cause(action), action.reason)


def audit_findings(audit: Audit, table: str, mapping: str) -> Iterator[Finding]:
    if audit.foreign_rows:
        detail = f'"{table}" has {phrases.count(audit.foreign_rows, "row")} that no file gave'
        yield Finding(mapping, "", "foreign_rows", detail)
    for path in audit.foreign_files:
        yield Finding(mapping, entries.printable(path), "foreign_file", "reconciler did not write it")


def _table_findings(group: GroupPlan, table: TablePlan, mapping: str) -> Iterator[Finding]:
    yield from audit_findings(table.audit, table.name, mapping)
    state = group.open_target.state
    is_told_by_file = table.name in state.damaged or (table.name in state.retyped and group.damage)
    if table.existing and not is_told_by_file:
        for change in table.changes:
            kind, detail = change.mends or ("schema_changed", group.describe(table.name, change))
            yield Finding(mapping, "", kind, detail)


def _cause(action: Action) -> str:
    if action.kind in (Kind.REPLACE, Kind.EXTEND):
        return "recipe_changed" if action.content and not action.brings_new_content else "changed"
    return {Kind.ADD: "changed" if action.supersedes else "new", Kind.MOVE: "moved", Kind.DELETE: "gone"}[action.kind]


def rows_shown(audits: Mapping[str, Audit], receipts: Sequence[Receipt]) -> int:
    """A merged table has fewer rows than were loaded."""
    merged = {table: audit.shown for table, audit in audits.items() if audit.shown is not None}
    return sum(
        merged[table].get(receipt.file_id, 0) if table in merged else counts.rows
        for receipt in receipts
        for table, counts in receipt.counts.items()
    )


async def first_rejects(
    open_target: OpenTarget, mapping: str, receipts: Iterable[Receipt], most: int
) -> list[RejectedRow]:
    rejects: list[RejectedRow] = []
    for receipt in receipts:
        if receipt.rejected_count and (room := most - len(rejects)):
            some = await open_target.call(
                lambda r=receipt, most=room: [*itertools.islice(open_target.target.rejects(r.file_id), most)]
            )
            rejects += [
                RejectedRow(mapping, receipt.path, r.line, r.column_name, r.value, r.reason, r.table_name, r.part)
                for r in some
            ]
    return rejects


async def _health(
    session: Session, group: GroupPlan, plan: MappingPlan, found: list[Finding], rejects: list[RejectedRow]
) -> Health:
    """Adds to `rejects` while there is room."""
    feed, open_target, mapping = plan.feed, group.open_target, plan.feed.mapping
    receipts = open_target.receipts(table_name=feed.tables, mapping=feed.names)
    # Until a purge is allowed, the rejects may quote a column that has become private.
    awaits_purge = any(entry.action == "purge" for own in group.mappings for entry in own.report.held)
    # A mapping that could not be planned has no holds to go by.
    may_await_one = any(
        own.report.error and not is_cleared(session.ledger, session.project, own.feed.name) for own in group.mappings
    )
    if not (open_target.error or awaits_purge or may_await_one):
        rejects += await first_rejects(open_target, feed.name, receipts, _MOST_REJECTS - len(rejects))
    drifted = any(finding.is_drift for finding in found)
    fails = not plan.held_report().ok or any(unrestored(open_target, t) for t in feed.declared_tables.values())
    return Health(
        feed.name,
        mapping.source,
        mapping.target,
        feed.table,
        "failing" if fails else "drifted" if drifted else "in step",
        len(receipts),
        None if mapping.is_raw else rows_shown({name: table.audit for name, table in group.tables.items()}, receipts),
        sum(receipt.rejected_count for receipt in receipts),
        max((receipt.arrived_at for receipt in receipts), default=None),
        mapping.expect.new_file_within if mapping.expect else None,
        folded(plan.report.notes),
        list(feed.tables),
    )

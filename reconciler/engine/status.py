"""Drift in two halves that cost less than the whole: what a plan has seen of the source, and what a target holds."""

import traceback
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from reconciler.engine.control import timestamp
from reconciler.engine.drift import (
    Finding,
    RejectedRow,
    audit_findings,
    calendar_of,
    file_findings,
    first_rejects,
    report_findings,
    rows_shown,
)
from reconciler.engine.executor import Executor
from reconciler.engine.options import PlanOptions
from reconciler.engine.plan.audit import audit_table
from reconciler.engine.plan.project import ProjectPlan, make_plan
from reconciler.engine.plan.purges import is_cleared
from reconciler.engine.plan.reviews.calendar import Calendar
from reconciler.engine.report import MappingReport
from reconciler.engine.session import Session
from reconciler.errors import ReconcilerError
from reconciler.spec.project import Project

MOST_OF_A_KIND = 500


@dataclass
class Findings:
    """The first of each kind, and a count of all those that are drift."""

    first: list[Finding] = field(default_factory=list)
    kinds: Counter[str] = field(default_factory=Counter)
    left_out: int = 0

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> "Findings":
        found, seen = cls(), Counter[str]()
        for finding in findings:
            seen[finding.kind] += 1
            if finding.is_drift:
                found.kinds[finding.kind] += 1
            if seen[finding.kind] <= MOST_OF_A_KIND:
                found.first.append(finding)
        found.left_out = seen.total() - len(found.first)
        return found

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(self.first + other.first, self.kinds + other.kinds, self.left_out + other.left_out)


@dataclass
class MappingStatus:
    """How a mapping stood when it was last planned or applied."""

    at: str
    project: Project
    report: MappingReport
    """Without its actions, which may be many."""
    findings: Findings
    calendar: Calendar | None = None

    @classmethod
    def of_failure(cls, project: Project, name: str, error: Exception) -> "MappingStatus":
        mapping = project.spec.mappings[name]
        cause = str(error)
        if not isinstance(error, ReconcilerError):
            cause = f"an unexpected {type(error).__name__}.\n{''.join(traceback.format_exception(error))}"
        report = MappingReport(
            name, mapping.source, mapping.target, project.table_of(name), error=project.redact(cause)
        )
        return cls(timestamp(), project, report, Findings.of(report_findings(report)))


def observe(plan: ProjectPlan, applied: MappingReport | None = None) -> MappingStatus:
    """The plan is of one mapping. `applied` is what came of carrying it out."""
    [group], [mapping] = plan.groups, plan.mappings
    if applied:
        left = {entry.path for entry in applied.left}
        actions = [action for action in mapping.runnable if action.path in left] if left else []
        mapping = replace(mapping, report=applied, actions=actions)
    report = replace(applied or mapping.held_report(), actions=[], left=[], consumed=[])
    findings = Findings.of(file_findings(group, mapping))
    return MappingStatus(timestamp(), mapping.feed.project, report, findings, calendar_of(group, mapping, plan.now))


async def look_at(session: Session, name: str) -> MappingStatus:
    """Plans a mapping, and applies nothing."""
    plan = await make_plan(session, Executor(session), PlanOptions(), timestamp(), [session.mappings[name]])
    [mapping] = plan.mappings
    await session.control.unless_stopped(mapping.feed.files.keep_if_withdrawn(mapping.scan.files))
    return observe(plan)


@dataclass
class TargetContents:
    """What a mapping's target has."""

    findings: Findings = field(default_factory=Findings)
    rows: int | None = None
    rejects: list[RejectedRow] = field(default_factory=list)
    error: str | None = None
    """Why the target could not be read."""


async def read_target_contents(session: Session, mapping: str) -> TargetContents | None:
    """Asks nothing of the source. Returns None if a commit came in between, since that would look like tampering."""
    config = session.mappings[mapping]
    open_target = session.open_target(config.mapping.target)
    await open_target.refresh(config.tables)
    tables = [table for table in config.tables if table not in open_target.state.foreign]
    audits = {table: await audit_table(open_target, table, deep=False) for table in tables}
    unloaded = {(receipt.path, receipt.sha256) for receipt in open_target.unloaded(config.names)}
    damaged = {
        receipt.file_id: Finding(mapping, receipt.path, kind, detail)
        for audit in audits.values()
        for receipt, kind, detail in audit.damage.values()
        if receipt.mapping in config.names and (receipt.path, receipt.sha256) not in unloaded
    }
    findings = list(damaged.values())
    for table, audit in audits.items():
        findings += audit_findings(audit, table, mapping)
        if audit.merge_fault:
            findings.append(Finding(mapping, "", *audit.merge_fault))
    receipts = open_target.receipts(table_name=config.tables, mapping=config.names)
    room = MOST_OF_A_KIND if is_cleared(session.ledger, session.project, mapping) else 0
    rejects = await first_rejects(open_target, mapping, reversed(receipts), room)
    if findings and not await open_target.is_current():
        return None
    return TargetContents(Findings.of(findings), rows_shown(audits, receipts), rejects)

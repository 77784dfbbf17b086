"""The views of the live page: all the mappings, one mapping, and one file."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from reconciler import phrases
from reconciler.engine.control import timestamp
from reconciler.engine.drift import Health, RejectedRow, gravest_first
from reconciler.engine.plan.reviews.calendar import Calendar
from reconciler.engine.report import MappingReport, Report
from reconciler.engine.status import Findings
from reconciler.ledger.browsing import BrowsedLedger
from reconciler.views.drift import MENDED_BY_APPLY, MENDED_BY_REPAIR
from reconciler.views.drift_html import TONES, listings, render
from reconciler.views.report import MISSING_ADVICE, TROUBLES, advice_on_holds, lost_advice, remedies

_FILES_A_PAGE = 25
_MOST_ACTIONS = 8
_MOST_EVENTS = 100
_MOST_LISTED = 2000
_MOST_RUNS = 60
_MOST_VERSIONS = 20


@dataclass
class LiveMapping:
    health: Health
    names: Sequence[str]
    """Those under which it may have receipts."""
    report: MappingReport
    findings: Findings
    calendar: Calendar | None
    rejects: list[RejectedRow]
    is_cleared: bool
    """False while faults of the past may quote a column that has become private."""
    checked_at: str | None
    running_since: str | None
    due_at: str | None
    is_watched: bool
    is_raw: bool


class Step(NamedTuple):
    """What to do about one kind of finding."""

    kind: str
    advice: Sequence[str]
    cause: str = ""
    """An error's own text."""


def overview(ledger: BrowsedLedger, mappings: Sequence[LiveMapping], spec_fault: str | None) -> str:
    statuses = Counter[str](mapping.health.status for mapping in mappings)
    gravest = next((status for status in TONES if statuses[status]), "in step")
    total = phrases.count(len(mappings), "mapping")
    if statuses[gravest] == len(mappings):
        verdict = f"{'All ' * (len(mappings) > 1)}{total} {gravest}."
    else:
        verdict = f"Of {total}, {', '.join(f'{statuses[s]:,} {s}' for s in TONES if statuses[s])}."
    return _render(
        "live.html",
        mappings,
        spec_fault,
        verdict=verdict,
        tone=TONES[gravest],
        actions=ledger.latest_actions([mapping.health.name for mapping in mappings], _MOST_ACTIONS),
        runs=ledger.run_figures(_MOST_RUNS),
    )


def of_mapping(ledger: BrowsedLedger, mapping: LiveMapping, search: str, page: int, spec_fault: str | None) -> str:
    health = mapping.health
    count = ledger.count_receipts(health.target, mapping.names, search)
    page = min(page, max(1, math.ceil(count / _FILES_A_PAGE)))
    first = (page - 1) * _FILES_A_PAGE
    return _render(
        "live_mapping.html",
        [mapping],
        spec_fault,
        verdict=f"{health.name} is {health.status}.",
        tone=TONES[health.status],
        own=mapping,
        steps=list(_steps(mapping.report, mapping.findings.kinds)),
        receipts=ledger.latest_receipts(health.target, mapping.names, search, first, _FILES_A_PAGE),
        paging={"search": search, "page": page, "first": first, "count": count},
        runs=ledger.run_figures(_MOST_RUNS, health.name),
    )


def of_file(ledger: BrowsedLedger, mapping: LiveMapping, path: str, spec_fault: str | None) -> str | None:
    """Returns None for a file of which nothing is known."""
    findings = Findings.of(finding for finding in mapping.findings.first if path and finding.path == path)
    receipts = ledger.receipts(mapping.health.target, mapping=mapping.names, path=[path])
    receipts.sort(key=lambda receipt: receipt.file_id, reverse=True)
    events = ledger.history_of(mapping.names, path, _MOST_EVENTS) if path else []
    if not (findings.first or receipts or events):
        return None
    if not mapping.is_cleared:
        events = [event._replace(reason="(private)") if event.outcome == "failed" else event for event in events]
    lists: dict[str, Any] = {
        name: [entry for entry in getattr(mapping.report, name) if entry.path == path] for name in TROUBLES
    }
    own = replace(
        mapping,
        health=replace(mapping.health, rejected_rows=sum(receipt.rejected_count for receipt in receipts)),
        findings=findings,
        rejects=[reject for reject in mapping.rejects if reject.path == path],
    )
    return _render(
        "live_file.html",
        [own],
        spec_fault,
        verdict=path,
        own=own,
        steps=list(_steps(replace(mapping.report, overdue=None, **lists), findings.kinds)),
        receipts=receipts[:_MOST_VERSIONS],
        versions=len(receipts),
        events=events,
    )


def problem(verdict: str, cause: str) -> str:
    return _render("live_problem.html", [], None, verdict=verdict, tone="bad", cause=cause)


def _render(template: str, mappings: Sequence[LiveMapping], spec_fault: str | None, **values: Any) -> str:
    findings = sorted((finding for mapping in mappings for finding in mapping.findings.first), key=gravest_first)
    rejects = [reject for mapping in mappings for reject in mapping.rejects]
    return render(
        template,
        is_live=True,
        now=timestamp(),
        spec_fault=spec_fault,
        turns={mapping.health.name: mapping for mapping in mappings},
        kinds={mapping.health.name: mapping.findings.kinds for mapping in mappings},
        all_findings=len(findings) + sum(mapping.findings.left_out for mapping in mappings),
        **listings([mapping.health for mapping in mappings], findings, rejects, _MOST_LISTED, has_links=True),
        **values,
    )


def _steps(report: MappingReport, kinds: Counter[str]) -> Iterator[Step]:
    only = f"--only {shlex.quote(report.name)}"
    if report.error:
        yield Step("error", ["Mend this, and the next turn tries again."], report.error)
    if kinds["failed"]:
        yield Step(
            "failed", ["Have the file sent again, or change the spec so that it loads.", *remedies(report.failed)]
        )
    if kinds["held"]:
        look = f"`reconciler plan {only} --diff` shows what is held, row by row."
        yield Step("held", [look, *remedies(report.held), *advice_on_holds(Report([report]))])
    if report.lost:
        yield Step("lost", [lost_advice(report.name, [entry.path for entry in report.lost])])
    if report.missing:
        yield Step("missing", [MISSING_ADVICE])
    if report.overdue:
        yield Step("overdue", ["Ask the sender for the next file, or raise new_file_within in the mapping's expect."])
    if damage := next((kind for kind in kinds if kind in MENDED_BY_REPAIR), None):
        yield Step(damage, [f"`reconciler apply {only} --repair` reloads the files, if the source still has them."])
    if foreign := next((kind for kind in kinds if kind.startswith("foreign")), None):
        yield Step(foreign, ["Remove from the target what no file gave, since reconciler leaves it alone."])
    if kinds.keys() & MENDED_BY_APPLY and not report.error:
        yield Step("pending", [f"The next turn makes the pending changes. `reconciler apply {only}` makes them now."])

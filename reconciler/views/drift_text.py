"""A drift report on the terminal."""

from collections import defaultdict

from reconciler.engine.drift.report import Drift, Finding
from reconciler.views.drift_wording import advice, findings_by_mapping, label, state, verdict
from reconciler.views.terminal import WIDEST_CELL, padded, safe, say, width_of

_MOST_LINES = 10
_COLOURS = {"in step": "green", "drifted": "yellow", "failing": "red"}


def show_drift(drift: Drift) -> None:
    healths = {health.name: health for health in drift.mappings}
    for name, findings in findings_by_mapping(drift).items():
        if health := healths.get(name):
            say(f"{name}: {state(health)}", _COLOURS[health.status], bold=True)
        else:
            say(f"{name}: not declared", "yellow", bold=True)
        _show_findings(findings)
        for note in health.notes if health else ():
            say(f"  note: {note}")
    say(verdict(drift), bold=True)
    if text := advice(drift):
        say(text)


def _show_findings(findings: list[Finding]) -> None:
    by_kind: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_kind[finding.kind].append(finding)
    kinds = max(map(len, by_kind), default=0)
    paths = max((width_of(safe(f.path)) for group in by_kind.values() for f in group[:_MOST_LINES]), default=0)
    for kind, group in by_kind.items():
        start = f"  {label(kind):{kinds}}   "
        for finding in group[:_MOST_LINES]:
            path = f"{padded(safe(finding.path), min(paths, WIDEST_CELL))}   " if finding.path else ""
            say(f"{start}{path}{finding.detail}")
        if len(group) > _MOST_LINES:
            say(f"{start}and {len(group) - _MOST_LINES:,} more; --json lists them all")

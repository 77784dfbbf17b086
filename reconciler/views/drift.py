"""A drift report on the terminal and as Markdown, and the sentences that the web page shares."""

from collections import defaultdict

from reconciler import phrases
from reconciler.engine.drift import SIDES, Drift, Finding, Health
from reconciler.views.markdown import MOST_ROWS, code, file_table, within_a_comment
from reconciler.views.report import MISSING_ADVICE, lost_advice
from reconciler.views.terminal import WIDEST_CELL, padded, safe, say, width_of

MENDED_BY_REPAIR = set(SIDES["target"]) - {"foreign_rows", "foreign_file"}
MENDED_BY_APPLY = {"new", "changed", "moved", "gone", "recipe_changed", "schema_changed"}


def verdict(drift: Drift) -> str:
    total = phrases.count(len(drift.mappings), "mapping")
    if not drift.has_drift:
        return f"No drift in {total}."
    findings = phrases.count(sum(finding.is_drift for finding in drift.findings), "finding")
    counts = {status: sum(m.status == status for m in drift.mappings) for status in ("failing", "drifted", "in step")}
    return f"Drift: {findings}. Of {total}, {', '.join(f'{n:,} {status}' for status, n in counts.items() if n)}."


def advice(drift: Drift) -> str:
    kinds = {finding.kind for finding in drift.findings if finding.is_drift}
    steps = []
    if kinds & MENDED_BY_REPAIR:
        deep = " --deep" if drift.deep else ""
        steps.append(f"`reconciler apply --repair{deep}` reloads the files concerned, if the source still has them.")
    elif kinds & MENDED_BY_APPLY:
        steps.append("`reconciler apply` makes the pending changes.")
    if kinds & {"error", "failed", "held"}:
        steps.append("`reconciler plan` says what to do about those that fail or are held.")
    if lost := [finding for finding in drift.findings if finding.kind == "lost"]:
        is_of_one = all(finding.mapping == lost[0].mapping for finding in lost)
        steps.append(lost_advice(lost[0].mapping if is_of_one else "MAPPING", [finding.path for finding in lost]))
    if "missing" in kinds:
        steps.append(MISSING_ADVICE)
    return " ".join(steps)


def label(kind: str) -> str:
    return kind.replace("_", " ")


def state(health: Health) -> str:
    rows = "" if health.rows is None else f", {phrases.count(health.rows, 'row')}"
    rejected = f", {health.rejected_rows:,} bad" if health.rejected_rows else ""
    return f"{health.status} ({phrases.count(health.files, 'file')}{rows}{rejected})"


def findings_by_mapping(drift: Drift) -> dict[str, list[Finding]]:
    groups: dict[str, list[Finding]] = defaultdict(list, {health.name: [] for health in drift.mappings})
    for finding in drift.findings:
        groups[finding.mapping].append(finding)
    # Trouble comes first, where a long report neither hides it nor cuts it off.
    failing = {health.name for health in drift.mappings if health.status == "failing"}
    return dict(sorted(groups.items(), key=lambda group: (group[0] not in failing, not group[1])))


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
        if health:
            for note in health.notes:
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


def drift_as_markdown(drift: Drift) -> str:
    states, sections = {health.name: state(health) for health in drift.mappings}, []
    for name, findings in findings_by_mapping(drift).items():
        lines = [f"#### {code(name)}: {states.get(name, 'not declared')}", ""]
        if findings:
            rows = [(label(finding.kind), finding.path, finding.detail) for finding in findings]
            lines += [*file_table(("Finding", "File", "Detail"), rows[:MOST_ROWS], len(rows) - MOST_ROWS), ""]
        sections.append("\n".join(lines))
    return within_a_comment(f"**{verdict(drift)}**\n" + (f"\n{text}\n" if (text := advice(drift)) else ""), sections)

"""What the terminal, Markdown and HTML all say about drift."""

from collections import defaultdict

from reconciler import phrases
from reconciler.engine.drift.report import SIDES, Drift, Finding, Health

MENDED_BY_REPAIR = set(SIDES["target"]) - {"foreign_rows", "foreign_file"}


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
        deep = " --deep" * drift.deep
        steps.append(f"`reconciler apply --repair{deep}` reloads the files concerned, if the source still has them.")
    elif kinds & {"new", "changed", "moved", "gone", "recipe_changed", "schema_changed"}:
        steps.append("`reconciler apply` makes the pending changes.")
    if kinds & {"error", "failed", "held"}:
        steps.append("`reconciler plan` says what to do about those that fail or are held.")
    return " ".join(steps)


def label(kind: str) -> str:
    return kind.replace("_", " ")


def state(health: Health) -> str:
    rows = "" if health.rows is None else f", {phrases.count(health.rows, 'row')}"
    rejected = f", {health.rejected_rows:,} bad" * bool(health.rejected_rows)
    return f"{health.status} ({phrases.count(health.files, 'file')}{rows}{rejected})"


def findings_by_mapping(drift: Drift) -> dict[str, list[Finding]]:
    groups: dict[str, list[Finding]] = defaultdict(list, {health.name: [] for health in drift.mappings})
    for finding in drift.findings:
        groups[finding.mapping].append(finding)
    return groups

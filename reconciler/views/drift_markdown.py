"""A drift report as Markdown that fits a pull-request comment."""

from reconciler.engine.drift.report import Drift
from reconciler.views.drift_wording import advice, findings_by_mapping, label, state, verdict
from reconciler.views.markdown import code, file_table, within_a_comment


def markdown(drift: Drift) -> str:
    states, sections = {health.name: state(health) for health in drift.mappings}, []
    for name, findings in findings_by_mapping(drift).items():
        lines = [f"#### {code(name)}: {states.get(name, 'not declared')}", ""]
        if findings:
            rows = [(label(finding.kind), finding.path, finding.detail) for finding in findings]
            lines += [*file_table(("Finding", "File", "Detail"), rows), ""]
        sections.append("\n".join(lines))
    return within_a_comment(f"**{verdict(drift)}**\n" + (f"\n{text}\n" if (text := advice(drift)) else ""), sections)

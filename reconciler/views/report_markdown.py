"""A plan or a result as Markdown that fits a pull-request comment."""

from reconciler.engine.entries import fault_text
from reconciler.engine.report import MappingReport, Report, Result
from reconciler.views import report_wording as wording
from reconciler.views.markdown import code, file_table, within_a_comment


def markdown(report: Report) -> str:
    done = isinstance(report, Result)
    sections = [_section(mapping, done=done) for mapping in report.mappings]
    sections += [f"{code(wording.orphan(orphan))}\n" for orphan in report.orphans]
    text = f"**{wording.summary(report)}**\n"
    if any(mapping.held for mapping in report.mappings):
        text += f"\n{wording.HELD_ADVICE}\n"
    return within_a_comment(text, sections)


def _section(mapping: MappingReport, *, done: bool) -> str:
    rows = [
        *(("**failed**", e.path, fault_text(e)) for e in mapping.failed),
        *(("**held**", e.path, wording.held_detail(e)) for e in mapping.held),
        *((e.action or "", e.path, wording.action_detail(e, done=done)) for e in mapping.actions),
        *(("gone", e.path, wording.gone_detail(e)) for e in mapping.gone),
        *((name, e.path, e.reason) for name in ("left", "waiting", "ignored") for e in getattr(mapping, name)),
    ]
    problems = [f"{name}: {text}" for name, text in (("error", mapping.error), ("overdue", mapping.overdue)) if text]
    lines = [f"- {code(' '.join(text.splitlines()))}" for text in (*problems, *wording.remarks(mapping, done=done))]
    if rows:
        lines += [""] * bool(lines) + file_table(("Action", "File", "Why"), rows)
    return "\n".join([f"#### {code(wording.heading(mapping))}", "", *lines, ""]) if lines else ""

"""The sentences about a plan or a result that the terminal and Markdown share."""

from reconciler import phrases
from reconciler.engine.entries import place_in_file
from reconciler.engine.report import Entry, MappingReport, Orphan, Report, Result

SIGNS = {"add": "+", "replace": "~", "extend": ">", "move": "=", "delete": "-"}
HELD_ADVICE = "Held actions would destroy or double rows. If they are meant, apply with --allow-destroy."
_DONE = {"add": "added", "replace": "replaced", "extend": "extended", "move": "moved", "delete": "deleted"}


def heading(mapping: MappingReport) -> str:
    return f"{mapping.name}: {mapping.source} -> {mapping.target}.{mapping.table}"


def action_detail(entry: Entry, *, done: bool) -> str:
    parts = [entry.reason]
    if entry.action == "add" and entry.size is not None:
        parts[0] += f", {phrases.size(entry.size)}"
    if entry.old_rows:
        verb = ("replace", "remove")[entry.sha256 is None] + ("d" if done else "s")
        parts.append(f"{verb} {phrases.count(entry.old_rows, 'row')}")
    if entry.rows is not None:
        parts.append(f"{'loaded' if done else 'has'} {phrases.count(entry.rows, 'row')}")
    elif entry.action == "extend":
        parts.append("loads the tail")
    if entry.rejected_rows:
        parts.append(f"{entry.rejected_rows:,} bad")
    if entry.duplicate_of:
        parts.append(f"duplicate content of {entry.duplicate_of}")
    return "; ".join(parts)


def held_detail(entry: Entry) -> str:
    cost = f"; {phrases.count(entry.old_rows, 'row')} at stake" if entry.old_rows and "row" not in entry.reason else ""
    return f"{entry.action} held: {entry.reason}{cost}"


def gone_detail(entry: Entry) -> str:
    return f"gone; keeps its {'copy' if entry.old_rows is None else phrases.count(entry.old_rows, 'row')}"


def fault_title(entry: Entry) -> str:
    return f"{', '.join([entry.path, *place_in_file(entry)])}: {entry.reason}"


def remarks(mapping: MappingReport, *, done: bool) -> list[str]:
    if any(entry.reason.endswith("move_to") for entry in mapping.consumed):
        fate = "moved aside" if done else "to move aside"
    else:
        fate = f"{'removed' if done else 'to remove'} from the source"
    consumed = f"{phrases.count(len(mapping.consumed), 'loaded file')} {fate}"
    return [
        *(f"schema: {change}" for change in mapping.schema_changes),
        *([f"after: {consumed}"] if mapping.consumed else []),
        *(f"note: {note}" for note in mapping.notes),
    ]


def orphan(found: Orphan) -> str:
    return (
        f'"{found.mapping}" is orphaned: it left {phrases.count(found.rows, "row")} of '
        f"{phrases.count(found.files, 'file')} in {found.target}.{found.table}. "
        f"`reconciler destroy {found.mapping} --table {found.table}` removes them."
    )


def summary(report: Report) -> str:
    counts, done = report.summary, isinstance(report, Result)
    actions = [f"{counts[kind]:,} {_DONE[kind] if done else f'to {kind}'}" for kind in SIGNS if counts[kind]]
    loaded = [entry for _, entry in report.entries("actions") if entry.rows is not None]
    rows = ""
    if loaded:
        rejected = sum(entry.rejected_rows or 0 for entry in loaded)
        total = phrases.count(sum(entry.rows or 0 for entry in loaded), "row")
        rows = f" ({total}, {rejected:,} bad)" if rejected else f" ({total})"
    counts |= {name: sum(1 for _ in report.entries(name)) for name in ("ignored", "waiting", "left")}
    others = [
        f"{counts[name]:,} {name}"
        for name in ("unchanged", "gone", "ignored", "waiting", "held", "failed", "left")
        if counts[name]
    ]
    if errors := sum(bool(mapping.error) for mapping in report.mappings):
        others.append(f"{phrases.count(errors, 'mapping')} in error")
    if overdue := sum(bool(mapping.overdue) for mapping in report.mappings):
        others.append(f"{phrases.count(overdue, 'mapping')} overdue")
    if not actions:
        actions = ["no files to load" if report.has_changes else "no changes"]
        if done and report.has_changes:
            actions = ["no files loaded"]
    title = "Plan" if not isinstance(report, Result) else "Interrupted" if report.interrupted else "Applied"
    return f"{title}: {', '.join(actions)}{rows}." + (f" {', '.join(others)}." if others else "")

"""The words for a plan or a result, which the terminal, Markdown and the log share."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import chain

from reconciler import phrases
from reconciler.engine.entries import place_in_file
from reconciler.engine.report import Entry, MappingReport, Orphan, Report, Result
from reconciler.sources.selection import literal_glob
from reconciler.views.row_diff import headline

SIGNS = {"add": "+", "replace": "~", "extend": ">", "move": "=", "delete": "-"}
_DOUBLING = {"repeat", "duplicate", "revision"}
_DESTROYING_NOTHING = {*_DOUBLING, "order", "full_reload"}
MISSING_ADVICE = "Have a missing file sent or, if none is to come, list its date under except in the mapping's expect."
_MOST_REMEDIES = 3
TROUBLES = ("held", "failed", "lost", "missing")
"""The lists of a mapping's report that someone has to act on."""
MOST_LINES = 12
_DONE = {"add": "added", "replace": "replaced", "extend": "extended", "move": "moved", "delete": "deleted"}


def heading(mapping: MappingReport) -> str:
    return f"{mapping.name}: {mapping.source} -> {mapping.target}.{', '.join(mapping.tables) or mapping.table}"


def action_detail(entry: Entry, *, done: bool) -> str:
    parts = [entry.reason]
    if entry.action == "add" and entry.size is not None:
        parts[0] += f", {phrases.size(entry.size)}"
    if entry.diff:
        parts = [*(part for part in parts if part != "content changed"), headline(entry.diff)]
    else:
        parts += _row_counts(entry, done=done)
    if entry.rejected_rows:
        parts.append(f"{entry.rejected_rows:,} bad{_by_table(entry, 'rejected_rows')}")
    if entry.duplicate_of:
        parts.append(f"duplicate content of {entry.duplicate_of}")
    return "; ".join(parts)


def _by_table(entry: Entry, figure: str) -> str:
    counts = [f"{own[figure]:,} in {name}" for name, own in (entry.tables or {}).items() if own[figure]]
    return f" ({', '.join(counts)})" if counts else ""


def _row_counts(entry: Entry, *, done: bool) -> Iterator[str]:
    if entry.old_rows:
        verb = ("replace", "remove")[entry.sha256 is None] + ("d" if done else "s")
        yield f"{verb} {phrases.count(entry.old_rows, 'row')}"
    if entry.rows is not None:
        yield f"{'loaded' if done else 'has'} {phrases.count(entry.rows, 'row')}{_by_table(entry, 'rows')}"
    elif entry.action == "extend":
        yield "loads the tail"


def held_detail(entry: Entry) -> str:
    if entry.diff:
        return f"{entry.action} held: {entry.reason}; {headline(entry.diff)}"
    cost = (
        f"; {phrases.count(entry.old_rows, 'row')} at stake"
        if entry.old_rows and not re.search(r"\d rows?\b", entry.reason)
        else ""
    )
    return f"{entry.action} held: {entry.reason}{cost}"


def remedies(entries: Sequence[Entry]) -> list[str]:
    return list(dict.fromkeys(entry.remedy for entry in entries if entry.remedy))[:_MOST_REMEDIES]


def advice_on_holds(report: Report) -> list[str]:
    """--allow-destroy lifts the holds together, so it is advised only where none of them would double rows."""
    causes = {entry.cause for _, entry in report.entries("held")}
    if causes & _DOUBLING:
        return ["Settle the held files as advised above. With --allow-destroy, their rows would load a second time."]
    if causes - _DESTROYING_NOTHING:
        return ["Held actions would destroy rows. If they are meant, apply with --allow-destroy."]
    return []


def newly_ignored(mapping: MappingReport) -> list[Entry]:
    """An earlier version is named in the run that replaces it, and only counted after that."""
    latest = {entry.latest for entry in mapping.ignored if entry.latest}
    in_question = latest and latest.intersection(e.path for e in chain(mapping.actions, mapping.held, mapping.failed))
    return [entry for entry in mapping.ignored if entry.latest is None or entry.latest in in_question]


def gone_detail(entry: Entry) -> str:
    return f"gone; keeps its {'copy' if entry.old_rows is None else phrases.count(entry.old_rows, 'row')}"


def lost_detail(entry: Entry) -> str:
    return f"lost: {entry.reason}" + (f"; it had {phrases.count(entry.old_rows, 'row')}" if entry.old_rows else "")


def advice_on_absences(report: Report) -> list[str]:
    lost = [(mapping.name, [entry.path for entry in mapping.lost]) for mapping in report.mappings if mapping.lost]
    return [*(lost_advice(*each) for each in lost), *([MISSING_ADVICE] if report.summary["missing"] else [])]


def lost_advice(mapping: str, paths: Sequence[str]) -> str:
    glob = shlex.quote(literal_glob(paths[0])) if len(paths) == 1 else "GLOB"
    return f"Have a lost file sent again, or accept the loss with `reconciler state rm {shlex.quote(mapping)} {glob}`."


def fault_title(entry: Entry) -> str:
    return f"{', '.join([entry.path, *place_in_file(entry)])}: {entry.reason}"


def remarks(mapping: MappingReport, *, done: bool) -> list[str]:
    if any(entry.reason.endswith("move_to") for entry in mapping.consumed[:1]):
        fate = "moved aside" if done else "to move aside"
    else:
        fate = f"{'removed' if done else 'to remove'} from the source"
    consumed = f"{phrases.count(len(mapping.consumed), 'loaded file')} {fate}"
    lines = [f"setting: {change}" for change in mapping.setting_changes[:MOST_LINES]]
    if more := len(mapping.setting_changes) - len(lines):
        lines.append(f"setting: and {more:,} more; --json lists them all")
    lines += [f"schema: {change}" for change in mapping.schema_changes]
    if mapping.consumed:
        lines.append(f"after: {consumed}")
    return lines + [f"note: {note}" for note in mapping.notes]


def orphan_text(found: Orphan) -> str:
    return (
        f'"{found.mapping}" is orphaned: it left {phrases.count(found.rows, "row")} of '
        f"{phrases.count(found.files, 'file')} in {found.target}.{found.table}. "
        f"`reconciler destroy {found.mapping} --table {found.table}` removes them."
    )


def action_counts(report: Report, *, done: bool) -> str:
    """Such as `2 added, 1 replaced`. Empty if there are no actions."""
    counts = report.summary
    return ", ".join(f"{counts[kind]:,} {_DONE[kind] if done else f'to {kind}'}" for kind in SIGNS if counts[kind])


def loaded_rows(report: Report) -> tuple[int, int] | None:
    """The rows and the bad rows of the actions, unless none has been counted."""
    counted = [mapping.figures for mapping in report.mappings if mapping.figures.rows is not None]
    return (sum(own.rows or 0 for own in counted), sum(own.rejected_rows for own in counted)) if counted else None


def with_diffs(mapping: MappingReport) -> list[Entry]:
    return [entry for entry in (*mapping.held, *mapping.figures.with_diffs) if entry.diff and entry.diff.differing]


def summary(report: Report) -> str:
    counts, done = report.summary, isinstance(report, Result)
    counts |= {name: sum(1 for _ in report.entries(name)) for name in ("ignored", "waiting", "left")}
    others = [
        f"{counts[name]:,} {name}"
        for name in ("unchanged", "gone", "ignored", "waiting", "held", "failed", "lost", "missing", "left")
        if counts[name]
    ]
    if errors := sum(bool(mapping.error) for mapping in report.mappings):
        others.append(f"{phrases.count(errors, 'mapping')} in error")
    if overdue := sum(bool(mapping.overdue) for mapping in report.mappings):
        others.append(f"{phrases.count(overdue, 'mapping')} overdue")
    rows = ""
    if loaded := loaded_rows(report):
        rows = f" ({phrases.count(loaded[0], 'row')}{f', {loaded[1]:,} bad' if loaded[1] else ''})"
    idle = "no changes" if not report.has_changes else "no files loaded" if done else "no files to load"
    title = "Plan" if not isinstance(report, Result) else "Interrupted" if report.interrupted else "Applied"
    return f"{title}: {action_counts(report, done=done) or idle}{rows}." + (f" {', '.join(others)}." if others else "")

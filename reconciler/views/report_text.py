"""A plan or a result on the terminal."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from reconciler import phrases
from reconciler.engine.report import Entry, MappingReport, Report, Result
from reconciler.views import report_wording as wording
from reconciler.views.terminal import WIDEST_CELL, padded, safe, say, say_error, width_of

_COLOURS = {"add": "green", "replace": "yellow", "extend": "cyan", "move": "blue", "delete": "red"}
_MOST_LINES = 12
_MOST_FAULTS = 10


def show_report(report: Report) -> None:
    done = isinstance(report, Result)
    for mapping in report.mappings:
        _show_mapping(mapping, done=done)
    for orphan in report.orphans:
        say(wording.orphan(orphan), "yellow")
    show_faults(report)
    say(wording.summary(report), bold=True)
    if any(mapping.held for mapping in report.mappings):
        say(wording.HELD_ADVICE, "yellow")
    if any(entry.rejected_rows for _, entry in report.entries("actions")) and done:
        files = [entry.rejects_file for _, entry in report.entries("actions") if entry.rejects_file]
        copies = f" To mend them, start from {files[0]}{' and the like' * (len(files) > 1)}." if files else ""
        say(f"`reconciler rejects` lists the bad rows.{copies}", "yellow")
    if isinstance(report, Result) and report.interrupted:
        say("What was committed stays. Apply again to load what is left.")


def _show_mapping(mapping: MappingReport, *, done: bool) -> None:
    groups: list[tuple[str, str | None, str, Sequence[Entry], Callable[[Entry], str]]] = [
        (
            sign,
            _COLOURS[kind],
            kind,
            [e for e in mapping.actions if e.action == kind],
            partial(wording.action_detail, done=done),
        )
        for kind, sign in wording.SIGNS.items()
    ]
    groups += [
        ("!", "magenta", "held", mapping.held, wording.held_detail),
        ("x", "red", "failed", mapping.failed, lambda _: "failed"),
        ("?", None, "gone", mapping.gone, wording.gone_detail),
        (".", None, "waiting", mapping.waiting, lambda entry: f"waiting: {entry.reason}"),
        (".", None, "ignored", mapping.ignored, lambda entry: f"ignored: {entry.reason}"),
        (".", "yellow", "left", mapping.left, lambda entry: f"left to {entry.action}"),
    ]
    remarks = wording.remarks(mapping, done=done)
    if not remarks and not mapping.overdue and not any(group[3] for group in groups):
        return
    say(wording.heading(mapping), bold=True)
    width = min(
        WIDEST_CELL, max((width_of(safe(e.path)) for group in groups for e in group[3][:_MOST_LINES]), default=0)
    )
    for sign, colour, name, listed, detail in groups:
        shown = listed if len(listed) <= _MOST_LINES else listed[: _MOST_LINES - 2]
        for entry in shown:
            say(f"  {sign} {padded(safe(entry.path), width)}   {detail(entry)}", colour)
        if rest := listed[len(shown) :]:
            rows = sum(entry.old_rows or 0 for entry in rest)
            cost = f", with {phrases.count(rows, 'row')}" if rows else ""
            say(f"  {sign} and {len(rest):,} more ({name}){cost}; --json lists them all", colour)
    if mapping.overdue:
        say(f"  overdue: {mapping.overdue}", "red")
    for remark in remarks:
        say(f"  {remark}")


def show_faults(report: Report) -> None:
    for mapping in report.mappings:
        if mapping.error:
            title, _, details = mapping.error.partition("\n")
            say_error(f"{mapping.name}: {title}", details)
        # One mistake in a spec fails every file alike, so a run of them shares its remedy.
        for remedy, alike in groupby(mapping.failed[:_MOST_FAULTS], lambda entry: entry.remedy or ""):
            *others, last = alike
            for entry in others:
                say_error(wording.fault_title(entry))
            say_error(wording.fault_title(last), remedy)
        if len(mapping.failed) > _MOST_FAULTS:
            say_error(
                f"{len(mapping.failed) - _MOST_FAULTS:,} more files of {mapping.name} failed; --json lists them all."
            )

"""A plan or a result on the terminal."""

import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby

from reconciler import phrases
from reconciler.engine.report import Entry, Excerpt, MappingReport, Report, Result
from reconciler.views import report as words
from reconciler.views.report import MOST_LINES, SIGNS
from reconciler.views.report_order import Arranged, arrange, errors_of, unforeseen
from reconciler.views.row_diff import FEW, diff_lines
from reconciler.views.terminal import WIDEST_CELL, padded, safe, say, say_error, width_of

_COLOURS = {"add": "green", "replace": "yellow", "extend": "cyan", "move": "blue", "delete": "red"}

_Group = tuple[str, str | None, str, Excerpt, Callable[[Entry], str]]
"""A sign, a colour, a name, the files, and what to say of each."""


def show_report(report: Report, *, after: Report | None = None) -> None:
    """`after` is a plan that has just been shown, and is not repeated."""
    done = isinstance(report, Result)
    arranged = arrange(report, unforeseen(report, after) if after else report.mappings)
    advised, shared = set[str](), _failed_in_several(report.mappings)
    _show_errors(arranged.errors)
    for mapping in (*arranged.troubled, *arranged.others):
        _show_mapping(mapping, advised, done=done)
        _show_failures(mapping, advised, shared)
    if arranged.folded:
        _show_folded(arranged)
    for orphan in () if after else report.orphans:
        say(words.orphan_text(orphan), "yellow")
    say(words.summary(report), bold=True)
    if arranged.folded:
        _point_onward(report, arranged)
    for advice in (*words.advice_on_holds(report), *words.advice_on_absences(report)):
        say(advice, "yellow")
    if done and any(mapping.figures.rejected_rows for mapping in report.mappings):
        files = [file for mapping in report.mappings for file in mapping.figures.rejects_files]
        others = " and the like" if len(files) > 1 else ""
        copies = f" To mend them, start from {files[0]}{others}." if files else ""
        say(f"`reconciler rejects` lists the bad rows.{copies}", "yellow")
    if isinstance(report, Result) and report.interrupted:
        say("What was committed stays. Apply again to load what is left.")


def _show_mapping(mapping: MappingReport, advised: set[str], *, done: bool) -> None:
    troubles: list[_Group] = [
        ("!", "magenta", "held", _whole(mapping.held), words.held_detail),
        ("x", "red", "failed", _whole(mapping.failed), lambda _: "failed"),
        ("x", "red", "lost", _whole(mapping.lost), words.lost_detail),
        ("?", "red", "missing", _whole(mapping.missing), lambda entry: f"missing: {entry.reason}"),
    ]
    detail = partial(words.action_detail, done=done)
    routine: list[_Group] = [
        *((sign, _COLOURS[kind], kind, mapping.figures.kinds[kind], detail) for kind, sign in SIGNS.items()),
        ("?", None, "gone", Excerpt.of(mapping.gone), words.gone_detail),
        (".", None, "waiting", Excerpt.of(mapping.waiting), lambda entry: f"waiting: {entry.reason}"),
        (".", None, "ignored", Excerpt.of(words.newly_ignored(mapping)), lambda entry: f"ignored: {entry.reason}"),
        (".", "yellow", "left", Excerpt.of(mapping.left), lambda entry: f"left to {entry.action}"),
    ]
    paths = (entry.path for group in (*troubles, *routine) for entry in group[3].first[:MOST_LINES])
    width = min(WIDEST_CELL, max((width_of(safe(path)) for path in paths), default=0))
    is_brief = len(words.with_diffs(mapping)) > FEW

    say(words.heading(mapping), bold=True)
    for group in troubles:
        _show_files(group, group[3].count, width, is_brief=is_brief)
    for remedy in words.remedies(mapping.held):
        if _once(remedy, advised):
            say(f"  {remedy}", "magenta")
    if mapping.overdue:
        say(f"  overdue: {mapping.overdue}", "red")
    for group in routine:
        _show_files(group, MOST_LINES if group[3].count <= MOST_LINES else MOST_LINES - 2, width, is_brief=is_brief)
    for remark in words.remarks(mapping, done=done):
        say(f"  {remark}")


def _whole(entries: Sequence[Entry]) -> Excerpt:
    return Excerpt.of(entries, len(entries))


def _show_files(group: _Group, most: int, width: int, *, is_brief: bool) -> None:
    sign, colour, name, listed, detail = group
    for entry in listed.first[:most]:
        say(f"  {sign} {padded(safe(entry.path), width)}   {detail(entry)}", colour)
        for line in diff_lines(entry.diff, is_brief=is_brief) if entry.diff else ():
            say(f"      {line.sign} {line.text}" if line.sign else f"    {line.text}", line.colour)
    if listed.count > most:
        rows = listed.old_rows - sum(entry.old_rows or 0 for entry in listed.first[:most])
        cost = f", with {phrases.count(rows, 'row')}" if rows else ""
        say(f"  {sign} and {listed.count - most:,} more ({name}){cost}; --json lists them all", colour)


def _show_folded(arranged: Arranged) -> None:
    if arranged.errors or arranged.troubled or arranged.others:
        say()
    width = min(WIDEST_CELL, max(width_of(safe(own.name)) for lines in arranged.folded.values() for own in lines))
    for target, lines in arranged.folded.items():
        say(f"{phrases.count(len(lines), 'mapping')} -> {target}", bold=True)
        for name, kind, work, remarks in lines:
            say(
                f"  {SIGNS.get(kind or '', '.')} {padded(safe(name), width)}   {work}".rstrip(),
                _COLOURS.get(kind or ""),
            )
            for remark in remarks:
                say(f"      {remark}")
    for remark in arranged.shared_remarks:
        say(f"  {remark}")
    say()


def _point_onward(report: Report, arranged: Arranged) -> None:
    """The top of a long plan has scrolled away by now."""
    names = {*(m.name for m in arranged.troubled), *(name for names in arranged.errors.values() for name in names)}
    if names:
        say(f"See the top for {phrases.listed(sorted(names), most=4)}.", "yellow")
    elif isinstance(report, Result):
        say(f"`reconciler history {report.run}` lists the files.")
    else:
        say("`reconciler plan --only MAPPING` lists a mapping's files.")


def show_faults(report: Report) -> None:
    advised, shared = set[str](), _failed_in_several(report.mappings)
    _show_errors(errors_of(report.mappings))
    for mapping in report.mappings:
        _show_failures(mapping, advised, shared)


def _show_errors(errors: Mapping[str, Sequence[str]]) -> None:
    for error, names in errors.items():
        title, _, details = error.partition("\n")
        if len(names) > FEW:
            listed = textwrap.fill(f"They are: {', '.join(names)}.", 78, break_long_words=False, break_on_hyphens=False)
            say_error(f"{len(names):,} mappings: {title}", f"{details}\n{listed}")
        else:
            say_error(f"{', '.join(names)}: {title}", details)


def _failed_in_several(mappings: Sequence[MappingReport]) -> set[str]:
    counts = Counter(path for mapping in mappings for path in {entry.path for entry in mapping.failed})
    return {path for path, count in counts.items() if count > 1}


def _show_failures(mapping: MappingReport, advised: set[str], shared: set[str]) -> None:
    """A path that is `shared` does not tell whose fault it is, so the mapping is named too."""

    def title(entry: Entry) -> str:
        return f"{mapping.name}: {words.fault_title(entry)}" if entry.path in shared else words.fault_title(entry)

    # One mistake in a spec fails every file alike, so a run of them shares its remedy.
    for remedy, alike in groupby(mapping.failed, lambda entry: entry.remedy or ""):
        *others, last = alike
        for entry in others:
            say_error(title(entry))
        say_error(title(last), _once(remedy, advised))


def _once(remedy: str, advised: set[str]) -> str:
    """Mappings that are made from one template get the same advice, which is given the first time."""
    is_new = remedy not in advised
    advised.add(remedy)
    return remedy if is_new else ""

"""A plan or a result as Markdown for a pull-request comment."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice

from reconciler import phrases
from reconciler.engine.entries import fault_text
from reconciler.engine.report import Entry, MappingReport, Report, Result
from reconciler.views import report as words
from reconciler.views.markdown import MOST_CHARACTERS, MOST_ROWS, cell, code, diff_block, file_table, within_a_comment
from reconciler.views.report_order import Arranged, arrange
from reconciler.views.row_diff import FEW, diff_lines

_ROWS_AND_NAMES = ((None, 0), (FEW, None), (1, None), (1, 100), (1, 0))
"""How many files with like trouble get a row, and how many more are named. The first pair that fits is used."""
_MAPPINGS_A_PIECE = 100


def report_as_markdown(report: Report) -> str:
    """No trouble goes unmentioned. Where it would not fit a comment, like files fold, and at last each mapping's."""
    done, arranged = isinstance(report, Result), arrange(report, report.mappings)
    title = f"**{words.summary(report)}**\n" + "".join(f"\n{advice}\n" for advice in words.advice_on_holds(report))
    start = title + "".join(f"\n{code(advice)}\n" for advice in words.advice_on_absences(report))
    for error, names in arranged.errors.items():
        start += f"\n**Error** in {', '.join(map(code, names))}: {code(' '.join(error.splitlines()))}\n"
    for rows, named in _ROWS_AND_NAMES:
        text = start + "".join(f"\n{_section(mapping, rows, named, done=done)}" for mapping in arranged.troubled)
        if len(text) <= MOST_CHARACTERS:
            break
    else:
        return within_a_comment(f"{title}\n`--json` has the files and the reasons.\n", list(_counts(report)))
    sections = [_section(mapping, None, 0, done=done) for mapping in arranged.others]
    sections += _folded(arranged)
    sections += [f"{code(words.orphan_text(orphan))}\n" for orphan in report.orphans]
    # These come last, so that they crowd no mapping out of a comment.
    sections += [block for mapping in report.mappings for block in _diff_blocks(mapping)]
    return within_a_comment(text, sections)


def _counts(report: Report) -> Iterator[str]:
    """Names the mappings that have each kind of trouble."""
    for kind in (*words.TROUBLES, "error", "overdue"):
        found = ((mapping.name, own) for mapping in report.mappings if (own := getattr(mapping, kind)))
        names = [code(name) if isinstance(own, str) else f"{code(name)} ({len(own):,})" for name, own in found]
        for first in range(0, len(names), _MAPPINGS_A_PIECE):
            yield f"**{kind}**: {', '.join(names[first : first + _MAPPINGS_A_PIECE])}\n"


def _folded(arranged: Arranged) -> Iterator[str]:
    for target, mappings in arranged.folded.items():
        for first in range(0, len(mappings), _MAPPINGS_A_PIECE):
            heading = f"#### {phrases.count(len(mappings), 'mapping')} -> {code(target)}\n\n" if not first else ""
            rows = (
                f"| {cell(name)} | {'<br>'.join(filter(None, [work, *map(cell, remarks)]))} |\n"
                for name, _, work, remarks in mappings[first : first + _MAPPINGS_A_PIECE]
            )
            yield f"{heading}| Mapping | Work |\n|---|---|\n{''.join(rows)}"
    yield "".join(f"- {code(remark)}\n" for remark in arranged.shared_remarks)


def _diff_blocks(mapping: MappingReport) -> Iterator[str]:
    listed = words.with_diffs(mapping)
    for entry in listed[: words.MOST_LINES]:
        lines = diff_lines(entry.diff, is_brief=len(listed) > FEW) if entry.diff else ()
        title = f"{code(f'{mapping.name}: {entry.path}')}{' (held)' * (entry in mapping.held)}"
        yield f"{title}\n\n{diff_block([(line.sign, line.text) for line in lines])}"


def _section(mapping: MappingReport, most: int | None, named: int | None, *, done: bool) -> str:
    """Of the files with like trouble, the `most` first get a row, the next are `named`, and the others are counted."""
    details = {"held": words.held_detail, "failed": fault_text}
    alike: dict[tuple[str, str | None], list[Entry]] = defaultdict(list)
    for kind in words.TROUBLES:
        for entry in getattr(mapping, kind):
            alike[kind, entry.cause].append(entry)
    rows = [
        (f"**{kind}**", entry.path, details[kind](entry) if kind in details else entry.reason)
        for (kind, _), entries in alike.items()
        for entry in entries[:most]
    ]
    ignored = words.newly_ignored(mapping)
    listed = chain(
        ((e.action or "", e.path, words.action_detail(e, done=done)) for e in mapping.actions),
        (("gone", e.path, words.gone_detail(e)) for e in mapping.gone),
        ((name, e.path, e.reason) for name in ("left", "waiting") for e in getattr(mapping, name)),
        (("ignored", e.path, e.reason) for e in ignored),
    )
    routine = list(islice(listed, most or MOST_ROWS))
    more = sum(map(len, (mapping.actions, mapping.gone, mapping.left, mapping.waiting, ignored))) - len(routine)
    overdue = [f"overdue: {mapping.overdue}"] if mapping.overdue else []
    remarks = (*overdue, *words.remedies(mapping.held), *words.remarks(mapping, done=done))
    parts = [[f"#### {code(words.heading(mapping))}"], [f"- {code(' '.join(text.splitlines()))}" for text in remarks]]
    if rows or routine:
        parts.append(file_table(("Action", "File", "Why"), rows + routine, more))
    for (kind, _), entries in alike.items() if most else ():
        if rest := entries[most:]:
            paths = [entry.path for entry in rest[:named]]
            counted = f"{len(rest) - len(paths):,} more like it, which `--json` lists" * (len(paths) < len(rest))
            listing = code(", ".join(paths)) if paths else ""
            parts.append([f"Also **{kind}**: {' and '.join(filter(None, [listing, counted]))}"])
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"

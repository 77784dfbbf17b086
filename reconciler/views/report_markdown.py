"""A plan or a result as Markdown for a pull-request comment."""

from collections.abc import Iterator
from itertools import chain, islice

from reconciler import phrases
from reconciler.engine.entries import fault_text
from reconciler.engine.report import MappingReport, Report, Result
from reconciler.views import report as words
from reconciler.views.markdown import MOST_CHARACTERS, MOST_ROWS, cell, code, diff_block, file_table, within_a_comment
from reconciler.views.report_order import Arranged, arrange
from reconciler.views.row_diff import FEW, diff_lines


def report_as_markdown(report: Report) -> str:
    """Trouble is never left out. Where it would not fit a comment, most files are named without their reasons."""
    done, arranged = isinstance(report, Result), arrange(report, report.mappings)
    start = f"**{words.summary(report)}**\n"
    start += "".join(f"\n{advice}\n" for advice in words.advice_on_holds(report))
    start += "".join(f"\n{code(advice)}\n" for advice in words.advice_on_absences(report))
    for error, names in arranged.errors.items():
        start += f"\n**Error** in {', '.join(map(code, names))}: {code(' '.join(error.splitlines()))}\n"
    for most in (None, FEW, 1):
        text = start + "".join(f"\n{_section(mapping, most, done=done)}" for mapping in arranged.troubled)
        if len(text) <= MOST_CHARACTERS:
            break
    sections = [_section(mapping, None, done=done) for mapping in arranged.others]
    sections += _folded(arranged)
    sections += [f"{code(words.orphan_text(orphan))}\n" for orphan in report.orphans]
    # These come last, so that they crowd no mapping out of a comment.
    sections += [block for mapping in report.mappings for block in _diff_blocks(mapping)]
    return within_a_comment(text, sections)


def _folded(arranged: Arranged) -> Iterator[str]:
    for target, mappings in arranged.folded.items():
        for first in range(0, len(mappings), 100):
            heading = f"#### {phrases.count(len(mappings), 'mapping')} -> {code(target)}\n\n" if not first else ""
            rows = (
                f"| {cell(name)} | {'<br>'.join(filter(None, [work, *map(cell, remarks)]))} |\n"
                for name, _, work, remarks in mappings[first : first + 100]
            )
            yield f"{heading}| Mapping | Work |\n|---|---|\n{''.join(rows)}"
    yield "".join(f"- {code(remark)}\n" for remark in arranged.shared_remarks)


def _diff_blocks(mapping: MappingReport) -> Iterator[str]:
    listed = words.with_diffs(mapping)
    for entry in listed[: words.MOST_LINES]:
        lines = diff_lines(entry.diff, is_brief=len(listed) > FEW) if entry.diff else ()
        title = f"{code(f'{mapping.name}: {entry.path}')}{' (held)' * (entry in mapping.held)}"
        yield f"{title}\n\n{diff_block([(line.sign, line.text) for line in lines])}"


def _section(mapping: MappingReport, most: int | None, *, done: bool) -> str:
    """Of each kind of trouble, the `most` first files get a row, and the others are only named."""
    troubles = {
        "**held**": [(e.path, words.held_detail(e)) for e in mapping.held],
        "**failed**": [(e.path, fault_text(e)) for e in mapping.failed],
        "**lost**": [(e.path, e.reason) for e in mapping.lost],
        "**missing**": [(e.path, e.reason) for e in mapping.missing],
    }
    rows = [(word, *file) for word, files in troubles.items() for file in files[:most]]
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
    remarks = (*overdue, *words.hold_remedies(mapping), *words.remarks(mapping, done=done))
    parts = [[f"#### {code(words.heading(mapping))}"], [f"- {code(' '.join(text.splitlines()))}" for text in remarks]]
    if rows or routine:
        parts.append(file_table(("Action", "File", "Why"), rows + routine, more))
    for word, files in troubles.items() if most else ():
        if rest := files[most:]:
            parts.append([f"Also {word}: {code(', '.join(path for path, _ in rest))}"])
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"

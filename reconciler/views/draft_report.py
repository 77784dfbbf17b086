"""What `init` and `guess` say of a draft: what will fail, what is in doubt, and the first rows of each table."""

import textwrap
from collections.abc import Iterator, Sequence

from reconciler import phrases
from reconciler.engine.preview import FirstRows
from reconciler.init.draft import Draft
from reconciler.init.structure import Doubt
from reconciler.views.report import remedies
from reconciler.views.report_terminal import show_faults
from reconciler.views.rows import shown_value
from reconciler.views.terminal import safe, say, say_error, say_table, shortened, width_of

_MOST_LISTED = 10
_WIDTH = 80
_WIDEST_CELL = 22
_MOST_LINES_OF_NAMES = 2


def show_doubts(draft: Draft) -> None:
    for doubt in draft.unsolved:
        say_error(f"{_files(doubt.files)}: {doubt.text}.", doubt.remedy)
    show_faults(draft.trial)
    for report in draft.trial.mappings:
        for entry in report.held[:_MOST_LISTED]:
            say_error(f"{entry.path} will be held: {entry.reason}.")
        for remedy in remedies(report.held):
            say(f"  {remedy}", error=True)
    _warn([f"{path} is left out: {reason.rstrip('.')}." for path, reason in draft.left_out.items()])
    # Each of these is of another kind or mapping, so none is dropped.
    for mapping in draft.mappings:
        for doubt in mapping.structure.doubts:
            _warn([_worded(doubt, mapping.name)])
    _warn(list(dict.fromkeys(_about_tables(draft))))
    if draft.advice:
        say(draft.advice, "yellow", error=True)


def _files(files: Sequence[str]) -> str:
    return f"{files[0]} and {len(files) - 1:,} more" if len(files) > 1 else files[0]


def _worded(doubt: Doubt, mapping: str) -> str:
    return f"{_files(doubt.files or [mapping])}: {doubt.text}. {doubt.remedy}".strip()


def _about_tables(draft: Draft) -> Iterator[str]:
    for mapping, table in ((own, table) for own in draft.mappings for table in own.tables):
        if draft.trial.ok and not table.rows:
            yield f"{table.name} gets no rows from these files, so its columns are unchecked."
        for name, guess in table.columns.items():
            if guess.doubtful:
                state = " stays text" if guess.settings["type"] == "text" else f" is typed {guess.settings['type']}"
                reason = "check that, since its values may be private" if mapping.private_columns else guess.comment
                yield f"{table.name}.{name}{state}: {reason}."


def _warn(doubts: Sequence[str]) -> None:
    """Each kind has its own limit, so that many of one hide none of another."""
    for doubt in doubts[:_MOST_LISTED]:
        say(f"Warning: {doubt}", "yellow", error=True)
    if len(doubts) > _MOST_LISTED:
        say(f"Warning: and {len(doubts) - _MOST_LISTED:,} more like these.", "yellow", error=True)


def show_written(draft: Draft, file: str) -> None:
    say(f"Wrote {file}.", bold=True)
    for mapping in draft.mappings:
        for table in mapping.tables:
            counts = ((len(mapping.paths), "file"), (table.rows, "row"), (len(table.columns), "column"))
            within = f", in {table.keys['parent']}" if "parent" in table.keys else ""
            say()
            say(f"{table.name}{within}: {', '.join(phrases.count(*pair) for pair in counts)}", bold=True)
            if table.first_rows and table.first_rows.rows:
                _show_rows(table.first_rows, list(table.columns))
        if mapping.needs_decrypt:
            say(f"Its files are encrypted. `reconciler preview {mapping.name}` shows their rows.")
        for part in mapping.structure.left_out:
            _say_wrapped(f"Left out of {mapping.name}: {part}.")
    say()
    for name in draft.variables:
        say(f"A secret of the URL is left out of it. Set {name} in the environment.")
    if draft.ok:
        say("Review the spec, then run `reconciler plan` and `reconciler apply`.")
    else:
        say("It does not load every file yet. Settle the errors above, then check with")
        say("`reconciler plan --check`.")


def _show_rows(first: FirstRows, declared: Sequence[str]) -> None:
    """Shows as many columns as fit, leaving for last those that are NULL in these rows, and names the rest."""
    shown, room = {}, _WIDTH
    for name in sorted(declared, key=lambda name: all(row[name] is None for row in first.rows)):
        cells = [_cut(text) for text in (name, first.columns[name], *(shown_value(row[name]) for row in first.rows))]
        if (room := room - max(map(width_of, cells)) - 2) < -2:
            break
        shown[name] = cells
    if shown:
        names, types, *rows = zip(*(shown[name] for name in declared if name in shown), strict=True)
        say_table([names, types], rows)
    if others := [name for name in declared if name not in shown]:
        _say_wrapped(f"and {', '.join(others)}", _MOST_LINES_OF_NAMES)


def _cut(text: str) -> str:
    return shortened(safe(" ".join(text.split())), _WIDEST_CELL)


def _say_wrapped(text: str, most: int | None = None) -> None:
    for line in textwrap.wrap(text, _WIDTH, subsequent_indent="  ", max_lines=most, placeholder=" ..."):
        say(line)

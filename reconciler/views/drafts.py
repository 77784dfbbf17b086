"""What `init` and `guess` say about a draft."""

from collections import defaultdict

from reconciler import phrases
from reconciler.engine.drafting import Draft
from reconciler.views.terminal import say

_MOST_LISTED = 10


def show_doubts(draft: Draft) -> None:
    doubts = [f"{path} is left out: {reason.rstrip('.')}." for path, reason in draft.left_out.items()]
    doubts += [
        f"{sample.shown} will fail at {sample.sketch.counts} {broken.line}: {broken.reason}"
        for mapping in draft.mappings
        for sample in mapping.samples
        if (broken := sample.sketch.broken)
    ]
    files_by_doubt = defaultdict(list)
    for sample in (sample for mapping in draft.mappings for sample in mapping.samples):
        for doubt in sample.sketch.doubts.values():
            files_by_doubt[doubt].append(sample.shown)
    for doubt, (first, *others) in files_by_doubt.items():
        doubts.append(f"{first}{f' and {len(others):,} more' * bool(others)}: {doubt}.")
    columns = {(m.table, name): guess for m in draft.mappings for name, guess in m.columns.items() if guess.doubtful}
    doubts += [f"{table}.{name} stays text: {guess.comment}." for (table, name), guess in columns.items()]
    for doubt in doubts[:_MOST_LISTED]:
        say(f"Warning: {doubt}", "yellow", error=True)
    if len(doubts) > _MOST_LISTED:
        say(f"Warning: and {len(doubts) - _MOST_LISTED:,} more like these.", "yellow", error=True)


def show_written(draft: Draft, file: str) -> None:
    say(f"Wrote {file}:", bold=True)
    for mapping in draft.mappings:
        rows = sum(sample.sketch.rows for sample in mapping.samples)
        counts = ((len(mapping.samples), "file"), (rows, "row"), (len(mapping.columns), "column"))
        say(f"  {mapping.name}: {', '.join(phrases.count(*pair) for pair in counts)} -> table {mapping.table}")
    for name in draft.variables:
        say(f"A secret of the URL is left out of it. Set {name} in the environment.")
    say("Review it, then run `reconciler plan` and `reconciler apply`.")

"""What `destroy` would remove, and what it has."""

from collections.abc import Sequence

from reconciler import phrases
from reconciler.engine.destroying import Removal
from reconciler.views.documents import say_document
from reconciler.views.terminal import say


def show_removals(mapping: str, removals: Sequence[Removal]) -> None:
    for removal in removals:
        if removal.is_sent:
            record = f"the record of {phrases.count(removal.files, 'file')} sent to {removal.target}"
            say(f"  - {mapping}: {record}, which keeps them; an apply sends them again", "red")
            continue
        lost = removal.unrecoverable_rows
        warning = f"; {lost:,} of them came from files that are no longer in the source" if lost else ""
        counts = f"{phrases.count(removal.rows, 'row')} of {phrases.count(removal.files, 'file')}"
        say(f"  - {mapping}: {counts} in {removal.target}.{removal.table}{warning}", "red")


def show_destroyed(removals: Sequence[Removal], *, as_json: bool) -> None:
    if as_json:
        say_document(removed=removals)
    else:
        for removal in removals:
            for note in removal.notes:
                say(f"  note: {removal.target}: {note}")
        say(
            f"Destroyed: {phrases.count(sum(r.rows for r in removals if not r.is_sent), 'row')}."
            if removals
            else "Nothing to destroy.",
            bold=True,
        )

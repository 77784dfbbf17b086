"""Gives files of one shape one `root`. In a file with few records, something else may be more numerous."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from reconciler.errors import FileError
from reconciler.init.samples import EMPTY, NO_ROOT, Sample
from reconciler.init.tables import name_pattern


def share_roots(samples: Sequence[Sample], left_out: dict[str, str]) -> list[Sample]:
    """The file with the most records leads. Those that turn out to have none are added to `left_out`."""
    leaders: dict[tuple[str, str], Sample] = {}
    for sample in sorted((sample for sample in samples if sample.table.roots), key=_rank):
        leaders.setdefault((sample.given.type, sample.table.settings["root"]), sample)
    shared = []
    for sample in samples:
        outcome = _following(sample, [leader for (kind, _), leader in leaders.items() if kind == sample.given.type])
        if isinstance(outcome, Sample):
            shared.append(outcome)
        else:
            left_out[sample.shown] = outcome
    return _sharing_arrays(shared)


def _sharing_arrays(samples: list[Sample]) -> list[Sample]:
    """An XML element that any file repeats is an array in all the files with that root."""
    repeated: dict[str | None, dict[str, None]] = defaultdict(dict)
    for sample in samples:
        if names := sample.table.settings.get("repeated"):
            repeated[sample.table.settings.get("root")] |= dict.fromkeys(names)
    shared = []
    for sample in samples:
        settings = sample.table.settings
        names = tuple(repeated[settings.get("root")]) if sample.given.type == "xml" else ()
        if names != settings.get("repeated", ()):
            reasons = sample.table.reasons | {"repeated": "some record has several"}
            with sample.open() as stream:
                [table] = sample.guesses(stream, settings | {"repeated": names}, reasons)
            sample = replace(sample, table=table)
        shared.append(sample)
    return shared


def _rank(sample: Sample) -> tuple[int, int, int]:
    """A tie goes to the file that had more to choose from, and then, as within a file, to the first root."""
    table = sample.table
    return -table.rows, -len(table.roots), table.roots.index(table.settings["root"])


def _following(sample: Sample, leaders: Sequence[Sample]) -> Sample | str:
    """The sample with the first root that suits it, or why it has no records."""
    own, lacks_root = sample.table.settings.get("root"), False
    for leader in leaders:
        root = leader.table.settings["root"]
        if root == own:
            break
        # A leader speaks only for files whose choice it had too, and passed over.
        if sample.table.roots and own not in leader.table.roots and not root.startswith(f"{own}/"):
            continue
        reasons = sample.table.reasons | {"root": leader.table.reasons["root"]}
        given = {name: value for name, value in sample.table.settings.items() if name != "repeated"}
        try:
            with sample.open() as stream:
                [table] = sample.guesses(stream, given | {"root": root}, reasons)
        except FileError:
            lacks_root |= own in leader.table.roots and name_pattern(sample.name) == name_pattern(leader.name)
            continue
        if not (table.rows or table.broken):
            return EMPTY
        if root in sample.table.roots:
            return replace(sample, table=table)
    return NO_ROOT if lacks_root else sample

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
    for sample in sorted((sample for sample in samples if sample.sketch.roots), key=_rank):
        leaders.setdefault((sample.given.type, sample.sketch.settings["root"]), sample)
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
        if names := sample.sketch.settings.get("repeated"):
            repeated[sample.sketch.settings.get("root")] |= dict.fromkeys(names)
    shared = []
    for sample in samples:
        settings = sample.sketch.settings
        names = tuple(repeated[settings.get("root")]) if sample.given.type == "xml" else ()
        if names != settings.get("repeated", ()):
            reasons = sample.sketch.reasons | {"repeated": "some record has several"}
            with sample.open() as stream:
                [sketch] = sample.sketches(stream, settings | {"repeated": names}, reasons)
            sample = replace(sample, sketch=sketch)
        shared.append(sample)
    return shared


def _rank(sample: Sample) -> tuple[int, int, int]:
    """A tie goes to the file that had more to choose from, and then, as within a file, to the first root."""
    sketch = sample.sketch
    return -sketch.rows, -len(sketch.roots), sketch.roots.index(sketch.settings["root"])


def _following(sample: Sample, leaders: Sequence[Sample]) -> Sample | str:
    """The sample with the first root that suits it, or why it has no records."""
    own, lacks_root = sample.sketch.settings.get("root"), False
    for leader in leaders:
        root = leader.sketch.settings["root"]
        if root == own:
            break
        # A leader speaks only for files whose choice it had too, and passed over.
        if sample.sketch.roots and own not in leader.sketch.roots and not root.startswith(f"{own}/"):
            continue
        reasons = sample.sketch.reasons | {"root": leader.sketch.reasons["root"]}
        given = {name: value for name, value in sample.sketch.settings.items() if name != "repeated"}
        try:
            with sample.open() as stream:
                [sketch] = sample.sketches(stream, given | {"root": root}, reasons)
        except FileError:
            lacks_root |= own in leader.sketch.roots and name_pattern(sample.name) == name_pattern(leader.name)
            continue
        if not (sketch.rows or sketch.broken):
            return EMPTY
        if root in sample.sketch.roots:
            return replace(sample, sketch=sketch)
    return NO_ROOT if lacks_root else sample

"""What files' names tell: which is the later, which may be a revision of which, and which are one rotated log."""

import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from reconciler import limits, paged
from reconciler.extensions import EXTENSIONS, without_wrapper_endings

_EXTENSION = re.compile(r"(?<=[^/])\.[A-Za-z][A-Za-z0-9]*$")
_NUMBER = re.compile(r"[0-9]+")
_REVISION_WORDS = "corrected|correction|corr|amended|revised|updated|fixed|final|new|old|copy|resend|resent"
REVISION_SUFFIX = re.compile(
    rf"(?: ?\(\d+\)|[ _.-]+(?:(?:v|ver|version|rev|r)[ _.-]?\d+|(?:{_REVISION_WORDS})\d*))+$", re.IGNORECASE
)
"""What people add to a name when they send a file again. It is matched against a stem."""
_ROTATION_SUFFIX = re.compile(r"(?<=[A-Za-z])[._-](?:\d[\d_.-]*|old)$")
_GENERATION = re.compile(r"[._-](?:[1-9]?\d|old)$")
_NEAREST = 20
"""Of a long series such as `export (1)` to `export (5000)`, how many on either side a file is compared with."""
_LONGEST_REJECT_NAME = 50


def stem_of(path: str) -> str:
    """Returns a path without its extension and the endings of its wrappers."""
    stem, _, extension = path.rpartition(".")
    # This runs for every file, and most names have one plain extension.
    if f".{extension}" in EXTENSIONS and stem[-1:] not in ("", "/"):
        return stem
    return _EXTENSION.sub("", without_wrapper_endings(path))


def natural_key(path: str) -> str:
    """Returns text that sorts by code point as paths do in natural order, so that a database can sort by it too.

    `dump_10` follows `dump_9`, and `x-v2.csv` follows `x.csv`. The path itself breaks ties.
    """
    return f"{_NUMBER.sub(_with_length, stem_of(path))}\x01{path}"


def _with_length(number: re.Match[str]) -> str:
    digits = number[0].lstrip("0")
    return f"{len(digits):04}{digits}"


def revised_names(new: Collection[str], others: Iterable[str]) -> dict[str, set[str]]:
    """For each new path, the paths of its folder that it may be a revision of, whether they are new or not.

    Those are the ones whose stem it extends, and the ones that differ from it only in a suffix such as `_v2`.
    An original may load after its revision, so the older paths that extend its stem are among them too.
    """
    paths = paged.collect(chain(new, others), most=limits.FILES_LISTED_IN_MEMORY)
    stem_by_path = {path: stem_of(path) for path in (paths if isinstance(paths, list) else _with_kin(paths))}
    if _are_one_series(stem_by_path.values()):
        return {}
    new = stem_by_path.keys() & new
    paths_by_stem: dict[str, list[str]] = defaultdict(list)
    for path, stem in stem_by_path.items():
        paths_by_stem[stem].append(path)
    related: dict[str, set[str]] = defaultdict(set)
    stems_by_root: dict[str, list[str]] = defaultdict(list)
    shorter: list[str] = []
    for stem in sorted(paths_by_stem):
        while shorter and not stem.startswith(shorter[-1]):
            shorter.pop()
        if shorter or len(paths_by_stem[stem]) > 1:
            extended = [other for other in (*shorter, stem) if _extends(stem, other)]
            related[stem].update(extended)
            if any(path not in new and rotated_from(path) == path for path in paths_by_stem[stem]):
                for other in extended:
                    related[other].add(stem)
        shorter.append(stem)
        if suffix := _revision_suffix(stem):
            stems_by_root[stem[: suffix.start()]].append(stem)
    for root, stems in stems_by_root.items():
        series = [root, *sorted(stems, key=natural_key)]
        for place, stem in enumerate(series):
            related[stem].update(series[max(0, place - _NEAREST) : place + _NEAREST + 1])
    return {
        path: {other for its in stems for other in paths_by_stem[its] if other != path}
        for stem, stems in related.items()
        for path in paths_by_stem.get(stem, ())
        if path in new
    }


def _revision_suffix(stem: str) -> re.Match[str] | None:
    """The search is slow, and no version has three digits."""
    return None if stem[-3:].isdigit() else REVISION_SUFFIX.search(stem)


def _with_kin(paths: Sequence[str]) -> list[str]:
    """Of more paths than memory may hold, those whose stem extends another, is extended, or ends as a revision's."""
    kin: set[str] = set()
    shorter: list[str] = []
    for stem in paged.sort(map(stem_of, paths)):
        while shorter and not stem.startswith(shorter[-1]):
            shorter.pop()
        extended = [other for other in shorter if _extends(stem, other)] if shorter else ()
        if extended or _revision_suffix(stem):
            kin.update((stem, *extended))
        shorter.append(stem)
    return [path for path in paths if stem_of(path) in kin] if kin else []


def _are_one_series(stems: Collection[str]) -> bool:
    """Most feeds number or date their files to one length, and then none extends another or has a version."""
    distinct = set(stems)
    is_even = len(distinct) == len(stems) and len(set(map(len, distinct))) == 1
    return is_even and all(ending.isdigit() for ending in {stem[-3:] for stem in distinct})


def revised_deliveries(new: Collection[str], others: Collection[str], most: int) -> dict[str, list[str]]:
    """Works like `revised_names` where each delivery has a folder, and these sort by arrival.

    The same name counts too. Of each name, it gives the `most` paths before the new one, and as many after it.
    """
    paths_by_name: dict[str, list[str]] = defaultdict(list)
    for path in sorted({*new, *others}):
        paths_by_name[posixpath.basename(path)].append(path)
    related = revised_names({posixpath.basename(path) for path in new}, paths_by_name)
    found: dict[str, list[str]] = defaultdict(list)
    for path in new:
        name = posixpath.basename(path)
        for paths in (paths_by_name[its] for its in (name, *related.get(name, ()))):
            place = bisect_left(paths, path)
            found[path] += (other for other in paths[max(0, place - most) : place + most] if other != path)
    return found


def _extends(stem: str, shorter: str) -> bool:
    """`dump_10` does not extend `dump_1`, and a file does not extend the name of a folder."""
    rest = stem[len(shorter) :]
    return "/" not in rest and not (rest[:1].isdigit() and shorter[-1:].isdigit())


def rotated_from(path: str) -> str:
    """Returns `app.log` for `app.log.1`, `app.log.2.gz` and `app.log-20260105`, and any other path as it is."""
    name = without_wrapper_endings(path)
    base = _ROTATION_SUFFIX.sub("", name)
    return base if base != name and _EXTENSION.search(base) else path


def is_reused_by_rotation(path: str) -> bool:
    """Whether a rotation gives this name other content, as it does `app.log` and `app.log.1`, but no dated name."""
    return rotated_from(path) == path or _GENERATION.search(without_wrapper_endings(path)) is not None


def is_rotation(old: str, new: str) -> bool:
    """Whether a renaming moves a log one or more places down its series, as to `app.log.1` or to `app.1.log`."""
    before, after = (re.sub(r"[._-]\d+(?=(\.[A-Za-z]\w*)?$)", "", without_wrapper_endings(p)) for p in (old, new))
    return (before == after or rotated_from(new) == rotated_from(old)) and natural_key(new) > natural_key(old)


def version_pattern(one: str, other: str) -> str | None:
    """Returns a regular expression whose first group is the same for both paths, and for other names like them."""
    shorter, longer = sorted(map(stem_of, (one, other)), key=len)
    suffix = REVISION_SUFFIX.search(longer)
    if not suffix and not longer.startswith(shorter):
        return None
    added = suffix[0] if suffix else longer[len(shorter) :]
    if not suffix and added[:1].isalpha() and shorter[-1:].isalpha():
        return None
    optional = "({})?".format(re.sub(r"\d+", r"\\d+", re.sub(r"([^\w -])", r"\\\1", added))) if added else ""
    extensions = sorted({re.escape(without_wrapper_endings(path)[len(stem_of(path)) :]) for path in (one, other)})
    pattern = f"(.+?){optional}{extensions[0] if len(extensions) == 1 else '(' + '|'.join(extensions) + ')'}"
    values = {found and found[1] for found in (re.search(pattern, path) for path in (one, other))}
    return pattern if len(values) == 1 and all(values) and all(extensions) and "'" not in pattern else None


def is_reject_file_of(name: str, original: str) -> bool:
    """Whether a file still has the name under which another's rejected rows were written."""
    found = re.match(r"\d{8}T\d{6}Z_\d", name)
    return found is not None and f"_{reject_name(original)}" in name


def reject_name(*origin: str | None) -> str:
    """Returns what a reject file's name says of the table, the file and the part that its rows are from."""
    names = (without_wrapper_endings(own) for own in origin if own)
    return re.sub(r"[^\w .#-]", "_", "_".join(names))[-_LONGEST_REJECT_NAME:]

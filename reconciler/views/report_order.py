"""What comes first in a plan or a result, and how the routine work of many mappings folds to a line each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from reconciler import paged, phrases
from reconciler.engine.report import ENTRIES, LISTS, MappingReport, Report, Result
from reconciler.views.report import SIGNS, TROUBLES, action_counts, loaded_rows, newly_ignored, remarks, with_diffs

_MOST_UNFOLDED = 5
_FEWEST_SHARING = 3
_MOST_NAMED = 4
_NEW_TABLE = "schema: create table "


class FoldedMapping(NamedTuple):
    name: str
    kind: str | None
    """The weightiest kind among its actions."""
    work: str
    remarks: list[str]


@dataclass
class Arranged:
    troubled: list[MappingReport]
    """These are never cut."""
    others: list[MappingReport]
    """These are shown file by file too."""
    folded: dict[str, list[FoldedMapping]]
    """By target."""
    shared_remarks: list[str]
    """Those that several of the folded mappings have."""
    errors: dict[str, list[str]]
    """Each error, with the mappings that have it."""


def arrange(report: Report, mappings: Sequence[MappingReport]) -> Arranged:
    done = isinstance(report, Result)
    busy = [mapping for mapping in mappings if _has_routine(mapping)]
    is_many = len(busy) > _MOST_UNFOLDED
    folding = {mapping.name: mapping for mapping in busy if is_many and not with_diffs(mapping)}
    troubled = [_only_trouble(m) if m.name in folding else m for m in mappings if _has_trouble(m)]
    others = [mapping for mapping in busy if not (_has_trouble(mapping) or mapping.name in folding)]

    own = {name: remarks(mapping, done=done) for name, mapping in folding.items()}
    owners: dict[str, list[str]] = defaultdict(list)
    for name, remark in ((name, remark) for name, lines in own.items() for remark in lines):
        owners[remark].append(name)
    shared = {
        r: names
        for r, names in owners.items()
        if len(names) >= _FEWEST_SHARING and not r.startswith((_NEW_TABLE, "note: and likewise"))
    }
    folded: dict[str, list[FoldedMapping]] = defaultdict(list)
    for name, mapping in folding.items():
        kind = next((kind for kind in ("delete", "replace", *SIGNS) if mapping.figures.kinds[kind].count), None)
        left = [remark for remark in own[name] if remark not in shared and not remark.startswith(_NEW_TABLE)]
        work = "; ".join(filter(None, _work(mapping, own[name], done=done)))
        folded[mapping.target].append(FoldedMapping(name, kind, work, left))
    shared_remarks = [f"{remark} ({_whose(names, list(folding))})" for remark, names in shared.items()]
    return Arranged(troubled, others, folded, shared_remarks, errors_of(mappings))


def errors_of(mappings: Sequence[MappingReport]) -> dict[str, list[str]]:
    """A source or a target that is down gives all its mappings the same error."""
    errors: dict[str, list[str]] = defaultdict(list)
    for mapping in (mapping for mapping in mappings if mapping.error):
        errors[mapping.error or ""].append(mapping.name)
    return errors


def _has_trouble(mapping: MappingReport) -> bool:
    return bool(mapping.overdue or any(getattr(mapping, name) for name in TROUBLES))


def _has_routine(mapping: MappingReport) -> bool:
    files = (mapping.actions, mapping.gone, mapping.waiting, mapping.left, newly_ignored(mapping))
    return any(files) or bool(remarks(mapping, done=False))


def _only_trouble(mapping: MappingReport) -> MappingReport:
    routine: dict[str, Any] = {name: [] for name in LISTS if name not in TROUBLES}
    return replace(mapping, **routine, setting_changes=[], schema_changes=[], notes=[])


def _work(mapping: MappingReport, own_remarks: Sequence[str], *, done: bool) -> Iterator[str]:
    alone = Report([mapping])
    yield action_counts(alone, done=done)
    new, bad = loaded_rows(alone) or (None, 0)
    old = sum(kind.old_rows for kind in mapping.figures.kinds.values())
    figures = {"in": new, "out": old or None, "bad": bad or None}
    if rows := [(number, word) for word, number in figures.items() if number is not None]:
        (first, way), *others = rows
        yield ", ".join([f"{phrases.count(first, 'row')} {way}", *(f"{number:,} {word}" for number, word in others)])
    # A file that a later one has replaced goes without saying.
    ignored = [entry for entry in mapping.ignored if entry.latest is None]
    files = {"gone": mapping.gone, "waiting": mapping.waiting, "ignored": ignored, "left": mapping.left}
    yield ", ".join(f"{len(entries):,} {name}" for name, entries in files.items() if entries)
    if tables := sum(remark.startswith(_NEW_TABLE) for remark in own_remarks):
        yield "new table" if tables == 1 else f"{tables} new tables"


def _whose(names: Sequence[str], everyone: Sequence[str]) -> str:
    if len(names) == len(everyone):
        return f"in all {len(names):,}"
    return f"in {', '.join(names[:_MOST_NAMED])}" + (
        f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    )


def unforeseen(result: Report, plan: Report) -> list[MappingReport]:
    """Returns what an apply has to add to a plan that the reader has just seen."""
    planned, news = {mapping.name: mapping for mapping in plan.mappings}, []
    for mapping in result.mappings:
        before = planned.get(mapping.name) or MappingReport(mapping.name, "", "", "")
        changes: dict[str, Any] = {}
        for name in LISTS:
            seen = paged.collect_dict((entry.path, True) for entry in getattr(before, name))
            new = (e for e in getattr(mapping, name) if e.path not in seen or e.rejected_rows)
            changes[name] = paged.collect(new, ENTRIES)
        for name in ("setting_changes", "schema_changes", "notes"):
            changes[name] = [line for line in getattr(mapping, name) if line not in getattr(before, name)]
        for name in ("error", "overdue"):
            changes[name] = None if getattr(mapping, name) == getattr(before, name) else getattr(mapping, name)
        news.append(replace(mapping, **changes))
    return news

"""A plan as a file, and whether it still holds."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from itertools import chain, groupby, takewhile
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import orjson
from pydantic import TypeAdapter

from reconciler import paged
from reconciler.engine.report import ENTRIES, FORMAT_VERSION, LISTS, Entry, Plan
from reconciler.errors import StalePlanError, UsageError
from reconciler.spec.project import Project
from reconciler.spec.recipe import digest

_MOST_DIFFERENCES = 10
_LONG_LISTS = {f'  "{name}": [\n'.encode(): name for name in ("actions", "consumed")}
"""By the line that starts each."""


def save_plan(plan: Plan, file: str | os.PathLike[str]) -> None:
    pins = {
        "created_at": plan.created_at,
        "options": asdict(plan.options),
        "specs": plan.specs,
        "addresses": plan.addresses,
        "variables": plan.variables,
        "withheld_variables": plan.withheld_variables,
    }
    try:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        with open(file, "wb") as stream:
            stream.writelines(plan.json_text(**pins))
    except OSError as error:
        raise UsageError(f'cannot write the plan to "{file}": {error.strerror}.') from error


def read_plan(file: str | os.PathLike[str]) -> Plan:
    try:
        with open(file, "rb") as stream:
            document, apart = _read_apart(stream)
        if document["format_version"] > FORMAT_VERSION:
            raise UsageError(f'the plan "{file}" was saved by a newer release.', "Upgrade reconciler, or plan again.")
        mappings = {mapping["name"]: mapping for mapping in document["mappings"]}
        for name in LISTS:
            for entry in document.get(name, ()):
                mappings[entry["mapping"]].setdefault(name, []).append(entry)
        if "specs" not in document:
            raise LookupError
        plan, validate = TypeAdapter(Plan).validate_python(document), TypeAdapter(list[Entry]).validate_python
        reports = {report.name: report for report in plan.mappings}
        for (name, owner), own in apart.items():
            validated = chain.from_iterable(map(validate, paged.chunks(own, 1000)))
            setattr(reports[owner], name, paged.collect(validated, ENTRIES))
        return plan
    except OSError as error:
        raise UsageError(f'cannot read the plan "{file}": {error.strerror}.') from error
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(f'"{file}" is not a saved plan.', "Save one with `reconciler plan --out FILE`.") from error


def _read_apart(lines: Iterator[bytes]) -> tuple[Any, dict[tuple[str, str], paged.PagedList[Any]]]:
    """Returns a plan without its long lists, and those by name and mapping. One in another layout keeps them."""
    rest = []
    apart: dict[tuple[str, str], paged.PagedList[Any]] = defaultdict(paged.PagedList)
    for line in lines:
        if name := _LONG_LISTS.get(line):
            for mapping, own in groupby(_objects(lines), itemgetter("mapping")):
                apart[name, mapping].extend(own)
        else:
            rest.append(line)
    return orjson.loads(b"".join(rest)), apart


def _objects(lines: Iterable[bytes]) -> Iterator[Any]:
    """Reads to the end of a list that is a member of the document."""
    text = bytearray()
    for line in takewhile(lambda line: line != b"  ],\n", lines):
        text += line
        if line in (b"    },\n", b"    }\n"):
            yield orjson.loads(text.rstrip(b",\n"))
            text.clear()
    yield from orjson.loads(b"[" + text + b"]")


def require_withheld_variables(saved: Plan, project: Project) -> None:
    """Their defaults could lead to another database, and nothing that the plan pins would show it."""
    if lacking := [name for name in saved.withheld_variables if name not in project.withheld_variables]:
        raise UsageError(
            f"the plan was made with --var {lacking[0]}, which it does not hold, as that may be a secret.",
            f"Give it again: {' '.join(f'--var {name}=...' for name in lacking)}",
        )
    added = [name for name in project.withheld_variables if name not in saved.withheld_variables]
    refuse_if_stale([f"it was made without --var {name}" for name in added])


def require_same_specs(saved: Plan, now: Mapping[str, str]) -> None:
    refuse_if_stale(
        [f"{name}: the spec has changed" for name, pinned in saved.specs.items() if now.get(name) != pinned]
    )


def address_hash(project: Project, target: str) -> str:
    """An address has no credentials. A local one is left out: it differs between checkouts, and the spec pins it."""
    options = project.spec.targets[target]
    return "" if options.local_paths(project.folder) else digest(options.address(project.folder))


def require_same_actions(saved: Plan, fresh: Plan) -> None:
    """Files that have arrived since do not make a plan stale: they are for the next one."""
    moved = [m for m in fresh.mappings if saved.addresses.get(m.name) not in (None, fresh.addresses.get(m.name))]
    refuse_if_stale([f'{m.name}: the target "{m.target}" has another address than in the plan' for m in moved])
    differences = []
    for pinned, today in ((m, n) for m in saved.mappings for n in fresh.mappings if m.name == n.name):
        if today.error and pinned.has_changes:
            differences.append(f"{today.name}: {today.error}")
            continue
        outdated = paged.collect(not_among(pinned.actions, today.actions), ENTRIES)
        paths = {entry.path for entry in outdated}
        by_path = {
            entry.path: (name, entry)
            for name in (reversed(LISTS) if paths else ())
            if name not in ("consumed", "missing")
            for entry in getattr(today, name)
            if entry.path in paths
        }
        differences += [f"{today.name}: {e.path} {_what_became_of(e, by_path.get(e.path))}" for e in outdated]
        if len(today.actions) > len(pinned.actions) - len(outdated):
            differences += [
                f"{today.name}: {entry.moved_from} has been renamed to {entry.path}"
                for entry in not_among(today.actions, pinned.actions)
                if entry.moved_from
            ]
    refuse_if_stale(differences)


def not_among(entries: Iterable[Entry], others: Iterable[Entry]) -> Iterator[Entry]:
    """Both are in path order, as a plan's actions are, so neither has to be in memory."""
    theirs = groupby(others, attrgetter("path"))
    path, pins = "", set[tuple[str | None, ...]]()
    for entry in entries:
        while path < entry.path and (following := next(theirs, None)):
            path, pins = following[0], set(map(pin_of, following[1]))
        if pin_of(entry) not in pins:
            yield entry


def pin_of(entry: Entry) -> tuple[str | None, ...]:
    return entry.path, entry.action, entry.moved_from, entry.sha256, entry.receipt, entry.recipe


def _what_became_of(pinned: Entry, found: tuple[str, Entry] | None) -> str:
    if found is None:
        return f"no longer needs its {pinned.action}: that has been done, or the file has changed or gone"
    name, entry = found
    if name != "actions":
        return f"is now {name}: {entry.reason}"
    if entry.sha256 != pinned.sha256:
        return "has changed since the plan"
    return (
        "has been loaded anew since the plan" if entry.recipe == pinned.recipe else "would now load with other values"
    )


def refuse_if_stale(differences: list[str]) -> None:
    if differences:
        more = len(differences) - _MOST_DIFFERENCES
        shown = [*differences[:_MOST_DIFFERENCES], *([f"and {more:,} more"] if more > 0 else [])]
        raise StalePlanError("the plan is stale, and nothing was changed.", "\n".join([*shown, "Plan again."]))

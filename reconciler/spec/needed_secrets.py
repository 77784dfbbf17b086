"""Which secrets a command needs. One that is not set has a stand-in in the specs, which must never be used."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reconciler.spec.documents import Key
from reconciler.spec.models import Spec
from reconciler.spec.placeholder_checks import lists_used_by
from reconciler.spec.project import Project
from reconciler.spec.substitution import is_credential


def fit_stand_ins(document: dict[str, Any], unset: Iterable[Key], root: Path) -> None:
    """Sees to the settings that neither a number nor a web address can stand in for."""
    for section, name, *setting in (key for key in unset if key[0] in ("mappings", "targets") and len(key) > 2):
        entry = document[str(section)][name]
        if setting[0] == "decrypt":
            # Nothing would pass for a key, and only reading a file needs one.
            entry.pop("decrypt", None)
        elif (section, setting) == ("targets", ["url"]):
            try:
                Spec.model_validate({"targets": {name: entry}}, context={"folder": root})
            except ValidationError:
                # A database's address starts with its type.
                entry["url"] = f"{entry.get('type')}://unset@unset.invalid/{list(document['targets']).index(name)}"


def require_to_list(project: Project, mappings: Collection[str]) -> None:
    """For finding these mappings' files and their recipes, without opening a file."""
    if project.unset_secrets:
        project.require_secrets(part for name in mappings for part in _to_list(project, name))


def require_to_plan(project: Project, mappings: Collection[str], *, notifies: bool = False) -> None:
    if project.unset_secrets:
        known = [name for name in mappings if name in project.spec.mappings]
        hooks = (("notify", name) for name, hook in project.spec.notify.items() if project.labelled(hook.only, known))
        project.require_secrets(
            [*(part for name in known for part in _to_plan(project, name)), *(hooks if notifies else ())]
        )


def lacks_secrets(project: Project, mapping: str) -> bool:
    return bool(project.unset_secrets) and any(_unset_in(project, *part) for part in _to_plan(project, mapping))


def _unset_in(project: Project, *part: str | int) -> list[Key]:
    return [key for key in project.unset_secrets if key[: len(part)] == part]


def _settings(project: Project, name: str) -> list[Key]:
    return [key for key in _unset_in(project, "mappings", name) if key[2] != "decrypt"]


def _to_list(project: Project, name: str) -> list[Key]:
    mapping = project.spec.mappings[name]
    lists = (("lists", own) for own in lists_used_by(mapping))
    return [*_settings(project, name), ("sources", mapping.source), *lists]


def _to_plan(project: Project, name: str) -> Iterator[Key]:
    """Its own, and those without which it could harm another mapping, or load what that one wrote."""
    spec = project.spec
    mapping = spec.mappings[name]
    source, keeper = spec.sources[mapping.source], spec.targets[mapping.target].receipts_target
    yield from (*_to_list(project, name), ("mappings", name), ("targets", mapping.target), ("targets", keeper or ""))
    for other in {str(key[1]) for key in project.unset_secrets if key[0] == "mappings"}:
        yield from (("mappings", other, folder) for folder in ("success_dir", "error_dir", "after"))
        if spec.mappings[other].target == mapping.target:
            shares_a_table = project.outputs_of(other).keys() & project.outputs_of(name).keys()
            yield from _settings(project, other) if shares_a_table else [("mappings", other, "table")]
    for other, target in spec.targets.items():
        if source.is_local and not target.capabilities.is_database and target.local_paths(project.folder):
            yield from _unset_in(project, "targets", other)
    # `after` waits for the mappings that take the same files, so it has to know where their sources are.
    for other, theirs in spec.sources.items() if mapping.after else ():
        is_elsewhere = getattr(theirs, "host", None) != getattr(source, "host", None)
        if theirs.type == source.type and not (is_elsewhere and not _unset_in(project, "sources", other, "host")):
            yield from (key for key in _unset_in(project, "sources", other) if not is_credential(spec, key))

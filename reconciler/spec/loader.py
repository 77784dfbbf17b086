"""Reads a project's specs, fills them in and checks them."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reconciler.errors import SpecError, SpecProblem, UsageError
from reconciler.options import did_you_mean
from reconciler.spec.cross_checks import check_project, check_references
from reconciler.spec.documents import Key, Places, read_document
from reconciler.spec.files import SpecFiles
from reconciler.spec.models import Spec
from reconciler.spec.needed_secrets import fit_stand_ins
from reconciler.spec.problems import report_validation
from reconciler.spec.project import Project
from reconciler.spec.substitution import Substitution, hide, is_credential

AnyPath = str | os.PathLike[str]


def load_project(
    folder: AnyPath = ".",
    *,
    specs: AnyPath = "specs",
    state: AnyPath = "state/ledger.db",
    variables: Mapping[str, str] | None = None,
    variable_files: Iterable[AnyPath] = (),
    defer_secrets: bool = False,
) -> Project:
    """Read and check a project's specs. Relative paths start at `folder`.

    Raises `SpecError` with every problem found. With `defer_secrets`, a secret that is not set is a problem only
    once something is asked of a mapping that needs it.
    """
    root = project_folder(folder)
    places = Places()
    variable_files = list(variable_files)
    given = _read_variable_files(root, variable_files, places) | dict(variables or {})
    files, substitution = SpecFiles(root, Path(specs)), Substitution(places, root, given, defer_secrets=defer_secrets)
    written = files.read(places, substitution)
    if written is None:
        raise _refusal(places.problems, substitution)

    declared = written.pop("variables", {})
    if _uses_templates(written):
        from reconciler.spec.templates import write_out

        write_out(written, places, substitution, files)
    is_partial = bool(places.all_problems())
    document = substitution.apply(written, ())
    files.report_forgotten(document, places)
    made_from = {key: found for key, found in substitution.made_from.items() if key[0] != "variables"}
    unset = {key: found.unset[0] for key, found in made_from.items() if found.unset}
    fit_stand_ins(document, unset, root)
    # A mapping that could not be written out may be the one that uses a variable.
    for name in () if is_partial else given.keys() - declared.keys() - substitution.used_variables:
        hint = did_you_mean(name, [*declared, *substitution.used_variables])
        places.problems.append(SpecProblem("--var", 0, f'the specs have no variable "{name}".{hint}'))
    check_references(document, places)
    try:
        spec = Spec.model_validate(document, context={"folder": root})
    except ValidationError as error:
        report_validation(error, document, places)
    else:
        in_credentials = {key: found.variables for key, found in made_from.items() if is_credential(spec, key)}
        withheld = sorted(given.keys() & set[str]().union(*in_credentials.values()))
        hidden = {
            name
            for key, names in in_credentials.items()
            for name in names
            if substitution.variables[name] not in _names_of_database(spec, key, root)
        }
        project = Project(
            folder=root,
            ledger_path=root / state,
            files=files,
            spec=spec,
            places=places,
            given_variables={name: value for name, value in given.items() if name not in withheld},
            withheld_variables=withheld,
            secrets=substitution.secrets,
            made_from=made_from,
            unset_secrets=unset,
            document=written,
            plain_variables=substitution.plain_variables(hidden),
        )
        check_project(project)
        if not places.all_problems() and any(mapping.overrides for mapping in spec.mappings.values()):
            from reconciler.spec.overrides import resolve_overrides

            resolve_overrides(project)
    if _may_follow_from(unset, places):
        return load_project(root, specs=specs, state=state, variables=variables, variable_files=variable_files)
    if problems := places.all_problems():
        raise _refusal(problems, substitution)
    return project


def _names_of_database(spec: Spec, key: Key, root: Path) -> list[str]:
    """A database's `url` is a credential as a whole, but the words in its host and its name are no secret."""
    target = spec.targets[str(key[1])] if (key[0], *key[2:]) == ("targets", "url") else None
    if not (target and target.capabilities.is_database):
        return []
    return re.findall(r"[^\W_]+", target.address(root).removeprefix(target.type))


def _refusal(problems: Iterable[SpecProblem], substitution: Substitution) -> SpecError:
    return SpecError([replace(p, message=hide(p.message, substitution.secrets)) for p in problems])


def _uses_templates(document: dict[str, Any]) -> bool:
    mappings = (mapping for mapping in document.get("mappings", {}).values() if isinstance(mapping, dict))
    items = (item for items in document.get("lists", {}).values() if isinstance(items, list) for item in items)
    return (
        "templates" in document
        or any("extends" in mapping or "for_each" in mapping for mapping in mappings)
        or any(isinstance(item, dict) for item in items)
    )


def _may_follow_from(unset: Iterable[Key], places: Places) -> bool:
    """Whether a problem may come from a secret's stand-in. The secret is then what has to be asked for."""
    return any(key[: len(at)] == at or at[: len(key)] == key for key in unset for at in places.faulty)


def project_folder(folder: AnyPath) -> Path:
    if not os.path.isdir(folder):
        raise UsageError(f'the project folder "{folder}" does not exist.')
    return Path(folder).resolve()


def _read_variable_files(root: Path, files: Iterable[AnyPath], places: Places) -> dict[str, str]:
    variables = {}
    for file in files:
        own = Places(problems=places.problems)
        for name, value in (read_document(root / file, str(file), own) or {}).items():
            if isinstance(value, str):
                variables[name] = value
            else:
                own.report((name,), "a variable is one piece of text.")
    return variables

"""Finds, merges and checks a project's spec files, and writes its first one."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reconciler.errors import SpecError, SpecProblem, UsageError
from reconciler.options import did_you_mean
from reconciler.spec.cross_checks import check_project, check_references
from reconciler.spec.documents import Places, read_document
from reconciler.spec.models import Spec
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
) -> Project:
    """Read and check a project's specs. Relative paths start at `folder`.

    Raises `SpecError` with every problem found.
    """
    root = project_folder(folder)
    places = Places()
    given = _read_variable_files(root, variable_files, places) | dict(variables or {})
    files = _spec_files(root, Path(specs))
    document = _merge(root, files, places)
    if document is None:
        raise SpecError(places.problems)

    substitution = Substitution(places, root)
    declared = document.pop("variables", {})
    substitution.define(declared, given)
    document = substitution.apply(document, ())
    for name in given.keys() - declared.keys() - substitution.used_variables:
        hint = did_you_mean(name, [*declared, *substitution.used_variables])
        places.problems.append(SpecProblem("--var", 0, f'the specs have no variable "{name}".{hint}'))
    check_references(document, places)
    try:
        spec = Spec.model_validate(document, context={"folder": root})
    except ValidationError as error:
        report_validation(error, document, places)
    else:
        made_from = {key: found for key, found in substitution.made_from.items() if key[0] != "variables"}
        in_credentials = (found.variables for key, found in made_from.items() if is_credential(spec, key))
        withheld = sorted(given.keys() & set[str]().union(*in_credentials))
        shareable = {name: value for name, value in given.items() if name not in withheld}
        project = Project(root, root / state, files, spec, places, shareable, withheld, substitution.secrets, made_from)
        check_project(project)
        if not places.problems and any(mapping.overrides for mapping in spec.mappings.values()):
            from reconciler.spec.overrides import resolve_overrides

            resolve_overrides(project)
    if places.problems:
        raise SpecError([replace(p, message=hide(p.message, substitution.secrets)) for p in places.problems])
    return project


def project_folder(folder: AnyPath) -> Path:
    if not os.path.isdir(folder):
        raise UsageError(f'the project folder "{folder}" does not exist.')
    return Path(folder).resolve()


def _spec_files(root: Path, specs: Path) -> list[Path]:
    if (root / specs).is_file():
        return [root / specs]
    if files := _yaml_in(root / specs):
        return files
    remedy = "Run `reconciler init PATH` to write one for the files there, or name the project with -C."
    if above := next((folder for folder in root.parents if _yaml_in(folder / specs)), None):
        remedy += f'\nThere are some in the project "{os.path.relpath(above)}".'
    raise UsageError(f'there are no specs in "{specs}".', remedy)


def _yaml_in(folder: Path) -> list[Path]:
    paths = folder.glob("[!.]*") if os.path.isdir(folder) else ()
    return sorted(path for path in paths if path.suffix.lower() in (".yaml", ".yml") and not path.is_dir())


def _shown(root: Path, file: Path) -> str:
    return file.relative_to(root).as_posix() if file.is_relative_to(root) else str(file)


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


def _merge(root: Path, files: list[Path], places: Places) -> dict[str, Any] | None:
    """None if a file is unreadable, since what the others refer to may be in it."""
    merged: dict[str, Any] = {}
    complete = True
    for file in files:
        own = Places(problems=places.problems)
        document = read_document(file, _shown(root, file), own)
        complete = complete and document is not None
        for section, entries in (document or {}).items():
            if section not in Spec.model_fields:
                merged[section] = entries
            elif section == "project":
                if merged.setdefault(section, entries) != entries:
                    own.report((section,), "the project has another name at {}:{}.".format(*places.of((section,))))
            elif not isinstance(entries, dict | None):
                own.report((section,), "this must be a set of `name: settings` lines.")
            else:
                for name, entry in (entries or {}).items():
                    if name in merged.setdefault(section, {}):
                        first = ":".join(map(str, places.of((section, name))))
                        own.report((section, name), f"this is already declared at {first}.")
                    merged[section].setdefault(name, entry)
        places.lines = own.lines | places.lines
    return merged if complete else None


def new_spec_file(root: Path, specs: str, *, overwrite: bool) -> str:
    """Where `init` writes, relative to the project folder."""
    name = specs if specs.lower().endswith((".yaml", ".yml")) else f"{specs.rstrip('/')}/main.yaml"
    if (root / name).exists() and not overwrite:
        raise UsageError(
            f"{name} exists already.",
            "Overwrite it with --force, start in another folder, or use `reconciler guess MAPPING` for one mapping.",
        )
    return name


def write_spec(root: Path, name: str, text: str) -> None:
    try:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(f"cannot write {name}: {error.strerror}.") from error

"""Mappings as they are once templates, items and variables are filled in. Secrets stay placeholders."""

import re
from collections.abc import Sequence
from typing import Any

from reconciler.placeholders import parse_at
from reconciler.spec.documents import Key
from reconciler.spec.placeholder_checks import lists_used_by
from reconciler.spec.project import Project
from reconciler.spec.substitution import is_credential

_VARIABLE = re.compile(r"(?<!\$)\$\{(?=\s*var\.)")


def resolved(project: Project, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Returns a spec of these mappings, and of the lists, sources and targets that they use."""
    mappings = [project.spec.mappings[name] for name in names]
    used = {
        "lists": [name for mapping in mappings for name in lists_used_by(mapping)],
        "sources": [mapping.source for mapping in mappings],
        "targets": [mapping.target for mapping in mappings],
        "mappings": names,
    }
    return {
        section: {name: _shown(project, project.document[section][name], (section, name)) for name in own}
        for section, own in used.items()
        if own
    }


def _shown(project: Project, value: Any, key: Key) -> Any:
    if isinstance(value, dict):
        return {name: _shown(project, item, (*key, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_shown(project, item, (*key, index)) for index, item in enumerate(value)]
    if value is None:
        return None
    if is_credential(project.spec, key):
        return value if re.fullmatch(r"\$\{[^}]*\}", value) else _only_placeholders(value)
    for found in reversed(list(_VARIABLE.finditer(value))):
        placeholder, end = parse_at(value, found.end())
        if (text := project.plain_variables.get(placeholder.name.removeprefix("var."))) is not None:
            filled = placeholder.fill(lambda *_: text)
            value = value[: found.start()] + filled.replace("${", "$${") + value[end:]
    return project.redact(value)


def _only_placeholders(credential: str) -> str:
    """Any of the text that was typed around them may be a password."""
    pieces = re.split(r"((?<!\$)\$\{[^}]*\})", credential)
    return "".join(piece if number % 2 else "***" * bool(piece) for number, piece in enumerate(pieces))

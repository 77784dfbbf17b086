"""Words the difference between the settings that a file was loaded with and today's."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import orjson
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from reconciler.row_diff import WITHHELD, excerpts
from reconciler.spec.project import Project

_LONGEST = 60
_IN_SPECS: dict[tuple[str, ...], tuple[str, ...]] = {("control_lines",): ("checks", "control", "line")}
"""The settings that a recipe keeps under another name than the spec's."""
_NEEDS_NO_QUOTES = re.compile(r"\w[\w./-]*(\(\d+,\d+\))?")


def without_secrets(project: Project, mapping: str, value: Any, key: tuple[str, ...] = ()) -> Any:
    """Returns a mapping's settings as they may be stored and shown."""
    if isinstance(value, dict):
        return {project.redact(k): without_secrets(project, mapping, own, (*key, k)) for k, own in value.items()}
    if project.places.secrets_in("mappings", mapping, *key):
        return WITHHELD
    if isinstance(value, list):
        return [without_secrets(project, mapping, own, key) for own in value]
    return project.redact(value) if isinstance(value, str) else value


def setting_changes(
    old: Mapping[str, Any], new: Mapping[str, Any], model: Any, key: tuple[str, ...] = ()
) -> Iterator[str]:
    """Both leave defaults out. `model` is what `new` was dumped from, and tells what they are."""
    fields = type(model).model_fields if isinstance(model, BaseModel) else {}
    if key[-1:] == ("columns",) and isinstance(model, dict):
        # A renamed column is compared with what it was under its former name.
        renames = {was: name for name in new.keys() & model.keys() - old.keys() for was in model[name].renamed_from}
        old = {renames.get(name, name): column for name, column in old.items()}
    for name in {**new, **old}:
        field = fields.get(name)
        default = None
        if field and not field.is_required():
            default = to_jsonable_python(field.get_default(call_default_factory=True), fallback=str)
        before, after, path = old.get(name, default), new.get(name, default), (*key, (field and field.alias) or name)
        if isinstance(before, dict) and isinstance(after, dict):
            inner = model.get(name) if isinstance(model, dict) else getattr(model, name, None)
            yield from setting_changes(before, after, inner, path)
        elif before != after:
            if key[-1:] == ("columns",):
                before, after = (None if column is None else {"type": "text"} | column for column in (before, after))
            yield "{}: {} -> {}".format(
                ".".join(_IN_SPECS.get(path, path)), *excerpts(_as_yaml(before), _as_yaml(after), _LONGEST)
            )


def _as_yaml(value: Any) -> str:
    if value is None:
        return "(none)"
    if isinstance(value, dict):
        if value.keys() == {"type"}:
            return _as_yaml(value["type"])
        return "{" + ", ".join(f"{name.removesuffix('_')}: {_as_yaml(own)}" for name, own in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    is_bare = isinstance(value, str) and (value == WITHHELD or _NEEDS_NO_QUOTES.fullmatch(value))
    return value if is_bare else orjson.dumps(value).decode()

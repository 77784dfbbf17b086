"""The JSON Schema of a spec file, for editors."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from reconciler.spec.models import FAMILIES, Spec, documented_mapping
from reconciler.spec.overrides import OVERRIDABLE

_PLACEHOLDER = {"type": "string", "pattern": r"\$\{"}
_OF_KEYS = ("properties", "patternProperties")


def json_schema() -> dict[str, Any]:
    members = {base: [registry.find(name) for name in registry.names()] for base, registry in FAMILIES.items()}
    models: list[type[BaseModel]] = [
        Spec,
        documented_mapping(),
        *(member for family in members.values() for member in family),
    ]
    definitions = models_json_schema([(model, "validation") for model in models])[1]["$defs"]
    definitions["Mapping"] = definitions.pop("DocumentedMapping")
    for definition in definitions.values():
        for name, field in definition["properties"].items():
            definition["properties"][name] = _as_yaml_reads_it(field)
    for base, family in members.items():
        choices: list[Any] = [{"$ref": f"#/$defs/{member.__name__}"} for member in family]
        definitions[base.__name__] = {"anyOf": [*choices, {"enum": FAMILIES[base].names()}]}
    definitions["DeclaredColumn"] = {"anyOf": [definitions["DeclaredColumn"], {"type": "string"}]}
    spec = definitions.pop("Spec")
    spec["properties"]["variables"]["additionalProperties"] = {"type": ["string", "number", "boolean", "null"]}
    _allow_partial_settings(spec["properties"], definitions)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **spec, "$defs": definitions}


def _allow_partial_settings(sections: dict[str, Any], definitions: dict[str, Any]) -> None:
    """Any key may be absent, empty or a placeholder in an override, a template, and a mapping that is made from one."""

    def partial(schema: Any) -> Any:
        if isinstance(schema, list):
            return [partial(each) for each in schema]
        if not isinstance(schema, dict):
            return schema
        if isinstance(schema.get("$ref"), str):
            name = schema["$ref"].rpartition("/")[2]
            if f"Partial{name}" not in definitions:
                definitions[f"Partial{name}"] = {}
                definitions[f"Partial{name}"] = partial(definitions[name])
            return schema | {"$ref": f"#/$defs/Partial{name}"}
        own = {key: partial(value) for key, value in schema.items() if key not in (*_OF_KEYS, "required")}
        return own | {
            key: {name: loosened(field) for name, field in schema[key].items()} for key in _OF_KEYS if key in schema
        }

    def loosened(field: dict[str, Any]) -> dict[str, Any]:
        notes: dict[str, Any] = {key: field[key] for key in ("description", "default") if key in field}
        rest = partial({key: value for key, value in field.items() if key not in notes})
        return {**notes, "anyOf": [rest, {"type": "null"}, _PLACEHOLDER]}

    items = {"type": "array", "items": {"type": ["object", "string", "number", "boolean"]}}
    definitions["Mapping"]["properties"]["for_each"]["anyOf"] = [items, {"type": "string"}]
    overridable = {key: loosened(definitions["Mapping"]["properties"][key]) for key in OVERRIDABLE}
    definitions["Override"]["properties"] |= overridable
    definitions["Override"]["additionalProperties"] = False
    whole = {"$ref": "#/$defs/Mapping"}
    lists, templates, mappings = (sections[name]["patternProperties"] for name in ("lists", "templates", "mappings"))
    [name] = mappings
    lists[name], templates[name] = {"anyOf": [lists[name], items]}, partial(whole)
    mappings[name] = {
        "if": {"anyOf": [{"required": ["extends"]}, {"required": ["for_each"]}]},
        "then": partial(whole),
        "else": whole,
    }


def _as_yaml_reads_it(field: dict[str, Any]) -> dict[str, Any]:
    """Text may look like a number, and a number, a switch or a choice may be a placeholder."""
    if field.get("type") == "object" or "const" in field:
        return field
    notes: dict[str, Any] = {key: field.pop(key) for key in ("description", "default") if key in field}
    field.pop("title", None)
    return {**notes, "anyOf": [*map(_text_or_scalar, field.get("anyOf", [field])), _PLACEHOLDER]}


def _text_or_scalar(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.get("type") == "array":
        return schema | {"items": _text_or_scalar(schema["items"])}
    if schema.get("type") == "string" and "enum" not in schema:
        return schema | {"type": ["string", "number", "boolean"]}
    return schema

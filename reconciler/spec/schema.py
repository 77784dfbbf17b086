"""The JSON Schema of a spec file, for editors."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from reconciler.spec.models import FAMILIES, Spec, documented_mapping

_PLACEHOLDER = {"type": "string", "pattern": r"\$\{"}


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
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **spec, "$defs": definitions}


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

"""Hashes of a mapping's settings. Defaults are left out, so that a new option changes none of them."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any

import orjson

from reconciler.extensions import OUTER_EXTENSIONS, extension_of, type_by_extension
from reconciler.placeholders import PlaceholderError, Resolve, Template
from reconciler.spec.models import DeclaredColumn, Mapping

_SHAPES_OUTPUT = {
    "format",
    "members",
    "timezone",
    "dst",
    "columns",
    "where",
    "unpivot",
    "on_bad_row",
    "extra_columns",
    "tables",
}
_NOT_IN_RECIPE = ("key", "order_by", "checks")
"""The keys of a table that change none of a file's rows."""


def digest(value: Any) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


@cache
def fingerprint(key: bytes) -> str:
    """Tells keys apart. It is stored and shown, so each guess at the key is made slow."""
    return hashlib.scrypt(key, salt=b"reconciler mask_key", n=1 << 14, r=8, p=1, dklen=8).hex()


def settings_of(mapping: Mapping, include: set[str] | None = None) -> dict[str, Any]:
    settings = mapping.model_dump(mode="json", exclude_defaults=True, include=include)
    if key := mapping.key_of_masks:
        settings["mask_key"] = fingerprint(key)
    for name, table in mapping.tables.items():
        if table.header is False or (mapping.format and mapping.format.by_position):
            settings["tables"][name]["column_order"] = [name for name, own in table.columns.items() if own.is_read]
    if mapping.format and mapping.format.by_position:
        settings["column_order"] = [name for name, column in mapping.columns.items() if column.is_read]
    return settings


def limits_of(mapping: Mapping) -> list[str]:
    """The settings of its format that can only fail a file, and so change the rows of none that loaded."""
    # Where bad rows are put up with, the size of a quoted value decides which rows are set aside.
    keys = ("max_decompressed_size", "max_quoted_size") if mapping.on_bad_row == "fail" else ("max_decompressed_size",)
    return [key for key in keys if getattr(mapping.format, key, None) is not None]


def _drop_former_names(settings: dict[str, Any], columns: dict[str, DeclaredColumn]) -> None:
    """They change a file's rows only where its column is looked for under them."""
    for name, column in columns.items():
        if column.renamed_from and not column.is_found_by_former_names:
            del settings["columns"][name]["renamed_from"]


class Recipes:
    """A file's recipe covers what its path decides too: its format, and the values of columns that use it."""

    def __init__(
        self,
        mapping: Mapping,
        scope_of: Callable[[str], Resolve],
        name_of: Callable[[str], str],
        *,
        with_limits: bool = False,
    ) -> None:
        """The receipts of release 0.1.0 have recipes `with_limits`."""
        self._scope_of = scope_of
        self._name_of = name_of
        self.settings = settings_of(mapping, _SHAPES_OUTPUT | mapping.delivery.keys())
        for table in self.settings.get("tables", {}).values():
            for key in _NOT_IN_RECIPE:
                table.pop(key, None)
        _drop_former_names(self.settings, mapping.columns)
        for name, own in mapping.tables.items():
            _drop_former_names(self.settings["tables"][name], own.columns)
        controls = (output.checks.control for output in mapping.outputs if output.checks)
        if lines := sorted({control.own_line for control in controls if control and control.own_line}):
            self.settings["control_lines"] = lines
        if not with_limits:
            for key in limits_of(mapping):
                del self.settings["format"][key]
        templates = {
            ".".join((*output.place, name)): column.value
            for output in mapping.outputs
            for name, column in output.columns.items()
            if column.value
        }
        templates |= {f"{key}": template for key, template in mapping.delivery_templates}
        # The clock is no part of a recipe, or every run would reload every file.
        timeless = {
            name: Template(tuple(part for part in template.parts if "TIME" not in Template((part,)).names))
            for name, template in templates.items()
        }
        self._by_path = {name: value for name, value in timeless.items() if value.names}
        self._fixed = digest(self.settings) if mapping.format else None
        self._by_ending: dict[str, str] = {}
        self.of: Callable[[str], str] = self._with_values if self._by_path else self.shared_part

    @property
    def use_path(self) -> bool:
        return bool(self._by_path)

    def shared_part(self, path: str) -> str:
        """What the recipe would be if no value came from the path."""
        # This runs for every file of a plan, and nearly all have an ending that has been seen.
        if recipe := self._fixed or ("?" not in path and self._by_ending.get(path[path.rfind(".") :])):
            return recipe
        name = self._name_of(path) if "?" in path else path
        ending = name[name.rfind(".") :]
        if ending.lower() in OUTER_EXTENSIONS:
            ending = extension_of(name)
        return self._by_ending.get(ending) or self._for_ending(ending)

    def _with_values(self, path: str) -> str:
        recipe = self.shared_part(path)
        try:
            scope = self._scope_of(path)
            return digest([recipe, {column: value.fill(scope) for column, value in self._by_path.items()}])
        except PlaceholderError:
            return digest([recipe, path])

    def _for_ending(self, ending: str) -> str:
        self._by_ending[ending] = digest(self.settings | {"format": {"type": type_by_extension(f"name{ending}")}})
        return self._by_ending[ending]

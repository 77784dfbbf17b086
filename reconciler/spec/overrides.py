"""A mapping's `overrides`: checks them, and gives each file the settings of those that take it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from reconciler import phrases
from reconciler.errors import FileError
from reconciler.options import did_you_mean
from reconciler.overrides import NO_OVERRIDES, FileOverrides, Overrides
from reconciler.spec.cross_checks import check_project
from reconciler.spec.documents import Key, Places, Problems
from reconciler.spec.inheritance import merged
from reconciler.spec.models import Mapping, Output, Spec, documented_mapping
from reconciler.spec.private_checks import check_private_columns
from reconciler.spec.problems import report_validation
from reconciler.spec.project import Project
from reconciler.spec.table_format import TableFormat

_OF_A_TABLE = ("columns", "where", "unpivot", "extra_columns", "checks")
OVERRIDABLE = (
    *("format", "members", "timezone", "dst", *_OF_A_TABLE),
    *("on_bad_row", "max_bad_rows", "max_bad_percent", "tables"),
)
"""The keys that an override can have. They say how a file is read, and the others what its table is."""
_OF_THE_STORED_COLUMN = ("type", "load", "mask", "renamed_from")


def _document(project: Project, name: str, indexes: Iterable[int]) -> dict[str, Any]:
    """Returns a spec of the one mapping, written out with these of its overrides."""
    mapping = project.spec.mappings[name]
    written = mapping.written
    for index in indexes:
        written = merged(written, mapping.overrides[index].settings)
    return {"sources": project.spec.sources, "targets": project.spec.targets, "mappings": {name: written}}


def _variant(project: Project, name: str, indexes: Iterable[int], places: Places) -> Mapping | None:
    """Returns the mapping with these of its overrides, or None once it has reported why there can be none."""
    document, before = _document(project, name, indexes), len(places.faulty)
    try:
        variant = Spec.model_validate(document, context={"folder": project.folder}).mappings[name]
    except ValidationError as error:
        report_validation(error, document, places)
        return None
    for key, message in _differences(project.spec.mappings[name], variant):
        places.report(("mappings", name, *key), message)
    if len(places.faulty) == before:
        alone = project.spec.model_copy(update={"mappings": {name: variant}, "notify": {}})
        check_project(replace(project, spec=alone, places=places))
        outputs = zip(project.spec.mappings[name].outputs, variant.outputs, strict=True)
        if any(own.adds_columns and not usual.adds_columns for usual, own in outputs):
            # A column that it now adds may be one that another mapping keeps out of their table.
            among_others = project.spec.model_copy(update={"mappings": project.spec.mappings | {name: variant}})
            check_private_columns(replace(project, spec=among_others, places=places))
    return variant if len(places.faulty) == before else None


def _differences(mapping: Mapping, variant: Mapping) -> Problems:
    """Yields what cannot differ between the files of one table."""
    if variant.is_raw:
        yield ("format",), "a mapping's files are either all parsed or all copied. Give the raw ones their own."
    naming = {*mapping.file_order, mapping.expect.column if mapping.expect else None}
    for usual, output in zip(mapping.outputs, variant.outputs, strict=True):
        for name, message in _of_columns(usual, output, naming):
            yield (*output.place, "columns", name), message


def _of_columns(usual: Output, output: Output, naming: Iterable[str | None]) -> Iterator[tuple[str, str]]:
    for name in {**usual.columns, **output.columns}:
        old, new = usual.columns.get(name), output.columns.get(name)
        if old is None:
            hint = did_you_mean(name, list(usual.columns)) or " Declare it there, with optional: true."
            yield name, f"a table's columns are the same for all its files, and the mapping lacks this one.{hint}"
        elif new is None:
            yield name, "a table's columns are the same for all its files. If these lack it, set optional: true."
        elif keys := [key for key in _OF_THE_STORED_COLUMN if getattr(old, key) != getattr(new, key)]:
            yield name, f"its {keys[0]} cannot differ between the files of one table. Set it on the mapping's column."
        elif old != new and name in naming:
            yield name, "this orders or dates the files, so it is read alike for all. Its format can be a list."
        elif (name.lower() in usual.clocked_columns) != (name.lower() in output.clocked_columns):
            yield name, "either all files of a table take this from ${TIME}, or none."


def _refused_keys(mapping: Mapping, settings: dict[str, Any]) -> Problems:
    def refused(given: Iterable[str], allowed: Sequence[str], place: Key) -> Problems:
        for key in (key for key in given if key not in allowed):
            if key in documented_mapping().model_fields or key == "parent":
                yield (*place, key), "this cannot differ between the files of one mapping. Give them one of their own."
            else:
                hint = did_you_mean(key, list(allowed)) or f" The keys here are: {', '.join(allowed)}."
                yield (*place, key), f"there is no such key.{hint}"

    if not settings:
        yield (), "this changes nothing. Beside files, give the settings that are to differ."
    yield from refused(settings, OVERRIDABLE, ())
    if not isinstance(tables := settings.get("tables", {}), dict):
        yield ("tables",), "this must be a set of `key: value` lines."
        return
    for name, table in tables.items():
        if name not in mapping.tables:
            yield ("tables", name), f"the mapping has no such table.{did_you_mean(name, list(mapping.tables))}"
        elif not isinstance(table, dict):
            yield ("tables", name), "this must be a set of `key: value` lines."
        else:
            yield from refused(table, (*_OF_A_TABLE, *TableFormat.model_fields), ("tables", name))


class _InOverride(Places):
    """Reports a mapping's problems at the override that brings them."""

    def __init__(self, places: Places, override: Key) -> None:
        vars(self).update(vars(places))
        self._override = override

    def report(self, key: Key, message: str) -> None:
        super().report((*self._override, *key[2:]), message)


def resolve_overrides(project: Project) -> None:
    """Checks them, and gives each mapping its `variants`. Call it once the rest of the project is sound."""
    places = project.places
    for name, mapping in project.spec.mappings.items():
        if not mapping.overrides:
            continue
        place = ("mappings", name, "overrides")
        if mapping.is_raw:
            places.report(place, "a raw file is copied as it is, so it has no settings to override.")
        elif any("columns" in own.keys for own in project.file_overrides(name)):
            places.report(place, "this mapping's files bring their own settings.")
        # A setting that an override makes from a secret is withheld for all files.
        for key, secrets in [(key, own) for key, own in places.secrets.items() if key[:3] == place]:
            if key[4:5] != ("files",):
                places.secrets[*key[:2], *key[4:]] = places.secrets.get((*key[:2], *key[4:]), {}) | secrets
        variants = []
        for index, override in enumerate(mapping.overrides):
            refused = list(_refused_keys(mapping, override.settings))
            for key, message in refused:
                places.report((*place, index, *key), message)
            if not refused and (variant := _variant(project, name, [index], _InOverride(places, (*place, index)))):
                variants.append(variant)
        mapping.set_variants(variants)


class MappingOverrides(FileOverrides):
    """Every override that takes a file applies to it, and a later one wins."""

    keys = ()
    in_recipe = True

    def __init__(self, project: Project, name: str) -> None:
        self._project = project
        self._name = name
        self._mapping = project.spec.mappings[name]
        self._takes = [own.takes for own in self._mapping.overrides]
        self._by_indexes: dict[tuple[int, ...], Overrides] = {(): NO_OVERRIDES}

    def of(self, path: str) -> Overrides:
        indexes = tuple(index for index, takes in enumerate(self._takes) if takes(path))
        if indexes not in self._by_indexes:
            variant = self._together(indexes) if indexes[1:] else self._mapping.variants[1 + indexes[0]]
            keys = {key for index in indexes for key in self._mapping.overrides[index].settings}
            self._by_indexes[indexes] = Overrides({key: getattr(variant, key) for key in keys})
        return self._by_indexes[indexes]

    def _together(self, indexes: Sequence[int]) -> Mapping:
        places = self._project.places.without_problems()
        if variant := _variant(self._project, self._name, indexes, places):
            return variant
        lines = [places.where(("mappings", self._name, "overrides", index)) for index in indexes]
        raise FileError(
            f"the overrides that take it do not go together: {places.all_problems()[0].message}",
            f"Mend them, or narrow their files ({phrases.listed(lines)}).",
        )

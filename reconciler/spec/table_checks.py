"""Checks a mapping's `tables` against each other, and against its other keys."""

from reconciler.errors import FileError
from reconciler.options import did_you_mean
from reconciler.spec.documents import Problems
from reconciler.spec.models import Mapping, Output
from reconciler.spec.project import Project

TABLE_ONLY = ("columns", "where", "unpivot", "key", "order_by", "partition_by")
"""The keys that a mapping with `tables` cannot have itself."""

_FOR_ONE_RECORD_TYPE = ("records", "pattern", "total_rows")


def check_own_tables(project: Project) -> None:
    for name, mapping in project.spec.mappings.items():
        if mapping.tables:
            for key, message in (*_of_mapping(project, name), *_of_tables(mapping)):
                project.places.report(("mappings", name, *key), message)


def _of_mapping(project: Project, name: str) -> Problems:
    mapping = project.spec.mappings[name]
    for key in TABLE_ONLY:
        if getattr(mapping, key, None):
            yield (key,), "with tables, this belongs in the table that it is for."
    if mapping.table:
        yield ("table",), "with tables, each table is named by its key there."
    if any("columns" in overrides.keys for overrides in project.file_overrides(name)):
        yield ("tables",), "this mapping's files bring their own columns, so they fill one table."


def _of_tables(mapping: Mapping) -> Problems:
    spellings: dict[str, str] = {}
    for name, table in mapping.tables.items():
        place = ("tables", name)
        if (first := spellings.setdefault(name.lower(), name)) != name:
            yield place, f'databases do not tell this name from "{first}".'
        if table.parent and (fault := _fault_of_parent(mapping, name, table.parent)):
            yield (*place, "parent"), fault
        if table.unpivot and any(other.parent == name for other in mapping.tables.values()):
            yield (*place, "unpivot"), "a parent has one row for each record, so it cannot be unpivoted."
        if mapping.mode != "merge" and table.key:
            yield (*place, "key"), "this needs mode: merge."
        if mapping.mode == "merge" and not (table.key or table.parent):
            yield place, "under mode: merge, a table needs a key unless it has a parent."
        if table.partition_by and "partition_by" not in type(mapping).model_fields:
            yield (*place, "partition_by"), "this does not apply to the mapping's target."
    has_record_types = any(table.records for table in mapping.tables.values())
    for output in mapping.outputs:
        yield from _of_format(mapping, output)
        for key in (key for key in output.format if has_record_types and key not in _FOR_ONE_RECORD_TYPE):
            yield (*output.place, key), "types of record share one reading of the file, so this belongs in the format."


def _fault_of_parent(mapping: Mapping, name: str, parent: str) -> str | None:
    if parent not in mapping.tables:
        others = [other for other in mapping.tables if other != name]
        return f'this mapping has no table "{parent}".{did_you_mean(parent, others)}'
    if name in (above := mapping.ancestors_of(name)):
        return f"a table cannot descend from itself: {' -> '.join((name, *above))}."
    if mapping.tables[name].members:
        return "a child is read from the same members as its parent, so it takes no members."
    return None


def _of_format(mapping: Mapping, output: Output) -> Problems:
    """Where the format goes by extension, these faults show when a file is read."""
    if mapping.format and not mapping.is_raw:
        try:
            output.options_for(mapping.format)
        except FileError as error:
            yield error.setting, " ".join(filter(None, (error.message, error.remedy)))
